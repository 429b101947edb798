// SPDX-License-Identifier: GPL-2.0

//! The way from an interrupt to the handlers of a QP or a CQ.
//!
//! A driver's tables hold counted references to a [`Sink`], never to the object. Destroying the
//! object closes its sink, which waits for a handler that is running. A reference that is left over
//! then reaches nobody.
//!
//! # Examples
//!
//! ```no_run
//! use kernel::sync::Arc;
//! use kernel_ext::xarray::IrqXArray;
//! use rdma::{sink::QpEvent, wr::QpSink};
//!
//! fn on_fatal_interrupt(qps: &IrqXArray<Arc<QpSink<()>>>, qp_num: u32) {
//!     // The handler may poll, so the table's lock is released first.
//!     let qp = qps.lock().get(qp_num).map(Arc::from);
//!     qp.map(|qp: Arc<QpSink<()>>| qp.event_handler(QpEvent::Fatal));
//! }
//! ```

use crate::{
    bindings,
    object::{device_of, WithHeader},
};
use core::ops::Deref;
use kernel::{
    error::to_result,
    new_spinlock_irq,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Acquire, Atomic, AtomicFlag, Relaxed, Release},
        Arc, SpinLockIrq,
    },
};
use kernel_ext::work::{ReclaimQueue, Run, Work};

c_enum! {
    /// An asynchronous error of a QP.
    QpEvent {
        Fatal = IB_EVENT_QP_FATAL,
        ReqErr = IB_EVENT_QP_REQ_ERR,
        AccessErr = IB_EVENT_QP_ACCESS_ERR,
    }
}

/// The sink of a CQ. Its flag tells whether the CQ has a completion handler yet.
pub type CqSink<S> = Sink<bindings::ib_cq, AtomicFlag, S>;

/// The part of an object `C` that interrupts may use. `X` is this crate's, and `S` the driver's.
///
/// The last reference may go in any context, so dropping an `S` must not sleep. Handlers run under
/// the sink's lock, one at a time. A verb must not call them, since the consumer may hold a lock
/// or be in a handler: it uses [`Sink::defer`].
#[pin_data]
pub struct Sink<C: 'static, X, S> {
    #[pin]
    target: Work<Target<C>>,
    /// What this crate checks the driver against.
    pub(crate) checks: X,
    is_user: bool,
    shared: S,
}

/// The object of a sink.
///
/// # Invariants
///
/// From when `open` holds `true` until the work has been stopped, `object` is live, its data is
/// initialised, and `deferred` may be called on it. `open` is cleared before the work is stopped.
#[pin_data]
struct Target<C> {
    object: Atomic<*mut C>,
    #[pin]
    open: SpinLockIrq<bool>,
    deferred: unsafe fn(*mut C),
}

// SAFETY: Any thread may call a handler.
unsafe impl<C> Send for Target<C> {}
// SAFETY: `object` is only followed under the lock or by the work.
unsafe impl<C> Sync for Target<C> {}

impl<C: 'static> Run for Target<C> {
    fn run(&self) {
        if *self.open.lock() {
            // SAFETY: By the type invariant, as stopping the work waits for this function.
            unsafe { (self.deferred)(self.object.load(Relaxed)) };
        }
    }
}

/// Lockdep wants each class to have one copy of its name, so this is not generic or inline.
#[inline(never)]
fn closed() -> impl PinInit<SpinLockIrq<bool>> {
    new_spinlock_irq!(false, "rdma::Sink::open")
}

impl<C, X, S> Sink<C, X, S> {
    /// Tells whether the object belongs to a process.
    #[inline]
    pub fn is_user(&self) -> bool {
        self.is_user
    }

    /// Has the object's `run_deferred` called soon, in a context that may sleep, even if no memory
    /// is left.
    #[inline]
    pub fn defer(&self) {
        self.target.schedule();
    }

    /// Waits for the handlers and the deferred work, and stops both for good.
    pub(crate) fn close(&self) {
        *self.target.open.lock() = false;
        self.target.stop();
    }

    /// Returns the object, or null once it has been destroyed.
    #[inline]
    pub(crate) fn object(&self) -> *mut C {
        self.target.object.load(Relaxed)
    }

    /// Runs `handler` on the live object, unless the sink is closed.
    #[inline]
    fn with_open_object<R>(&self, handler: impl FnOnce(*mut C) -> R) -> Option<R> {
        let open = self.target.open.lock();
        open.then(|| handler(self.object()))
    }
}

impl<C, X, S> Deref for Sink<C, X, S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.shared
    }
}

type EventHandler = Option<unsafe extern "C" fn(*mut bindings::ib_event, *mut c_void)>;

/// # Safety
///
/// `handler` and `context` are those of the live object that `event` is about.
unsafe fn raise(handler: EventHandler, context: *mut c_void, mut event: bindings::ib_event) {
    if let Some(handler) = handler {
        // SAFETY: By the caller's promise.
        unsafe { handler(&mut event, context) };
    }
}

