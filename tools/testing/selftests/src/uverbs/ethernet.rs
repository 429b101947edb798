// SPDX-License-Identifier: GPL-2.0

//! Raw packet and RSS QPs, and a port that is put together as DPDK does it.

use super::qp::core_request;
use super::{Context, Cq, CqRequest, Object, Pd, Qp, QpRequest, Wq, WqRequest};
use crate::{PAGE, Pages, sys::*};
use nix::Result;

pub type RawQpRequest = QpRequest<mana_ib_create_qp>;
pub type RawQp = Qp<mana_ib_create_qp_resp>;
pub type RssQpRequest = QpRequest<mana_ib_create_qp_rss>;
pub type RssQp = Qp<mana_ib_create_qp_rss_resp>;

/// The Toeplitz key of every RSS QP here.
pub const HASH_KEY: [u8; 40] = *b"\x6d\x5a\x56\xda: forty bytes that spread some flows";

impl RawQpRequest {
    /// A raw packet QP, which only sends, with a ring of one page.
    pub fn raw(pd: &Pd, cq: &Cq, port: u32) -> Self {
        let ring = Pages::new(PAGE);
        let driver = mana_ib_create_qp {
            sq_buf_addr: ring.address(),
            sq_buf_size: PAGE as u32,
            port,
        };
        Self {
            core: core_request(IBV_QPT_RAW_PACKET, pd.handle, cq.handle),
            driver,
            rings: vec![ring],
        }
    }
}

impl RssQpRequest {
    /// An RSS QP over `table`.
    pub fn rss(pd: &Pd, table: &Object, port: u32) -> Self {
        Self::by_handles(pd.handle, table.handle, port)
    }

    /// The same, for handles that may name nothing.
    pub fn by_handles(pd: u32, table: u32, port: u32) -> Self {
        let core = ib_uverbs_ex_create_qp {
            pd_handle: pd,
            qp_type: IBV_QPT_RAW_PACKET as u8,
            comp_mask: IB_UVERBS_CREATE_QP_MASK_IND_TABLE,
            rwq_ind_tbl_handle: table,
            ..Default::default()
        };
        let driver = mana_ib_create_qp_rss {
            rx_hash_fields_mask: (IBV_RX_HASH_SRC_IPV4 | IBV_RX_HASH_DST_IPV4).into(),
            rx_hash_function: MANA_IB_RX_HASH_FUNC_TOEPLITZ as u8,
            rx_hash_key_len: HASH_KEY.len() as u32,
            rx_hash_key: HASH_KEY,
            port,
            ..Default::default()
        };
        Self {
            core,
            driver,
            rings: Vec::new(),
        }
    }
}

impl Context {
    /// Creates a raw packet QP. The port's netdev must be down.
    pub fn create_raw_qp(&self, request: RawQpRequest) -> Result<RawQp> {
        self.create_qp(request)
    }

    /// Creates an RSS QP. Its PD must have a raw packet QP on the same port.
    pub fn create_rss_qp(&self, request: RssQpRequest) -> Result<RssQp> {
        self.create_qp(request)
    }
}

/// A port that can send: what an RSS QP needs to exist first.
pub struct Port {
    pub qp: RawQp,
    pub cq: Cq,
    pub pd: Pd,
    pub context: Context,
    pub number: u32,
}

/// An indirection table, its WQs, and a CQ for each.
pub struct ReceiveQueues {
    pub table: Object,
    pub wqs: Vec<Wq>,
    pub cqs: Vec<Cq>,
}

impl Port {
    /// Takes over port `number` of `device`, whose netdev is down.
    pub fn open(device: &str, number: u32) -> Result<Self> {
        let context = Context::open(device)?;
        let (pd, cq) = (context.alloc_pd()?, context.create_cq()?);
        let qp = context.create_raw_qp(RawQpRequest::raw(&pd, &cq, number))?;
        Ok(Self {
            qp,
            cq,
            pd,
            context,
            number,
        })
    }

    /// Makes `count` receive queues on vector 0.
    pub fn receive_queues(&self, count: usize) -> Result<ReceiveQueues> {
        self.receive_queues_with((0..count).map(|_| CqRequest::new(128)))
    }

    /// Makes a receive queue for each CQ.
    pub fn receive_queues_with(
        &self,
        cqs: impl Iterator<Item = CqRequest>,
    ) -> Result<ReceiveQueues> {
        let Self { context, pd, .. } = self;
        let cqs: Vec<_> = cqs
            .map(|cq| context.create_cq_with(cq))
            .collect::<Result<_>>()?;
        let wqs: Vec<_> = cqs
            .iter()
            .map(|cq| context.create_wq(WqRequest::new(pd, cq)))
            .collect::<Result<_>>()?;
        Ok(ReceiveQueues {
            table: context.create_table(&wqs)?,
            wqs,
            cqs,
        })
    }

    /// The request that [`Port::steer`] sends.
    pub fn rss_request(&self, queues: &ReceiveQueues) -> RssQpRequest {
        RssQpRequest::rss(&self.pd, &queues.table, self.number)
    }

    /// Steers the port's traffic to `queues`.
    pub fn steer(&self, queues: &ReceiveQueues) -> Result<RssQp> {
        self.context.create_rss_qp(self.rss_request(queues))
    }
}
