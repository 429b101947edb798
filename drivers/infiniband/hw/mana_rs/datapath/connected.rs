// SPDX-License-Identifier: GPL-2.0

//! Sending on an RC QP: transfers, and operations on memory keys.

use super::{
    ring::WorkRing,
    send::{Posted, SendWr},
    tracker::{Lane, Progress, Span},
};
use crate::wire::{
    doorbell,
    wqe::{
        self,
        extended::{self, KeyOperation, KeyRequest, Sequence, Transfer, Verb},
    },
    MAX_MESSAGE,
};
use gdma::Doorbell;
use kernel::prelude::*;
use rdma::{
    address::Mtu,
    completion::Opcode,
    wr::{Operation, Sge},
};

/// What does not change in the life of a QP.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) slot_size: u32,
    pub(super) max_sges: u32,
    pub(super) max_read_sges: u32,
    pub(super) registration_as_oob: bool,
}

/// What an RC QP has besides its send ring.
pub(super) struct Connection {
    memory: WorkRing,
    reads: WorkRing,
    format: Format,
    mtu: Mtu,
    ssn: u32,
    rsn: u16,
    /// Whether a key operation has been posted since the last transfer.
    after_memory: bool,
}

impl Connection {
    pub(super) fn new(memory: WorkRing, reads: WorkRing, format: Format) -> Self {
        Self {
            memory,
            reads,
            format,
            mtu: Mtu::Bytes256,
            ssn: 1,
            rsn: 1,
            after_memory: false,
        }
    }

    pub(super) fn start(&mut self, mtu: Mtu) {
        self.memory.rewind();
        self.reads.rewind();
        (self.mtu, self.ssn, self.rsn, self.after_memory) = (mtu, 1, 1, false);
    }

    pub(super) fn arm(&self, page: &Doorbell, psn: u32) {
        page.ring::<{ doorbell::ARM_PSN }>(doorbell::arm_psn(self.reads.id, psn));
    }

    /// Announces what the entries of the send ring depend on.
    pub(super) fn ring(&mut self, page: &Doorbell) {
        self.reads.ring(page);
        self.memory.ring(page);
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        ring: &mut WorkRing,
        wr: &SendWr<'_>,
        posted: Progress,
    ) -> Result<Posted> {
        let at = Sequence {
            psn: posted.psn as u32,
            ssn: self.ssn,
            rsn: self.rsn,
            fsn: posted.fsn as u32,
        };
        match wr.operation {
            Operation::Send(extra) => self.transfer(ring, wr, Verb::Send(extra), &at),
            Operation::Write { to, immediate } => {
                self.transfer(ring, wr, Verb::Write(to, immediate), &at)
            }
            Operation::Read { from } => self.transfer(ring, wr, Verb::Read(from), &at),
            Operation::Register {
                mr,
                ref mapping,
                key,
                access,
                local_key,
            } => {
                let list = mr.fast_pages()?.seal(mapping, access, local_key)?;
                let as_oob = self.format.registration_as_oob;
                self.key_operation(wr, KeyOperation::Register { as_oob }, key, &[list], &at)
            }
            Operation::Invalidate { key } => {
                self.key_operation(wr, KeyOperation::Invalidate, key, &[], &at)
            }
            Operation::Datagram { .. } | Operation::Other => Err(EINVAL),
        }
    }

    #[inline]
    fn transfer(
        &mut self,
        ring: &mut WorkRing,
        wr: &SendWr<'_>,
        verb: Verb,
        at: &Sequence,
    ) -> Result<Posted> {
        let len: u64 = wr.sges.iter().map(|sge| u64::from(sge.len)).sum();
        let len = u32::try_from(len)
            .ok()
            .filter(|&len| len <= MAX_MESSAGE)
            .ok_or(EINVAL)?;
        let (opcode, payload) = match verb {
            Verb::Send(_) => (Opcode::Send, wr.sges),
            Verb::Write(..) => (Opcode::Write, wr.sges),
            Verb::Read(_) => {
                let (buffers, count) = wqe::sge_list(wr.sges, self.format.max_read_sges)?;
                let head = wqe::read_buffers(count, at.psn, at.ssn);
                self.reads
                    .push(&head, buffers, wqe::size(wqe::RECEIVE_HEAD, count));
                self.rsn = self.rsn.wrapping_add(1);
                (Opcode::Read, &[][..])
            }
        };
        let (sges, count) = wqe::sge_list(payload, self.format.max_sges)?;
        let transfer = Transfer {
            verb,
            len,
            sges: count,
            solicited: wr.solicited,
            fenced: wr.fenced,
            after_memory: core::mem::take(&mut self.after_memory),
        };
        let (size, mtu) = (self.format.slot_size, self.mtu.bytes());
        let position = ring.push(&transfer.encode(size, mtu, at), sges, size);
        self.ssn = self.ssn.wrapping_add(1);
        let span = Span {
            lane: Lane::Packets,
            numbers: len.div_ceil(mtu).max(1),
            barrier: false,
        };
        Ok(Posted {
            span,
            opcode,
            len,
            position,
        })
    }

    fn key_operation(
        &mut self,
        wr: &SendWr<'_>,
        operation: KeyOperation,
        key: u32,
        list: &[Sge],
        at: &Sequence,
    ) -> Result<Posted> {
        let request = KeyRequest {
            operation,
            key,
            signaled: wr.signaled,
            fenced: wr.fenced,
        };
        let position = self.memory.push(
            &request.encode(at),
            wqe::sge_list(list, 1)?.0,
            extended::MEMORY_SIZE,
        );
        self.after_memory = true;
        let opcode = match operation {
            KeyOperation::Register { .. } => Opcode::Register,
            KeyOperation::Invalidate => Opcode::Invalidate,
        };
        let span = Span {
            lane: Lane::Memory,
            numbers: 1,
            barrier: wr.fenced,
        };
        Ok(Posted {
            span,
            opcode,
            len: 0,
            position,
        })
    }
}
