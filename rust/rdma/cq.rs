// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{
    bindings::{self, ib_cq_notify_flags},
    context::User,
    cq_pool::{self, PoolStock},
    device::{Device, Operations, Registered},
    object::{to_errno, WithHeader},
    restrack::ResEntry,
    sink::{CqSink, Owner, WithSink},
    udata::Udata,
    wc::WcArray,
};
use kernel::{
    error::from_result,
    impl_flags,
    prelude::*,
    sync::{atomic::AtomicFlag, Arc},
};

/// What a new CQ is asked to be: `struct ib_cq_init_attr`. The core has checked little of it.
#[allow(missing_docs)]
pub struct CqInitAttr {
    pub cqe: u32,
    /// A kernel consumer counts on the driver to wrap this.
    pub comp_vector: u32,
    pub flags: u32,
    /// What the pool has already, if the CQ is for one.
    pub pool: Option<PoolStock>,
}

impl_flags!(
    /// A set of [`NotifyFlag`]s.
    #[derive(Clone, Copy)]
    pub struct NotifyFlags(u32);

    /// `enum ib_cq_notify_flags`
    #[derive(Clone, Copy)]
    #[allow(missing_docs)]
    pub enum NotifyFlag {
        Solicited = ib_cq_notify_flags::IB_CQ_SOLICITED.0,
        NextComp = ib_cq_notify_flags::IB_CQ_NEXT_COMP.0,
        ReportMissedEvents = ib_cq_notify_flags::IB_CQ_REPORT_MISSED_EVENTS.0,
    }
);

/// A driver's data for a completion queue.
pub trait Cq<D>: Sized {
    /// The driver's data in the CQ's sink.
    type Shared: Default + Send + Sync;

    /// Makes a CQ, for the kernel if there is no `user`, and returns its real number of entries
    /// too. The sink opens once the CQ is complete.
    fn create(
        device: &D,
        attr: &CqInitAttr,
        sink: &Arc<CqSink<Self::Shared>>,
        user: Option<&User<'_, D>>,
    ) -> Result<(Self, u32)>;

    /// Adds completions to `out` until it is full or there are no more. May not sleep.
    fn poll(&self, out: &mut WcArray<'_>) -> Result;

    /// Asks for one call of the completion handler. With [`NotifyFlag::ReportMissedEvents`], returns
    /// whether there are completions that may not cause one. May not sleep.
    fn req_notify(&self, flags: NotifyFlags) -> Result<bool>;

    /// Does what [`CqSink::defer`] was called for.
    fn run_deferred(&self, device: &D);

    /// Describes the CQ to an operator.
    fn fill_res_entry(&self, entry: &ResEntry) -> Result;
}

type Data<D> =
    WithSink<bindings::ib_cq, AtomicFlag, <<D as Device>::Cq as Cq<D>>::Shared, <D as Device>::Cq>;

pub(crate) type Object<D> = WithHeader<bindings::ib_cq, Data<D>>;

impl<D: Device<Cq: Cq<D>>> Operations<D> {
    /// Adds completion queues.
    pub fn with_cq(&mut self) -> &mut Self {
        self.0.size_ib_cq = Object::<D>::SIZE;
        self.0.create_cq = Some(Self::create_cq);
        self.0.pre_destroy_cq = Some(Self::pre_destroy_cq);
        self.0.destroy_cq = Some(Data::<D>::destroy);
        self.0.poll_cq = Some(Self::poll_cq);
        self.0.req_notify_cq = Some(Self::req_notify_cq);
        self.0.fill_res_cq_entry = Some(Self::fill_res_cq_entry);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn create_cq(
        raw: *mut bindings::ib_cq,
        attr: *const bindings::ib_cq_init_attr,
        bundle: *mut bindings::uverbs_attr_bundle,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::of(raw) };
        // SAFETY: By the core's contract.
        let attr = unsafe { *attr };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::of_bundle(bundle) };
        // SAFETY: The call makes an object.
        let user = unsafe { User::new(device, udata) };
        // SAFETY: The CQ is new, so nothing else uses it until its sink opens.
        let header = unsafe { &mut *raw };
        // SAFETY: This is called only if the core is making a kernel CQ.
        let stock = || unsafe { cq_pool::stock(header) };
        let attr = CqInitAttr {
            cqe: attr.cqe,
            comp_vector: attr.comp_vector,
            flags: attr.flags,
            pool: if user.is_none() { stock() } else { None },
        };
        let (target, has_qp) = ((raw, Self::run_cq as unsafe fn(_)), AtomicFlag::new(false));
        // SAFETY: A device outlives its objects, and `run_cq` is for a CQ of a `D`.
        let sink = unsafe { Owner::new(target, &device.queue, user.is_some(), has_qp) };
        to_errno(sink.and_then(|sink| {
            let (data, cqe) = D::Cq::create(device, &attr, &sink.0, user.as_ref())?;
            header.cqe = cqe.try_into()?;
            // SAFETY: The core has allocated the CQ, with the size that was set.
            let data = unsafe { Data::<D>::init(raw, sink, data) };
            // SAFETY: The CQ is complete.
            unsafe { data.sink.open() };
            Ok(())
        }))
    }

    /// # Safety
    ///
    /// `raw` is a complete CQ of a `D`.
    unsafe fn run_cq(raw: *mut bindings::ib_cq) {
        // SAFETY: By the caller's promise.
        let device = unsafe { Registered::<D>::of(raw) };
        // SAFETY: By the caller's promise.
        unsafe { Object::<D>::data(raw) }
            .driver
            .run_deferred(device);
    }

    /// The core cancels its own polling work next, so no handler may queue that again.
    ///
    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn pre_destroy_cq(raw: *mut bindings::ib_cq) -> c_int {
        // SAFETY: By the core's contract.
        unsafe { Object::<D>::data(raw) }.sink.0.close();
        0
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn poll_cq(
        raw: *mut bindings::ib_cq,
        room: c_int,
        wc: *mut bindings::ib_wc,
    ) -> c_int {
        let places = match usize::try_from(room) {
            // SAFETY: The consumer lends an array of that many entries.
            Ok(room @ 1..) => unsafe { core::slice::from_raw_parts_mut(wc.cast(), room) },
            _ => &mut [],
        };
        let (cq, count) = (raw.addr(), 0);
        let mut out = WcArray { cq, places, count };
        // SAFETY: By the core's contract.
        let result = unsafe { Object::<D>::data(raw) }.driver.poll(&mut out);
        from_result(|| result.and(Ok(out.count.try_into()?)))
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn req_notify_cq(
        raw: *mut bindings::ib_cq,
        flags: ib_cq_notify_flags,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let cq = &unsafe { Object::<D>::data(raw) }.driver;
        from_result(|| cq.req_notify(NotifyFlags(flags.0)).map(c_int::from))
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn fill_res_cq_entry(
        message: *mut bindings::sk_buff,
        raw: *mut bindings::ib_cq,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let cq = &unsafe { Object::<D>::data(raw) }.driver;
        // SAFETY: The core is building the message.
        unsafe { ResEntry::new(message) }.fill(|entry| cq.fill_res_entry(entry))
    }
}
