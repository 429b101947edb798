// SPDX-License-Identifier: GPL-2.0

//! RC queue pairs: their states, and posting work.

use super::{Cq, Handle, Pd, status};
use crate::sys::*;
use nix::Result;
use std::ptr;

/// A queue pair.
pub type Qp = Handle<ibv_qp>;

/// A place in a peer's memory.
#[derive(Clone, Copy)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

/// What a send queue can be asked to do. The optional number is immediate data.
#[derive(Clone, Copy)]
pub enum Work {
    Send(Option<u32>),
    Write(Remote, Option<u32>),
    Read(Remote),
}

/// The attributes that connect a QP to its peer.
#[derive(Clone, Copy)]
pub struct Path(pub ibv_qp_attr);

impl Path {
    /// A path between two GIDs. No two attributes are equal, so that a swap shows.
    pub fn new(source: &ibv_gid_entry, destination: &ibv_gid_entry, dest_qp_num: u32) -> Self {
        let port_num = source.port_num as u8;
        let grh = ibv_global_route {
            dgid: destination.gid,
            flow_label: 0x54321,
            sgid_index: source.gid_index as u8,
            // The RDMA core replaces it with that of the route, which is the same.
            hop_limit: 64,
            traffic_class: 104,
        };
        Self(ibv_qp_attr {
            port_num,
            qp_access_flags: IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
            ah_attr: ibv_ah_attr {
                grh,
                is_global: 1,
                port_num,
                ..Default::default()
            },
            path_mtu: IBV_MTU_1024,
            dest_qp_num,
            rq_psn: Self::first_psn(dest_qp_num),
            max_dest_rd_atomic: 4,
            min_rnr_timer: 12,
            timeout: 14,
            retry_cnt: 5,
            rnr_retry: 7,
            max_rd_atomic: 2,
            ..Default::default()
        })
    }

    /// The first PSN that QP `number` sends: close to the end, so that traffic wraps it.
    pub fn first_psn(number: u32) -> u32 {
        0xff_fff0 - number % 61
    }

    /// The attributes and the mask that move QP `number`, of type `kind`, up to `state`.
    pub fn step(&self, number: u32, kind: ibv_qp_type, state: ibv_qp_state) -> (ibv_qp_attr, u32) {
        let (connected, reliable) = match state {
            IBV_QPS_INIT => (IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, 0),
            IBV_QPS_RTR => (
                IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
                IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
            ),
            IBV_QPS_RTS => (
                IBV_QP_SQ_PSN,
                IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
            ),
            _ => (0, 0),
        };
        let mask = IBV_QP_STATE | connected | if kind == IBV_QPT_RC { reliable } else { 0 };
        (
            ibv_qp_attr {
                qp_state: state,
                sq_psn: Self::first_psn(number),
                ..self.0
            },
            mask,
        )
    }
}

impl Pd {
    /// Creates an RC QP with 16 entries of 2 SGEs each way, and one CQ for both.
    pub fn create_qp(&self, cq: &Cq) -> Result<Qp> {
        let cap = ibv_qp_cap {
            max_send_wr: 16,
            max_recv_wr: 16,
            max_send_sge: 2,
            max_recv_sge: 2,
            max_inline_data: 0,
        };
        self.create_qp_with(cq, cq, cap)
    }

    /// Creates an RC QP.
    pub fn create_qp_with(&self, send_cq: &Cq, recv_cq: &Cq, cap: ibv_qp_cap) -> Result<Qp> {
        let parents = vec![self.as_parent(), send_cq.as_parent(), recv_cq.as_parent()];
        let mut attr = ibv_qp_init_attr {
            send_cq: send_cq.as_ptr(),
            recv_cq: recv_cq.as_ptr(),
            cap,
            qp_type: IBV_QPT_RC,
            sq_sig_all: 1,
            ..Default::default()
        };
        // SAFETY: The PD and the CQs are the parents.
        unsafe {
            Qp::new(
                ibv_create_qp(self.as_ptr(), &mut attr),
                ibv_destroy_qp,
                parents,
            )
        }
    }
}

impl Qp {
    /// Sets the attributes in `mask`.
    pub fn modify(&self, mut attr: ibv_qp_attr, mask: u32) -> Result<()> {
        // SAFETY: The QP is alive.
        status(unsafe { ibv_modify_qp(self.as_ptr(), &mut attr, mask as i32) })
    }

    /// Makes one transition, to `state`.
    pub fn enter(&self, state: ibv_qp_state, path: &Path) -> Result<()> {
        let (attr, mask) = path.step(self.qp_num, self.qp_type, state);
        self.modify(attr, mask)
    }

    /// Goes from RESET to RTS.
    pub fn connect(&self, path: &Path) -> Result<()> {
        [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS]
            .into_iter()
            .try_for_each(|to| self.enter(to, path))
    }

    /// Posts one receive.
    pub fn post_recv(&self, wr_id: u64, sges: &[ibv_sge]) -> Result<()> {
        let (sg_list, num_sge) = (sges.as_ptr().cast_mut(), sges.len() as i32);
        let mut request = ibv_recv_wr {
            wr_id,
            sg_list,
            num_sge,
            next: ptr::null_mut(),
        };
        // SAFETY: The QP is alive, and the list is only read, during the call.
        status(unsafe { ibv_post_recv(self.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }

    /// Posts one signalled request on the send queue.
    pub fn post(&self, wr_id: u64, work: Work, sges: &[ibv_sge]) -> Result<()> {
        let (opcode, remote, immediate) = match work {
            Work::Send(None) => (IBV_WR_SEND, None, 0),
            Work::Send(Some(data)) => (IBV_WR_SEND_WITH_IMM, None, data),
            Work::Write(to, None) => (IBV_WR_RDMA_WRITE, Some(to), 0),
            Work::Write(to, Some(data)) => (IBV_WR_RDMA_WRITE_WITH_IMM, Some(to), data),
            Work::Read(from) => (IBV_WR_RDMA_READ, Some(from), 0),
        };
        let (sg_list, num_sge) = (sges.as_ptr().cast_mut(), sges.len() as i32);
        let mut request = ibv_send_wr {
            wr_id,
            sg_list,
            num_sge,
            opcode,
            ..Default::default()
        };
        request.__bindgen_anon_1.imm_data = immediate.to_be();
        if let Some(remote) = remote {
            request.wr.rdma.remote_addr = remote.address;
            request.wr.rdma.rkey = remote.key;
        }
        // SAFETY: The QP is alive, and the list is only read, during the call.
        status(unsafe { ibv_post_send(self.as_ptr(), &mut request, &mut ptr::null_mut()) })
    }
}

impl ibv_wc {
    /// The immediate data that came with a message, if any.
    pub fn immediate(&self) -> Option<u32> {
        // SAFETY: Both fields of the union are 32-bit integers.
        let data = unsafe { self.__bindgen_anon_1.imm_data };
        (self.wc_flags & IBV_WC_WITH_IMM != 0).then_some(u32::from_be(data))
    }
}
