// SPDX-License-Identifier: GPL-2.0

//! RSS QPs, which spread the packets of an Ethernet port over work queues.

use super::QpInit;
use crate::{
    device::Mana,
    hw::{
        packet_queue::{PacketQueue, Steering},
        qp_state::QpSink,
    },
    verbs::User,
    wire::vport::{HashKey, TABLE_LEN},
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::{details::Details, wq::IndirectionTable};

pub(super) struct RssQp {
    _steering: Steering,
    queues: u32,
    number: u32,
    pub(super) port: u8,
}

/// A short key ends in zeros, and without one the kernel chooses.
fn hash_key(request: &abi::mana_ib_create_qp_rss) -> Result<HashKey> {
    let mut key = request.rx_hash_key;
    match request.rx_hash_key_len as usize {
        0 => key = kernel_ext::net::rss_key(),
        len => key.get_mut(len..).ok_or(EINVAL)?.fill(0),
    }
    Ok(key)
}

impl RssQp {
    pub(super) fn new(
        device: &Mana,
        init: &QpInit<'_>,
        table: &IndirectionTable<'_, Mana>,
        user: &User<'_>,
        sink: &Arc<QpSink>,
    ) -> Result<Self> {
        let request: abi::mana_ib_create_qp_rss = user.whole_request()?;
        let port = request.port.try_into()?;
        if u32::from(request.rx_hash_function) != abi::MANA_IB_RX_HASH_FUNC_TOEPLITZ
            || table.queues().len() > TABLE_LEN
        {
            return Err(EINVAL);
        }
        device.caps.check_sges(0, init.caps.max_recv_sge)?;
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

        let vport = device.ethernet()?.for_steering(port, &init.pd.0)?;
        let mut queues = KVec::with_capacity(rings.len(), GFP_KERNEL)?;
        for rings in rings {
            queues.push(PacketQueue::for_receiving(&vport, rings, sink)?, GFP_KERNEL)?;
        }
        let mut reply = KBox::new(abi::mana_ib_create_qp_rss_resp::default(), GFP_KERNEL)?;
        reply.num_entries = indices.len().try_into()?;
        for (entry, &index) in reply.entries.iter_mut().zip(&indices) {
            (entry.cqid, entry.wqid) = (queues[index].cq_id, queues[index].id);
        }
        let qp = Self {
            queues: queues.len().try_into()?,
            _steering: Steering::new(&vport, queues, &indices, &key)?,
            number: reply.entries[0].wqid,
            port,
        };
        user.respond(&*reply)?;
        Ok(qp)
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    pub(super) fn describe(&self, details: &mut Details) -> Result {
        details.add(c"receive_queues", self.queues)
    }
}
