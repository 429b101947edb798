// SPDX-License-Identifier: GPL-2.0

//! The extended WQE format of kernel RC QPs: its fences, and a check of every bit that it defines.

use super::codes::{SIGNALED, opcode};
use super::{Qp, Serial};
use crate::fields::{bit, bits};
use crate::memory::Memory;
use crate::ring::{Sge, WorkQueue, Wqe};
use std::collections::VecDeque;

const GENERATION_1: u32 = 1 << 5;
const SMALL_OOB: u32 = 2 << 8;
const LARGEST_OOB: u32 = 7 << 8;
const OOB_IN_SGL: u32 = 1 << 11;
const CHECK_READ_NUMBER: u32 = 1 << 12;
const FENCE: u32 = 1 << 13;
const EXTENDED_FENCE: u32 = 1 << 14;
const CHECK_SEQUENCE: u32 = 1 << 30;
/// In the word at 8.
const WAIT_FOR_MEMORY: u32 = 1 << 5;
const SOLICITED: u32 = 1 << 7;

const PLACEHOLDER: Sge = Sge {
    address: 1,
    key: 0,
    length: 0,
};

/// What the next send must say, since memory operations were posted just before it.
struct Pending {
    ssn: Serial,
    psn: Serial,
    fsn: Serial,
}

pub struct Extended {
    slot_size: u32,
    register_as_oob: bool,
    /// The numbers of the next read and of the next memory operation.
    rsn: u16,
    pub(super) fsn: Serial,
    pending: VecDeque<Pending>,
}

/// Compares the words at these offsets with what they must be.
fn expect(wqe: &Wqe, words: impl IntoIterator<Item = (usize, u32)>) -> Result<(), String> {
    words
        .into_iter()
        .try_for_each(|(offset, wanted)| match wqe.word(offset) {
            found if found == wanted => Ok(()),
            found => Err(format!(
                "the word at {offset} is {found:#x}, not {wanted:#x}"
            )),
        })
}

fn zeros(from: usize, to: usize) -> impl Iterator<Item = (usize, u32)> {
    (from..to).step_by(4).map(|offset| (offset, 0))
}

fn expect_placeholder(wqe: &Wqe) -> Result<(), String> {
    (wqe.sges == [PLACEHOLDER])
        .then_some(())
        .ok_or("the SGE is not the placeholder".into())
}

fn flag(set: bool, value: u32) -> u32 {
    u32::from(set) * value
}

impl Extended {
    pub fn new(slot_size: u32, register_as_oob: bool) -> Self {
        Self {
            slot_size,
            register_as_oob,
            rsn: 1,
            fsn: Serial(1),
            pending: VecDeque::new(),
        }
    }

    pub(super) fn restart(&mut self) {
        *self = Self::new(self.slot_size, self.register_as_oob);
    }

    /// Whether a send waits for memory operations. Reads end at once, so none waits for those.
    pub(super) fn holds_back(&self, send: &Wqe) -> bool {
        send.word(8) & WAIT_FOR_MEMORY != 0 && !self.fsn.has_reached(Serial::new(send.word(36)))
    }

    /// Whether a memory operation waits for sends, of which `psn` is the first unacknowledged.
    pub(super) fn is_fenced(operation: &Wqe, psn: Serial) -> bool {
        operation.word(4) & FENCE != 0 && !psn.has_reached(Serial::new(operation.word(36)))
    }

    pub(super) fn is_signaled(operation: &Wqe) -> bool {
        operation.word(8) & SIGNALED != 0
    }

