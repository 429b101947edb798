// SPDX-License-Identifier: GPL-2.0

//! A QP of the RoCE adapter.

use super::{
    adapter::Adapter,
    channel::Channel,
    cq::Cq,
    doorbell::Page,
    events::Listing,
    memory::Memory,
    object::{Destroy, Object},
    pd::Pd,
    qp_state::QpSink,
    region::Region,
};
use crate::wire::{
    address::Route,
    queue::{self as wire, QpName, Slot},
    queue_id, Handle,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    qp::QpType,
    qp_attr::{QpCaps, QpChange},
};
use zerocopy::FromZeros;

/// The memory of each [`Slot`] that a QP has.
pub(crate) type Rings = [Option<Memory>; Slot::COUNT];

#[derive(Clone, Copy)]
pub(crate) enum Transport {
    /// `send_slot` is the size of a fixed-size WQE in units, or zero.
    Rc {
        flags: u64,
        send_slot: u8,
    },
    Uc,
    Datagram(QpType),
}

/// What a QP belongs to.
pub(crate) struct Parents {
    pub(crate) send_cq: Arc<Cq>,
    pub(crate) recv_cq: Arc<Cq>,
    pub(crate) pd: Arc<Pd>,
    pub(crate) page: Page,
}

struct DestroyQp {
    name: QpName,
    connected: bool,
}

impl Destroy for DestroyQp {
    fn destroy(&self, channel: &Channel) -> Result {
        let name = self.name;
        if self.connected {
            channel.send(&wire::DestroyConnectedQp { name })
        } else {
            channel.send(&wire::DestroyUdQp { name })
        }
    }
}

pub(crate) struct Qp {
    // Field order is teardown order: the ids leave the event table before they are free.
    listings: [Option<Listing>; 2],
    object: Object<DestroyQp, Rings, (Arc<Pd>, Page, Arc<Adapter>)>,
    /// Not parents, so that a QP in doubt keeps no memory but its own, if the device lets them go.
    _cqs: [Arc<Cq>; 2],
    pub(crate) ids: QueueIds,
}

/// The id of a QP's queue in each [`Slot`].
#[derive(Clone, Copy)]
pub(crate) struct QueueIds([u32; Slot::COUNT]);

impl QueueIds {
    /// Returns zero if the QP has no queue in `slot`.
    pub(crate) fn of(&self, slot: Slot) -> u32 {
        self.0[slot as usize]
    }
}

impl Qp {
    /// Makes a QP whose fatal events go to `sink`.
    pub(crate) fn new(
        adapter: &Arc<Adapter>,
        transport: Transport,
        parents: Parents,
        rings: Rings,
        caps: &QpCaps,
        sink: &Arc<QpSink>,
    ) -> Result<Self> {
        let channel = adapter.channel();
        let mut regions = [const { None }; Slot::COUNT];
        let mut handles = [Handle::NONE; Slot::COUNT];
        for (index, ring) in rings.into_iter().enumerate() {
            if let Some(ring) = ring {
                handles[index] = regions[index].insert(Region::new(channel, ring)?).handle;
            }
        }
        let request = Request {
            parents: wire::QpParents {
                adapter: adapter.handle,
                pd: parents.pd.handle,
                send_cq: parents.send_cq.handle,
                recv_cq: parents.recv_cq.handle,
            },
            regions: handles,
            doorbell: parents.page.index(),
            sizes: caps.into(),
        };
        let (cqs, parents) = (
            [parents.send_cq, parents.recv_cq],
            (parents.pd, parents.page, adapter.clone()),
        );
        let (object, mut ids) = Object::create(channel, regions, parents, || {
            let (qp, ids) = request.send(channel, transport)?;
            let name = QpName {
                adapter: adapter.handle,
                qp: qp.checked()?,
            };
            let connected = !matches!(transport, Transport::Datagram(_));
            Ok((DestroyQp { name, connected }, ids))
        })?;

        for (id, region) in ids.iter_mut().zip(handles) {
            *id = if region == Handle::NONE {
                0
            } else {
                queue_id(*id)?
            };
        }
        let table = channel.function.roce_queues.as_arc_borrow();
        let list = |slot: Slot| {
            let exists = handles[slot as usize] != Handle::NONE;
            exists
                .then(|| table.insert(ids[slot as usize], sink))
                .transpose()
        };
        Ok(Self {
            listings: [list(Slot::Receive)?, list(Slot::Reads)?],
            object,
            _cqs: cqs,
            ids: QueueIds(ids),
        })
    }

    /// Destroys the QP as dropping it would, and fails unless the device has confirmed that.
    pub(crate) fn destroy(mut self) -> Result {
        self.listings = Default::default();
        self.object.finish()
    }

    pub(crate) fn modify(&self, change: &QpChange, route: Option<Route>, qkey: u32) -> Result {
        let (&DestroyQp { name, .. }, _) = self.object.live().ok_or(EINVAL)?;
        self.object
            .channel()
            .send(&wire::SetQpState::new(name, change, route, qkey))
    }
}

/// What the three create commands have in common.
struct Request {
    parents: wire::QpParents,
    regions: [Handle; Slot::COUNT],
    doorbell: u32,
    sizes: wire::QpSizes,
}

impl Request {
    /// Returns the new QP, and the id for each [`Slot`].
    fn send(
        &self,
        channel: &Channel,
        transport: Transport,
    ) -> Result<(Handle, [u32; Slot::COUNT])> {
        let Self {
            parents,
            doorbell,
            sizes,
            ..
        } = *self;
        let region = |slot: Slot| self.regions[slot as usize];
        let by_slot = |order: &[Slot], listed: &[u32]| {
            let mut ids = [0; Slot::COUNT];
            order
                .iter()
                .zip(listed)
                .for_each(|(&slot, &id)| ids[slot as usize] = id);
            ids
        };
        Ok(match transport {
            Transport::Rc { flags, send_slot } => {
                let regions = Slot::RC.map(region);
                let reply = channel.send(&wire::CreateRcQp {
                    parents,
                    regions,
                    flags,
                    doorbell,
                    sizes,
                    send_slot,
                    ..FromZeros::new_zeroed()
                })?;
                (reply.handle, by_slot(&Slot::RC, &reply.ids))
            }
            Transport::Uc => {
                let regions = Slot::UC.map(region);
                let reply = channel.send(&wire::CreateUcQp {
                    parents,
                    regions,
                    doorbell,
                    sizes,
                    ..FromZeros::new_zeroed()
                })?;
                (reply.handle, by_slot(&Slot::UC, &reply.ids))
            }
            Transport::Datagram(kind) => {
                let (regions, kind) = (Slot::UD.map(region), kind.into());
                let reply = channel.send(&wire::CreateUdQp {
                    parents,
                    regions,
                    kind,
                    doorbell,
                    sizes,
                })?;
                (reply.handle, by_slot(&Slot::UD, &reply.ids))
            }
        })
    }
}
