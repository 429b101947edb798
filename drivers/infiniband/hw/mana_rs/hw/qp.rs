// SPDX-License-Identifier: GPL-2.0

//! A QP of the RoCE adapter.

use super::{
    adapter::Adapter,
    channel::Channel,
    cq::Cq,
    dma_region::DmaRegion,
    doorbell::Doorbell,
    memory::Memory,
    object::{Destroy, Object},
    pd::Pd,
    qp_state::QpSink,
    queue_table::Entry,
};
use crate::wire::{
    address::Route,
    queue::{self as wire, QpName, QueueKind, RcFlags},
    queue_id, Handle, QueueId,
};
use kernel::{prelude::*, sync::Arc};
use rdma::qp_attr::{QpAttr, QpAttrFlag, QpAttrMask, QpCap, QpState, QpType};
use zerocopy::FromZeros;

/// A `T` for each [`QueueKind`] that a QP has.
pub(crate) type PerQueue<T> = [Option<T>; QueueKind::COUNT];

/// Which command makes a QP.
#[derive(Clone, Copy)]
pub(crate) enum Transport {
    /// The size is zero unless all send WQEs have the same.
    Rc {
        flags: RcFlags,
        fixed_wqe_units: u8,
    },
    Uc,
    Datagram(QpType),
}

/// What a QP belongs to.
pub(crate) struct Parents<'a> {
    pub(crate) adapter: &'a Arc<Adapter>,
    pub(crate) pd: &'a Arc<Pd>,
    /// For sends, and for receives.
    pub(crate) cqs: [Arc<Cq>; 2],
    pub(crate) doorbell: Doorbell,
}

/// A change to the attributes in `mask`.
///
/// The Q_Key goes with every change: `mana_ib` sends the GSI QP's outside the mask too, and the
/// device may read it there.
pub(crate) struct Change {
    pub(crate) attr: QpAttr,
    pub(crate) mask: QpAttrMask,
    pub(crate) route: Option<Route>,
}

impl Change {
    /// Returns a change of the state alone.
    pub(crate) fn to(qp_state: QpState, qkey: u32) -> Self {
        let (mut attr, mask, route) = (QpAttr::default(), QpAttrFlag::State.into(), None);
        (attr.qp_state, attr.qkey) = (qp_state, qkey);
        Self { attr, mask, route }
    }
}

/// Chooses between the two commands that destroy a QP.
struct DestroyQp {
    name: QpName,
    is_connected: bool,
}

impl Destroy for DestroyQp {
    fn destroy(&self, channel: &Channel) -> Result {
        match self.is_connected {
            true => channel.send(&wire::DestroyConnectedQp { name: self.name }),
            false => channel.send(&wire::DestroyUdQp { name: self.name }),
        }
    }
}

/// The parents that stay for as long as the device may have the QP.
type KeptParents = (Arc<Pd>, Doorbell, Arc<Adapter>);

/// Up to five rings that the device works through.
pub(crate) struct Qp {
    // Field order is teardown order: the ids leave the event table before they are free.
    entries: [Option<Entry<QpSink>>; 2],
    object: Object<DestroyQp, PerQueue<Memory>, KeptParents>,
    /// Outside `object`, so that they can be destroyed even if the QP is in doubt.
    _cqs: [Arc<Cq>; 2],
    pub(crate) ids: QueueIds,
}

/// The ids of a QP's queues.
#[derive(Clone, Copy, Default)]
pub(crate) struct QueueIds([QueueId; QueueKind::COUNT]);

impl QueueIds {
    /// Returns zero if the QP has no such queue.
    pub(crate) fn of(&self, kind: QueueKind) -> QueueId {
        self.0[kind as usize]
    }
}

