// SPDX-License-Identifier: GPL-2.0

//! The rings of a kernel QP, and how large they must be.

use super::{
    connected::{Connection, Format},
    datagram::{self, Datagrams},
    receive::ReceiveQueue,
    ring::{Bell, WorkRing},
    send::{SendQueue, Sender},
};
use crate::{
    hw::{
        caps::Caps,
        memory::Memory,
        qp::{PerQueue, QueueIds, Transport},
    },
    wire::{
        adapter::Feature,
        queue::{QueueKind, RcFlag, RcFlags},
        wqe::{self, extended},
        PAGE_SIZE,
    },
};
use kernel::{num::casts::u32_as_usize, prelude::*, sync::Arc};
use kernel_ext::{device::BoundDevice, dma::Ring, net::NetDevice};
use rdma::qp_attr::{QpCap, QpType};

/// What the sender of a kernel QP needs, besides its rings.
enum Service {
    Datagram(Datagrams),
    Connected(Format),
}

/// The memory of a kernel QP that the device does not know yet.
pub(crate) struct Layout {
    rings: PerQueue<Arc<Ring>>,
    service: Service,
    cap: QpCap,
    pub(crate) transport: Transport,
}

fn receive_size(sges: u32) -> u32 {
    wqe::size(wqe::RECEIVE_HEAD, sges)
}

/// What a kernel QP is asked to be, and the device that it is to be on.
pub(crate) struct Request<'a> {
    pub(crate) function: &'a BoundDevice,
    pub(crate) caps: &'a Caps,
    pub(crate) cap: QpCap,
    /// The key of the QP's PD for all memory.
    pub(crate) lkey: u32,
}

impl Request<'_> {
    /// Makes a ring for each kind, with room for a number of entries of a size.
    fn allocate(&self, sizes: &[(QueueKind, u32, u32)]) -> Result<PerQueue<Arc<Ring>>> {
        let mut rings = PerQueue::default();
        for &(kind, depth, entry) in sizes {
            let bytes = (u32_as_usize(depth) * u32_as_usize(entry))
                .max(PAGE_SIZE)
                .next_power_of_two();
            self.caps.check_ring(kind, bytes.try_into()?)?;
            rings[kind as usize] = Some(Arc::new(Ring::new(self.function, bytes)?, GFP_KERNEL)?);
        }
        Ok(rings)
    }
}

impl Layout {
    /// Lays out a UD or GSI QP on the port of `netdev`.
    pub(crate) fn datagram(
        request: &Request<'_>,
        qp_type: QpType,
        netdev: &NetDevice,
    ) -> Result<Self> {
        let (mut cap, is_gsi) = (request.cap, qp_type == QpType::Gsi);
        let send_size = datagram::entry_size(cap.max_send_sge);
        if is_gsi {
            // Fewer sends at once are better than no connection manager.
            let fit = request.caps.entries_that_fit(QueueKind::Send, send_size);
            cap.max_send_wr = cap.max_send_wr.min(fit);
        }
        let sizes = [
            (QueueKind::Send, cap.max_send_wr, send_size),
            (
                QueueKind::Receive,
                cap.max_recv_wr,
                receive_size(cap.max_recv_sge),
            ),
        ];
        let (netdev, max_sges, lkey) = (netdev.into(), cap.max_send_sge, request.lkey);
        Ok(Self {
            rings: request.allocate(&sizes)?,
            service: Service::Datagram(Datagrams {
                netdev,
                max_sges,
                lkey,
                is_gsi,
            }),
            cap,
            transport: Transport::Datagram(qp_type),
        })
    }

