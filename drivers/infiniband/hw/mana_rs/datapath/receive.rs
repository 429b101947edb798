// SPDX-License-Identifier: GPL-2.0

//! The receive side of a kernel QP.

use super::{fifo::Fifo, ring::WorkRing, Mode};
use crate::{
    device::Mana,
    hw::qp_state::QpSink,
    wire::{
        cqe::{Body, Report},
        error_code::ErrorCode,
        wqe, MASK_24,
    },
};
use gdma::Doorbell;
use kernel::prelude::*;
use rdma::{
    completion::{Completion, Completions, Extra, Opcode, Status},
    wr::{RecvChain, WrId},
};

const EMPTY: Completion = Completion {
    status: Status::Success,
    vendor_error: 0,
    opcode: Opcode::Receive,
    len: 0,
    extra: Extra::None,
    source_qp: None,
};

struct Request {
    id: WrId,
    /// Where its entry starts.
    position: u32,
    /// How many bytes its buffers hold.
    room: u32,
}

pub(super) struct ReceiveQueue {
    requests: Fifo<Request>,
    ring: WorkRing,
    max_sges: u32,
}

impl ReceiveQueue {
    pub(super) fn new(ring: WorkRing, depth: u32, max_sges: u32) -> Result<Self> {
        Ok(Self {
            requests: Fifo::new(depth)?,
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
        chain: &mut RecvChain<'_, Mana>,
        mode: Mode,
        page: &Doorbell,
    ) -> Result {
        let result = self.write(chain, mode, page);
        self.ring.ring(page);
        result
    }

    fn write(&mut self, chain: &mut RecvChain<'_, Mana>, mode: Mode, page: &Doorbell) -> Result {
        while let Some(offer) = chain.peek() {
            let (sges, count) = wqe::sge_list(offer.sges()?, self.max_sges)?;
            let room = sges
                .iter()
                .fold(0, |room, sge| sge.len.saturating_add(room));
            let position = match mode {
                Mode::Refusing => return Err(EINVAL),
                _ if self.requests.is_full() => return Err(ENOMEM),
                Mode::Holding | Mode::Flushing => 0,
                Mode::Posting => self.ring.push(
                    &wqe::receive(count),
                    sges,
                    wqe::size(wqe::RECEIVE_HEAD, count),
                ),
            };
            self.requests.push(Request {
                id: offer.accept(),
                position,
                room,
            });
            if self.ring.must_ring() {
                self.ring.ring(page);
            }
        }
        Ok(())
    }

    #[inline]
    fn complete(&mut self, qp: &QpSink, out: &mut Completions<'_>, completion: &Completion) {
        let Some(request) = self.requests.pop() else {
            return;
        };
        // Consumers trust the length. That of a write is not about the request's buffers.
        if completion.opcode == Opcode::Receive && completion.len > request.room {
            out.push(
                qp,
                request.id,
                &Completion {
                    status: Status::LocalLength,
                    ..EMPTY
                },
            );
        } else {
            out.push(qp, request.id, completion);
        }
    }

    /// Completes the oldest request with a datagram. `out` must have room. `length` makes its real
    /// length of the one that the device reports and the size of its buffers.
    #[inline]
    pub(super) fn take_datagram(
        &mut self,
        cqe: &Body,
        length: impl FnOnce(u32, u32) -> u32,
        qp: &QpSink,
        out: &mut Completions<'_>,
    ) {
        let Some(oldest) = self.requests.front() else {
            return;
        };
        let (reported, source) = cqe.datagram_received();
        let completion = Completion {
            len: length(reported, oldest.room),
            source_qp: Some(source),
            ..EMPTY
        };
        self.complete(qp, out, &completion);
    }

    /// Completes the oldest request as a success with no bytes. `out` must have room.
    pub(super) fn return_unused(&mut self, qp: &QpSink, out: &mut Completions<'_>) {
        self.complete(qp, out, &EMPTY);
    }

    pub(super) fn hold(&mut self) {
        self.ring.hold();
    }

    pub(super) fn release(&mut self, page: &Doorbell) {
        self.ring.release(page);
    }

    /// Gives the device all requests again.
    pub(super) fn replay(&mut self, page: &Doorbell) {
        let first = self.requests.front();
        self.ring.replay(first.map(|first| first.position), page);
    }

    /// Completes the oldest request with a message, unless the CQE is stale. `out` must have room.
    #[inline]
    pub(super) fn take_message(&mut self, cqe: &Body, qp: &QpSink, out: &mut Completions<'_>) {
        let Some(Report::Received {
            opcode,
            len,
            extra,
            position,
        }) = cqe.report()
        else {
            return;
        };
        let is_named = |oldest: &Request| ((oldest.position ^ position) / wqe::UNIT) & MASK_24 == 0;
        if self.requests.front().is_some_and(is_named) {
            self.complete(
                qp,
                out,
                &Completion {
                    opcode,
                    len,
                    extra,
                    ..EMPTY
                },
            );
        }
    }

    /// Completes the oldest request with `error`. `out` must have room.
    pub(super) fn fail_one(&mut self, error: ErrorCode, qp: &QpSink, out: &mut Completions<'_>) {
        self.complete(
            qp,
            out,
            &Completion {
                status: error.status(),
                vendor_error: error.0.into(),
                ..EMPTY
            },
        );
    }

    /// Flushes requests, if the device has stopped. Returns whether some did not fit.
    pub(super) fn flush(&mut self, qp: &QpSink, out: &mut Completions<'_>) -> bool {
        while Mode::of_receives(qp.state()) == Mode::Flushing && self.requests.front().is_some() {
            if out.is_full() {
                return true;
            }
            self.fail_one(ErrorCode::FLUSHED, qp, out);
        }
        false
    }
}
