// SPDX-License-Identifier: GPL-2.0

//! RSS QPs, which spread the packets of an Ethernet port over work queues.

use super::QpInit;
use crate::{
    device::Mana,
    hw::{
        events::{Listing, QpSink},
        packet_queue::{PacketQueue, Steering},
    },
    verbs::User,
    wire::{
        vport::{Direction, HashKey, TABLE_LEN},
        Handle,
    },
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::{details::Details, wq::IndirectionTable};

pub(super) struct RssQp {
    // Field order is teardown order: the ids leave the event table before they are free.
    listings: KVec<Listing>,
    _steering: Steering,
    number: u32,
    pub(super) port: u8,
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
            || request.rx_hash_key_len as usize != size_of::<HashKey>()
            || table.queues().len() > TABLE_LEN
        {
            return Err(EINVAL);
        }

        // A work queue that is in the table more than once is made once.
        let mut rings = KVec::new();
        let mut queue_of_entry = KVec::new();
        for (entry, wq) in table.queues().enumerate() {
            let index = match table
                .queues()
                .take(entry)
                .position(|other| core::ptr::eq(other, wq))
            {
                Some(first) => queue_of_entry[first],
                None => {
                    rings.push(wq.lend()?, GFP_KERNEL)?;
                    rings.len() - 1
                }
            };
            queue_of_entry.push(index, GFP_KERNEL)?;
        }

        let vport = device.ethernet()?.for_steering(port, &init.pd.0)?;
        let mut queues = KVec::with_capacity(rings.len(), GFP_KERNEL)?;
        for rings in rings {
            queues.push(
                PacketQueue::new(&vport, Direction::Receive, rings)?,
                GFP_KERNEL,
            )?;
        }
        let mut reply = KBox::new(abi::mana_ib_create_qp_rss_resp::default(), GFP_KERNEL)?;
        let mut handles: KVec<Handle> = KVec::new();
        for (entry, &index) in reply.entries.iter_mut().zip(&queue_of_entry) {
            let queue = &queues[index];
            *entry = abi::rss_resp_entry {
                cqid: queue.cq_id,
                wqid: queue.id,
            };
            handles.push(queue.handle, GFP_KERNEL)?;
        }
        reply.num_entries = handles.len().try_into()?;

        let mut qp = Self {
            listings: KVec::new(),
            _steering: Steering::new(&vport, queues, &handles, &request.rx_hash_key)?,
            number: reply.entries[0].wqid,
            port,
        };
        let events = device.channel.function.queues.as_arc_borrow();
        for (entry, &index) in reply.entries.iter().zip(&queue_of_entry) {
            if index == qp.listings.len() {
                qp.listings
                    .push(events.insert(entry.wqid, sink)?, GFP_KERNEL)?;
            }
        }
        user.respond(&*reply)?;
        Ok(qp)
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }

    pub(super) fn describe(&self, details: &mut Details) -> Result {
        details.add(c"receive_queues", self.listings.len().try_into()?)
    }
}
