// SPDX-License-Identifier: GPL-2.0

//! A CQ of the RoCE adapter.

use super::{
    adapter::Adapter,
    doorbell::Page,
    eq::{CompletionEq, Interrupts},
    memory::{Held, Memory},
    object::Object,
    region::Region,
};
use crate::wire::{
    cqe,
    queue::{CreateCq, DestroyCq},
    queue_id, Handle,
};
use kernel::{prelude::*, sync::Arc};
use rdma::event::CqSink;

pub(crate) struct Cq {
    // Field order is teardown order: the id leaves its tables before it is free.
    _interrupts: Interrupts,
    _object: Object<DestroyCq, Memory, (Arc<CompletionEq>, Page, Arc<Adapter>)>,
    pub(super) handle: Handle,
    pub(crate) id: u32,
}

impl Cq {
    /// Makes a CQ in `ring`, whose interrupts come on `vector` and go to `sink`.
    pub(crate) fn new(
        adapter: &Arc<Adapter>,
        ring: Memory,
        page: Page,
        vector: u16,
        sink: &Arc<CqSink>,
    ) -> Result<Arc<Self>> {
        let channel = adapter.channel();
        let eq = adapter.eq(vector)?;
        let entries = ring.size() / cqe::SIZE;
        let region = Region::new(channel, ring)?;
        let command = CreateCq {
            adapter: adapter.handle,
            region: region.handle,
            eq: eq.id(),
            doorbell: page.index(),
        };
        let parents = (eq.clone(), page, adapter.clone());
        let (object, reply) = Object::create(channel, region, parents, || {
            let reply = channel.send(&command).inspect_err(|&error| {
                // The size may be why: no source gives the device's limit.
                if error == EPROTO && channel.function.failure_log.allows(c"mana_rs: refused CQs") {
                    dev_warn!(
                        channel.device,
                        "the device refuses a CQ of {entries} entries\n"
                    );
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
