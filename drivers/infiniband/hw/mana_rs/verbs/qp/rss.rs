// SPDX-License-Identifier: GPL-2.0

//! RSS QPs, which spread the packets of an Ethernet port over work queues.

use crate::{
    hw::{
        packet_queue::{PacketQueue, Steering},
        qp_state::QpSink,
    },
    verbs::device::{Mana, User},
    wire::{
        vport::{HashKey, TABLE_LEN},
        QueueId,
    },
};
use kernel::{num::casts::u32_as_usize, prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::{qp::QpInitAttr, wq::RwqIndTable};

/// The steering of a port, and the queues that it steers to.
pub(super) struct RssQp {
    _steering: Steering,
    pub(super) queues: u32,
    pub(super) qp_num: QueueId,
    pub(super) port: u32,
}

/// A short key ends in zeros, and without one the kernel chooses.
fn hash_key(request: &abi::mana_ib_create_qp_rss) -> Result<HashKey> {
    let mut key = request.rx_hash_key;
    match u32_as_usize(request.rx_hash_key_len) {
        0 => key = kernel_ext::net::rss_key(),
        len => key.get_mut(len..).ok_or(EINVAL)?.fill(0),
    }
    Ok(key)
}

impl RssQp {
    pub(super) fn new(
        device: &Mana,
        attr: &QpInitAttr<'_, Mana>,
        table: &RwqIndTable<'_, Mana>,
        user: &User<'_>,
        sink: &Arc<QpSink>,
    ) -> Result<Self> {
        let request: abi::mana_ib_create_qp_rss = user.whole_request()?;
        let port = request.port;
        if u32::from(request.rx_hash_function) != abi::MANA_IB_RX_HASH_FUNC_TOEPLITZ
            || table.queues().len() > TABLE_LEN
        {
            return Err(EINVAL);
        }
        device.caps.check_sges(0, attr.cap.max_recv_sge)?;
        let key = hash_key(&request)?;

        // A work queue that is in the table more than once is made once.
        let (mut wqs, mut rings, mut indices) = (KVec::new(), KVec::new(), KVec::new());
        for wq in table.queues() {
            let known = wqs.iter().position(|&other| core::ptr::eq(other, wq));
            indices.push(known.unwrap_or(wqs.len()), GFP_KERNEL)?;
            if known.is_none() {
                wqs.push(wq, GFP_KERNEL)?;
                rings.push(wq.lend()?, GFP_KERNEL)?;
            }
        }

        let vport = device.ethernet()?.for_steering(port, attr.pd)?;
        let mut queues = KVec::with_capacity(rings.len(), GFP_KERNEL)?;
        for rings in rings {
            queues.push(PacketQueue::for_receiving(&vport, rings, sink)?, GFP_KERNEL)?;
        }
        let mut reply = KBox::new(abi::mana_ib_create_qp_rss_resp::default(), GFP_KERNEL)?;
        reply.num_entries = indices.len().try_into()?;
        for (entry, &index) in reply.entries.iter_mut().zip(&indices) {
            (entry.cqid, entry.wqid) = (queues[index].cq_id.get(), queues[index].id.get());
        }
        let qp = Self {
            qp_num: queues.first().ok_or(EINVAL)?.id,
            queues: queues.len().try_into()?,
            _steering: Steering::new(&vport, queues, &indices, &key)?,

            port,
        };
        user.respond(&*reply)?;
        Ok(qp)
    }
}
