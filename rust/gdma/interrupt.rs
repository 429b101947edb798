// SPDX-License-Identifier: GPL-2.0

//! MSI-X vectors, and the way from their interrupts to the handler of an event queue.
//!
//! mana.ko calls one function for each queue of a vector. While a vector has a queue of ours, that
//! function is wrapped, to make up for two faults of mana.ko:
//!
//! - It puts a queue on the vector before it has set the queue's head. An interrupt in between
//!   moves the head past entries that are yet to come, and the queue never works.
//! - It tells nobody but the Ethernet driver that a queue has been throttled.

use crate::{
    bindings::{self, gdma_queue as Queue},
    device::Device,
};
use core::{mem::offset_of, ptr::NonNull};
use kernel::{
    error::from_err_ptr,
    interop::list::CList,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        barrier::{smp_mb, Read},
        Arc, Mutex, MutexGuard, SpinLockIrq,
    },
    types::Opaque,
};

/// An entry of an event queue.
#[derive(Clone, Copy)]
pub struct Event {
    /// What has happened.
    pub kind: u8,
    /// The details, which depend on the kind.
    pub words: [u32; 3],
}

/// The receiver of what mana.ko does not handle itself. It is called in hard interrupt context.
pub trait EventHandler: Send + Sync + 'static {
    /// Takes an entry.
    fn handle(&self, _event: &Event) {}

    /// Learns that the queue was nearly full, and that the device has left out completion events.
    fn throttled(&self) {}
}

/// What the context of a queue points to, if its callback is [`deliver`].
pub(crate) type Receiver = Arc<dyn EventHandler>;

/// The callback of each of our queues. Its address tells them from mana.ko's.
///
/// # Safety
///
/// `context` is a live [`Receiver`], and `event` is readable.
#[inline(never)]
pub(crate) unsafe extern "C" fn deliver(
    context: *mut c_void,
    _: *mut Queue,
    event: *mut bindings::gdma_event,
) {
    // SAFETY: By the caller's promise.
    let event = unsafe { *event };
    // SAFETY: By the caller's promise.
    unsafe { &*context.cast::<Receiver>() }.handle(&Event {
        kind: event.type_,
        words: event.details,
    });
}

/// Returns the context of `queue`, if that is one of ours.
///
/// # Safety
///
/// `queue` is a live event queue.
unsafe fn receiver(queue: *mut Queue) -> Option<*const Receiver> {
    let at = |offset| queue.wrapping_byte_add(offset);
    let callback = at(offset_of!(Queue, __bindgen_anon_1.eq.callback));
    // SAFETY: By the caller's promise. mana.ko sets this field without a lock.
    let callback = unsafe {
        callback
            .cast::<bindings::gdma_eq_callback>()
            .read_volatile()
    };
    let context = at(offset_of!(Queue, __bindgen_anon_1.eq.context));
    // SAFETY: As above.
    let context = unsafe { context.cast::<*const Receiver>().read_volatile() };
    let ours: unsafe extern "C" fn(_, _, _) = deliver;
    core::ptr::fn_addr_eq(callback?, ours).then_some(context)
}

/// What mana.ko calls for each queue of a vector.
type QueueHandler = unsafe extern "C" fn(*mut c_void);

/// The [`QueueHandler`] that mana.ko gives every vector, and does not export.
static WRAPPED: Atomic<*mut c_void> = Atomic::new(core::ptr::null_mut());

/// # Safety
///
/// Only mana.ko's interrupt handler may call this, for a queue of a vector that has been wrapped.
#[inline(never)]
unsafe extern "C" fn wrapper(raw: *mut c_void) {
    let queue = raw.cast::<Queue>();
    // SAFETY: The interrupt handler's RCU read lock keeps the queue.
    let id = unsafe { &raw mut (*queue).id };
    // SAFETY: As above, and the id is written whole.
    let id = unsafe { Atomic::from_ptr(id) };
    // A queue gets its id after its head, and before its first entry.
    if id.load(Acquire) == bindings::INVALID_QUEUE_ID {
        return;
    }
    // Pairs with the release in `Vector::wrap`.
    smp_mb(Read);
    // SAFETY: `Vector::wrap` stored a `QueueHandler` before it installed this function.
    let wrapped =
        unsafe { core::mem::transmute::<*mut c_void, QueueHandler>(WRAPPED.load(Relaxed)) };
    // SAFETY: The queue is a live event queue.
    let throttles = || unsafe { bindings::mana_eq_throttle_count(queue) };
    let before = throttles();
    // SAFETY: This is the call that mana.ko would have made.
    unsafe { wrapped(raw) };
    if throttles() != before {
        // SAFETY: The queue is a live event queue.
        if let Some(receiver) = unsafe { receiver(queue) } {
            // SAFETY: The queue is complete, as it has an id. A receiver outlives its queue.
            unsafe { &*receiver }.throttled();
        }
    }
}