impl<X, S> Sink<bindings::ib_qp, X, S> {
    /// Calls the QP's event handler. Returns the QP's number, unless the sink is closed.
    pub fn event_handler(&self, event: QpEvent) -> Option<u32> {
        self.with_open_object(|qp| {
            let event = bindings::ib_event {
                // SAFETY: The QP is live while its sink is open.
                device: unsafe { device_of(qp) },
                element: bindings::ib_event__bindgen_ty_1 { qp },
                event: event.into(),
            };
            // SAFETY: As above. These fields are set before the QP is made.
            let handler = unsafe { (*qp).event_handler };
            // SAFETY: As above.
            let context = unsafe { (*qp).qp_context };
            // SAFETY: They are the QP's own.
            unsafe { raise(handler, context, event) };
            // SAFETY: As above.
            unsafe { (*qp).qp_num }
        })
    }
}

impl<S> CqSink<S> {
    /// Tells whether [`CqSink::comp_handler`] reaches anybody yet. The core makes and arms a kernel
    /// CQ before it has a handler that is fit to call, so that counts only from the CQ's first QP.
    #[inline]
    pub fn has_comp_handler(&self) -> bool {
        self.is_user || self.checks.load(Acquire)
    }

    pub(crate) fn set_has_comp_handler(&self) {
        self.checks.store(true, Release);
    }

    /// Calls the CQ's completion handler.
    pub fn comp_handler(&self) {
        self.with_open_object(|cq| {
            self.has_comp_handler().then_some(())?;
            // SAFETY: The CQ is live while its sink is open, and the handler no longer changes.
            let handler = unsafe { (*cq).comp_handler }?;
            // SAFETY: As above.
            let context = unsafe { (*cq).cq_context };
            // SAFETY: They are the CQ's own.
            unsafe { handler(cq, context) };
            Some(())
        });
    }

    /// Calls the CQ's event handler with `IB_EVENT_CQ_ERR`.
    pub fn event_handler(&self) {
        self.with_open_object(|cq| {
            let event = bindings::ib_event {
                // SAFETY: The CQ is live while its sink is open.
                device: unsafe { device_of(cq) },
                element: bindings::ib_event__bindgen_ty_1 { cq },
                event: bindings::IB_EVENT_CQ_ERR,
            };
            // SAFETY: As above. These fields are set before the CQ is made.
            let handler = unsafe { (*cq).event_handler };
            // SAFETY: As above.
            let context = unsafe { (*cq).cq_context };
            // SAFETY: They are the CQ's own.
            unsafe { raise(handler, context, event) };
        });
    }
}

/// An object's own reference to its sink. Dropping it closes the sink, which forgets the object.
pub(crate) struct Owner<C: 'static, X, S>(pub(crate) Arc<Sink<C, X, S>>);

impl<C, X, S: Default> Owner<C, X, S> {
    /// Makes a closed sink for an object that is under construction.
    ///
    /// # Safety
    ///
    /// `queue` outlives the result. `deferred` may be called on `object` once that is complete.
    pub(crate) unsafe fn new(
        (object, deferred): (*mut C, unsafe fn(*mut C)),
        queue: &ReclaimQueue,
        is_user: bool,
        checks: X,
    ) -> Result<Self> {
        // INVARIANT: The sink is closed.
        let target =
            pin_init!(Target::<C> { object: Atomic::new(object), open <- closed(), deferred });
        // SAFETY: By the caller's promise, as dropping the result stops the work.
        let target = unsafe { Work::on_queue(target, static_lock_class!(), queue.as_raw()) };
        let sink =
            pin_init!(Sink::<C, X, S> { target <- target, checks, is_user, shared: S::default() });
        Arc::pin_init(sink, GFP_KERNEL).map(Self)
    }
}

impl<C, X, S> Owner<C, X, S> {
    /// # Safety
    ///
    /// The object is complete, and holds `self` until [`WithSink::destroy`].
    pub(crate) unsafe fn open(&self) {
        // INVARIANT: By the caller's promise.
        *self.0.target.open.lock() = true;
    }
}

impl<C, X, S> Drop for Owner<C, X, S> {
    fn drop(&mut self) {
        self.0.close();
        self.0.target.object.store(core::ptr::null_mut(), Relaxed);
    }
}

/// The data of an object that has a sink.
#[pin_data]
pub(crate) struct WithSink<C: 'static, X, S, T> {
    // Dropped first: until then, a poll may still name the object in a completion.
    #[pin]
    pub(crate) driver: T,
    pub(crate) sink: Owner<C, X, S>,
}

