// SPDX-License-Identifier: GPL-2.0

//! The way from an interrupt to the handlers of a QP or a CQ.
//!
//! A driver's tables hold counted references to a [`Sink`], never to the object. Destroying the
//! object closes its sink, which waits for a handler that is running. A reference that is left over
//! then reaches nobody.

use crate::{
    gate::Gate,
    object::{to_errno, Object},
};
use core::ops::Deref;
use kernel::{
    bindings::{work_struct, workqueue_struct},
    container_of,
    error::to_result,
    new_spinlock_irq,
    prelude::*,
    static_lock_class,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLockIrq,
    },
    types::Opaque,
};
use kernel_ext::memory::ReclaimQueue;
use rdma_bindings as bindings;

c_enum! {
    /// An asynchronous error of a QP.
    QpEvent {
        Fatal = IB_EVENT_QP_FATAL,
        InvalidRequest = IB_EVENT_QP_REQ_ERR,
        AccessViolation = IB_EVENT_QP_ACCESS_ERR,
    }
}

/// Tells an object from the others that a work request could outlive it into.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Serial(u32);

#[inline]
fn next_serial() -> u32 {
    static NEXT: Atomic<u32> = Atomic::new(0);
    NEXT.fetch_add(1, Relaxed)
}

/// The sink of a QP.
pub type QpSink<S> = Sink<bindings::ib_qp, S>;

/// The sink of a CQ.
pub type CqSink = Sink<bindings::ib_cq, Gate>;

/// The part of an object that interrupts may use. A QP's `S` is the driver's own.
///
/// The last reference may go in any context, so dropping an `S` must not sleep. Handlers run under
/// the sink's lock, one at a time. A verb must not call them, since the consumer may hold a lock
/// or be in a handler: it uses [`Sink::defer`].
///
/// # Invariants
///
/// `work` is initialised unless `for_user` is set. While `open` holds `true` or `work` is enabled,
/// `object` and `queue` are live, and the object's data is initialised.
#[pin_data]
pub struct Sink<C, S> {
    object: Atomic<*mut C>,
    #[pin]
    open: SpinLockIrq<bool>,
    #[pin]
    work: Opaque<work_struct>,
    queue: *mut workqueue_struct,
    serial: Atomic<u32>,
    for_user: bool,
    shared: S,
}

// SAFETY: Any thread may call a handler or queue the work.
unsafe impl<C, S: Send> Send for Sink<C, S> {}
// SAFETY: `object` is only followed under the lock or by the work, which locks for itself.
unsafe impl<C, S: Sync> Sync for Sink<C, S> {}

/// How a sink's work gets back to the driver.
pub(crate) trait Deferred<C> {
    /// # Safety
    ///
    /// `object` is live and its data is initialised.
    unsafe fn run(object: *mut C);
}

// Lockdep wants each class to have one copy of its name, so these two are not generic or inline.

#[inline(never)]
fn closed() -> impl PinInit<SpinLockIrq<bool>> {
    new_spinlock_irq!(false, "rdma::Sink::open")
}

/// # Safety
///
/// `slot` is valid for writes, and does not move.
#[inline(never)]
unsafe fn init_disabled(slot: *mut work_struct, run: unsafe extern "C" fn(*mut work_struct)) {
    let (name, key) = (c"rdma::Sink::work".as_char_ptr(), static_lock_class!());
    // SAFETY: By the caller's promise, and the name and key are static.
    unsafe {
        kernel::bindings::init_work_with_key(slot, Some(run), false, name, key.as_ptr());
        kernel::bindings::disable_work(slot);
    }
}

impl<C, S> Sink<C, S> {
    /// Makes a closed sink for an object that is under construction.
    fn new<T: Deferred<C>>(
        object: *mut C,
        queue: &ReclaimQueue,
        for_user: bool,
        shared: S,
    ) -> Result<Arc<Self>> {
        // INVARIANT: The sink is closed, and its work is disabled.
        let sink = pin_init!(Self {
            object: Atomic::new(object),
            open <- closed(),
            work <- Opaque::ffi_init(|slot| if !for_user {
                // SAFETY: `slot` is the field's own.
                unsafe { init_disabled(slot, Self::run_deferred::<T>) }
            }),
            queue: queue.as_raw(),
            serial: Atomic::new(next_serial()),
            for_user,
            shared,
        });
        Arc::pin_init(sink, GFP_KERNEL)
    }

    #[inline]
    fn work(&self) -> Option<*mut work_struct> {
        (!self.for_user).then(|| self.work.get())
    }

    /// Has the object's `run_deferred` called soon, in a context that may sleep, even if no memory
    /// is left. A process works its queues itself, so for its objects this does nothing.
    #[inline]
    pub fn defer(&self) {
        let Some(work) = self.work() else { return };
        // SAFETY: The work is initialised, and the queue is only used while the work is enabled.
        // The object holds a reference to the sink until it has disabled the work.
        unsafe {
            kernel::bindings::queue_work_on(
                kernel::bindings::wq_misc_consts_WORK_CPU_UNBOUND as c_int,
                self.queue,
                work,
            )
        };
    }

