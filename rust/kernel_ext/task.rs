// SPDX-License-Identifier: GPL-2.0

//! Delayed work that its owner can cancel.
//!
//! Work items of [`kernel::workqueue`] keep their data alive until they have run. A [`Task`] is
//! the other way round: dropping the data cancels the work, as removing a device needs.

use core::ops::Deref;
use kernel::{
    bindings, container_of, prelude::*, static_lock_class, sync::LockClassKey, time, types::Opaque,
};

/// What a [`Task`] does. It may sleep.
pub trait Run: Send + Sync + 'static {
    /// Does the work. It never runs twice at once.
    fn run(task: &Task<Self>)
    where
        Self: Sized;
}

/// Data with a work item that runs on it.
///
/// # Invariants
///
/// `work` is initialised, and calls `Task::callback`.
#[pin_data(PinnedDrop)]
pub struct Task<T: Run> {
    #[pin]
    data: T,
    #[pin]
    work: Opaque<bindings::delayed_work>,
}

// SAFETY: A work item belongs to no thread, and `T` is `Send`.
unsafe impl<T: Run> Send for Task<T> {}
// SAFETY: The workqueue functions do their own locking, and `T` is `Sync`.
unsafe impl<T: Run> Sync for Task<T> {}

/// Lockdep wants each class to have one copy of its name, so this is not generic or inline.
///
/// # Safety
///
/// `slot` is valid for writes, and `run` may be called with its work item.
#[inline(never)]
unsafe fn init_work(
    slot: *mut bindings::delayed_work,
    run: unsafe extern "C" fn(*mut bindings::work_struct),
    class: Pin<&'static LockClassKey>,
) {
    // SAFETY: By the caller's promise, and the names and keys are static.
    unsafe {
        slot.write_bytes(0, 1);
        bindings::init_work_with_key(
            &raw mut (*slot).work,
            Some(run),
            false,
            c"Task::work".as_char_ptr(),
            class.as_ptr(),
        );
        bindings::timer_init_key(
            &raw mut (*slot).timer,
            Some(bindings::delayed_work_timer_fn),
            bindings::TIMER_IRQSAFE,
            c"Task::timer".as_char_ptr(),
            static_lock_class!().as_ptr(),
        );
    }
}

impl<T: Run> Task<T> {
    /// Creates a task that is not scheduled. It may wait only for tasks of another `class`.
    pub fn new(data: impl PinInit<T>, class: Pin<&'static LockClassKey>) -> impl PinInit<Self> {
        pin_init!(Self {
            data <- data,
            // SAFETY: `slot` is valid for writes, and the work is that of a `Task<T>`.
            work <- Opaque::ffi_init(|slot| unsafe { init_work(slot, Self::callback, class) }),
        })
    }

    /// Runs the task once, `delay` from now. This replaces a run that is still to come.
    pub fn schedule(&self, delay: time::Msecs) {
        // SAFETY: The work is initialised by the type invariant, and is cancelled before `self`
        // goes. The system workqueue is never destroyed.
        unsafe {
            bindings::mod_delayed_work_on(
                bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int,
                bindings::system_dfl_wq,
                self.work.get(),
                time::msecs_to_jiffies(delay),
            )
        };
    }

    /// Waits for a run in progress, and prevents any other.
    pub fn stop(&self) {
        // SAFETY: The work is initialised by the type invariant.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
    }

    /// # Safety
    ///
    /// `work` is the work item of a live `Task<T>`.
    unsafe extern "C" fn callback(work: *mut bindings::work_struct) {
        // SAFETY: `work` is within a `Task<T>`, whose drop waits for this function.
        T::run(unsafe {
            let delayed = container_of!(work, bindings::delayed_work, work);
            &*container_of!(Opaque::cast_from(delayed), Self, work)
        });
    }
}

impl<T: Run> Deref for Task<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.data
    }
}

#[pinned_drop]
impl<T: Run> PinnedDrop for Task<T> {
    fn drop(self: Pin<&mut Self>) {
        self.stop();
    }
}
