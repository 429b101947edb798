// SPDX-License-Identifier: GPL-2.0

//! Queue pairs in general, and the RC and UC kinds.

use super::Command::{Classic, Extended};
use super::{Context, Cq, Created, Pd, Plain, Request};
use crate::{PAGE, Pages, sys::*, verbs::Path};
use nix::Result;

/// A request for a QP whose driver data is `Driver`.
pub type QpRequest<Driver> = Request<ib_uverbs_ex_create_qp, Driver>;
/// A QP whose driver reply is `Driver`.
pub type Qp<Driver> = Created<ib_uverbs_ex_create_qp_resp, Driver>;

pub type RcQpRequest = QpRequest<mana_ib_create_rc_qp>;
pub type RcQp = Qp<mana_ib_create_rc_qp_resp>;
pub type UcQpRequest = QpRequest<mana_ib_create_uc_qp>;
pub type UcQp = Qp<mana_ib_create_uc_qp_resp>;

/// The core's part of a request for a QP with 16 entries of one SGE each way.
pub fn core_request(kind: ibv_qp_type, pd: u32, cq: u32) -> ib_uverbs_ex_create_qp {
    ib_uverbs_ex_create_qp {
        pd_handle: pd,
        send_cq_handle: cq,
        recv_cq_handle: cq,
        max_send_wr: 16,
        max_recv_wr: 16,
        max_send_sge: 1,
        max_recv_sge: 1,
        qp_type: kind as u8,
        ..Default::default()
    }
}

/// `N` rings of one page, their addresses and their sizes. The first is the requester's send queue,
/// which ends in a rollback block.
fn rings<const N: usize>() -> (Vec<Pages>, [u64; N], [u32; N]) {
    const ROLLBACK_SIZE: u32 = 16;
    let mut sizes = [PAGE as u32; N];
    sizes[0] += ROLLBACK_SIZE;
    let rings = sizes.map(|size| Pages::new(size as usize));
    rings[0].write(PAGE, &[*b"RLBK", ROLLBACK_SIZE.to_le_bytes()].concat());
    let addresses = rings.each_ref().map(Pages::address);
    (rings.into(), addresses, sizes)
}

impl RcQpRequest {
    /// An RC QP whose rings are one page each.
    pub fn rc(pd: &Pd, cq: &Cq) -> Self {
        let (rings, queue_buf, queue_size) = rings();
        let driver = mana_ib_create_rc_qp {
            queue_buf,
            queue_size,
        };
        Self {
            core: core_request(IBV_QPT_RC, pd.handle, cq.handle),
            driver,
            rings,
        }
    }
}

impl UcQpRequest {
    /// A UC QP whose rings are one page each.
    pub fn uc(pd: &Pd, cq: &Cq) -> Self {
        let (rings, queue_buf, queue_size) = rings();
        let driver = mana_ib_create_uc_qp {
            queue_buf,
            queue_size,
            comp_mask: 0,
        };
        Self {
            core: core_request(IBV_QPT_UC, pd.handle, cq.handle),
            driver,
            rings,
        }
    }
}

impl Context {
    /// Creates a QP of any kind.
    pub fn create_qp<Reply: Plain>(&self, request: QpRequest<impl Plain>) -> Result<Qp<Reply>> {
        let command = Extended(IB_USER_VERBS_EX_CMD_CREATE_QP);
        self.create(command, request, UVERBS_OBJECT_QP, |reply| {
            reply.base.qp_handle
        })
    }

    /// Creates an RC QP.
    pub fn create_rc_qp(&self, request: RcQpRequest) -> Result<RcQp> {
        self.create_qp(request)
    }

    /// Creates a UC QP.
    pub fn create_uc_qp(&self, request: UcQpRequest) -> Result<UcQp> {
        self.create_qp(request)
    }
}

impl<Driver> Qp<Driver> {
    /// The QP number.
    pub fn number(&self) -> u32 {
        self.core.base.qpn
    }

    /// Sets the attributes in `mask`.
    pub fn modify(&self, attr: ibv_qp_attr, mask: u32) -> Result<()> {
        let request = modify_request(self.handle, &attr, mask);
        let command = Extended(IB_USER_VERBS_EX_CMD_MODIFY_QP);
        self.context
            .call::<u64, ()>(command, request.bytes(), &[])
            .map(drop)
    }

    /// Makes one transition, to `state`, with the attributes that a QP of `kind` needs.
    pub fn enter(&self, kind: ibv_qp_type, state: ibv_qp_state, path: &Path) -> Result<()> {
        let (attr, mask) = path.step(self.number(), kind, state);
        self.modify(attr, mask)
    }

    /// Goes from RESET to RTS.
    pub fn connect(&self, kind: ibv_qp_type, path: &Path) -> Result<()> {
        let states = [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS];
        states
            .into_iter()
            .try_for_each(|state| self.enter(kind, state, path))
    }

    /// Reads all attributes back.
    pub fn query(&self) -> Result<ib_uverbs_query_qp_resp> {
        let attr_mask = (IBV_QP_DEST_QPN << 1) - 1;
        let request = ib_uverbs_query_qp {
            qp_handle: self.handle,
            attr_mask,
            ..Default::default()
        };
        let (reply, ()) =
            self.context
                .call(Classic(IB_USER_VERBS_CMD_QUERY_QP), request.bytes(), &[])?;
        Ok(reply)
    }
}

/// The request that sets the attributes in `mask`.
pub fn modify_request(qp_handle: u32, attr: &ibv_qp_attr, mask: u32) -> ib_uverbs_ex_modify_qp {
    let base = ib_uverbs_modify_qp {
        qp_handle,
        attr_mask: mask,
        dest: destination(&attr.ah_attr),
        alt_dest: destination(&attr.alt_ah_attr),
        qkey: attr.qkey,
        rq_psn: attr.rq_psn,
        sq_psn: attr.sq_psn,
        dest_qp_num: attr.dest_qp_num,
        qp_access_flags: attr.qp_access_flags,
        pkey_index: attr.pkey_index,
        qp_state: attr.qp_state as u8,
        cur_qp_state: attr.cur_qp_state as u8,
        path_mtu: attr.path_mtu as u8,
        max_rd_atomic: attr.max_rd_atomic,
        max_dest_rd_atomic: attr.max_dest_rd_atomic,
        min_rnr_timer: attr.min_rnr_timer,
        port_num: attr.port_num,
        timeout: attr.timeout,
        retry_cnt: attr.retry_cnt,
        rnr_retry: attr.rnr_retry,
        alt_port_num: attr.alt_port_num,
        ..Default::default()
    };
    ib_uverbs_ex_modify_qp {
        base,
        rate_limit: attr.rate_limit,
        reserved: 0,
    }
}

fn destination(attr: &ibv_ah_attr) -> ib_uverbs_qp_dest {
    ib_uverbs_qp_dest {
        // SAFETY: Any bytes are valid for either field of the union.
        dgid: unsafe { attr.grh.dgid.raw },
        flow_label: attr.grh.flow_label,
        sgid_index: attr.grh.sgid_index,
        hop_limit: attr.grh.hop_limit,
        traffic_class: attr.grh.traffic_class,
        is_global: attr.is_global,
        port_num: attr.port_num,
        ..Default::default()
    }
}
