// SPDX-License-Identifier: GPL-2.0

//! A CQ of the RoCE adapter.

use super::{
    adapter::Adapter,
    arming::CqSink,
    dma_region::DmaRegion,
    doorbell::Doorbell,
    eq::{CompletionEq, Interrupts},
    memory::{Held, Memory},
    object::Object,
};
use crate::wire::{
    cqe::Cqe,
    queue::{CreateCq, DestroyCq},
    queue_id, Handle, QueueId,
};
use kernel::{prelude::*, sync::Arc};

/// A ring that the device writes completions to.
pub(crate) struct Cq {
    // Field order is teardown order: the id leaves its tables before it is free.
    _interrupts: Interrupts,
    _object: Object<DestroyCq, Memory, (Arc<CompletionEq>, Doorbell, Arc<Adapter>)>,
    pub(super) handle: Handle,
    pub(crate) id: QueueId,
}

impl Cq {
    /// Makes a CQ in `ring`, whose interrupts come on `vector` and go to `sink`.
    pub(crate) fn new(
        adapter: &Arc<Adapter>,
        ring: Memory,
        doorbell: Doorbell,
        vector: u16,
        sink: &Arc<CqSink>,
    ) -> Result<Arc<Self>> {
        let channel = adapter.channel();
        let eq = adapter.eq(vector)?;
        let entries = ring.size() / size_of::<Cqe>();
        let region = DmaRegion::new(channel, ring)?;
        let command = CreateCq {
            adapter: adapter.handle,
            region: region.handle,
            eq: eq.id(),
            doorbell: doorbell.index(),
        };
        let parents = (eq.clone(), doorbell, adapter.clone());
        let (object, reply) = Object::create(channel, region, parents, || {
            let reply = channel.send(&command).inspect_err(|&error| {
                // The size may be why: no source gives the device's limit.
                if error == EPROTO {
                    channel.warn(fmt!("the device refuses a CQ of {entries} entries"));
                }
            })?;
            let (adapter, cq) = (adapter.handle, reply.handle.checked()?);
            Ok((DestroyCq { adapter, cq }, reply))
        })?;
        let id = queue_id(reply.id)?;
        let cq = Self {
            _interrupts: eq.attach(id, sink)?,
            _object: object,
            handle: reply.handle,
            id,
        };
        Ok(Arc::new(cq, GFP_KERNEL)?)
    }
}
