// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use super::{check_flags, pin_ring, User};
use crate::{
    datapath::poller::Poller,
    device::{Mana, Roce, Role},
    hw::{
        self,
        caps::LARGEST_RING,
        memory::{Lendable, Memory},
        packet_queue::PacketCq,
    },
    wire::{cqe, PAGE_SIZE},
};
use core::mem::offset_of;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::Ring;
use mana_abi as abi;
use rdma::{completion::Completions, cq::CqInit, details::Details, event::CqSink};

const PAGE_ENTRIES: u32 = (PAGE_SIZE / cqe::SIZE) as u32;

/// The device reports no limit, and judges each CQ for itself.
const MAX_ENTRIES: u32 = LARGEST_RING / cqe::SIZE as u32;

pub(crate) struct Cq {
    kind: Kind,
    entries: u32,
    vector: u16,
}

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

    fn for_user(device: &Mana, init: &CqInit, sink: &Arc<CqSink>, user: &User<'_>) -> Result<Self> {
        let CqInit { entries, vector } = *init;
        let request: abi::mana_ib_create_cq =
            user.request(offset_of!(abi::mana_ib_create_cq, comp_mask))?;
        check_flags(request.comp_mask.into(), abi::MANA_IB_CREATE_RNIC_CQ)?;
        let pages = pin_ring(device, user, request.buf_addr, entries * cqe::SIZE as u32)?;
        let (cqid, kind) = match &device.role {
            Role::Roce(roce) => {
                let page = roce.page(Some(user));
                let cq = hw::cq::Cq::new(&roce.adapter, Memory::User(pages), page, vector, sink)?;
                (cq.id, Kind::User(cq))
            }
            Role::Ethernet(_) => {
                let cq = PacketCq {
                    ring: Lendable::new(pages)?,
                    sink: sink.clone(),
                    vector,
                };
                (u32::MAX, Kind::Packet(Arc::new(cq, GFP_KERNEL)?))
            }
        };
        user.respond(&abi::mana_ib_create_cq_resp { cqid, reserved: 0 })?;
        Ok(Self {
            kind,
            entries,
            vector,
        })
    }

    fn for_kernel(device: &Mana, roce: &Roce, init: &CqInit, sink: &Arc<CqSink>) -> Result<Self> {
        let (entries, vector) = (
            init.entries.next_power_of_two().max(PAGE_ENTRIES),
            init.vector,
        );
        let ring = Ring::new(
            device.channel.device.function(),
            entries as usize * cqe::SIZE,
        )?;
        let ring = Arc::new(ring, GFP_KERNEL)?;
        let cq = hw::cq::Cq::new(
            &roce.adapter,
            Memory::Kernel(ring.clone()),
            roce.page(None),
            vector,
            sink,
        )?;
        let kind = Kind::Kernel(Poller::new(cq, ring, &roce.kernel_page, sink)?);
        Ok(Self {
            kind,
            entries,
            vector,
        })
    }
}

impl rdma::cq::Cq<Mana> for Cq {
    fn create(
        device: &Mana,
        init: &CqInit,
        sink: &Arc<CqSink>,
        user: Option<&User<'_>>,
    ) -> Result<Self> {
        if init.entries > MAX_ENTRIES {
            return Err(EINVAL);
        }
        match user {
            Some(user) => Self::for_user(device, init, sink, user),
            None => Self::for_kernel(device, device.roce()?, init, sink),
        }
    }

    fn entries(&self) -> u32 {
        self.entries
    }

    #[inline]
    fn poll(&self, out: &mut Completions<'_>) -> Result {
        self.poller().map(|poller| poller.poll(out))
    }

    fn arm(&self) -> Result<bool> {
        self.poller().map(|poller| poller.arm())
    }

    fn run_deferred(&self, device: &Mana) {
        if let Kind::Kernel(poller) = &self.kind {
            let log = &device.channel.function.failure_log;
            if poller.run_deferred() && log.allows(c"mana_rs: failed CQs") {
                dev_warn!(
                    device.channel.device,
                    "CQ {} overran its {} entries\n",
                    poller.cq.id,
                    self.entries
                );
            }
        }
    }

    fn describe(&self, details: &mut Details) -> Result {
        if let Ok(cq) = self.roce() {
            details.add(c"cq_id", cq.id)?;
        }
        details.add(c"vector", self.vector.into())
    }
}
