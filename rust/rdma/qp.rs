// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use crate::{
    cq,
    details::Details,
    device::{driver, shared, Device},
    event::{Deferred, Owner, QpSink, WithSink},
    object::{to_errno, Object},
    pd,
    qp_attr::{QpAttributes, QpCaps, QpChange, QpState},
    udata::User,
    wq::IndirectionTable,
    wr::{Origin, RecvChain, SendChain},
};
use kernel::{error::to_result, prelude::*, sync::Arc};
use rdma_bindings as bindings;

c_enum! {
    /// The transport of a QP.
    QpType {
        Gsi = IB_QPT_GSI,
        Rc = IB_QPT_RC,
        Uc = IB_QPT_UC,
        Ud = IB_QPT_UD,
        RawPacket = IB_QPT_RAW_PACKET,
    }
}

/// What a new QP is asked to be.
#[allow(missing_docs)]
pub struct QpInit<'a, D: Device> {
    pub kind: QpType,
    pub pd: &'a D::Pd,
    pub send_cq: Option<&'a D::Cq>,
    pub recv_cq: Option<&'a D::Cq>,
    /// The receive queues of an RSS QP.
    pub table: Option<IndirectionTable<'a, D>>,
    pub caps: QpCaps,
    /// Whether every send has a completion, asked for or not.
    pub signal_all: bool,
    /// Zero if it is left to `modify_qp`.
    pub port: u8,
}

/// All that can be asked about a QP.
#[allow(missing_docs)]
pub struct QpInfo {
    pub number: u32,
    pub caps: QpCaps,
    pub signal_all: bool,
    pub attributes: QpAttributes,
}

/// A driver's data for a queue pair.
pub trait Qp<D: Device>: Sized + Send + Sync {
    /// The driver's data in the QP's sink.
    type Shared: Default + Send + Sync;

    /// Makes a QP, for the kernel if there is no `user`. The sink opens once the QP is complete.
    fn create(
        device: &D,
        init: &QpInit<'_, D>,
        sink: Arc<QpSink<Self::Shared>>,
        user: Option<&User<'_, D>>,
    ) -> Result<impl PinInit<Self>>;

    /// Reports on the QP. The number has 24 bits, and is unique on the device.
    fn query(&self) -> QpInfo;

    /// Changes attributes. Calls may overlap; [`QpChange::apply`] checks the state machine.
    fn modify(&self, device: &D, change: &QpChange) -> Result;

