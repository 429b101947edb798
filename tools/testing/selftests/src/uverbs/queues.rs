// SPDX-License-Identifier: GPL-2.0

//! Completion queues, work queues and indirection tables.

use super::Command::{Classic, Extended};
use super::{Context, Created, Object, Pd, Plain, Request};
use crate::{PAGE, Pages, sys::*};
use nix::Result;
use std::os::fd::{FromRawFd, OwnedFd};

/// The size of a CQE.
pub(super) const CQE_SIZE: usize = 64;

pub type CqRequest = Request<ib_uverbs_create_cq, mana_ib_create_cq>;
/// A completion queue.
pub type Cq = Created<ib_uverbs_create_cq_resp, mana_ib_create_cq_resp>;
pub type WqRequest = Request<ib_uverbs_ex_create_wq, mana_ib_create_wq>;
/// A receive queue, for an RSS QP.
pub type Wq = Created<ib_uverbs_ex_create_wq_resp, ()>;

impl CqRequest {
    /// A CQ of `entries`, a power of two from 64, on vector 0 and without a channel.
    pub fn new(entries: u32) -> Self {
        let ring = Pages::new(entries as usize * CQE_SIZE);
        Self {
            core: ib_uverbs_create_cq {
                cqe: entries,
                comp_channel: -1,
                ..Default::default()
            },
            driver: mana_ib_create_cq {
                buf_addr: ring.address(),
                ..Default::default()
            },
            rings: vec![ring],
        }
    }
}

impl WqRequest {
    /// A WQ of one page.
    pub fn new(pd: &Pd, cq: &Cq) -> Self {
        let ring = Pages::new(PAGE);
        Self {
            core: ib_uverbs_ex_create_wq {
                wq_type: IBV_WQT_RQ,
                pd_handle: pd.handle,
                cq_handle: cq.handle,
                max_wr: 128,
                max_sge: 1,
                ..Default::default()
            },
            driver: mana_ib_create_wq {
                wq_buf_addr: ring.address(),
                wq_buf_size: PAGE as u32,
                reserved: 0,
            },
            rings: vec![ring],
        }
    }
}

impl Context {
    /// Creates a completion channel. An event is the `user_handle` of a CQ, as 8 bytes.
    pub fn create_channel(&self) -> Result<OwnedFd> {
        let command = Classic(IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL);
        let (fd, ()): (u32, ()) = self.call(command, 0u64.bytes(), &[])?;
        // SAFETY: The kernel has just opened this descriptor for us.
        Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
    }

    /// Creates a CQ of 128 entries.
    pub fn create_cq(&self) -> Result<Cq> {
        self.create_cq_with(CqRequest::new(128))
    }

    /// Creates a CQ.
    pub fn create_cq_with(&self, request: CqRequest) -> Result<Cq> {
        let command = Classic(IB_USER_VERBS_CMD_CREATE_CQ);
        self.create(command, request, UVERBS_OBJECT_CQ, |reply| reply.cq_handle)
    }

    /// Creates a WQ.
    pub fn create_wq(&self, request: WqRequest) -> Result<Wq> {
        let command = Extended(IB_USER_VERBS_EX_CMD_CREATE_WQ);
        self.create(command, request, UVERBS_OBJECT_WQ, |reply| reply.wq_handle)
    }

    /// Creates an indirection table. The number of WQs is a power of two.
    pub fn create_table<'a>(&self, wqs: impl IntoIterator<Item = &'a Wq>) -> Result<Object> {
        let handles: Vec<u32> = wqs.into_iter().map(|wq| wq.handle).collect();
        let mut words = [&[0, handles.len().ilog2()], &handles[..]].concat();
        words.resize(words.len().next_multiple_of(2), 0);
        let request: Vec<u8> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let (reply, ()): (ib_uverbs_ex_create_rwq_ind_table_resp, ()) = self.call(
            Extended(IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL),
            &request,
            &[],
        )?;
        Ok(self.own(UVERBS_OBJECT_RWQ_IND_TBL, reply.ind_tbl_handle))
    }
}
