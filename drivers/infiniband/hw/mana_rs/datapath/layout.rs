// SPDX-License-Identifier: GPL-2.0

//! The rings of a kernel QP, and how large they must be.

use super::{
    connected::{Connection, Format},
    datagram,
    receive::ReceiveQueue,
    ring::{Bell, WorkRing},
    send::{SendQueue, Sender},
};
use crate::{
    device::Mana,
    hw::{
        self,
        caps::Caps,
        memory::Memory,
        qp::{Rings, Transport},
    },
    wire::{
        adapter::feature,
        queue::{rc_flag, Slot},
        wqe::{self, extended},
        PAGE_SIZE,
    },
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::Ring;
use rdma::{qp::QpType, qp_attr::QpCaps};

/// What the sender of a kernel QP needs, besides its rings.
enum Service {
    Datagram(gdma::Port),
    Connected(Format),
}

type KernelRings = [Option<Arc<Ring>>; Slot::COUNT];

/// The memory of a kernel QP that the device does not know yet.
pub(crate) struct Layout {
    rings: KernelRings,
    service: Service,
    caps: QpCaps,
    pub(crate) transport: Transport,
}

fn receive_size(sges: u32) -> u32 {
    wqe::size(wqe::RECEIVE_HEAD, sges)
}

/// Makes a ring for each slot, with room for a number of entries of a size.
fn allocate(device: &Mana, sizes: &[(Slot, u32, u32)]) -> Result<KernelRings> {
    let mut rings = KernelRings::default();
    for &(slot, depth, entry) in sizes {
        let bytes = (depth as usize * entry as usize).max(PAGE_SIZE);
        let bytes = bytes.next_power_of_two();
        device.caps.check_ring(slot, bytes.try_into()?)?;
        let ring = Ring::new(device.channel.device.function(), bytes)?;
        rings[slot as usize] = Some(Arc::new(ring, GFP_KERNEL)?);
    }
    Ok(rings)
}

impl Layout {
    /// Lays out a UD or GSI QP.
    pub(crate) fn datagram(
        device: &Mana,
        mut caps: QpCaps,
        kind: QpType,
        port: gdma::Port,
    ) -> Result<Self> {
        let send_size = datagram::entry_size(caps.max_send_sge);
        if kind == QpType::Gsi {
            // Fewer sends at once are better than no connection manager.
            caps.max_send_wr =
                (caps.max_send_wr).min(device.caps.ring_limit(Slot::Send) / send_size);
        }
        let (sends, receives) = (caps.max_send_wr, caps.max_recv_wr);
        let sizes = [
            (Slot::Send, sends, send_size),
            (Slot::Receive, receives, receive_size(caps.max_recv_sge)),
        ];
        Ok(Self {
            rings: allocate(device, &sizes)?,
            service: Service::Datagram(port),
            caps,
            transport: Transport::Datagram(kind),
        })
    }

    /// Returns how many sends to grant an RC QP.
    ///
    /// The core cuts a consumer's wish down to `max_qp_wr`, which counts the largest WQE. On a
    /// small device that is too few for nvmet, which never starts a transfer that needs more.
    pub(crate) fn connected_depth(device: &Mana, asked: &QpCaps) -> Result<u32> {
        /// Room for 1 MiB in single pages, and for the reply.
        const ENOUGH: u32 = 512;
        Caps::check_kernel_sges(asked)?;
        let (caps, sends) = (&device.caps, asked.max_send_wr);
        if sends != caps.attributes.max_qp_wr {
            return Ok(sends);
        }
        // No entry of the memory queue is larger than a slot of the send queue.
        let slots = caps.ring_limit(Slot::Send) / extended::slot_size(asked.max_send_sge);
        let reads = caps.ring_limit(Slot::Reads) / receive_size(caps.read_sges(asked));
        // A ring's size is rounded up to a power of two.
        let fit = slots.min(reads).checked_ilog2().map_or(0, |log| 1 << log);
        Ok(sends.max(ENOUGH.min(fit)))
    }

    /// Lays out an RC QP.
    pub(crate) fn connected(device: &Mana, caps: QpCaps) -> Result<Self> {
        if caps.max_send_sge > device.caps.attributes.max_send_sge {
            return Err(EINVAL);
        }
        let format = Format {
            slot_size: extended::slot_size(caps.max_send_sge),
            max_sges: caps.max_send_sge,
            max_read_sges: device.caps.read_sges(&caps),
            registration_as_oob: device.caps.has(feature::REGISTRATION_AS_OOB),
        };
        let (sends, receives) = (caps.max_send_wr, caps.max_recv_wr);
        let sizes = [
            (Slot::Send, sends, format.slot_size),
            (Slot::Responses, 0, 0),
            (Slot::Memory, sends, extended::MEMORY_SIZE),
            (Slot::Reads, sends, receive_size(format.max_read_sges)),
            (Slot::Receive, receives, receive_size(caps.max_recv_sge)),
        ];
        let mut flags = rc_flag::FIXED_SIZE_WQES;
        if device.caps.has(feature::MSN_IN_WQE) {
            flags |= rc_flag::MSN_IN_WQE;
        }
        let send_slot = (format.slot_size / wqe::UNIT).try_into()?;
        Ok(Self {
            rings: allocate(device, &sizes)?,
            service: Service::Connected(format),
            caps,
            transport: Transport::Rc { flags, send_slot },
        })
    }

    pub(super) fn kind(&self) -> QpType {
        match self.transport {
            Transport::Datagram(kind) => kind,
            Transport::Rc { .. } => QpType::Rc,
            Transport::Uc => QpType::Uc,
        }
    }

    /// Returns the rings for the device's QP to hold.
    pub(crate) fn rings(&self) -> Rings {
        self.rings.clone().map(|ring| ring.map(Memory::Kernel))
    }

    /// Makes the two sides of `qp`, which was made with these rings.
    pub(super) fn into_sides(
        mut self,
        qp: &hw::qp::Qp,
        signal_all: bool,
    ) -> Result<(SendQueue, ReceiveQueue)> {
        let mut writer =
            |slot: Slot, bell| match (self.rings[slot as usize].take(), qp.ids.of(slot)) {
                // A CQE for id 0 counts as disowned.
                (None, _) | (_, 0) => Err(EPROTO),
                (Some(ring), id) => Ok(WorkRing::new(ring, id, bell)),
            };
        let caps = self.caps;
        let (sender, bell) = match self.service {
            Service::Datagram(port) => {
                let max_sges = caps.max_send_sge;
                (Sender::Datagram { port, max_sges }, Bell::Receive)
            }
            Service::Connected(format) => {
                let memory = writer(Slot::Memory, Bell::Send)?;
                let reads = writer(Slot::Reads, Bell::Receive)?;
                let connection = Connection::new(memory, reads, format);
                (Sender::Connected(connection), Bell::CountedReceive)
            }
        };
        let send = writer(Slot::Send, Bell::Send)?;
        let receive = writer(Slot::Receive, bell)?;
        Ok((
            SendQueue::new(send, sender, caps.max_send_wr, signal_all)?,
            ReceiveQueue::new(receive, caps.max_recv_wr, caps.max_recv_sge)?,
        ))
    }
}