    /// # Safety
    ///
    /// `work` is that of a `Sink<C, S>` that was made with `T`, and is being run by a workqueue.
    unsafe extern "C" fn run_deferred<T: Deferred<C>>(work: *mut work_struct) {
        // SAFETY: Closing the sink waits for this function, so the sink and its object are live.
        unsafe { T::run((*container_of!(Opaque::cast_from(work), Self, work)).object()) };
    }

    /// # Safety
    ///
    /// The sink has never been open, and its object is initialised. The object must hold a
    /// reference to the sink, and close it before its data or the sink's queue is dropped.
    unsafe fn open(&self) {
        // INVARIANT: By the caller's promise.
        *self.open.lock() = true;
        if let Some(work) = self.work() {
            // SAFETY: The work is initialised, and was disabled once.
            unsafe { kernel::bindings::enable_work(work) };
        }
    }

    /// Waits for the handlers and the deferred work, and stops both for good.
    pub(crate) fn close(&self) {
        *self.open.lock() = false;
        if let Some(work) = self.work() {
            // SAFETY: The work is initialised.
            unsafe { kernel::bindings::disable_work_sync(work) };
        }
    }

    #[inline]
    pub(crate) fn serial(&self) -> Serial {
        Serial(self.serial.load(Relaxed))
    }

    pub(crate) fn renew_serial(&self) {
        self.serial.store(next_serial(), Relaxed);
    }

    /// Returns the object, or null once it has been destroyed.
    #[inline]
    pub(crate) fn object(&self) -> *mut C {
        self.object.load(Relaxed)
    }

    /// Runs `handler` on the live object, unless the sink is closed.
    #[inline]
    fn deliver<R>(&self, handler: impl FnOnce(*mut C) -> R) -> Option<R> {
        let open = self.open.lock();
        open.then(|| handler(self.object()))
    }
}

impl<C, S> Deref for Sink<C, S> {
    type Target = S;

    #[inline]
    fn deref(&self) -> &S {
        &self.shared
    }
}

impl<S> QpSink<S> {
    /// Calls the QP's event handler. Returns the QP's number, unless the sink is closed.
    pub fn raise(&self, event: QpEvent) -> Option<u32> {
        // SAFETY: By the type invariant the QP is live, and its handler expects this call.
        self.deliver(|qp| unsafe {
            let mut event = bindings::ib_event {
                device: (*qp).device,
                element: bindings::ib_event__bindgen_ty_1 { qp },
                event: event.into(),
            };
            if let Some(handler) = (*qp).event_handler {
                handler(&mut event, (*qp).qp_context);
            }
            (*qp).qp_num
        })
    }
}

impl CqSink {
    /// Calls the CQ's completion handler, unless it is the kernel's and has not been armed.
    pub fn notify(&self) {
        if !self.for_user && !self.pass() {
            return;
        }
        // SAFETY: By the type invariant the CQ is live. A process's has its handler from the start,
        // and the kernel's has it once the gate lets a call pass.
        self.deliver(|cq| unsafe {
            // The core may set the handler after the CQ has been made.
            if let Some(handler) = (&raw const (*cq).comp_handler).read_volatile() {
                handler(cq, (*cq).cq_context);
            }
        });
    }

    /// Calls the CQ's event handler with `IB_EVENT_CQ_ERR`.
    pub fn raise_error(&self) {
        // SAFETY: By the type invariant the CQ is live, and its handler expects this call.
        self.deliver(|cq| unsafe {
            let mut event = bindings::ib_event {
                device: (*cq).device,
                element: bindings::ib_event__bindgen_ty_1 { cq },
                event: bindings::IB_EVENT_CQ_ERR,
            };
            if let Some(handler) = (*cq).event_handler {
                handler(&mut event, (*cq).cq_context);
            }
        });
    }
}

/// An object's own reference to its sink, which makes the sink forget the object when it goes.
pub(crate) struct Owner<C, S>(Arc<Sink<C, S>>);

impl<C, S> Owner<C, S> {
    pub(crate) fn new<T: Deferred<C>>(
        object: *mut C,
        queue: &ReclaimQueue,
        for_user: bool,
        shared: S,
    ) -> Result<Self> {
        Sink::new::<T>(object, queue, for_user, shared).map(Self)
    }
}

