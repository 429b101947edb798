// SPDX-License-Identifier: GPL-2.0

//! The receive side of a kernel QP. A method that completes a request needs room in `out` for it.

use super::{fifo::Fifo, ring::WorkRing, Mode};
use crate::{
    hw::qp_state::QpSink,
    wire::{
        cqe::{Body, ErrorCode, Report},
        low, wqe,
    },
};
use gdma::KernelDoorbell;
use kernel::prelude::*;
use rdma::{
    wc::{Wc, WcArray, WcOpcode},
    wr::{RecvChain, Sge, WrId},
};

/// The receives that are outstanding, each with the position of its entry in the ring.
pub(super) struct ReceiveQueue {
    requests: Fifo<(WrId, u32)>,
    pub(super) ring: WorkRing,
    max_sges: u32,
}

impl ReceiveQueue {
    pub(super) fn new(ring: WorkRing, depth: u32, max_sges: u32) -> Result<Self> {
        let requests = Fifo::new(depth)?;
        Ok(Self {
            requests,
            ring,
            max_sges,
        })
    }

    /// Forgets all requests, without completions.
    pub(super) fn reset(&mut self) {
        self.requests.clear();
        self.ring.rewind();
    }

    pub(super) fn post(
        &mut self,
        chain: &mut RecvChain<'_>,
        mode: Mode,
        doorbell: &KernelDoorbell,
    ) -> Result {
        let result = loop {
            match chain.accept(|sges| self.write(sges, mode)) {
                Ok(Some(request)) => self.requests.push(request),
                end => break end.map(drop),
            }
            if self.ring.must_ring() {
                self.ring.ring(doorbell);
            }
        };
        self.ring.ring(doorbell);
        result
    }

    fn write(&mut self, sges: &[Sge], mode: Mode) -> Result<u32> {
        let (sges, count) = wqe::sge_list(sges, self.max_sges)?;
        let size = wqe::size(wqe::RECEIVE_HEAD, count);
        match mode {
            Mode::Refusing => Err(EINVAL),
            _ if self.requests.is_full() => Err(ENOMEM),
            Mode::Holding | Mode::Flushing => Ok(0),
            Mode::Posting => Ok(self.ring.push(&wqe::receive(count), sges, size)),
        }
    }

    /// Completes the oldest request with a datagram. `length` makes its real length of the one that
    /// the device reports and the size of its buffers.
    #[inline]
    pub(super) fn take_datagram(
        &mut self,
        cqe: &Body,
        length: impl FnOnce(u32, u32) -> u32,
        qp: &QpSink,
        out: &mut WcArray<'_>,
    ) {
        if let Some((id, _)) = self.requests.pop() {
            let mut wc = Wc::new(WcOpcode::Recv, length(cqe.len, id.length()));
            wc.src_qp = Some(cqe.number());
            out.push(qp, id, wc);
        }
    }

    /// Completes the oldest request with a message, unless the CQE names another.
    #[inline]
    pub(super) fn take_message(&mut self, cqe: &Body, qp: &QpSink, out: &mut WcArray<'_>) {
        let unit = |position: u32| low::<24>(position / wqe::UNIT);
        let is_named = (self.requests.front()).is_some_and(|it| unit(it.1) == unit(cqe.position));
        let Some(Report::Received(opcode, ex)) = cqe.report().filter(|_| is_named) else {
            return;
        };
        if let Some((id, _)) = self.requests.pop() {
            let wc = Wc::new(opcode, cqe.len);
            out.push(qp, id, Wc { ex, ..wc });
        }
    }

    /// Completes the oldest request with no bytes.
    pub(super) fn end_one(&mut self, outcome: ErrorCode, qp: &QpSink, out: &mut WcArray<'_>) {
        if let Some((id, _)) = self.requests.pop() {
            out.push(qp, id, outcome.of(Wc::new(WcOpcode::Recv, 0)));
        }
    }

    /// Gives the device all requests again.
    pub(super) fn replay(&mut self, doorbell: &KernelDoorbell) {
        let first = self.requests.front().map(|&(_, position)| position);
        self.ring.replay(first, doorbell);
    }

    /// Flushes requests, if the device has stopped. Returns whether some did not fit.
    pub(super) fn flush(&mut self, qp: &QpSink, out: &mut WcArray<'_>) -> bool {
        while Mode::of_receives(qp.state()) == Mode::Flushing && self.requests.front().is_some() {
            if out.is_full() {
                return true;
            }
            self.end_one(ErrorCode::FLUSHED, qp, out);
        }
        false
    }
}
