// SPDX-License-Identifier: GPL-2.0

//! What a kernel QP does with the entries of its CQs.

use super::{Poller, Queues};
use crate::{
    datapath::{
        poller::{Polled, Tag},
        tracker::Lane,
    },
    hw::qp_state::{self, Transition},
    wire::{
        cqe::{Body, ErrorCode, Trailer},
        queue::QueueKind,
    },
};
use rdma::{qp_attr::QpType, sink::QpEvent, wc::WcArray};

impl Polled for Queues {
    #[inline]
    fn sources(&self) -> [u32; 2] {
        [self.send.source, self.receive.source]
    }

    #[inline]
    fn take(
        &self,
        cq: &Poller,
        trailer: Trailer,
        cqe: &Body,
        out: &mut WcArray<'_>,
    ) -> Option<Tag> {
        let (is_connected, qp) = (self.qp_type == QpType::Rc, &*self.sink);
        let kind = match trailer.is_send().into() {
            _ if is_connected => cqe.report().map_or(trailer.rc_queue(), |it| it.queue()),
            true => QueueKind::Send,
            false => QueueKind::Receive,
        };
        let is_receive_side = matches!(kind, QueueKind::Receive | QueueKind::Responses);
        let own_cq = if is_receive_side {
            &self.receive.cq
        } else {
            &self.send.cq
        };
        if !core::ptr::eq(cq, &**own_cq) {
            // Its completion would reach the wrong consumer, and without it the QP is stuck.
            qp_state::change_and_defer(qp, Transition::Halt);
            return None;
        }
        let error = match cqe.error() {
            // A completion must not look like a success because the device gave no reason.
            Some(ErrorCode::NONE) => ErrorCode::UNSTATED,
            Some(error) => error,
            None if !is_connected && !is_receive_side => cqe.datagram_sent(),
            None => ErrorCode::NONE,
        };
        // After an error the device may or may not go on, so only the request that failed ends
        // here. The others are left to the QP's deferred work.
        let unfinished = match kind {
            _ if !is_receive_side => self.take_send(kind, error, cqe, out),
            QueueKind::Responses if error == ErrorCode::NONE => None,
            _ => self.take_receive(error, cqe, out),
        };
        if error != ErrorCode::NONE {
            qp_state::change_and_defer(qp, Transition::Failure);
        }
        unfinished
    }

    fn hand_out(&self, side: Tag, out: &mut WcArray<'_>, flush: bool) -> bool {
        match side == self.send.tag {
            true => self.send.queue.lock().hand_out(&self.sink, out, flush),
            false => self.receive.queue.lock().flush(&self.sink, out),
        }
    }

    fn is_still(&self) -> bool {
        self.sink.state().is_still()
    }

    fn report_overrun(&self) {
        if self.qp_type == QpType::Gsi {
            return qp_state::change_and_defer(&self.sink, Transition::Failure);
        }
        qp_state::change_and_defer(&self.sink, Transition::Halt);
        self.sink.event_handler(QpEvent::Fatal);
    }
}

impl Queues {
    #[inline]
    fn take_send(
        &self,
        kind: QueueKind,
        error: ErrorCode,
        cqe: &Body,
        out: &mut WcArray<'_>,
    ) -> Option<Tag> {
        let mut queue = self.send.queue.lock();
        match (error, self.qp_type) {
            (ErrorCode::NONE, _) => queue.advance(cqe, &self.sink, &self.doorbell),
            (_, QpType::Rc) => {
                let lane = if kind == QueueKind::Keys {
                    Lane::Keys
                } else {
                    Lane::Packets
                };
                queue.tracker.reach(lane, cqe.number());
                queue.tracker.stop(lane, error);
            }
            _ => queue.tracker.finish_one(error),
        }
        self.send.record_error(error);
        queue
            .hand_out(&self.sink, out, false)
            .then_some(self.send.tag)
    }

    #[inline]
    fn take_receive(&self, error: ErrorCode, cqe: &Body, out: &mut WcArray<'_>) -> Option<Tag> {
        let (mut queue, qp) = (self.receive.queue.lock(), &*self.sink);
        let length = |reported, room| match self.qp_type {
            QpType::Gsi => self.lengths.of_mad(reported, room),
            _ => self.lengths.of_datagram(reported, room),
        };
        match (error, self.qp_type) {
            (ErrorCode::NONE, QpType::Rc) => queue.take_message(cqe, qp, out),
            (ErrorCode::NONE, _) => queue.take_datagram(cqe, length, qp, out),
            // The core drops an empty MAD and posts its buffer again, but never a failed one.
            (_, QpType::Gsi) => queue.end_one(ErrorCode::NONE, qp, out),
            _ => queue.end_one(error, qp, out),
        }
        self.receive.record_error(error);
        None
    }
}
