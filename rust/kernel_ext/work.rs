// SPDX-License-Identifier: GPL-2.0

//! Work that its owner can cancel.
//!
//! An item of [`kernel::workqueue`] keeps its data alive until it has run. A [`Work`] is the other
//! way round: dropping the data cancels the work, as removing a device needs.
//!
//! # Examples
//!
//! ```no_run
//! use kernel::{prelude::*, static_lock_class, sync::atomic::{AtomicFlag, Relaxed}};
//! use kernel_ext::work::{Run, Work};
//!
//! struct Reminder(AtomicFlag);
//!
//! impl Run for Reminder {
//!     fn run(&self) {
//!         self.0.store(true, Relaxed);
//!     }
//! }
//!
//! let reminder = Work::new(Reminder(AtomicFlag::new(false)), static_lock_class!());
//! let reminder = KBox::pin_init(reminder, GFP_KERNEL)?;
//! reminder.schedule_in(1000);
//! // It will not run after this.
//! drop(reminder);
//! # Ok::<(), Error>(())
//! ```

use crate::bindings;
use core::{ops::Deref, ptr::NonNull};
use kernel::{
    container_of,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        LockClassKey,
    },
    time::Msecs,
    types::Opaque,
};

/// What a [`Work`] does.
pub trait Run: Send + Sync + 'static {
    /// Does the work. It may sleep, and never runs twice at once.
    fn run(&self);
}

/// Data with a work item that runs on it.
///
/// # Invariants
///
/// `item` is initialised, and calls `Work::callback`. Once `stopped` is set, it is disabled and
/// idle. `queue` is live until it is disabled.
#[pin_data(PinnedDrop)]
pub struct Work<T: Run> {
    #[pin]
    data: T,
    #[pin]
    item: Opaque<bindings::delayed_work>,
    queue: *mut bindings::workqueue_struct,
    stopped: AtomicFlag,
}

// SAFETY: A work item belongs to no thread, and `T` is `Send`.
unsafe impl<T: Run> Send for Work<T> {}
// SAFETY: The workqueue functions do their own locking, and `T` is `Sync`.
unsafe impl<T: Run> Sync for Work<T> {}

/// The lockdep class of a [`Work`]. It may wait only for work of another class.
type Class = Pin<&'static LockClassKey>;

impl<T: Run> Work<T> {
    /// Creates work for the system's queue.
    pub fn new(data: impl PinInit<T>, class: Class) -> impl PinInit<Self> {
        // SAFETY: The variable is set once, during boot.
        let queue = unsafe { bindings::system_dfl_wq };
        // SAFETY: The system's queue is never destroyed.
        unsafe { Self::on_queue(data, class, queue) }
    }

    /// Creates work for `queue`.
    ///
    /// # Safety
    ///
    /// `queue` is live until the work has been stopped or dropped.
    pub unsafe fn on_queue(
        data: impl PinInit<T>,
        class: Class,
        queue: *mut bindings::workqueue_struct,
    ) -> impl PinInit<Self> {
        // INVARIANT: By the caller's promise.
        pin_init!(Self {
            data <- data,
            item <- Opaque::ffi_init(|slot| {
                // SAFETY: `slot` is valid for writes, and is the item of a `Work<T>`.
                unsafe { bindings::init_delayed_work(slot, Some(Self::callback), class.as_ptr()) };
                // SAFETY: `slot` is valid for writes.
                unsafe { bindings::init_delayed_work_timer(slot) };
            }),
            queue,
            stopped: AtomicFlag::new(false),
        })
    }

    /// Runs the work soon, unless it is waiting to run already. Works in any context.
    #[inline]
    pub fn schedule(&self) {
        // SAFETY: By the type invariant. Disabled work does not use its queue.
        unsafe { bindings::queue_delayed_work(self.queue, self.item.get()) };
    }

    /// Runs the work `delay` from now, in place of a run that is still to come.
    pub fn schedule_in(&self, delay: Msecs) {
        // SAFETY: By the type invariant. Disabled work does not use its queue.
        unsafe { bindings::mod_delayed_work(self.queue, self.item.get(), delay) };
    }

    /// Waits for a run in progress, and prevents any other. Dropping the work then does not sleep.
    pub fn stop(&self) {
        if !self.stopped.load(Acquire) {
            // SAFETY: The item is initialised by the type invariant.
            unsafe { bindings::disable_delayed_work_sync(self.item.get()) };
            // INVARIANT: Disabled above.
            self.stopped.store(true, Release);
        }
    }

    /// # Safety
    ///
    /// `work` is within the item of a `Work<T>`, and a workqueue is running it.
    unsafe extern "C" fn callback(work: *mut bindings::work_struct) {
        #[expect(clippy::multiple_unsafe_ops_per_block, reason = "the macro has two")]
        // SAFETY: By the caller's promise.
        let item = unsafe { container_of!(work, bindings::delayed_work, work) };
        #[expect(clippy::multiple_unsafe_ops_per_block, reason = "the macro has two")]
        // SAFETY: By the caller's promise.
        let this = unsafe { container_of!(Opaque::cast_from(item), Self, item) };
        // SAFETY: Dropping the work waits for this function.
        unsafe { &*this }.data.run();
    }
}

impl<T: Run> Deref for Work<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.data
    }
}

#[pinned_drop]
impl<T: Run> PinnedDrop for Work<T> {
    fn drop(self: Pin<&mut Self>) {
        self.stop();
    }
}

/// A workqueue with a thread in reserve, so that its work runs when no memory is left.
///
/// # Invariants
///
/// `self` owns the workqueue.
pub struct ReclaimQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: Any thread may destroy a workqueue.
unsafe impl Send for ReclaimQueue {}
// SAFETY: A shared reference gives only a raw pointer.
unsafe impl Sync for ReclaimQueue {}

impl ReclaimQueue {
    /// Makes a queue that is bound to no CPU.
    pub fn new(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string, which the workqueue copies.
        let raw = unsafe { bindings::alloc_reclaim_workqueue(name.as_char_ptr()) };
        // INVARIANT: Allocated above.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// Returns the C structure.
    pub fn as_raw(&self) -> *mut bindings::workqueue_struct {
        self.0.as_ptr()
    }
}

impl Drop for ReclaimQueue {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::destroy_workqueue(self.as_raw()) };
    }
}
