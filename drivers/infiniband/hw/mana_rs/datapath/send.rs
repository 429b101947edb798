// SPDX-License-Identifier: GPL-2.0

//! The send side of a kernel QP.

use super::{
    connected::Connection,
    datagram,
    ring::WorkRing,
    tracker::{Lane, Progress, Span, Tracker},
    Mode,
};
use crate::{
    device::Mana,
    hw::qp_state::QpSink,
    wire::{
        cqe::{Body, Report},
        error_code::ErrorCode,
        MASK_24,
    },
};
use gdma::Doorbell;
use kernel::prelude::*;
use rdma::{
    address::Mtu,
    completion::{Completion, Completions, Extra, Opcode},
    wr::{SendChain, WrId},
};

pub(super) type SendWr<'a> = rdma::wr::SendWr<'a, Mana>;

/// A request that has been written to its ring.
pub(super) struct Posted {
    pub(super) span: Span,
    pub(super) opcode: Opcode,
    pub(super) len: u32,
    /// Where its entry starts.
    pub(super) position: u32,
}

impl Posted {
    /// Stands for a request that the device never sees, and so never finishes.
    const UNSENT: Self = Self {
        span: Span {
            lane: Lane::Packets,
            numbers: 1,
            barrier: false,
        },
        opcode: Opcode::Send,
        len: 0,
        position: 0,
    };
}

struct Request {
    id: WrId,
    opcode: Opcode,
    len: u32,
    position: u32,
}

pub(super) enum Sender {
    Datagram { port: gdma::Port, max_sges: u32 },
    Connected(Connection),
}

pub(super) struct SendQueue {
    tracker: Tracker<Request>,
    ring: WorkRing,
    sender: Sender,
    signal_all: bool,
}

impl SendQueue {
    pub(super) fn new(
        ring: WorkRing,
        sender: Sender,
        depth: u32,
        signal_all: bool,
    ) -> Result<Self> {
        Ok(Self {
            tracker: Tracker::new(depth)?,
            ring,
            sender,
            signal_all,
        })
    }

    /// Forgets all requests, without completions.
    pub(super) fn reset(&mut self) {
        self.tracker.restart(0);
    }

    /// Starts to send, from `psn`.
    pub(super) fn start(&mut self, psn: u32, mtu: Option<Mtu>, page: &Doorbell) {
        self.tracker.restart(psn);
        self.ring.rewind();
        if let (Sender::Connected(connection), Some(mtu)) = (&mut self.sender, mtu) {
            connection.start(mtu);
            connection.arm(page, psn);
        }
    }

    /// Posts a chain, with one doorbell for each ring that gains an entry.
    #[inline]
    pub(super) fn post(
        &mut self,
        chain: &mut SendChain<'_, Mana>,
        mode: Mode,
        page: &Doorbell,
    ) -> Result {
        let result = self.write(chain, mode);
        if let Sender::Connected(connection) = &mut self.sender {
            connection.ring(page);
        }
        self.ring.ring(page);
        result
    }

    /// Decides once for the whole chain, so that each way of sending has a short loop of its own.
    fn write(&mut self, chain: &mut SendChain<'_, Mana>, mode: Mode) -> Result {
        let (ring, tracker, signal_all) = (&mut self.ring, &mut self.tracker, self.signal_all);
        match (mode, &mut self.sender) {
            (Mode::Refusing, _) => chain.peek().map_or(Ok(()), |_| Err(EINVAL)),
            // Any opcode will do: the core drains a datagram QP with an RDMA write, too.
            (Mode::Holding | Mode::Flushing, _) => {
                accept(chain, tracker, signal_all, |_, _| Ok(Posted::UNSENT))
            }
            (Mode::Posting, Sender::Connected(connection)) => {
                accept(chain, tracker, signal_all, |wr, at| {
                    connection.write(ring, wr, at)
                })
            }
            (Mode::Posting, Sender::Datagram { port, max_sges }) => {
                let mtu = Mtu::for_roce(port.netdev());
                accept(chain, tracker, signal_all, |wr, at| {
                    datagram::write(ring, wr, *max_sges, mtu, at)
                })
            }
        }
    }

    /// Takes note of a CQE that reports progress.
    #[inline]
    pub(super) fn advance(&mut self, cqe: &Body, qp: &QpSink, page: &Doorbell) {
        let Sender::Connected(connection) = &self.sender else {
            return self.finish_datagram(ErrorCode::NONE);
        };
        match cqe.report() {
            Some(Report::Acknowledged(psn)) => self.tracker.reach(Lane::Packets, psn + 1),
            Some(Report::Unacknowledged) => {}
            Some(Report::MemoryDone(fsn)) => return self.tracker.reach(Lane::Memory, fsn + 1),
            Some(Report::Received { .. }) | None => return,
        }
        if Mode::of_sends(qp.state()) == Mode::Posting {
            connection.arm(page, self.tracker.next_arm());
        }
    }

    /// Takes note that the oldest datagram has been sent, or could not be.
    #[inline]
    pub(super) fn finish_datagram(&mut self, outcome: ErrorCode) {
        self.tracker.finish_one(outcome);
    }

    pub(super) fn hold(&mut self) {
        self.ring.hold();
    }

    pub(super) fn is_held(&self) -> bool {
        self.ring.held
    }

    pub(super) fn release(&mut self, page: &Doorbell) {
        self.ring.release(page);
    }

    pub(super) fn first_unfinished_psn(&self) -> u32 {
        self.tracker.finished().psn as u32 & MASK_24
    }

    /// Gives the device the unfinished datagrams again.
    pub(super) fn replay(&mut self, page: &Doorbell) {
        let first = self.tracker.first_unfinished();
        self.ring.replay(first.map(|first| first.position), page);
    }

    /// Takes note that the device has stopped a connection at number `at` of `lane`.
    pub(super) fn stop(&mut self, lane: Lane, at: u32, error: ErrorCode) {
        self.tracker.reach(lane, at);
        self.tracker.stop(lane, error);
    }

    /// Hands out the completions that are due. Returns whether some did not fit.
    #[inline(always)]
    pub(super) fn report(&mut self, qp: &QpSink, out: &mut Completions<'_>, flush: bool) -> bool {
        let flush = flush && Mode::of_sends(qp.state()) == Mode::Flushing;
        while let Some(outcome) = self.tracker.peek(flush) {
            if out.is_full() {
                return true;
            }
            let Some(Request {
                id, opcode, len, ..
            }) = self.tracker.pop()
            else {
                break;
            };
            let (status, vendor_error) = (outcome.status(), outcome.0.into());
            let completion = Completion {
                status,
                vendor_error,
                opcode,
                len,
                extra: Extra::None,
                source_qp: None,
            };
            out.push(qp, id, &completion);
        }
        false
    }
}

/// Takes on each request of `chain` that fits and that `write` puts in a ring.
fn accept(
    chain: &mut SendChain<'_, Mana>,
    tracker: &mut Tracker<Request>,
    signal_all: bool,
    mut write: impl FnMut(&SendWr<'_>, Progress) -> Result<Posted>,
) -> Result {
    while let Some(offer) = chain.peek() {
        let mut wr = offer.request()?;
        wr.signaled |= signal_all;
        if tracker.is_full() {
            return Err(ENOMEM);
        }
        let (posted, signaled) = (write(&wr, tracker.posted())?, wr.signaled);
        let request = Request {
            id: offer.accept(),
            opcode: posted.opcode,
            len: posted.len,
            position: posted.position,
        };
        tracker.push(request, posted.span, signaled);
    }
    Ok(())
}
