// SPDX-License-Identifier: GPL-2.0

//! The rings of a kernel QP, and how large they must be.

use super::{
    connected::{Connection, Format},
    datagram,
    receive::ReceiveQueue,
    ring::{Bell, WorkRing},
    send::{self, SendQueue},
};
use crate::{
    hw::{
        self,
        caps::Caps,
        qp::{Rings, Transport},
        region::Memory,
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

/// How a kernel QP sends.
pub(crate) enum Service {
    Datagram(QpType, gdma::Port),
    Connected,
}

/// The memory of a kernel QP that the device does not know yet.
pub(crate) struct Layout {
    rings: [Option<Arc<Ring>>; Slot::COUNT],
    sender: Sender,
    caps: QpCaps,
    pub(crate) transport: Transport,
}

enum Sender {
    Datagram(gdma::Port),
    Connected(Format),
}

impl Layout {
    pub(crate) fn new(
        device: &gdma::Device,
        limits: &Caps,
        service: Service,
        caps: QpCaps,
    ) -> Result<Self> {
        let receive = |sges| wqe::size(wqe::RECEIVE_HEAD, sges);
        let mut sizes = [None; Slot::COUNT];
        let mut set =
            |slot: Slot, depth: u32, entry: u32| sizes[slot as usize] = Some((slot, depth, entry));
        set(Slot::Receive, caps.max_recv_wr, receive(caps.max_recv_sge));

        let (sender, transport) = match service {
            Service::Datagram(kind, port) => {
                set(
                    Slot::Send,
                    caps.max_send_wr,
                    datagram::entry_size(caps.max_send_sge),
                );
                (Sender::Datagram(port), Transport::Datagram(kind))
            }
            Service::Connected => {
                let format = Format {
                    slot_size: extended::slot_size(caps.max_send_sge),
                    max_sges: caps.max_send_sge,
                    max_read_sges: limits.read_sges(&caps),
                    registration_as_oob: limits.has(feature::REGISTRATION_AS_OOB),
                };
                set(Slot::Send, caps.max_send_wr, format.slot_size);
                set(Slot::Responses, 0, 0);
                set(Slot::Memory, caps.max_send_wr, extended::MEMORY_SIZE);
                set(Slot::Reads, caps.max_send_wr, receive(format.max_read_sges));
                let msn = if limits.has(feature::MSN_IN_WQE) {
                    rc_flag::MSN_IN_WQE
                } else {
                    0
                };
                let send_slot = (format.slot_size / wqe::UNIT).try_into()?;
                (
                    Sender::Connected(format),
                    Transport::Rc {
                        flags: rc_flag::FIXED_SIZE_WQES | msn,
                        send_slot,
                    },
                )
            }
        };

        let mut rings = [const { None }; Slot::COUNT];
        for (slot, depth, entry) in sizes.into_iter().flatten() {
            let bytes = (depth as usize * entry as usize)
                .next_power_of_two()
                .max(PAGE_SIZE);
            limits.check_ring(slot, bytes.try_into()?)?;
            rings[slot as usize] =
                Some(Arc::new(Ring::new(device.function(), bytes)?, GFP_KERNEL)?);
        }
        Ok(Self {
            rings,
            sender,
            caps,
            transport,
        })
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
        let mut writer = |slot: Slot, bell| {
            // A CQE for id 0 counts as disowned.
            let ring = self.rings[slot as usize]
                .take()
                .filter(|_| qp.id(slot) != 0);
            ring.map(|ring| WorkRing::new(ring, qp.id(slot), bell))
                .ok_or(EPROTO)
        };
        let caps = self.caps;
        let (transport, bell) = match self.sender {
            Sender::Datagram(port) => (
                send::Transport::Datagram {
                    port,
                    max_sges: caps.max_send_sge,
                },
                Bell::Receive,
            ),
            Sender::Connected(format) => {
                let (memory, reads) = (
                    writer(Slot::Memory, Bell::Send)?,
                    writer(Slot::Reads, Bell::Receive)?,
                );
                (
                    send::Transport::Connected(Connection::new(memory, reads, format)),
                    Bell::CountedReceive,
                )
            }
        };
        Ok((
            SendQueue::new(
                writer(Slot::Send, Bell::Send)?,
                transport,
                caps.max_send_wr,
                signal_all,
            )?,
            ReceiveQueue::new(
                writer(Slot::Receive, bell)?,
                caps.max_recv_wr,
                caps.max_recv_sge,
            )?,
        ))
    }
}
