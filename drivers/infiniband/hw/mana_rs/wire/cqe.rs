// SPDX-License-Identifier: GPL-2.0

//! Entries of a RoCE CQ.

use super::{error_code::ErrorCode, queue::Slot, MASK_24};
use kernel::prelude::*;
use rdma::completion::{Extra, Opcode};

pub(crate) const SIZE: usize = 64;

/// An entry is tagged with its lap around the ring, modulo this. The first lap is 1.
pub(crate) const LAPS: u32 = 8;

/// Where the word with the [`Trailer`] is.
pub(crate) const TRAILER_OFFSET: usize = 56;

/// The last word of an entry, which says whose it is. The device writes it last.
#[derive(Clone, Copy)]
pub(crate) struct Trailer(pub(crate) u64);

impl Trailer {
    fn info(self) -> u32 {
        (self.0 >> 32) as u32
    }

    pub(crate) fn lap(self) -> u32 {
        self.info() >> 29
    }

    /// Returns the work queue, unless the entry has been disowned. No queue has id 0.
    pub(crate) fn source(self) -> Option<Source> {
        let (id, is_send) = (self.info() & MASK_24, self.info() & (1 << 24) != 0);
        (id != 0).then_some(Source { id, is_send })
    }

    pub(crate) fn disowned(self) -> Self {
        Self(self.0 & !(u64::from(MASK_24) << 32))
    }
}

/// A work queue. Send and receive queues have separate ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Source {
    pub(crate) id: u32,
    pub(crate) is_send: bool,
}

impl Source {
    /// Returns a small number that all send queues, or all receive queues, of one QP share.
    pub(crate) fn key(self) -> u32 {
        ((self.id >> 2) << 1) | u32::from(self.is_send)
    }

    /// Tells which queue of an RC QP this is, from the low bits of its id.
    pub(crate) fn rc_slot(self) -> Slot {
        match (self.is_send, self.id & 3) {
            (true, 1) => Slot::Responses,
            (true, 2) => Slot::Memory,
            (true, _) => Slot::Send,
            (false, 1) => Slot::Reads,
            (false, _) => Slot::Receive,
        }
    }
}

/// The start of an entry, which is all that is used.
#[derive(Clone, Copy)]
pub(crate) struct Body(pub(crate) [u32; 6]);

/// What an entry of an RC QP says.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Report {
    /// A message has used the receive WQE that starts at byte `position`.
    Received {
        opcode: Opcode,
        len: u32,
        extra: Extra,
        position: u32,
    },
    /// Every packet up to this PSN has been acknowledged.
    Acknowledged(u32),
    /// The armed PSN was answered, but not with an ACK.
    Unacknowledged,
    /// Every memory operation up to this FSN has finished.
    MemoryDone(u32),
}

impl Body {
    fn kind(&self) -> u32 {
        self.0[0] & 0xff
    }

    /// Returns the code of an error entry, and the PSN or FSN at which a connection has stopped.
    pub(crate) fn error(&self) -> Option<(ErrorCode, u32)> {
        // A completion must not look like a success because the device gave no reason.
        let code = || match self.code(0x3ff) {
            ErrorCode::NONE => ErrorCode::UNSTATED,
            code => code,
        };
        (self.kind() == 34).then(|| (code(), self.0[2] & MASK_24))
    }

    /// Returns the queue of an RC QP that a success is about. Which id it carries is not known for
    /// certain, but its type is.
    pub(crate) fn rc_slot(&self) -> Option<Slot> {
        match self.kind() {
            3..=6 => Some(Slot::Receive),
            7 => Some(Slot::Send),
            8 => Some(Slot::Memory),
            _ => None,
        }
    }

    /// Returns the outcome of a datagram that was sent.
    pub(crate) fn datagram_sent(&self) -> ErrorCode {
        self.code(0x1ff)
    }

    /// Returns the length and the sender of a datagram that was received.
    pub(crate) fn datagram_received(&self) -> (u32, u32) {
        (self.0[1], self.0[2] & MASK_24)
    }

    pub(crate) fn report(&self) -> Option<Report> {
        let [_, len, sequence, value, position, _] = self.0;
        let received = |opcode, extra| Report::Received {
            opcode,
            len,
            extra,
            position,
        };
        Some(match self.kind() {
            3 => received(Opcode::Receive, Extra::None),
            4 => received(Opcode::Receive, Extra::Immediate(value)),
            5 => received(Opcode::Receive, Extra::Invalidate(value)),
            6 => received(Opcode::ReceiveWrite, Extra::Immediate(value)),
            7 if len >> 29 != 0 => Report::Unacknowledged,
            7 => Report::Acknowledged(sequence & MASK_24),
            8 => Report::MemoryDone(sequence & MASK_24),
            _ => return None,
        })
    }

    fn code(&self, mask: u16) -> ErrorCode {
        ErrorCode((self.0[0] >> 8) as u16 & mask)
    }
}

#[kunit_tests(mana_rs_wire_cqe)]
mod tests {
    use super::*;

    #[test]
    fn a_trailer_names_a_queue_until_it_is_disowned() {
        let trailer = Trailer(0xa100_0106_1234_5678);
        assert_eq!(trailer.lap(), 5);
        assert_eq!(
            trailer.source(),
            Some(Source {
                id: 0x106,
                is_send: true
            })
        );
        assert_eq!(trailer.disowned().0, 0xa100_0000_1234_5678);
        assert_eq!(trailer.disowned().source(), None);
    }

    #[test]
    fn the_queues_of_a_qp_share_a_key_for_each_direction() {
        let source = |id, is_send| Source { id, is_send };
        assert_eq!(source(0x104, true).key(), source(0x106, true).key());
        assert!(source(0x104, true).key() != source(0x104, false).key());
        assert!(source(0x104, true).key() != source(0x108, true).key());
        let slots = [(4, true), (5, true), (6, true), (5, false), (4, false)];
        assert_eq!(
            slots.map(|(id, is_send)| source(id, is_send).rc_slot()),
            Slot::RC
        );
    }

    #[test]
    fn bodies_decode_by_their_type() {
        let body = |first| Body([first, 100, 0xab00_0007, 0x55, 0x40, 0]);
        let (opcode, extra) = (Opcode::ReceiveWrite, Extra::Immediate(0x55));
        assert_eq!(
            body(6).report(),
            Some(Report::Received {
                opcode,
                len: 100,
                extra,
                position: 0x40
            })
        );
        assert_eq!(body(7).report(), Some(Report::Acknowledged(7)));
        assert_eq!(body(8).report(), Some(Report::MemoryDone(7)));
        let nak = Body([7, 0x6000_0000, 7, 0, 0, 0]);
        assert_eq!(nak.report(), Some(Report::Unacknowledged));
        assert_eq!(body(9).report(), None);
        assert_eq!(body(0xfffe_2722).error(), Some((ErrorCode(0x227), 7)));
        assert_eq!(body(0x22).error(), Some((ErrorCode::UNSTATED, 7)));
        assert_eq!(body(0x0002_2703).error(), None);
    }
}
