// SPDX-License-Identifier: GPL-2.0

//! Sending on a UD or GSI QP.

use super::{
    posted::{Posted, SendWr},
    ring::WorkRing,
    tracker::Progress,
};
use crate::wire::{
    address::AddressVector,
    wqe::{self, Datagram},
};
use kernel::{prelude::*, sync::aref::ARef};
use kernel_ext::net::NetDevice;
use rdma::{
    address::{Mtu, QP1_QKEY},
    wr::{Operation, Sge},
};

/// Returns the size of the entry for a send. The address vector takes an SGE too.
pub(super) fn entry_size(sges: u32) -> u32 {
    wqe::size(wqe::DATAGRAM_HEAD, sges.max(1) + 1)
}

/// What a datagram QP has besides its send ring.
pub(super) struct Datagrams {
    /// That of the QP's port, whose MTU each entry carries.
    pub(super) netdev: ARef<NetDevice>,
    pub(super) max_sges: u32,
    /// The key by which the device reads address vectors.
    pub(super) lkey: u32,
    pub(super) is_gsi: bool,
}

impl Datagrams {
    #[inline]
    pub(super) fn write(
        &self,
        ring: &mut WorkRing,
        wr: &SendWr<'_>,
        at: Progress,
    ) -> Result<Posted> {
        let Operation::UdSend(ah, remote_qp, qkey) = wr.operation else {
            return Err(EINVAL);
        };
        let (sges, count) = wqe::sge_list(wr.sg_list, self.max_sges)?;
        let (addr, length, lkey) = (ah.dma_address(), AddressVector::LEN, self.lkey);
        let datagram = Datagram {
            address_vector: Sge { addr, length, lkey },
            sges: count,
            mtu: Mtu::for_roce(&self.netdev).bytes(),
            psn: at.psn,
            remote_qp,
            qkey: if self.is_gsi { QP1_QKEY } else { qkey },
            flags: wr.flags,
        };
        Ok(Posted::at(ring.push(
            &datagram.encode(),
            sges,
            entry_size(count),
        )))
    }
}