impl Qp {
    /// Makes a QP whose fatal events go to `sink`.
    pub(crate) fn new(
        parents: Parents<'_>,
        transport: Transport,
        rings: PerQueue<Memory>,
        cap: &QpCap,
        sink: &Arc<QpSink>,
    ) -> Result<Self> {
        let (adapter, channel) = (parents.adapter.handle, parents.adapter.channel());
        let (mut regions, mut handles) = (PerQueue::default(), [Handle::NONE; QueueKind::COUNT]);
        for (index, ring) in rings.into_iter().enumerate() {
            if let Some(ring) = ring {
                handles[index] = regions[index].insert(DmaRegion::new(channel, ring)?).handle;
            }
        }
        let kept = (
            parents.pd.clone(),
            parents.doorbell.clone(),
            parents.adapter.clone(),
        );
        let (object, replied) = Object::create(channel, regions, kept, || {
            let (qp, ids) = send_create(&parents, transport, handles, cap.into())?;
            let (qp, is_connected) = (qp.checked()?, !matches!(transport, Transport::Datagram(_)));
            let name = QpName { adapter, qp };
            Ok((DestroyQp { name, is_connected }, ids))
        })?;

        let (mut ids, exists) = (QueueIds::default(), handles.map(|it| it != Handle::NONE));
        for index in (0..QueueKind::COUNT).filter(|&index| exists[index]) {
            ids.0[index] = queue_id(replied[index])?;
        }
        let table = channel.function.roce_queues.as_arc_borrow();
        let enter = |kind: QueueKind| {
            exists[kind as usize]
                .then(|| table.insert(ids.of(kind), sink))
                .transpose()
        };
        Ok(Self {
            entries: [enter(QueueKind::Receive)?, enter(QueueKind::Reads)?],
            object,
            _cqs: parents.cqs,
            ids,
        })
    }

    /// Destroys the QP as dropping it would, and fails unless the device has confirmed that.
    pub(crate) fn destroy(mut self) -> Result {
        self.entries = Default::default();
        self.object.finish()
    }

    pub(crate) fn modify(&self, change: &Change) -> Result {
        let (&DestroyQp { name, .. }, _) = self.object.live().ok_or(EINVAL)?;
        let command = wire::SetQpState::new(name, &change.attr, change.mask, change.route);
        self.object.channel().send(&command)
    }
}

/// Returns the new QP, and the id for each [`QueueKind`].
fn send_create(
    of: &Parents<'_>,
    transport: Transport,
    regions: [Handle; QueueKind::COUNT],
    sizes: wire::QpSizes,
) -> Result<(Handle, [u32; QueueKind::COUNT])> {
    let (channel, doorbell) = (of.adapter.channel(), of.doorbell.index());
    let parents = wire::QpParents {
        adapter: of.adapter.handle,
        pd: of.pd.handle,
        cqs: [of.cqs[0].handle, of.cqs[1].handle],
    };
    let region = |kind: QueueKind| regions[kind as usize];
    let by_kind = |order: &[QueueKind], listed: &[u32]| {
        let mut ids = [0; QueueKind::COUNT];
        core::iter::zip(order, listed).for_each(|(&kind, &id)| ids[kind as usize] = id);
        ids
    };
    Ok(match transport {
        Transport::Rc {
            flags,
            fixed_wqe_units,
        } => {
            let mut command = wire::CreateRcQp::new_zeroed();
            (command.parents, command.regions) = (parents, QueueKind::RC.map(region));
            (command.doorbell, command.sizes) = (doorbell, sizes);
            (command.flags, command.wqe_units) = (flags, fixed_wqe_units);
            let reply = channel.send(&command)?;
            (reply.handle, by_kind(&QueueKind::RC, &reply.ids))
        }
        Transport::Uc => {
            let mut command = wire::CreateUcQp::new_zeroed();
            (command.parents, command.regions) = (parents, QueueKind::UC.map(region));
            (command.doorbell, command.sizes) = (doorbell, sizes);
            let reply = channel.send(&command)?;
            (reply.handle, by_kind(&QueueKind::UC, &reply.ids))
        }
        Transport::Datagram(qp_type) => {
            let mut command = wire::CreateUdQp::new_zeroed();
            (command.parents, command.regions) = (parents, QueueKind::UD.map(region));
            (command.doorbell, command.sizes, command.kind) = (doorbell, sizes, qp_type.into());
            let reply = channel.send(&command)?;
            (reply.handle, by_kind(&QueueKind::UD, &reply.ids))
        }
    })
}
