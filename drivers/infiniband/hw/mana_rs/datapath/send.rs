// SPDX-License-Identifier: GPL-2.0

//! The send side of a kernel QP.

use super::{
    connected::Connection,
    datagram::Datagrams,
    posted::{Posted, SendWr},
    ring::WorkRing,
    tracker::{Lane, Tracker},
    Mode,
};
use crate::{
    hw::{ah::Ah, mr::Mr, qp_state::QpSink},
    wire::cqe::{Body, ErrorCode, Report},
};
use gdma::KernelDoorbell;
use kernel::prelude::*;
use rdma::{
    address::Mtu,
    wc::{Wc, WcArray},
    wr::{SendChain, SendFlag, WrId},
};

/// The part that differs between transports.
pub(super) enum Sender {
    Datagram(Datagrams),
    Connected(Connection),
}

/// The sends that are outstanding, and the rings that they are in.
pub(super) struct SendQueue {
    pub(super) tracker: Tracker<(WrId, Posted)>,
    pub(super) ring: WorkRing,
    sender: Sender,
}

impl SendQueue {
    pub(super) fn new(ring: WorkRing, sender: Sender, depth: u32) -> Result<Self> {
        let tracker = Tracker::new(depth)?;
        Ok(Self {
            tracker,
            ring,
            sender,
        })
    }

    /// Starts to send, from `psn`.
    pub(super) fn start(&mut self, psn: u32, mtu: Option<Mtu>, doorbell: &KernelDoorbell) {
        self.tracker.restart(psn);
        self.ring.rewind();
        if let (Sender::Connected(connection), Some(mtu)) = (&mut self.sender, mtu) {
            connection.start(mtu);
            connection.arm(doorbell, psn);
        }
    }

    /// Posts a chain, with one doorbell for each ring that gains an entry.
    #[inline]
    pub(super) fn post(
        &mut self,
        chain: &mut SendChain<'_, Ah, Mr>,
        mode: Mode,
        doorbell: &KernelDoorbell,
    ) -> Result {
        let result = loop {
            match chain.accept(|wr| Ok((self.write(wr, mode)?, wr.flags))) {
                Ok(Some((id, (posted, flags)))) => {
                    let signaled = flags.contains(SendFlag::Signaled);
                    self.tracker.push((id, posted), posted.span, signaled);
                }
                end => break end.map(drop),
            }
        };
        if let Sender::Connected(connection) = &mut self.sender {
            connection.ring(doorbell);
        }
        self.ring.ring(doorbell);
        result
    }

    #[inline]
    fn write(&mut self, wr: &SendWr<'_>, mode: Mode) -> Result<Posted> {
        let (ring, at) = (&mut self.ring, self.tracker.posted);
        match (mode, &mut self.sender) {
            (Mode::Refusing, _) => Err(EINVAL),
            _ if self.tracker.is_full() => Err(ENOMEM),
            // The device never sees it, so any opcode will do. The core drains even a datagram QP
            // with an RDMA write.
            (Mode::Holding | Mode::Flushing, _) => Ok(Posted::at(0)),
            _ if wr.flags.contains(SendFlag::Inline) => Err(EINVAL),
            (Mode::Posting, Sender::Connected(connection)) => connection.write(ring, wr, at),
            (Mode::Posting, Sender::Datagram(datagrams)) => datagrams.write(ring, wr, at),
        }
    }

    /// Takes note of a CQE that reports progress.
    #[inline]
    pub(super) fn advance(&mut self, cqe: &Body, qp: &QpSink, doorbell: &KernelDoorbell) {
        let Sender::Connected(connection) = &self.sender else {
            return self.tracker.finish_one(ErrorCode::NONE);
        };
        match cqe.report() {
            Some(Report::Acknowledged(psn)) => self.tracker.reach(Lane::Packets, psn + 1),
            Some(Report::Unacknowledged) => {}
            Some(Report::KeysDone(fsn)) => return self.tracker.reach(Lane::Keys, fsn + 1),
            Some(Report::Received(..)) | None => return,
        }
        if Mode::of_sends(qp.state()) == Mode::Posting {
            connection.arm(doorbell, self.tracker.next_arm());
        }
    }

    /// Gives the device the unfinished datagrams again.
    pub(super) fn replay(&mut self, doorbell: &KernelDoorbell) {
        let first = self.tracker.first_unfinished();
        self.ring.replay(first.map(|(_, it)| it.position), doorbell);
    }

    /// Hands out the completions that are due. Returns whether some did not fit.
    #[inline]
    pub(super) fn hand_out(&mut self, qp: &QpSink, out: &mut WcArray<'_>, flush: bool) -> bool {
        let flush = flush && Mode::of_sends(qp.state()) == Mode::Flushing;
        while let Some(outcome) = self.tracker.peek(flush) {
            if out.is_full() {
                return true;
            }
            if let Some((id, posted)) = self.tracker.pop() {
                out.push(qp, id, outcome.of(Wc::new(posted.opcode, posted.len)));
            }
        }
        false
    }
}