    /// Returns how many sends to grant an RC QP.
    ///
    /// The core cuts a consumer's wish down to `max_qp_wr`, which counts the largest WQE. On a
    /// small device that is too few for nvmet, which never starts a transfer that needs more.
    pub(crate) fn connected_depth(caps: &Caps, asked: &QpCap) -> Result<u32> {
        /// Room for 1 MiB in single pages, and for the reply.
        const ENOUGH: u32 = 512;
        Caps::check_kernel_sges(asked)?;
        let sends = asked.max_send_wr;
        if sends != caps.attr.max_qp_wr {
            return Ok(sends);
        }
        // No entry of the key queue is larger than one of the send queue.
        let entries =
            caps.entries_that_fit(QueueKind::Send, extended::wqe_size(asked.max_send_sge));
        let reads = caps.entries_that_fit(QueueKind::Reads, receive_size(caps.read_sges(asked)));
        // A ring's size is rounded up to a power of two.
        let fit = entries
            .min(reads)
            .checked_ilog2()
            .map_or(0, |log| 2u32.pow(log));
        Ok(sends.max(ENOUGH.min(fit)))
    }

    /// Lays out an RC QP.
    pub(crate) fn connected(request: &Request<'_>) -> Result<Self> {
        let Request {
            caps, cap, lkey, ..
        } = *request;
        if cap.max_send_sge > caps.attr.max_send_sge {
            return Err(EINVAL);
        }
        let format = Format {
            wqe_size: extended::wqe_size(cap.max_send_sge),
            max_sges: cap.max_send_sge,
            max_read_sges: caps.read_sges(&cap),
            registration_as_oob: caps.has(Feature::RegistrationAsOob),
            lkey,
        };
        let (sends, receives) = (cap.max_send_wr, cap.max_recv_wr);
        let sizes = [
            (QueueKind::Send, sends, format.wqe_size),
            (QueueKind::Responses, 0, 0),
            (QueueKind::Keys, sends, extended::KEY_WQE_SIZE),
            (QueueKind::Reads, sends, receive_size(format.max_read_sges)),
            (QueueKind::Receive, receives, receive_size(cap.max_recv_sge)),
        ];
        let mut flags = RcFlags::from(RcFlag::FixedSizeWqes);
        if caps.has(Feature::MsnInWqe) {
            flags |= RcFlag::MsnInWqe;
        }
        let fixed_wqe_units = (format.wqe_size / wqe::UNIT).try_into()?;
        Ok(Self {
            transport: Transport::Rc {
                flags,
                fixed_wqe_units,
            },
            rings: request.allocate(&sizes)?,
            service: Service::Connected(format),
            cap,
        })
    }

    pub(super) fn qp_type(&self) -> QpType {
        match self.transport {
            Transport::Datagram(qp_type) => qp_type,
            _ => QpType::Rc,
        }
    }

    /// Returns the rings for the device's QP to hold.
    pub(crate) fn rings(&self) -> PerQueue<Memory> {
        self.rings.clone().map(|ring| ring.map(Memory::Kernel))
    }

    /// Makes the two sides of the QP that has these rings, under `ids`.
    pub(super) fn into_sides(mut self, ids: QueueIds) -> Result<(SendQueue, ReceiveQueue)> {
        let mut writer = |kind: QueueKind, bell| {
            // A CQE for id 0 counts as disowned.
            let ring = self.rings[kind as usize]
                .take()
                .filter(|_| ids.of(kind) != 0);
            ring.map(|ring| WorkRing::new(ring, ids.of(kind), bell))
                .ok_or(EPROTO)
        };
        let (sender, bell) = match self.service {
            Service::Datagram(datagrams) => (Sender::Datagram(datagrams), Bell::Receive),
            Service::Connected(format) => {
                let keys = writer(QueueKind::Keys, Bell::Send)?;
                let reads = writer(QueueKind::Reads, Bell::Receive)?;
                let connection = Connection::new(keys, reads, format);
                (Sender::Connected(connection), Bell::CountedReceive)
            }
        };
        let send = writer(QueueKind::Send, Bell::Send)?;
        let receive = writer(QueueKind::Receive, bell)?;
        Ok((
            SendQueue::new(send, sender, self.cap.max_send_wr)?,
            ReceiveQueue::new(receive, self.cap.max_recv_wr, self.cap.max_recv_sge)?,
        ))
    }
}
