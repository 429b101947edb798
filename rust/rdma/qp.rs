// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use crate::{
    bindings,
    context::User,
    cq::{self, Cq},
    device::{Device, Operations, Registered},
    object::{to_errno, WithHeader},
    pd,
    qp_attr::{QpAttr, QpAttrFlag, QpAttrMask, QpCap, QpState, QpType},
    restrack::ResEntry,
    sink::{Owner, WithSink},
    udata::Udata,
    wq::RwqIndTable,
    wr::{Chain, Ledger, QpSink, RecvChain, SendChain},
};
use kernel::{num::Bounded, prelude::*, sync::Arc};

/// What a new QP is asked to be: `struct ib_qp_init_attr`.
///
/// Whether it signals every send shows in each request. It has no SRQ or XRCD, as the core could
/// not have made one.
#[allow(missing_docs)]
pub struct QpInitAttr<'a, D: Device> {
    pub qp_type: QpType,
    pub pd: &'a D::Pd,
    /// The key of the PD for all memory. Only a kernel PD has one.
    pub local_dma_lkey: u32,
    pub send_cq: Option<&'a D::Cq>,
    pub recv_cq: Option<&'a D::Cq>,
    pub rwq_ind_tbl: Option<RwqIndTable<'a, D>>,
    pub cap: QpCap,
    pub create_flags: u32,
    pub source_qpn: u32,
    /// Zero if it is left to `modify_qp`.
    pub port_num: u32,
}

/// A QP that the driver has made, and what the core is to know of it.
pub struct Created<I> {
    /// The initialiser of the driver's data.
    pub qp: I,
    /// It is unique on the device. A GSI QP gets number 1 whatever this is.
    pub qp_num: Bounded<u32, 24>,
    /// Zero, or a port of the device.
    pub port_num: u32,
    /// At least as many requests and SGEs as were asked for.
    pub cap: QpCap,
}

/// A driver's data for a queue pair.
pub trait Qp<D: Device>: Sized {
    /// The driver's data in the QP's sink.
    type Shared: Default + Send + Sync;

    /// Makes a QP, for the kernel if there is no `user`. The sink opens once the QP is complete.
    /// That of a GSI QP waits for its first change, as the handler of `ib_mad` needs the new QP.
    fn create(
        device: &D,
        attr: QpInitAttr<'_, D>,
        sink: Arc<QpSink<Self::Shared>>,
        user: Option<&User<'_, D>>,
    ) -> Result<Created<impl PinInit<Self>>>;

    /// Returns at least the attributes in `mask`.
    fn query(&self, mask: QpAttrMask) -> Result<QpAttr>;

    /// Changes the attributes in `mask`. Calls may overlap, and the core checks no transition: see
    /// [`QpAttrMask::is_ok`].
    fn modify(
        &self,
        device: &D,
        attr: &QpAttr,
        mask: QpAttrMask,
        udata: Option<&Udata<'_>>,
    ) -> Result;

