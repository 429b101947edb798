// SPDX-License-Identifier: GPL-2.0

//! Sending on a UD or GSI QP.

use super::{
    ring::WorkRing,
    send::{Posted, SendWr},
    tracker::{Lane, Progress, Span},
};
use crate::wire::{
    address::AddressVector,
    wqe::{self, Datagram},
};
use kernel::prelude::*;
use rdma::{
    address::Mtu,
    completion::Opcode,
    wr::{Operation, Sge},
};

/// Returns the size of the entry for a send. The address vector takes an SGE too.
pub(super) fn entry_size(sges: u32) -> u32 {
    wqe::size(wqe::DATAGRAM_HEAD, sges.max(1) + 1)
}

#[inline]
pub(super) fn write(
    ring: &mut WorkRing,
    wr: &SendWr<'_>,
    max_sges: u32,
    mtu: Mtu,
    at: Progress,
) -> Result<Posted> {
    let Operation::Datagram {
        ah,
        remote_qp,
        qkey,
        local_key,
    } = wr.operation
    else {
        return Err(EINVAL);
    };
    let (sges, count) = wqe::sge_list(wr.sges, max_sges)?;
    let datagram = Datagram {
        address_vector: Sge {
            address: ah.dma_address(),
            len: AddressVector::LEN,
            key: local_key,
        },
        sges: count,
        mtu: mtu.bytes(),
        psn: at.psn as u32,
        remote_qp,
        qkey,
        fenced: wr.fenced,
        solicited: wr.solicited,
    };
    let position = ring.push(&datagram.encode(), sges, entry_size(count));
    let span = Span {
        lane: Lane::Packets,
        numbers: 1,
        barrier: false,
    };
    Ok(Posted {
        span,
        opcode: Opcode::Send,
        len: 0,
        position,
    })
}
