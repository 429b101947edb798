// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{
    completion::Completions,
    cq_pool,
    details::Details,
    device::{driver, shared, Device, Shared},
    event::{CqSink, Deferred, Owner, WithSink},
    gate::Gate,
    object::{to_errno, Object},
    udata::User,
};
use kernel::{error::from_result, prelude::*, sync::Arc};
use rdma_bindings as bindings;

/// What a new CQ is asked to be.
pub struct CqInit {
    /// The least number of entries; not zero. It may be above `max_cqe`.
    pub entries: u32,
    /// Which interrupt it uses; below the device's number of completion vectors.
    pub vector: u16,
}

/// A driver's data for a completion queue.
pub trait Cq<D: Device>: Sized + Send + Sync {
    /// Makes a CQ, for the kernel if there is no `user`. The sink opens once the CQ is complete.
    fn create(
        device: &D,
        init: &CqInit,
        sink: &Arc<CqSink>,
        user: Option<&User<'_, D>>,
    ) -> Result<Self>;

    /// Returns the real number of entries.
    fn entries(&self) -> u32;

    /// Adds completions to `out` until it is full or there are no more. May not sleep.
    fn poll(&self, out: &mut Completions<'_>) -> Result;

    /// Asks for one call of the completion handler at the next completion. Returns whether there
    /// are completions that may not cause one. May not sleep.
    fn arm(&self) -> Result<bool>;

    /// Does what [`CqSink::defer`] was called for.
    fn run_deferred(&self, device: &D);

    /// Describes the CQ to an operator.
    fn describe(&self, details: &mut Details) -> Result;
}

type Data<D> = WithSink<bindings::ib_cq, Gate, <D as Device>::Cq>;

/// # Safety
///
/// `cq` is a CQ of a `D` that is live for `'a`.
#[inline]
pub(crate) unsafe fn data<'a, D: Device>(cq: *mut bindings::ib_cq) -> &'a D::Cq {
    // SAFETY: By the caller's promise.
    &unsafe { Object::<_, Data<D>>::data(cq) }.driver
}

/// # Safety
///
/// `cq` is a CQ of a `D` that is live for `'a`.
#[inline]
pub(crate) unsafe fn sink<'a, D: Device>(cq: *mut bindings::ib_cq) -> &'a CqSink {
    // SAFETY: By the caller's promise.
    &unsafe { Object::<_, Data<D>>::data(cq) }.sink
}

impl<D: Device> Deferred<bindings::ib_cq> for D {
    unsafe fn run(cq: *mut bindings::ib_cq) {
        // SAFETY: By the caller's promise, and `create_cq` makes a sink with `D` for its own CQ.
        unsafe { data::<D>(cq).run_deferred(driver((*cq).device)) };
    }
}

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = Object::<bindings::ib_cq, Data<D>>::SIZE;
    ops.create_cq = Some(create_cq::<D>);
    ops.pre_destroy_cq = Some(pre_destroy_cq::<D>);
    ops.destroy_cq = Some(Data::<D>::destroy);
    ops.poll_cq = Some(poll_cq::<D>);
    ops.req_notify_cq = Some(req_notify_cq::<D>);
    ops.fill_res_cq_entry = Some(fill_res_cq_entry::<D>);
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn create_cq<D: Device>(
    cq: *mut bindings::ib_cq,
    attributes: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: By the core's contract.
    let (
        Shared {
            driver: device,
            queue,
            ..
        },
        vectors,
        attributes,
        user,
    ) = unsafe {
        (
            shared::<D>((*cq).device),
            (*(*cq).device).num_comp_vectors.unsigned_abs(),
            *attributes,
            User::new(bindings::uverbs_driver_udata(bundle)),
        )
    };
    to_errno(|| {
        if attributes.flags != 0 {
            return Err(EOPNOTSUPP);
        }
        if attributes.cqe == 0 {
            return Err(EINVAL);
        }
        let stock = match user {
            Some(_) => Default::default(),
            // SAFETY: By the core's contract.
            None => unsafe { cq_pool::stock(cq) },
        };
        // Kernel consumers count on the driver to wrap this.
        let vector = attributes.comp_vector.checked_rem(vectors).ok_or(EINVAL)?;
        let vector = vector.try_into()?;
        let sink = Owner::new::<D>(cq, queue, user.is_some(), Gate::new())?;
        let data = stock.add(attributes.cqe, |entries| {
            D::Cq::create(device, &CqInit { entries, vector }, &sink, user.as_ref())
        })?;
        let entries = data.entries().try_into()?;
        // SAFETY: By the core's contract. The sink was made for `cq`.
        unsafe { Data::<D>::publish(cq, sink, data, |_| (*cq).cqe = entries) };
        Ok(())
    })
}

/// The core cancels its own polling work next, so no handler may queue that again.
///
/// # Safety
///
/// The core's contract.
unsafe extern "C" fn pre_destroy_cq<D: Device>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { sink::<D>(cq) }.close();
    0
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn poll_cq<D: Device>(
    cq: *mut bindings::ib_cq,
    room: c_int,
    entries: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: By the core's contract. `entries` has `room` places.
    let (cq, mut out) = unsafe { (data::<D>(cq), Completions::new(cq, entries, room)) };
    from_result(|| cq.poll(&mut out).map(|()| out.count()))
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn req_notify_cq<D: Device>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    let report_missed = flags.0 & bindings::ib_cq_notify_flags::IB_CQ_REPORT_MISSED_EVENTS.0 != 0;
    // SAFETY: By the core's contract.
    let (cq, sink) = unsafe { (data::<D>(cq), sink::<D>(cq)) };
    // First, so that whatever the driver's check misses gets a notification.
    sink.arm();
    from_result(|| Ok((cq.arm()? && report_missed).into()))
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn fill_res_cq_entry<D: Device>(
    message: *mut bindings::sk_buff,
    cq: *mut bindings::ib_cq,
) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { Details::fill(message, |details| data::<D>(cq).describe(details)) }
}
