// SPDX-License-Identifier: GPL-2.0

//! Raw packet QPs, which send on an Ethernet port.

use super::QpInit;
use crate::{
    device::Mana,
    hw::{
        memory::Memory,
        packet_queue::{PacketQueue, PacketRings},
    },
    verbs::{pin_ring, User},
    wire::queue::Slot,
};
use kernel::prelude::*;
use mana_abi as abi;
use rdma::details::Details;

/// Sets the number of a raw QP apart from that of an RSS QP, which is a receive queue's id.
const SENDS_ONLY: u32 = 1 << 23;

pub(super) struct RawQp {
    queue: PacketQueue,
    pub(super) port: u8,
}

impl RawQp {
    pub(super) fn new(device: &Mana, init: &QpInit<'_>, user: &User<'_>) -> Result<Self> {
        let request: abi::mana_ib_create_qp = user.whole_request()?;
        let port = request.port.try_into()?;
        device.caps.check_sges(init.caps.max_send_sge, 0)?;
        device.caps.check_ring(Slot::Send, request.sq_buf_size)?;
        let pages = pin_ring(device, user, request.sq_buf_addr, request.sq_buf_size)?;
        let rings = PacketRings::new(Memory::User(pages), init.send_cq.ok_or(EINVAL)?.packet()?)?;

        let vport = device
            .ethernet()?
            .for_sending(port, &init.pd.0, user.context().doorbell())?;
        let queue = PacketQueue::for_sending(&vport, rings)?;
        user.respond(&abi::mana_ib_create_qp_resp {
            sqid: queue.id,
            cqid: queue.cq_id,
            tx_vp_offset: vport.send_offset.into(),
            reserved: 0,
        })?;
        Ok(Self { queue, port })
    }

    pub(super) fn number(&self) -> u32 {
        self.queue.id | SENDS_ONLY
    }

    pub(super) fn describe(&self, details: &mut Details) -> Result {
        details.add(c"sq_id", self.queue.id)?;
        details.add(c"cq_id", self.queue.cq_id)
    }
}