/// A reference to an MSI-X vector, which other queues may share.
///
/// # Invariants
///
/// `self` owns a reference to `raw`, which is the interrupt context of vector `index` of `device`.
pub(crate) struct Vector {
    raw: NonNull<bindings::gdma_irq_context>,
    pub(crate) device: Device,
    pub(crate) index: c_int,
}

impl Vector {
    pub(crate) fn get(device: &Device, mut index: c_int) -> Result<Self> {
        // SAFETY: The context is live by the invariant of `Device`, and `index` is writable.
        let raw = unsafe { bindings::mana_gd_get_gic(device.context(), false, &mut index) };
        // INVARIANT: Taken above.
        Ok(Self {
            raw: NonNull::new(from_err_ptr(raw)?).ok_or(EIO)?,
            device: device.clone(),
            index,
        })
    }

    /// Takes the lock of the function's vectors. We change a vector's handler only under it.
    fn lock(&self) -> MutexGuard<'_, ()> {
        // SAFETY: The context and its mutex are live by the invariant of `Device`.
        let mutex = unsafe { &raw mut (*self.device.context()).gic_mutex };
        // SAFETY: As above, and it is initialised.
        unsafe { Mutex::from_raw(mutex.cast()) }.lock()
    }

    fn handler(&self) -> &Atomic<*mut c_void> {
        // SAFETY: The context is live by the type invariant.
        let field = unsafe { &raw mut (*self.raw.as_ptr()).handler };
        // SAFETY: The field is a pointer that lives as long as `self`, and mana.ko only reads it.
        unsafe { Atomic::from_ptr(field.cast()) }
    }

    /// Wraps the vector's handler. Make the queue before dropping the result: after that, the
    /// wrapper stays only while the vector has a queue whose callback is [`deliver`].
    pub(crate) fn wrap(&self) -> MutexGuard<'_, ()> {
        let (guard, ours) = (self.lock(), wrapper as QueueHandler as *mut c_void);
        let present = self.handler().load(Relaxed);
        if present != ours {
            WRAPPED.store(present, Relaxed);
            self.handler().store(ours, Release);
        }
        guard
    }

    fn has_a_queue_of_ours(&self) -> bool {
        type Queues = CList<Opaque<Queue>, { offset_of!(Queue, entry) }>;

        // SAFETY: The context is live by the type invariant.
        let lock = unsafe { &raw mut (*self.raw.as_ptr()).lock };
        // SAFETY: As above.
        let list = unsafe { &raw mut (*self.raw.as_ptr()).eq_list };
        // SAFETY: The lock is initialised, and lives as long as the context.
        let _guard = unsafe { SpinLockIrq::from_raw(lock.cast()) }.lock();
        // SAFETY: This is a list of queues by their `entry`, and its lock is held.
        let queues = unsafe { Queues::from_raw(list.cast()) };
        // SAFETY: Each queue on the list is a live event queue.
        (queues.iter()).any(|queue| unsafe { receiver(queue.get()) }.is_some())
    }
}

impl Drop for Vector {
    fn drop(&mut self) {
        let (guard, ours) = (self.lock(), wrapper as QueueHandler as *mut c_void);
        if !self.has_a_queue_of_ours() {
            // An interrupt may still be in the wrapper. It is under RCU, which unloading waits for.
            let _ = self.handler().cmpxchg(ours, WRAPPED.load(Relaxed), Relaxed);
        }
        drop(guard);
        // SAFETY: By the type invariant.
        unsafe { bindings::mana_gd_put_gic(self.device.context(), false, self.index) };
    }
}
