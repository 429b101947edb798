// SPDX-License-Identifier: GPL-2.0

//! Receive work queues. The device hears of one only when an RSS QP takes it.

use super::{
    check_flags,
    device::{Mana, User},
    expect_empty,
};
use crate::{
    hw::{
        memory::Lendable,
        packet_queue::{PacketCq, PacketRings},
    },
    wire::queue::QueueKind,
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::{udata::Udata, wq::WqInitAttr};

/// A ring for received packets, and the CQ that goes with it.
pub(crate) struct Wq {
    ring: Arc<Lendable>,
    cq: Arc<PacketCq>,
}

impl Wq {
    /// Fails with `EBUSY` while the queue, or its CQ, serves another.
    pub(super) fn lend(&self) -> Result<PacketRings<'_>> {
        PacketRings::new(self.ring.as_arc_borrow().lend()?, &self.cq)
    }
}

impl rdma::wq::Wq<Mana> for Wq {
    fn create(device: &Mana, attr: &WqInitAttr<'_, Mana>, user: &User<'_>) -> Result<Self> {
        check_flags(attr.create_flags, 0).and(device.ethernet())?;
        let request: abi::mana_ib_create_wq = user.whole_request()?;
        device.caps.check_sges(0, attr.max_sge)?;
        device
            .caps
            .check_ring(QueueKind::Receive, request.wq_buf_size)?;
        let pages = device.pin_ring(user, request.wq_buf_addr, request.wq_buf_size)?;
        user.respond(&())?;
        Ok(Self {
            ring: Lendable::new(pages)?,
            cq: attr.cq.packet()?.clone(),
        })
    }

    fn create_ind_table(device: &Mana, log_size: u32, udata: Option<&Udata<'_>>) -> Result {
        match device
            .caps
            .attr
            .max_rwq_indirection_table_size
            .checked_ilog2()
        {
            None => Err(EOPNOTSUPP),
            Some(limit) if log_size > limit => Err(EINVAL),
            Some(_) => expect_empty(udata),
        }
    }
}
