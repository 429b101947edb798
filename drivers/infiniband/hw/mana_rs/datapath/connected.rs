// SPDX-License-Identifier: GPL-2.0

//! Sending on an RC QP: transfers, and operations on memory keys.

use super::{
    posted::{Posted, SendWr},
    ring::WorkRing,
    tracker::{Lane, Progress},
};
use crate::wire::{
    doorbell,
    wqe::{
        self,
        extended::{self, KeyOperation, KeyRequest, Sequence, Transfer, Verb},
    },
    MAX_MESSAGE,
};
use gdma::KernelDoorbell;
use kernel::prelude::*;
use rdma::{
    address::Mtu,
    wc::WcOpcode,
    wr::{Operation, SendFlag, Sge},
};

/// What does not change in the life of a QP.
#[derive(Clone, Copy)]
pub(super) struct Format {
    pub(super) wqe_size: u32,
    pub(super) max_sges: u32,
    pub(super) max_read_sges: u32,
    pub(super) registration_as_oob: bool,
    /// The key by which the device reads page lists.
    pub(super) lkey: u32,
}

/// What an RC QP has besides its send ring.
pub(super) struct Connection {
    keys: WorkRing,
    reads: WorkRing,
    format: Format,
    mtu: Mtu,
    ssn: u32,
    rsn: u16,
    /// Whether a key operation has been posted since the last transfer.
    after_keys: bool,
}

impl Connection {
    pub(super) fn new(keys: WorkRing, reads: WorkRing, format: Format) -> Self {
        Self {
            keys,
            reads,
            format,
            mtu: Mtu::Bytes256,
            ssn: 1,
            rsn: 1,
            after_keys: false,
        }
    }

    pub(super) fn start(&mut self, mtu: Mtu) {
        self.keys.rewind();
        self.reads.rewind();
        (self.mtu, self.ssn, self.rsn, self.after_keys) = (mtu, 1, 1, false);
    }

    pub(super) fn arm(&self, doorbell: &KernelDoorbell, psn: u32) {
        doorbell.ring::<{ doorbell::ARM_PSN }>(doorbell::arm_psn(self.reads.id, psn.into()));
    }

    /// Announces what the entries of the send ring depend on.
    pub(super) fn ring(&mut self, doorbell: &KernelDoorbell) {
        self.reads.ring(doorbell);
        self.keys.ring(doorbell);
    }

    #[inline]
    pub(super) fn write(
        &mut self,
        ring: &mut WorkRing,
        wr: &SendWr<'_>,
        posted: Progress,
    ) -> Result<Posted> {
        let at = Sequence {
            psn: posted.psn,
            ssn: self.ssn,
            rsn: self.rsn,
            fsn: posted.fsn,
        };
        match wr.operation {
            Operation::Send(ex) => self.transfer(ring, wr, Verb::Send(ex), &at),
            Operation::RdmaWrite(to, imm) => self.transfer(ring, wr, Verb::Write(to, imm), &at),
            Operation::RdmaRead(from) => self.transfer(ring, wr, Verb::Read(from), &at),
            Operation::RegMr(ref reg) => {
                let list = reg.mr.fast_pages()?.seal(reg, self.format.lkey)?;
                let as_oob = self.format.registration_as_oob;
                self.key_operation(wr, KeyOperation::Register { as_oob }, reg.key, &[list], &at)
            }
            Operation::LocalInv(key) => {
                self.key_operation(wr, KeyOperation::Invalidate, key, &[], &at)
            }
            Operation::UdSend(..) | Operation::Other(_) => Err(EINVAL),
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
        let len = Some(wr.length)
            .filter(|&len| len <= MAX_MESSAGE)
            .ok_or(EINVAL)?;
        let (opcode, payload) = match verb {
            Verb::Send(_) => (WcOpcode::Send, wr.sg_list),
            Verb::Write(..) => (WcOpcode::RdmaWrite, wr.sg_list),
            Verb::Read(_) => {
                let (buffers, count) = wqe::sge_list(wr.sg_list, self.format.max_read_sges)?;
                let head = wqe::read_buffers(count, at.psn, at.ssn);
                self.reads
                    .push(&head, buffers, wqe::size(wqe::RECEIVE_HEAD, count));
                self.rsn = self.rsn.wrapping_add(1);
                (WcOpcode::RdmaRead, &[][..])
            }
        };
        let (sges, count) = wqe::sge_list(payload, self.format.max_sges)?;
        let transfer = Transfer {
            verb,
            len,
            sges: count,
            solicited: wr.flags.contains(SendFlag::Solicited),
            fenced: wr.flags.contains(SendFlag::Fence),
            after_keys: core::mem::take(&mut self.after_keys),
        };
        let (size, mtu) = (self.format.wqe_size, self.mtu.bytes());
        let mut posted = Posted::at(ring.push(&transfer.encode(size, mtu, at), sges, size));
        (posted.opcode, posted.len, posted.span.numbers) = (opcode, len, len.div_ceil(mtu).max(1));
        self.ssn = self.ssn.wrapping_add(1);
        Ok(posted)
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
            signaled: wr.flags.contains(SendFlag::Signaled),
            fenced: wr.flags.contains(SendFlag::Fence),
        };
        let (head, list) = (request.encode(at), wqe::sge_list(list, 1)?.0);
        let mut posted = Posted::at(self.keys.push(&head, list, extended::KEY_WQE_SIZE));
        (posted.span.lane, posted.span.barrier) = (Lane::Keys, request.fenced);
        posted.opcode = match operation {
            KeyOperation::Register { .. } => WcOpcode::RegMr,
            KeyOperation::Invalidate => WcOpcode::LocalInv,
        };
        self.after_keys = true;
        Ok(posted)
    }
}
