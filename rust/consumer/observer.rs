// SPDX-License-Identifier: GPL-2.0

//! The handlers of a CQ or a QP, which count their calls.

use crate::{bindings, records::Calls};
use core::ptr::from_ref;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Full, Relaxed},
        Arc,
    },
    time::{delay::udelay, Delta},
};

/// Longer than this with interrupts off would alarm the kernel's watchdogs.
const LONGEST_STALL_MS: u32 = 2000;

/// Counts the calls of one object's handlers. It can outlive the object.
#[repr(C)]
pub struct Observer {
    /// First, so that a pointer to it is one to the observer.
    cqe: bindings::ib_cqe,
    object: Atomic<*mut c_void>,
    stall_ms: Atomic<u32>,
    notifications: Atomic<u32>,
    events: [Atomic<u32>; 5],
    dispatched: Atomic<u32>,
    flushed: Atomic<u32>,
    running: Atomic<u32>,
    misplaced: Atomic<u32>,
    /// Of a QP: the successful registrations that have been polled since its last reset.
    pub(crate) registrations: Atomic<u64>,
}

impl Observer {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let zero = || Atomic::new(0);
        let observer = Self {
            cqe: bindings::ib_cqe {
                done: Some(Self::on_dispatch),
            },
            object: Atomic::new(core::ptr::null_mut()),
            stall_ms: zero(),
            notifications: zero(),
            events: core::array::from_fn(|_| zero()),
            dispatched: zero(),
            flushed: zero(),
            running: zero(),
            misplaced: zero(),
            registrations: Atomic::new(0),
        };
        Ok(Arc::new(observer, GFP_KERNEL)?)
    }

    /// Returns the counts so far.
    pub fn calls(&self) -> Calls {
        Calls {
            running: self.running.load(Acquire),
            notifications: self.notifications.load(Relaxed),
            events: self.events.each_ref().map(|count| count.load(Relaxed)),
            dispatched: self.dispatched.load(Relaxed),
            flushed: self.flushed.load(Relaxed),
            misplaced: self.misplaced.load(Relaxed),
        }
    }

    /// Makes each call of a handler from now on take this long.
    pub fn stall(&self, milliseconds: u32) {
        self.stall_ms
            .store(milliseconds.min(LONGEST_STALL_MS), Relaxed);
    }

    /// Names the object that events must be about.
    pub(crate) fn watch<T>(&self, object: *mut T) {
        self.object.store(object.cast(), Relaxed);
    }

    /// Returns the context for the handlers below, which is also a `wr_cqe`.
    pub(crate) fn context(&self) -> *mut c_void {
        from_ref(self).cast_mut().cast()
    }

    fn handle(&self, count: &Atomic<u32>, object: *mut c_void) {
        self.running.fetch_add(1, Full);
        // SAFETY: The function only looks at the current context.
        if unsafe { bindings::in_system_call() } || object != self.object.load(Relaxed) {
            self.misplaced.add(1, Relaxed);
        }
        count.add(1, Relaxed);
        for _ in 0..self.stall_ms.load(Relaxed) {
            udelay(Delta::from_millis(1));
        }
        self.running.fetch_sub(1, Full);
    }

    /// # Safety
    ///
    /// `context` is that of a live observer.
    pub(crate) unsafe extern "C" fn on_completion(cq: *mut bindings::ib_cq, context: *mut c_void) {
        // SAFETY: By the caller's promise.
        let this = unsafe { &*context.cast::<Self>() };
        this.handle(&this.notifications, cq.cast());
    }

    /// # Safety
    ///
    /// `event` is readable, and `context` is that of a live observer.
    pub(crate) unsafe extern "C" fn on_event(event: *mut bindings::ib_event, context: *mut c_void) {
        // SAFETY: By the caller's promise. The union's pointers all have the same form.
        let (this, kind, object) = unsafe {
            (
                &*context.cast::<Self>(),
                (*event).event,
                (*event).element.qp,
            )
        };
        let [.., other] = &this.events;
        let count = this.events.get(kind as usize).unwrap_or(other);
        this.handle(count, object.cast());
    }

    /// # Safety
    ///
    /// `wc` is readable, and its `wr_cqe` is the context of a live observer.
    unsafe extern "C" fn on_dispatch(_: *mut bindings::ib_cq, wc: *mut bindings::ib_wc) {
        // SAFETY: By the caller's promise.
        let (this, status) =
            unsafe { (&*(*wc).__bindgen_anon_1.wr_cqe.cast::<Self>(), (*wc).status) };
        this.dispatched.add(1, Relaxed);
        this.flushed
            .add(u32::from(status == bindings::IB_WC_WR_FLUSH_ERR), Relaxed);
    }
}
