// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{
    check_flags, cq_pool,
    device::{Mana, Role, User},
};
use crate::{
    datapath::queues::Poller,
    hw::{
        self,
        arming::{Armed, CqSink},
        caps::LARGEST_RING,
        memory::{Lendable, Memory},
        packet_queue::PacketCq,
    },
    wire::{cqe::Cqe, PAGE_SIZE},
};
use core::mem::offset_of;
use kernel::{
    num::casts::{u32_as_usize, usize_into_u32},
    prelude::*,
    sync::Arc,
};
use kernel_ext::dma::Ring;
use mana_abi as abi;
use rdma::{
    cq::{CqInitAttr, NotifyFlag, NotifyFlags},
    restrack::ResEntry,
    wc::WcArray,
};

const CQE_SIZE: u32 = usize_into_u32::<{ size_of::<Cqe>() }>();

/// A CQ of either device.
pub(crate) struct Cq {
    kind: Kind,
    entries: u32,
    vector: u16,
}

/// Who reads a CQ.
enum Kind {
    User(Arc<hw::cq::Cq>),
    Kernel(Arc<Poller>),
    Packet(Arc<PacketCq>),
}

impl Cq {
    pub(super) fn roce(&self) -> Result<&Arc<hw::cq::Cq>> {
        match &self.kind {
            Kind::User(cq) => Ok(cq),
            Kind::Kernel(poller) => Ok(&poller.cq),
            Kind::Packet(_) => Err(EINVAL),
        }
    }

    pub(super) fn poller(&self) -> Result<&Arc<Poller>> {
        match &self.kind {
            Kind::Kernel(poller) => Ok(poller),
            _ => Err(EINVAL),
        }
    }

    pub(super) fn packet(&self) -> Result<&Arc<PacketCq>> {
        match &self.kind {
            Kind::Packet(cq) => Ok(cq),
            _ => Err(EINVAL),
        }
    }
}

impl Kind {
    fn for_user(
        device: &Mana,
        bytes: u32,
        vector: u16,
        sink: &Arc<CqSink>,
        user: &User<'_>,
    ) -> Result<Self> {
        let request: abi::mana_ib_create_cq =
            user.request(offset_of!(abi::mana_ib_create_cq, comp_mask))?;
        check_flags(request.comp_mask.into(), abi::MANA_IB_CREATE_RNIC_CQ)?;
        let umem = device.pin_ring(user, request.buf_addr, bytes)?;
        let (cqid, kind) = match &device.role {
            Role::Roce(roce) => {
                let (ring, doorbell) = (Memory::User(umem), roce.doorbell_of(Some(user)));
                let cq = hw::cq::Cq::new(&roce.adapter, ring, doorbell, vector, sink)?;
                (cq.id.get(), Self::User(cq))
            }
            Role::Ethernet(_) => {
                let (ring, sink) = (Lendable::new(umem)?, sink.clone());
                let cq = Arc::new(PacketCq { ring, sink, vector }, GFP_KERNEL)?;
                (u32::MAX, Self::Packet(cq))
            }
        };
        user.respond(&abi::mana_ib_create_cq_resp { cqid, reserved: 0 })?;
        Ok(kind)
    }

    fn for_kernel(device: &Mana, bytes: usize, vector: u16, sink: &Arc<CqSink>) -> Result<Self> {
        let (roce, function) = (device.roce()?, device.channel.device.function());
        let ring = Arc::new(Ring::new(function, bytes)?, GFP_KERNEL)?;
        let (memory, doorbell) = (Memory::Kernel(ring.clone()), roce.doorbell_of(None));
        let cq = hw::cq::Cq::new(&roce.adapter, memory, doorbell, vector, sink)?;
        Poller::new(cq, ring, &roce.doorbell, sink).map(Self::Kernel)
    }
}

impl rdma::cq::Cq<Mana> for Cq {
    type Shared = Armed;

    fn create(
        device: &Mana,
        attr: &CqInitAttr,
        sink: &Arc<CqSink>,
        user: Option<&User<'_>>,
    ) -> Result<(Self, u32)> {
        check_flags(attr.flags, 0)?;
        // The device reports no limit, and judges each CQ for itself.
        if !(1..=LARGEST_RING / CQE_SIZE).contains(&attr.cqe) {
            return Err(EINVAL);
        }
        let vectors = device.channel.device.completion_vectors().into();
        let vector = attr
            .comp_vector
            .checked_rem(vectors)
            .ok_or(EINVAL)?
            .try_into()?;
        let for_kernel = |asked| {
            let bytes = u32_as_usize(asked * CQE_SIZE)
                .next_power_of_two()
                .max(PAGE_SIZE);
            let entries = u32::try_from(bytes)? / CQE_SIZE;
            Ok((Kind::for_kernel(device, bytes, vector, sink)?, entries))
        };
        let (kind, entries) = match user {
            Some(user) => (
                Kind::for_user(device, attr.cqe * CQE_SIZE, vector, sink, user)?,
                attr.cqe,
            ),
            None => cq_pool::grow(attr.pool.unwrap_or_default(), attr.cqe, for_kernel)?,
        };
        Ok((
            Self {
                kind,
                entries,
                vector,
            },
            entries,
        ))
    }

    #[inline]
    fn poll(&self, out: &mut WcArray<'_>) -> Result {
        self.poller().map(|poller| poller.poll(out))
    }

    fn req_notify(&self, flags: NotifyFlags) -> Result<bool> {
        Ok(self.poller()?.req_notify() && flags.contains(NotifyFlag::ReportMissedEvents))
    }

    fn run_deferred(&self, device: &Mana) {
        if let Some(poller) = self.poller().ok().filter(|poller| poller.run_deferred()) {
            let (id, entries) = (poller.cq.id.get(), self.entries);
            device
                .channel
                .warn(fmt!("CQ {id} overran its {entries} entries"));
        }
    }

    fn fill_res_entry(&self, entry: &ResEntry) -> Result {
        if let Ok(cq) = self.roce() {
            entry.put(c"cq_id", cq.id.get())?;
        }
        entry.put(c"vector", self.vector.into())
    }
}
