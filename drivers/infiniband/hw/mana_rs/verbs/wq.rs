// SPDX-License-Identifier: GPL-2.0

//! Receive work queues. The device hears of one only when an RSS QP takes it.

use super::{pin_ring, User};
use crate::{
    device::Mana,
    hw::{
        memory::Lendable,
        packet_queue::{PacketCq, PacketRings},
    },
    wire::queue::Slot,
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::wq::WqInit;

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
    fn create(device: &Mana, init: &WqInit<'_, Mana>, user: &User<'_>) -> Result<Self> {
        device.ethernet()?;
        let request: abi::mana_ib_create_wq = user.whole_request()?;
        device.caps.check_sges(0, init.max_sge)?;
        device.caps.check_ring(Slot::Receive, request.wq_buf_size)?;
        let pages = pin_ring(device, user, request.wq_buf_addr, request.wq_buf_size)?;
        user.respond(&())?;
        Ok(Self {
            ring: Lendable::new(pages)?,
            cq: init.cq.packet()?.clone(),
        })
    }
}
