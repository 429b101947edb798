// SPDX-License-Identifier: GPL-2.0

//! A kernel QP's two sides, and its ties to its CQs.

mod restart;

use super::{
    layout::Layout,
    lengths::Lengths,
    poller::{Admission, Poller},
    receive::ReceiveQueue,
    send::SendQueue,
    tracker::Lane,
    Mode,
};
use crate::{
    device::{Mana, Roce},
    hw::{
        self,
        qp_state::{self, Event, QpSink},
    },
    wire::{
        cqe::{Body, Source},
        error_code::ErrorCode,
        queue::Slot,
    },
};
use gdma::Doorbell;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, ArcBorrow, SpinLockIrq,
    },
};
use rdma::{
    address::Mtu,
    completion::{Completions, Status},
    event::QpEvent,
    qp::QpType,
    wr::{RecvChain, SendChain},
};

/// An error that a poll has found, on its way to the deferred work, which may call handlers.
struct Unreported(Atomic<u32>);

impl Unreported {
    const NONE: u32 = u32::MAX;

    fn new() -> Self {
        Self(Atomic::new(Self::NONE))
    }

    fn record(&self, error: ErrorCode) {
        if error.status() != Status::Flushed {
            let _ = self.0.cmpxchg(Self::NONE, error.0.into(), Relaxed);
        }
    }

    fn take(&self) -> Option<ErrorCode> {
        self.0
            .xchg(Self::NONE, Relaxed)
            .try_into()
            .ok()
            .map(ErrorCode)
    }
}

/// One side of a QP.
#[pin_data]
struct Side<Q> {
    #[pin]
    queue: SpinLockIrq<Q>,
    cq: Arc<Poller>,
    /// The [`Source::key`] of its CQEs.
    source: u32,
    /// Stands for it in the CQ's table even once the device has given its ids to another QP.
    key: u32,
    error: Unreported,
}

impl<Q> Side<Q> {
    fn flush_soon(&self) {
        self.cq.flush_soon(self.key);
    }

    /// An old mark would let a poll flush a later failure before it had read the CQ to its end.
    fn forget_failure(&self) {
        self.cq.cancel_flush(self.key);
        self.error.take();
    }
}

/// An error that the device reported in a CQE.
pub(crate) struct Failure {
    pub(crate) code: ErrorCode,
    /// The event for the QP's owner. The sender learns of its errors from completions alone.
    pub(crate) event: Option<QpEvent>,
}

#[pin_data]
pub(crate) struct Queues {
    #[pin]
    send: Side<SendQueue>,
    #[pin]
    receive: Side<ReceiveQueue>,
    pub(super) sink: Arc<QpSink>,
    page: Doorbell,
    lengths: Arc<Lengths>,
    kind: QpType,
}

impl Queues {
    #[inline]
    pub(crate) fn post_send(&self, chain: &mut SendChain<'_, Mana>) -> Result {
        let mut queue = self.send.queue.lock();
        let mode = Mode::of_sends(self.sink.state());
        let result = queue.post(chain, mode, &self.page);
        drop(queue);
        if mode == Mode::Flushing {
            self.send.flush_soon();
        }
        result
    }

    pub(crate) fn post_recv(&self, chain: &mut RecvChain<'_, Mana>) -> Result {
        let mut queue = self.receive.queue.lock();
        let mode = Mode::of_receives(self.sink.state());
        let result = queue.post(chain, mode, &self.page);
        drop(queue);
        if mode == Mode::Flushing {
            self.receive.flush_soon();
        }
        result
    }

    /// Prepares for the QP to leave the reset state. Fails while a CQ cannot get over an overrun.
    pub(crate) fn prepare(&self) -> Result {
        self.send.cq.catch_up(self)?;
        self.receive.cq.catch_up(self)
    }

    /// Prepares for the QP to become ready to send.
    pub(crate) fn start_sending(&self, psn: u32, mtu: Option<Mtu>) {
        let mut queue = self.send.queue.lock();
        if Mode::of_sends(self.sink.state()) == Mode::Refusing {
            queue.start(psn, mtu, &self.page);
        }
    }