impl<C, X, S, T> WithSink<C, X, S, T> {
    /// Initialises the data of `object`. The sink stays closed.
    ///
    /// # Safety
    ///
    /// As for [`WithHeader::init`]. The result is not used after the object has been destroyed.
    pub(crate) unsafe fn init<'a>(
        object: *mut C,
        sink: Owner<C, X, S>,
        driver: impl PinInit<T>,
    ) -> &'a Self {
        let data = pin_init!(Self { driver <- driver, sink });
        // SAFETY: By the caller's promise.
        unsafe { WithHeader::init(object, Ok(data)) };
        // SAFETY: Initialised above.
        unsafe { WithHeader::data(object) }
    }

    /// # Safety
    ///
    /// As for [`WithHeader::destroy`].
    pub(crate) unsafe extern "C" fn destroy(
        object: *mut C,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        if let Err(error) = to_result(unsafe { bindings::ib_no_udata_io(udata) }) {
            return error.to_errno();
        }
        // SAFETY: By the caller's promise.
        let data = unsafe { WithHeader::<C, Self>::data(object) };
        data.sink.0.close();
        // SAFETY: By the caller's promise. With the sink closed, nothing else uses the data.
        unsafe { WithHeader::<C, Self>::destroy(object, core::ptr::null_mut()) }
    }
}

#[kunit_tests(rust_rdma_sink)]
mod tests {
    use super::*;
    use kernel::{
        io::poll::read_poll_timeout,
        time::{
            delay::{fsleep, udelay},
            Delta,
        },
    };

    /// Stands for the core's QP, and counts what reaches it.
    struct Consumer {
        owner: Owner<bindings::ib_qp, (), ()>,
        _qp: KBox<bindings::ib_qp>,
        events: KBox<Atomic<u32>>,
        _queue: ReclaimQueue,
    }

    /// # Safety
    ///
    /// `event` is readable, and `context` is a live counter.
    unsafe extern "C" fn count(event: *mut bindings::ib_event, context: *mut c_void) {
        // SAFETY: By the caller's promise.
        let is_fatal = unsafe { (*event).event } == bindings::IB_EVENT_QP_FATAL;
        // SAFETY: By the caller's promise.
        unsafe { &*context.cast::<Atomic<u32>>() }.add(u32::from(is_fatal), Relaxed);
    }

    impl Consumer {
        fn new() -> Result<Self> {
            let events = KBox::new(Atomic::new(0), GFP_KERNEL)?;
            let qp = bindings::ib_qp {
                qp_num: 12,
                event_handler: Some(count),
                qp_context: core::ptr::from_ref(&*events).cast_mut().cast(),
                ..Default::default()
            };
            let (mut qp, queue) = (KBox::new(qp, GFP_KERNEL)?, ReclaimQueue::new(c"test")?);
            Ok(Self {
                // SAFETY: The owner is dropped before the queue.
                owner: unsafe { Owner::new((&raw mut *qp, |_| ()), &queue, false, ()) }?,
                _qp: qp,
                events,
                _queue: queue,
            })
        }
    }

    #[test]
    fn a_handler_runs_only_while_the_sink_is_open() -> Result {
        let consumer = Consumer::new()?;
        let stray = consumer.owner.0.clone();
        assert_eq!(stray.event_handler(QpEvent::Fatal), None);
        // SAFETY: The owner is dropped before the QP.
        unsafe { consumer.owner.open() };
        let while_open = stray.event_handler(QpEvent::Fatal);
        drop(consumer.owner);
        assert_eq!(while_open, Some(12));
        assert_eq!(stray.event_handler(QpEvent::Fatal), None);
        assert_eq!(consumer.events.load(Relaxed), 1);
        assert!(stray.object().is_null());
        Ok(())
    }

    /// Closes a sink from another thread.
    struct Closer {
        sink: Arc<Sink<bindings::ib_qp, (), ()>>,
        done: Atomic<bool>,
    }

    impl Run for Closer {
        fn run(&self) {
            self.sink.close();
            self.done.store(true, Relaxed);
        }
    }

    #[test]
    fn closing_waits_for_a_running_handler() -> Result {
        let consumer = Consumer::new()?;
        let (sink, done) = (consumer.owner.0.clone(), Atomic::new(false));
        let closer = Work::new(Closer { sink, done }, static_lock_class!());
        let closer = KBox::pin_init(closer, GFP_KERNEL)?;
        let (is_done, step) = (|| closer.done.load(Relaxed), Delta::from_millis(1));
        // SAFETY: The owner is dropped before the QP.
        unsafe { consumer.owner.open() };
        let overtaken = consumer.owner.0.with_open_object(|_| {
            closer.schedule();
            // A handler that can give way does, so that the closer has its chance on one CPU too.
            // SAFETY: The function only looks at the current context.
            let pause = if unsafe { bindings::may_sleep() } {
                fsleep
            } else {
                udelay
            };
            (0..200).for_each(|_| pause(step));
            is_done()
        });
        let closed = read_poll_timeout(|| Ok(is_done()), |&it| it, step, Delta::from_secs(10));
        assert_eq!((overtaken, closed), (Some(false), Ok(true)));
        Ok(())
    }
}
