// SPDX-License-Identifier: GPL-2.0

//! Raw packet QPs, which send on an Ethernet port.

use crate::{
    hw::{
        doorbell::Doorbell,
        memory::Memory,
        packet_queue::{PacketQueue, PacketRings},
    },
    verbs::device::{Mana, User},
    wire::{queue::QueueKind, queue_id, QueueId},
};
use kernel::{bits::bit_u32, prelude::*};
use mana_abi as abi;
use rdma::qp::QpInitAttr;

/// Sets the number of a raw QP apart from that of an RSS QP, which is a receive queue's id.
const SENDS_ONLY: u32 = bit_u32(23);

/// One send queue on a port.
pub(super) struct RawQp {
    pub(super) queue: PacketQueue,
    pub(super) qp_num: QueueId,
    pub(super) port: u32,
}

impl RawQp {
    pub(super) fn new(device: &Mana, attr: &QpInitAttr<'_, Mana>, user: &User<'_>) -> Result<Self> {
        let request: abi::mana_ib_create_qp = user.whole_request()?;
        let port = request.port;
        device.caps.check_sges(attr.cap.max_send_sge, 0)?;
        device
            .caps
            .check_ring(QueueKind::Send, request.sq_buf_size)?;
        let pages = device.pin_ring(user, request.sq_buf_addr, request.sq_buf_size)?;
        let rings = PacketRings::new(Memory::User(pages), attr.send_cq.ok_or(EINVAL)?.packet()?)?;

        let doorbell = Doorbell::User(user.context().clone());
        let vport = device.ethernet()?.for_sending(port, attr.pd, doorbell)?;
        let queue = PacketQueue::for_sending(&vport, rings)?;
        user.respond(&abi::mana_ib_create_qp_resp {
            sqid: queue.id.get(),
            cqid: queue.cq_id.get(),
            tx_vp_offset: vport.send_offset.into(),
            reserved: 0,
        })?;
        let qp_num = queue_id(queue.id.get() | SENDS_ONLY)?;
        Ok(Self {
            queue,
            qp_num,
            port,
        })
    }
}