    /// Forgets all work, for a QP that has entered the reset state.
    pub(crate) fn reset(&self) {
        self.disown_cqes();
        self.send.queue.lock().reset();
        self.receive.queue.lock().reset();
        self.send.forget_failure();
        self.receive.forget_failure();
    }

    /// Waits for whatever has seen an earlier state. A halting QP then rings no more doorbells.
    pub(crate) fn synchronize(&self) {
        drop(self.send.queue.lock());
        drop(self.receive.queue.lock());
    }

    /// Has all work flushed, for a QP that has entered the error state.
    pub(crate) fn flush(&self) {
        self.send.flush_soon();
        self.receive.flush_soon();
    }

    /// Returns the errors that have not been reported yet.
    pub(crate) fn take_failures(&self) -> impl Iterator<Item = Failure> {
        let event = |code: ErrorCode| {
            if self.kind == QpType::Rc {
                code.meaning().event
            } else {
                QpEvent::Fatal
            }
        };
        [
            self.send
                .error
                .take()
                .map(|code| Failure { code, event: None }),
            self.receive.error.take().map(|code| Failure {
                code,
                event: Some(event(code)),
            }),
        ]
        .into_iter()
        .flatten()
    }

    /// Returns the [`Source::key`] of the CQEs of each side.
    #[inline]
    pub(super) fn sources(&self) -> [u32; 2] {
        [self.send.source, self.receive.source]
    }

    fn disown_cqes(&self) {
        self.send.cq.disown(self.sources());
        self.receive.cq.disown(self.sources());
    }

    /// Applies a CQE of this QP that was in `cq`. `out` must have room for one completion.
    /// Returns the key of the send side, if it has completions that did not fit.
    #[inline]
    pub(super) fn take(
        &self,
        cq: &Poller,
        source: Source,
        cqe: &Body,
        out: &mut Completions<'_>,
    ) -> Option<u32> {
        let connected = self.kind == QpType::Rc;
        let slot = match source.is_send {
            _ if connected => cqe.rc_slot().unwrap_or(source.rc_slot()),
            true => Slot::Send,
            false => Slot::Receive,
        };
        let own_cq = match slot {
            Slot::Receive | Slot::Responses => &self.receive.cq,
            Slot::Send | Slot::Memory | Slot::Reads => &self.send.cq,
        };
        if !core::ptr::eq(cq, &**own_cq) {
            // Its completion would reach the wrong consumer, and without it the QP is stuck.
            qp_state::report(&self.sink, Event::Halt);
            return None;
        }
        match cqe.error() {
            Some((error, at)) => return self.take_error(slot, error, at, out),
            None if !connected && source.is_send && cqe.datagram_sent() != ErrorCode::NONE => {
                return self.take_error(slot, cqe.datagram_sent(), 0, out)
            }
            None => {}
        }
        match slot {
            Slot::Receive if connected => {
                self.receive.queue.lock().take_message(cqe, &self.sink, out)
            }
            Slot::Receive => {
                let length = |reported, room| match self.kind {
                    QpType::Gsi => self.lengths.of_mad(reported, room),
                    _ => self.lengths.of_datagram(reported, room),
                };
                let mut queue = self.receive.queue.lock();
                queue.take_datagram(cqe, length, &self.sink, out);
            }
            Slot::Responses => {}
            Slot::Send | Slot::Memory | Slot::Reads => {
                let mut queue = self.send.queue.lock();
                queue.advance(cqe, &self.sink, &self.page);
                return queue
                    .report(&self.sink, out, false)
                    .then_some(self.send.key);
            }
        }
        None
    }