    /// Accepts every request of `chain`, or fails at the first that it cannot. May not sleep.
    fn post_send(&self, chain: &mut SendChain<'_, D>) -> Result;

    /// As [`Qp::post_send`], for the receive queue.
    fn post_recv(&self, chain: &mut RecvChain<'_, D>) -> Result;

    /// Does what [`QpSink::defer`] was called for.
    fn run_deferred(&self);

    /// Describes the QP to an operator.
    fn describe(&self, details: &mut Details) -> Result;
}

type Data<D> = WithSink<bindings::ib_qp, <<D as Device>::Qp as Qp<D>>::Shared, <D as Device>::Qp>;

/// # Safety
///
/// `qp` is a QP of a `D` that is live for `'a`.
#[inline]
unsafe fn data<'a, D: Device>(qp: *mut bindings::ib_qp) -> &'a D::Qp {
    // SAFETY: By the caller's promise.
    &unsafe { Object::<_, Data<D>>::data(qp) }.driver
}

impl<D: Device> Deferred<bindings::ib_qp> for D {
    unsafe fn run(qp: *mut bindings::ib_qp) {
        // SAFETY: By the caller's promise, and `create_qp` makes a sink with `D` for its own QP.
        unsafe { data::<D>(qp).run_deferred() };
    }
}

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = Object::<bindings::ib_qp, Data<D>>::SIZE;
    ops.create_qp = Some(create_qp::<D>);
    ops.destroy_qp = Some(Data::<D>::destroy);
    ops.modify_qp = Some(modify_qp::<D>);
    ops.query_qp = Some(query_qp::<D>);
    ops.post_send = Some(post_send::<D>);
    ops.post_recv = Some(post_recv::<D>);
    ops.fill_res_qp_entry = Some(fill_res_qp_entry::<D>);
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn create_qp<D: Device>(
    qp: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract. Each type in `QpType` has a PD. The sink is made for `qp`.
    to_errno(|| unsafe {
        let attributes = &mut *attributes;
        let kind = QpType::try_from(attributes.qp_type).map_err(|_| EOPNOTSUPP)?;
        if attributes.create_flags != 0 || !attributes.srq.is_null() {
            return Err(EOPNOTSUPP);
        }
        let (device, pd) = pd::with_device::<D>((*qp).pd);
        let cq = |cq: *mut bindings::ib_cq| {
            (!cq.is_null()).then(|| {
                cq::sink::<D>(cq).mark_used();
                cq::data::<D>(cq)
            })
        };
        let init = QpInit {
            kind,
            pd,
            send_cq: cq(attributes.send_cq),
            recv_cq: cq(attributes.recv_cq),
            table: IndirectionTable::new(attributes.rwq_ind_tbl),
            caps: QpCaps::from_raw(&attributes.cap),
            signal_all: attributes.sq_sig_type == bindings::IB_SIGNAL_ALL_WR,
            port: attributes.port_num.try_into()?,
        };
        let user = User::new(udata);
        let queue = &shared::<D>((*qp).device).queue;
        let sink = Owner::new::<D>(qp, queue, user.is_some(), Default::default())?;
        let data = D::Qp::create(device, &init, Arc::clone(&sink), user.as_ref())?;
        Data::<D>::publish(qp, sink, data, |data| {
            let info = data.query();
            (*qp).qp_num = info.number;
            (*qp).port = info.attributes.port.into();
            info.caps.write_to(&mut attributes.cap);
        });
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn modify_qp<D: Device>(
    qp: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    mask: c_int,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe {
        to_result(bindings::ib_no_udata_io(udata))?;
        let change = QpChange::from_raw(attributes, mask as u32)?;
        data::<D>(qp).modify(driver((*qp).device), &change)?;
        if change.state() == Some(QpState::Reset) {
            Object::<_, Data<D>>::data(qp).sink.renew_serial();
        }
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn query_qp<D: Device>(
    qp: *mut bindings::ib_qp,
    attributes: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    // SAFETY: By the core's contract. Both outputs are written whole, as they may be uninitialised.
    unsafe {
        let info = data::<D>(qp).query();
        attributes.write(info.attributes.to_raw());
        info.caps.write_to(&mut (*attributes).cap);
        init.write(bindings::ib_qp_init_attr {
            qp_context: (*qp).qp_context,
            send_cq: (*qp).send_cq,
            recv_cq: (*qp).recv_cq,
            cap: (*attributes).cap,
            sq_sig_type: if info.signal_all {
                bindings::IB_SIGNAL_ALL_WR
            } else {
                bindings::IB_SIGNAL_REQ_WR
            },
            qp_type: (*qp).qp_type,
            port_num: info.attributes.port.into(),
            ..Default::default()
        });
    }
    0
}

/// # Safety
///
/// `qp` is a live QP of a `D`.
#[inline]
unsafe fn origin<D: Device>(qp: *mut bindings::ib_qp, cq: *mut bindings::ib_cq) -> Origin {
    Origin {
        // SAFETY: By the caller's promise.
        qp: unsafe { Object::<_, Data<D>>::data(qp) }.sink.serial(),
        cq: cq.addr(),
    }
}

/// A post has succeeded exactly if no request is left.
///
/// # Safety
///
/// `bad` is valid for writes.
#[inline]
unsafe fn finish_post<W>(result: Result, rest: *const W, bad: *mut *const W) -> c_int {
    if rest.is_null() {
        return 0;
    }
    // SAFETY: By the caller's promise.
    unsafe { bad.write(rest) };
    result.err().unwrap_or(EINVAL).to_errno()
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn post_send<D: Device>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: By the core's contract.
    unsafe {
        let mut chain = SendChain::new(qp, origin::<D>(qp, (*qp).send_cq), first);
        let result = data::<D>(qp).post_send(&mut chain);
        finish_post(result, chain.rest(), bad)
    }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn post_recv<D: Device>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: By the core's contract.
    unsafe {
        let mut chain = RecvChain::new(qp, origin::<D>(qp, (*qp).recv_cq), first);
        let result = data::<D>(qp).post_recv(&mut chain);
        finish_post(result, chain.rest(), bad)
    }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn fill_res_qp_entry<D: Device>(
    message: *mut bindings::sk_buff,
    qp: *mut bindings::ib_qp,
) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { Details::fill(message, |details| data::<D>(qp).describe(details)) }
}
