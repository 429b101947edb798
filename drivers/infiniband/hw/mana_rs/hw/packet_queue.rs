// SPDX-License-Identifier: GPL-2.0

//! The send and receive queues of an Ethernet port, and the steering of packets to them.

use super::{
    arming::CqSink,
    channel_state::is_in_doubt,
    dma_region::DmaRegion,
    eq::{CompletionEq, Interrupts},
    memory::{Held, Lendable, Memory},
    object::Object,
    qp_state::QpSink,
    queue_table::Entry,
    vport::{Owner, Vport},
};
use crate::wire::{
    queue_id,
    vport::{CreateWorkQueue, DestroyWorkQueue, HashKey, Steer, RECEIVE, SEND},
    Handle, QueueId,
};
use kernel::{prelude::*, sync::Arc};
use zerocopy::FromZeros;

/// A CQ of the Ethernet device. The device has it only as a part of a [`PacketQueue`].
pub(crate) struct PacketCq {
    pub(crate) ring: Arc<Lendable>,
    pub(crate) sink: Arc<CqSink>,
    pub(crate) vector: u16,
}

/// The memory for a [`PacketQueue`]. Having it shows that no other queue uses either ring.
pub(crate) struct PacketRings<'a> {
    work: Memory,
    completions: Memory,
    cq: &'a PacketCq,
}

impl<'a> PacketRings<'a> {
    pub(crate) fn new(work: Memory, cq: &'a PacketCq) -> Result<Self> {
        Ok(Self {
            work,
            completions: cq.ring.as_arc_borrow().lend()?,
            cq,
        })
    }
}

/// A work queue together with its CQ.
pub(crate) struct PacketQueue {
    // Field order is teardown order: the ids leave their tables before they are free.
    _entry: Option<Entry<QpSink>>,
    _interrupts: Interrupts,
    _object: Object<DestroyWorkQueue, [Memory; 2], (Arc<CompletionEq>, Owner)>,
    /// Not a parent, so that the netdev gets its port back whatever becomes of the queue.
    _vport: Arc<Vport>,
    handle: Handle,
    pub(crate) id: QueueId,
    pub(crate) cq_id: QueueId,
}

impl PacketQueue {
    pub(crate) fn for_sending(vport: &Arc<Vport>, rings: PacketRings<'_>) -> Result<Self> {
        Self::new(vport, SEND, rings)
    }

    /// Makes a receive queue whose fatal events go to `sink`.
    pub(crate) fn for_receiving(
        vport: &Arc<Vport>,
        rings: PacketRings<'_>,
        sink: &Arc<QpSink>,
    ) -> Result<Self> {
        let queue = Self::new(vport, RECEIVE, rings)?;
        let table = vport.channel().function.packet_queues.as_arc_borrow();
        Ok(Self {
            _entry: Some(table.insert(queue.id, sink)?),
            ..queue
        })
    }

    fn new(vport: &Arc<Vport>, direction: u32, rings: PacketRings<'_>) -> Result<Self> {
        let channel = vport.channel();
        let eq = vport.eq(rings.cq.vector)?;
        let (len, cq_len) = (rings.work.size(), rings.completions.size());
        let completions = DmaRegion::new(channel, rings.completions)?;
        let work = DmaRegion::new(channel, rings.work)?;
        let command = CreateWorkQueue {
            vport: vport.handle,
            direction,
            region: work.handle,
            cq_region: completions.handle,
            len: len.try_into()?,
            cq_len: cq_len.try_into()?,
            eq: eq.id(),
            ..FromZeros::new_zeroed()
        };
        let parents = (eq.clone(), vport.owner.clone());
        let (object, reply) = Object::create(channel, [work, completions], parents, || {
            let reply = channel.send(&command)?;
            let destroy = DestroyWorkQueue {
                direction,
                reserved: 0,
                queue: reply.handle.checked()?,
            };
            Ok((destroy, reply))
        })?;
        let (id, cq_id) = (queue_id(reply.id)?, queue_id(reply.cq_id)?);
        Ok(Self {
            _entry: None,
            _interrupts: eq.attach(cq_id, &rings.cq.sink)?,
            _object: object,
            _vport: vport.clone(),
            handle: reply.handle,
            id,
            cq_id,
        })
    }
}

/// A port's steering. It stops before its queues go.
pub(crate) struct Steering {
    vport: Arc<Vport>,
    _queues: KVec<PacketQueue>,
}

impl Drop for Steering {
    fn drop(&mut self) {
        // Without it, each queue still keeps its memory until the device has destroyed it.
        let _ = self.vport.stop_receiving();
    }
}

impl Steering {
    /// Spreads packets over `table`, which lists indices of `queues`.
    pub(crate) fn new(
        vport: &Arc<Vport>,
        queues: KVec<PacketQueue>,
        table: &[usize],
        key: &HashKey,
    ) -> Result<Self> {
        let channel = vport.channel();
        let mut handles = KVec::with_capacity(table.len(), GFP_KERNEL)?;
        for &index in table {
            handles.push(queues.get(index).ok_or(EINVAL)?.handle, GFP_KERNEL)?;
        }
        let steering = || Self {
            vport: vport.clone(),
            _queues: queues,
        };
        match channel.send(&Steer::new(vport.handle, &handles, key)?) {
            Err(error) if !is_in_doubt(error) => Err(error),
            // If it is in doubt, dropping this stops it.
            result => result.and(Ok(steering())),
        }
    }
}