    pub(super) fn check_send(&self, memory: &Memory, qp: &Qp, wqe: &Wqe) -> Result<(), String> {
        let (psn, ssn) = (qp.progress.send_psn, qp.progress.messages_sent.plus(1));
        let pending = self.pending.front().filter(|pending| pending.ssn == ssn);
        if pending.is_some_and(|pending| pending.psn != psn) {
            return Err("the memory operation before it has another PSN".into());
        }
        let operation = bits(wqe.word(8), 0, 5);
        let read = operation == opcode::READ;
        let fences = match pending {
            Some(_) => FENCE | (wqe.word(4) & EXTENDED_FENCE),
            None => wqe.word(4) & FENCE,
        };
        let checks = if read {
            CHECK_READ_NUMBER
        } else {
            CHECK_SEQUENCE
        };
        let slots = (self.slot_size - 48) / 16;
        let options =
            (wqe.word(8) & (SIGNALED | SOLICITED)) | flag(pending.is_some(), WAIT_FOR_MEMORY);
        let operands_end = match operation {
            opcode::SEND => 16,
            opcode::SEND_IMMEDIATE | opcode::SEND_INVALIDATE => 20,
            opcode::WRITE => 32,
            _ => 36,
        };
        expect(
            wqe,
            [
                (0, bits(wqe.word(0), 0, 5) | GENERATION_1),
                (
                    4,
                    slots | LARGEST_OOB | checks | fences | (qp.mtu_bytes() << 16),
                ),
                (8, operation | options | (psn.0 << 8)),
                (12, ssn.0),
                (36, pending.map_or(0, |pending| pending.fsn.0)),
            ],
        )?;
        expect(wqe, zeros(operands_end, 36).chain(zeros(40, 48)))?;
        if !read {
            return Ok(());
        }
        expect(wqe, [(32, self.rsn.into())])?;
        expect_placeholder(wqe)?;
        let landing = qp.reads.as_ref().and_then(|reads| reads.peek(memory).ok()?);
        let landing = landing.ok_or("the read has no WQE on the requester's receive queue")?;
        let header = landing.sges.len() as u32 | SMALL_OOB | CHECK_SEQUENCE;
        expect(&landing, [(0, 0), (4, header), (8, psn.0), (12, ssn.0)])
            .map_err(|reason| format!("on the requester's receive queue, {reason}"))
    }

    pub(super) fn sent(&mut self, wqe: &Wqe) {
        if bits(wqe.word(8), 0, 5) == opcode::READ {
            self.rsn = self.rsn.wrapping_add(1);
        }
        if wqe.word(8) & WAIT_FOR_MEMORY != 0 {
            self.pending.pop_front();
        }
    }

    /// `ssn` is that of the first send that has not been carried out.
    pub(super) fn check_memory_operation(&self, wqe: &Wqe, ssn: Serial) -> Result<(), String> {
        let operation = bits(wqe.word(8), 0, 5);
        let as_oob = flag(
            operation == opcode::REGISTER && self.register_as_oob,
            OOB_IN_SGL,
        );
        let fences = flag(bit(wqe.word(4), 13), FENCE | EXTENDED_FENCE);
        expect(
            wqe,
            [
                (0, GENERATION_1),
                (4, 1 | LARGEST_OOB | as_oob | fences),
                (8, operation | (wqe.word(8) & SIGNALED) | (self.fsn.0 << 8)),
                (12, bits(wqe.word(12), 0, 24)),
                (36, bits(wqe.word(36), 0, 24)),
            ],
        )?;
        expect(wqe, zeros(20, 36).chain(zeros(40, 48)))?;
        if !Serial::new(wqe.word(12)).has_reached(ssn) {
            return Err("a send that was posted after it did not wait for it".into());
        }
        match operation {
            opcode::INVALIDATE => expect_placeholder(wqe),
            _ => Ok(()),
        }
    }

    pub(super) fn memory_operation_done(&mut self, wqe: &Wqe) {
        self.fsn = self.fsn.plus(1);
        let (ssn, psn) = (Serial::new(wqe.word(12)), Serial::new(wqe.word(36)));
        if self.pending.back().is_some_and(|last| last.ssn == ssn) {
            self.pending.pop_back();
        }
        self.pending.push_back(Pending {
            ssn,
            psn,
            fsn: self.fsn,
        });
    }

    /// Checks the receives that a doorbell adds from `position` on, and its count of them.
    pub(super) fn check_receives(
        memory: &Memory,
        queue: &WorkQueue,
        mut position: u32,
        claimed: u32,
    ) -> Result<(), String> {
        let mut count = 0;
        while let Some(wqe) = queue
            .wqe_at(memory, position)
            .map_err(|_| "a malformed WQE")?
        {
            expect(&wqe, [(0, 0), (4, wqe.sges.len() as u32 | SMALL_OOB)])?;
            position = position.wrapping_add(wqe.size);
            count += 1;
        }
        match count {
            1.. if count == claimed => Ok(()),
            _ => Err(format!("it adds {count} WQEs, and claims {claimed}")),
        }
    }
}