impl<C, S> Deref for Owner<C, S> {
    type Target = Arc<Sink<C, S>>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<C, S> Drop for Owner<C, S> {
    fn drop(&mut self) {
        self.object.store(core::ptr::null_mut(), Relaxed);
    }
}

/// The data of an object that has a sink.
#[pin_data]
pub(crate) struct WithSink<C, S, T> {
    // Dropped first: until then, a poll may still name the object in a completion.
    #[pin]
    pub(crate) driver: T,
    pub(crate) sink: Owner<C, S>,
}

impl<C, S, T> WithSink<C, S, T> {
    /// Initialises the data of `object`, lets `finish` fill in its header, and opens the sink.
    ///
    /// # Safety
    ///
    /// As for [`Object::init`]. `sink` is new and was made for `object`, whose data only
    /// [`WithSink::destroy`] drops, and with its device's queue.
    pub(crate) unsafe fn publish(
        object: *mut C,
        sink: Owner<C, S>,
        driver: impl PinInit<T>,
        finish: impl FnOnce(&T),
    ) {
        // SAFETY: By the caller's promise.
        unsafe {
            Object::init(object, pin_init!(Self { driver <- driver, sink }));
            let this = Object::<C, Self>::data(object);
            finish(&this.driver);
            this.sink.open();
        }
    }

    /// The destroy operation.
    ///
    /// # Safety
    ///
    /// The core's contract, for an object that [`WithSink::publish`] made.
    pub(crate) unsafe extern "C" fn destroy(
        object: *mut C,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the core's contract. Once the sink is closed, nothing else uses the data.
        to_errno(|| unsafe {
            to_result(bindings::ib_no_udata_io(udata))?;
            Object::<C, Self>::data(object).sink.close();
            Object::<C, Self>::drop_data(object);
            Ok(())
        })
    }
}

#[kunit_tests(mana_rs_sink)]
mod tests {
    use super::*;
    use kernel::{
        io::poll::read_poll_timeout,
        time::{
            delay::{fsleep, udelay},
            Delta,
        },
    };
    use kernel_ext::task::{Run, Task};

    /// Stands for the core's QP, and counts what reaches it.
    struct Consumer {
        qp: KBox<bindings::ib_qp>,
        events: KBox<Atomic<u32>>,
        queue: ReclaimQueue,
    }

    impl Deferred<bindings::ib_qp> for Consumer {
        unsafe fn run(_: *mut bindings::ib_qp) {}
    }

    /// # Safety
    ///
    /// `event` is readable, and `context` is a live counter.
    unsafe extern "C" fn count(event: *mut bindings::ib_event, context: *mut c_void) {
        // SAFETY: By the caller's promise.
        unsafe {
            let is_ours = (*(*event).element.qp).qp_context == context;
            let is_fatal = (*event).event == bindings::IB_EVENT_QP_FATAL;
            (*context.cast::<Atomic<u32>>()).add(u32::from(is_ours && is_fatal), Relaxed);
        }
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
            Ok(Self {
                qp: KBox::new(qp, GFP_KERNEL)?,
                events,
                queue: ReclaimQueue::new(c"test")?,
            })
        }
    }

    #[test]
    fn a_handler_runs_only_while_the_sink_is_open() -> Result {
        let mut consumer = Consumer::new()?;
        let owner = Owner::new::<Consumer>(&raw mut *consumer.qp, &consumer.queue, false, ())?;
        let stray = Arc::clone(&owner);
        assert_eq!(stray.raise(QpEvent::Fatal), None);
        // SAFETY: The sink is new, and is closed below while the QP is still live.
        unsafe { owner.open() };
        let while_open = stray.raise(QpEvent::Fatal);
        owner.close();
        drop(owner);
        assert_eq!(while_open, Some(12));
        assert_eq!(stray.raise(QpEvent::Fatal), None);
        assert_eq!(consumer.events.load(Relaxed), 1);
        assert!(stray.object().is_null());
        Ok(())
    }

    /// Closes a sink from another thread.
    struct Closer {
        sink: Arc<QpSink<()>>,
        done: Atomic<bool>,
    }

    impl Run for Closer {
        fn run(task: &Task<Self>) {
            task.sink.close();
            task.done.store(true, Relaxed);
        }
    }

    #[test]
    fn closing_waits_for_a_running_handler() -> Result {
        let mut consumer = Consumer::new()?;
        let owner = Owner::new::<Consumer>(&raw mut *consumer.qp, &consumer.queue, false, ())?;
        let (sink, done) = (Arc::clone(&owner), Atomic::new(false));
        let closer = KBox::pin_init(
            Task::new(Closer { sink, done }, kernel::static_lock_class!()),
            GFP_KERNEL,
        )?;
        let (is_done, step) = (|| closer.done.load(Relaxed), Delta::from_millis(1));
        // SAFETY: The sink is new, and is closed below while the QP is still live.
        unsafe { owner.open() };
        let overtaken = owner.deliver(|_| {
            closer.schedule(0);
            // A handler that can give way does, so that the closer has its chance on one CPU too.
            // SAFETY: The function only looks at the current context.
            let may_sleep = unsafe { bindings::may_sleep() };
            (0..200).for_each(|_| {
                if may_sleep {
                    fsleep(step)
                } else {
                    udelay(step)
                }
            });
            is_done()
        });
        let closed = read_poll_timeout(|| Ok(is_done()), |&it| it, step, Delta::from_secs(10));
        owner.close();
        assert_eq!((overtaken, closed), (Some(false), Ok(true)));
        Ok(())
    }
}