    /// Accepts every request of `chain`, or fails at the first that it cannot. May not sleep.
    fn post_send(&self, chain: &mut SendChain<'_, D::Ah, D::Mr>) -> Result;

    /// As [`Qp::post_send`], for the receive queue.
    fn post_recv(&self, chain: &mut RecvChain<'_>) -> Result;

    /// Does what [`QpSink::defer`] was called for.
    fn run_deferred(&self);

    /// Describes the QP to an operator.
    fn fill_res_entry(&self, entry: &ResEntry) -> Result;
}

type Data<D> =
    WithSink<bindings::ib_qp, Ledger, <<D as Device>::Qp as Qp<D>>::Shared, <D as Device>::Qp>;

type Object<D> = WithHeader<bindings::ib_qp, Data<D>>;

impl<D: Device<Qp: Qp<D>, Cq: Cq<D>>> Operations<D> {
    /// Adds queue pairs.
    pub fn with_qp(&mut self) -> &mut Self {
        self.0.size_ib_qp = Object::<D>::SIZE;
        self.0.create_qp = Some(Self::create_qp);
        self.0.destroy_qp = Some(Data::<D>::destroy);
        self.0.modify_qp = Some(Self::modify_qp);
        self.0.query_qp = Some(Self::query_qp);
        self.0.post_send = Some(Self::post_send);
        self.0.post_recv = Some(Self::post_recv);
        self.0.fill_res_qp_entry = Some(Self::fill_res_qp_entry);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn create_qp(
        raw: *mut bindings::ib_qp,
        asked: *mut bindings::ib_qp_init_attr,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: The QP is new, so nothing else uses it until its sink opens.
        let header = unsafe { &mut *raw };
        // SAFETY: By the core's contract.
        let asked = unsafe { &mut *asked };
        let Ok(qp_type) = asked.qp_type.try_into() else {
            return EOPNOTSUPP.to_errno();
        };
        // SAFETY: By the core's contract. Each `QpType` has a PD.
        let (device, pd) = unsafe { pd::with_device::<D>(header.pd) };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) };
        // SAFETY: The call makes an object.
        let user = unsafe { User::new(device, udata) };
        let (cqs, table) = ([asked.send_cq, asked.recv_cq], asked.rwq_ind_tbl);
        let [send_cq, recv_cq] = cqs.map(|cq| {
            // SAFETY: By the core's contract.
            let cq = (!cq.is_null()).then(|| unsafe { cq::Object::<D>::data(cq) })?;
            // Whoever can name a CQ has it from the core, which has set its handler by then.
            cq.sink.0.set_has_comp_handler();
            Some(&cq.driver)
        });
        // SAFETY: By the core's contract.
        let rwq_ind_tbl = (!table.is_null()).then(|| unsafe { RwqIndTable::new(table) });
        let attr = QpInitAttr {
            qp_type,
            pd,
            // SAFETY: The PD is live, and its key never changes.
            local_dma_lkey: unsafe { (*header.pd).local_dma_lkey },
            send_cq,
            recv_cq,
            rwq_ind_tbl,
            cap: asked.cap,
            create_flags: asked.create_flags,
            source_qpn: asked.source_qpn,
            port_num: asked.port_num,
        };
        let signal_all = asked.sq_sig_type == bindings::IB_SIGNAL_ALL_WR;
        let ledger = Ledger::new(cqs.map(|cq| cq.addr()), signal_all);
        let target = (raw, Self::run_qp as unsafe fn(_));
        // SAFETY: A device outlives its objects, and `run_qp` is for a QP of a `D`.
        let sink = unsafe {
            Owner::<_, _, <D::Qp as Qp<D>>::Shared>::new(
                target,
                &device.queue,
                user.is_some(),
                ledger,
            )
        };
        to_errno(sink.and_then(|sink| {
            let made = D::Qp::create(device, attr, sink.0.clone(), user.as_ref())?;
            let sizes = |it: QpCap| {
                [
                    it.max_send_wr,
                    it.max_recv_wr,
                    it.max_send_sge,
                    it.max_recv_sge,
                ]
            };
            let is_short = core::iter::zip(sizes(made.cap), sizes(asked.cap)).any(|(a, b)| a < b);
            // The core indexes by the port, and divides by the number of SGEs.
            if made.port_num > device.ports.into() || is_short {
                return Err(EINVAL);
            }
            // It indexes by the number of a GSI QP too.
            let qp_num = if qp_type == QpType::Gsi {
                1
            } else {
                made.qp_num.get()
            };
            (header.qp_num, header.port) = (qp_num, made.port_num);
            asked.cap = QpCap {
                max_rdma_ctxs: asked.cap.max_rdma_ctxs,
                ..made.cap
            };
            // SAFETY: The core has allocated the QP, with the size that was set.
            let data = unsafe { Data::<D>::init(raw, sink, made.qp) };
            if qp_type != QpType::Gsi {
                // SAFETY: The QP is complete.
                unsafe { data.sink.open() };
            }
            Ok(())
        }))
    }

    /// # Safety
    ///
    /// `raw` is a complete QP of a `D`.
    unsafe fn run_qp(raw: *mut bindings::ib_qp) {
        // SAFETY: By the caller's promise.
        unsafe { Object::<D>::data(raw) }.driver.run_deferred();
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn modify_qp(
        raw: *mut bindings::ib_qp,
        attr: *mut bindings::ib_qp_attr,
        mask: c_int,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::of(raw) };
        // SAFETY: By the core's contract.
        let qp = unsafe { Object::<D>::data(raw) };
        // SAFETY: The QP is complete.
        unsafe { qp.sink.open() };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) };
        // SAFETY: By the core's contract.
        let (attr, mask) = (unsafe { &*attr }, QpAttrMask::from_raw(mask));
        // SAFETY: These are the call's arguments.
        to_errno(unsafe { QpAttr::from_raw(attr, mask) }.and_then(|attr| {
            qp.driver.modify(device, &attr, mask, udata.as_ref())?;
            if mask.contains(QpAttrFlag::State) && attr.qp_state == QpState::Reset {
                qp.sink.0.checks.reset();
            }
            Ok(())
        }))
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn query_qp(
        raw: *mut bindings::ib_qp,
        attr: *mut bindings::ib_qp_attr,
        mask: c_int,
        init: *mut bindings::ib_qp_init_attr,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let ports = unsafe { Registered::<D>::of(raw) }.ports.into();
        // SAFETY: By the core's contract.
        let qp = unsafe { Object::<D>::data(raw) };
        to_errno(
            qp.driver
                .query(QpAttrMask::from_raw(mask))
                .and_then(|found| {
                    if found.port_num > ports || found.ah_attr.is_some_and(|it| it.port_num > ports)
                    {
                        return Err(EINVAL);
                    }
                    // SAFETY: The QP is live. The fields that are used below never change.
                    let header = unsafe { raw.read_volatile() };
                    let made = bindings::ib_qp_init_attr {
                        qp_context: header.qp_context,
                        send_cq: header.send_cq,
                        recv_cq: header.recv_cq,
                        cap: found.cap,
                        sq_sig_type: match qp.sink.0.checks.signal_all {
                            true => bindings::IB_SIGNAL_ALL_WR,
                            false => bindings::IB_SIGNAL_REQ_WR,
                        },
                        qp_type: header.qp_type,
                        port_num: found.port_num,
                        ..Default::default()
                    };
                    // SAFETY: By the core's contract. It is written whole, as it may be uninitialised.
                    unsafe { attr.write(found.to_raw()) };
                    // SAFETY: As above.
                    unsafe { init.write(made) };
                    Ok(())
                }),
        )
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn post_send(
        raw: *mut bindings::ib_qp,
        first: *const bindings::ib_send_wr,
        bad: *mut *const bindings::ib_send_wr,
    ) -> c_int {
        // SAFETY: By the core's contract.
        unsafe { Self::post(raw, first, bad, D::Qp::post_send) }
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn post_recv(
        raw: *mut bindings::ib_qp,
        first: *const bindings::ib_recv_wr,
        bad: *mut *const bindings::ib_recv_wr,
    ) -> c_int {
        // SAFETY: By the core's contract.
        unsafe { Self::post(raw, first, bad, D::Qp::post_recv) }
    }

    /// # Safety
    ///
    /// The arguments are those of a post, and `T` has the types of a `D`.
    #[inline]
    unsafe fn post<W, T>(
        raw: *mut bindings::ib_qp,
        first: *const W,
        bad: *mut *const W,
        post: impl FnOnce(&D::Qp, &mut Chain<'_, W, T>) -> Result,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        let qp = unsafe { Object::<D>::data(raw) };
        // SAFETY: By the caller's promise.
        let chain = unsafe { Chain::new(raw, &qp.sink.0.checks, first) };
        let Some((rest, error)) = chain.post(|chain| post(&qp.driver, chain)) else {
            return 0;
        };
        // SAFETY: By the caller's promise.
        unsafe { bad.write(rest) };
        error.to_errno()
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn fill_res_qp_entry(
        message: *mut bindings::sk_buff,
        raw: *mut bindings::ib_qp,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let qp = &unsafe { Object::<D>::data(raw) }.driver;
        // SAFETY: The core is building the message.
        unsafe { ResEntry::new(message) }.fill(|entry| qp.fill_res_entry(entry))
    }
}