    /// Ends the one request that failed, at number `at` of its lane. The device may or may not go on
    /// with the others, so they are left to the QP's deferred work.
    #[cold]
    fn take_error(
        &self,
        slot: Slot,
        error: ErrorCode,
        at: u32,
        out: &mut Completions<'_>,
    ) -> Option<u32> {
        let mut unfinished = None;
        if let Slot::Receive | Slot::Responses = slot {
            let mut queue = self.receive.queue.lock();
            match self.kind {
                // The core drops an empty MAD and posts its buffer again, but never a failed one.
                QpType::Gsi => queue.return_unused(&self.sink, out),
                _ => queue.fail_one(error, &self.sink, out),
            }
            self.receive.error.record(error);
        } else {
            let mut queue = self.send.queue.lock();
            match (self.kind, slot) {
                (QpType::Rc, Slot::Memory) => queue.stop(Lane::Memory, at, error),
                (QpType::Rc, _) => queue.stop(Lane::Packets, at, error),
                _ => queue.finish_datagram(error),
            }
            self.send.error.record(error);
            unfinished = queue
                .report(&self.sink, out, false)
                .then_some(self.send.key);
        }
        qp_state::report(&self.sink, Event::Failure);
        unfinished
    }

    /// Hands out what the side with `key` has. With `flush`, its CQ has been read to the end.
    /// Returns whether some completions did not fit.
    pub(super) fn report(&self, key: u32, out: &mut Completions<'_>, flush: bool) -> bool {
        if key == self.send.key {
            self.send.queue.lock().report(&self.sink, out, flush)
        } else {
            self.receive.queue.lock().flush(&self.sink, out)
        }
    }

    /// Makes the sides of `qp`, which was made with `layout`.
    pub(crate) fn new(
        qp: &hw::qp::Qp,
        layout: Layout,
        [send_cq, receive_cq]: [&Arc<Poller>; 2],
        signal_all: bool,
        sink: &Arc<QpSink>,
        roce: &Roce,
    ) -> Result<Arc<Self>> {
        let kind = layout.kind();
        let (send, receive) = layout.into_sides(qp, signal_all)?;
        let source = |slot, is_send| {
            Source {
                id: qp.ids.of(slot),
                is_send,
            }
            .key()
        };
        let queues = pin_init!(Queues {
            send <- pin_init!(Side::<SendQueue> {
                queue <- new_spinlock_irq!(send, "mana_rs::send"),
                cq: send_cq.clone(),
                source: source(Slot::Send, true),
                key: Poller::new_key(),
                error: Unreported::new(),
            }),
            receive <- pin_init!(Side::<ReceiveQueue> {
                queue <- new_spinlock_irq!(receive, "mana_rs::receive"),
                cq: receive_cq.clone(),
                source: source(Slot::Receive, false),
                key: Poller::new_key(),
                error: Unreported::new(),
            }),
            sink: sink.clone(),
            page: roce.kernel_page.clone(),
            lengths: roce.lengths.clone(),
            kind,
        });
        Arc::pin_init(queues, GFP_KERNEL)
    }

    /// Lets each side's CQ flush it.
    pub(crate) fn admit_sides(self: ArcBorrow<'_, Self>) -> Result<[Admission; 2]> {
        let admit = |cq: &Arc<Poller>, key| cq.as_arc_borrow().admit(key, self.into());
        Ok([
            admit(&self.send.cq, self.send.key)?,
            admit(&self.receive.cq, self.receive.key)?,
        ])
    }

    /// Lets the CQs find the QP by its CQEs. Drop the result before the device can reuse the ids.
    pub(crate) fn admit_sources(self: ArcBorrow<'_, Self>) -> Result<KVec<Admission>> {
        // What the CQs hold for these ids is their last owner's.
        self.disown_cqes();
        let cqs = [&self.send.cq, &self.receive.cq];
        let count = if Arc::ptr_eq(cqs[0], cqs[1]) { 1 } else { 2 };
        let mut admissions = KVec::new();
        for cq in &cqs[..count] {
            // An RC QP has queues of both directions on each CQ.
            for key in self.sources().map(Poller::key_of) {
                admissions.push(cq.as_arc_borrow().admit(key, self.into())?, GFP_KERNEL)?;
            }
        }
        Ok(admissions)
    }

    /// Tells a QP that a CQ of its has lost entries.
    pub(super) fn report_overrun(&self) {
        let goes_on = self.kind == QpType::Gsi;
        qp_state::report(
            &self.sink,
            if goes_on { Event::Failure } else { Event::Halt },
        );
        if !goes_on {
            self.sink.raise(QpEvent::Fatal);
        }
    }
}
