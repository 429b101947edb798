// SPDX-License-Identifier: GPL-2.0

//! Entries of a RoCE CQ.

use super::{low, queue::QueueKind, QueueId};
use kernel::{bitfield, prelude::*};
use rdma::{wc::WcOpcode, wr::Ex};

/// An entry is tagged with its lap around the ring, modulo this. The first lap is 1.
pub(crate) const LAPS: u32 = 8;

bodies! {
    /// `struct gdma_cqe`. The device writes the [`Trailer`] last.
    struct Cqe {
        body: Body,
        unused: [u32; 10],
        trailer: u32,
    }

    /// The start of an entry: `struct mana_rdma_cqe`. Its type says which fields count.
    struct Body {
        head: u32,
        len: u32,
        /// A PSN, an FSN or the QP of a datagram's sender, in the low 24 bits.
        sequence: u32,
        /// An immediate value, or a key that has been invalidated.
        value: u32,
        /// Where in its ring the WQE of a receive starts.
        position: u32,
    }
}

/// The values of `cqe_type` for an RC QP.
mod cqe_type {
    pub(super) const SEND: u32 = 3;
    pub(super) const SEND_IMM: u32 = 4;
    pub(super) const SEND_INV: u32 = 5;
    pub(super) const WRITE_IMM: u32 = 6;
    pub(super) const ARMED_PSN: u32 = 7;
    pub(super) const KEYS_DONE: u32 = 8;
    pub(super) const ERROR: u32 = 34;
}

bitfield! {
    struct Head(u32) { 17:8 vendor_error; 16:8 datagram_error; 7:0 cqe_type; }
}

bitfield! {
    /// What an entry for an armed PSN has in place of a length. The kind of an ACK is zero.
    struct Aeth(u32) { 31:29 kind; }
}

bitfield! {
    /// The last word of an entry, which says whose it is. Send and receive queues have separate ids.
    pub(crate) struct Trailer(u32) { 31:29 lap; 24:24 is_send; 24:2 source; 23:0 id; 1:0 within_qp; }
}

impl Trailer {
    /// Returns what [`Trailer::source`] is for the entries of queue `id`. All send queues of one QP
    /// share that, and so do all its receive queues.
    pub(crate) fn source_of(id: QueueId, is_send: bool) -> u32 {
        Self::zeroed()
            .with_id(id)
            .with_is_send(is_send)
            .source()
            .get()
    }

    /// Tells whether the entry is for nobody. No queue has id 0.
    pub(crate) fn is_disowned(self) -> bool {
        self.id() == 0
    }

    /// Tells which queue of an RC QP this is.
    pub(crate) fn rc_queue(self) -> QueueKind {
        use QueueKind::*;
        let queues = match self.is_send().into() {
            true => [Send, Responses, Keys, Send],
            false => [Receive, Reads, Receive, Receive],
        };
        queues[usize::from(self.within_qp())]
    }
}

/// The device's reason for a failed request, which a completion has as `vendor_err`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ErrorCode(pub(crate) u16);

/// What an entry of an RC QP says.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Report {
    /// A message has used the oldest receive.
    Received(WcOpcode, Ex),
    /// Every packet up to this PSN has been acknowledged.
    Acknowledged(u32),
    /// The armed PSN was answered, but not with an ACK.
    Unacknowledged,
    /// Every key operation up to this FSN has finished.
    KeysDone(u32),
}

impl Report {
    /// Returns the queue that this is about. Which id its entry carries is not known for certain.
    pub(crate) fn queue(&self) -> QueueKind {
        match self {
            Self::Received(..) => QueueKind::Receive,
            Self::Acknowledged(_) | Self::Unacknowledged => QueueKind::Send,
            Self::KeysDone(_) => QueueKind::Keys,
        }
    }
}

impl Body {
    /// Returns the number that `sequence` has. For an error, it is where a connection has stopped.
    pub(crate) fn number(&self) -> u32 {
        low::<24>(self.sequence).into()
    }

    /// Returns the code of an error entry. It may be zero.
    pub(crate) fn error(&self) -> Option<ErrorCode> {
        let head = Head::from(self.head);
        (head.cqe_type() == cqe_type::ERROR).then(|| ErrorCode(head.vendor_error().into()))
    }

    /// Returns the outcome of a datagram that was sent.
    pub(crate) fn datagram_sent(&self) -> ErrorCode {
        ErrorCode(Head::from(self.head).datagram_error().into())
    }

    /// Decodes a success of an RC QP.
    pub(crate) fn report(&self) -> Option<Report> {
        let (received, value) = (|ex| Report::Received(WcOpcode::Recv, ex), self.value);
        Some(match Head::from(self.head).cqe_type().get() {
            cqe_type::SEND => received(Ex::None),
            cqe_type::SEND_IMM => received(Ex::ImmData(value)),
            cqe_type::SEND_INV => received(Ex::InvalidateRkey(value)),
            cqe_type::WRITE_IMM => Report::Received(WcOpcode::RecvRdmaWithImm, Ex::ImmData(value)),
            cqe_type::ARMED_PSN if Aeth::from(self.len).kind() != 0 => Report::Unacknowledged,
            cqe_type::ARMED_PSN => Report::Acknowledged(self.number()),
            cqe_type::KEYS_DONE => Report::KeysDone(self.number()),
            _ => return None,
        })
    }
}

#[kunit_tests(mana_rs_wire_cqe)]
mod tests {
    use super::*;

    fn trailer(id: u32, is_send: bool) -> Trailer {
        Trailer::from(id).with_is_send(is_send)
    }

    #[test]
    fn a_trailer_names_a_queue_until_it_is_disowned() {
        assert_eq!(
            (size_of::<Cqe>(), core::mem::offset_of!(Cqe, trailer)),
            (64, 60)
        );
        let trailer = Trailer::from(0xa100_0106);
        assert!(trailer.lap() == 5 && trailer.id() == 0x106 && trailer.is_send() == 1);
        assert!(!trailer.is_disowned() && Trailer::from(0xa100_0000).is_disowned());
    }

    #[test]
    fn the_queues_of_a_qp_share_a_source_for_each_direction() {
        let source = Trailer::source_of(QueueId::new::<0x104>(), true);
        let is_same = |(id, is_send)| trailer(id, is_send).source() == source;
        assert_eq!(
            [(0x106, true), (0x104, false), (0x108, true)].map(is_same),
            [true, false, false]
        );
        let queues = [(4, true), (5, true), (6, true), (5, false), (4, false)];
        assert_eq!(
            queues.map(|(id, is_send)| trailer(id, is_send).rc_queue()),
            QueueKind::RC
        );
    }

    #[test]
    fn bodies_decode_by_their_type() {
        let body =
            |head: u32| -> Body { zerocopy::transmute!([head, 100, 0xab00_0007, 0x55, 0x40]) };
        let written = Report::Received(WcOpcode::RecvRdmaWithImm, Ex::ImmData(0x55));
        assert_eq!(
            (body(6).report(), body(6).len, body(6).position),
            (Some(written), 100, 0x40)
        );
        assert_eq!(body(7).report(), Some(Report::Acknowledged(7)));
        assert_eq!(body(8).report(), Some(Report::KeysDone(7)));
        let nak = Body {
            len: 0x6000_0000,
            ..body(7)
        };
        assert_eq!(nak.report(), Some(Report::Unacknowledged));
        assert_eq!(body(9).report(), None);
        assert_eq!(body(0xfffe_2722).error(), Some(ErrorCode(0x227)));
        assert_eq!(body(0x0002_2703).error(), None);
    }
}
