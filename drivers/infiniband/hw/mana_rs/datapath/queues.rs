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
        events::{self, QpSink},
    },
    wire::{
        cqe::{Body, Source},
        error_code::ErrorCode,
        queue::Slot,
    },
};
use core::ops::Deref;
use gdma::Doorbell;
use kernel::{
    new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, SpinLockIrq,
    },
};
use rdma::{
    completion::{Completions, Status},
    event::QpEvent,
    qp::QpType,
    qp_attr::{QpAttributes, QpState},
    wr::{RecvChain, SendChain},
};

/// The first error of one side, which is reported once.
struct FirstError(Atomic<u32>);

impl FirstError {
    const NONE: u32 = u32::MAX;
    const REPORTED: u32 = u32::MAX - 1;

    fn new() -> Self {
        Self(Atomic::new(Self::NONE))
    }

    fn record(&self, error: ErrorCode) {
        if error.status() != Status::Flushed {
            let _ = self.0.cmpxchg(Self::NONE, error.0.into(), Relaxed);
        }
    }

    /// With `again`, the next error is recorded too. Calls must not overlap with each other, or
    /// with `clear`.
    fn take(&self, again: bool) -> Option<ErrorCode> {
        let code = self.0.load(Relaxed).try_into().ok()?;
        let next = if again { Self::NONE } else { Self::REPORTED };
        self.0.store(next, Relaxed);
        Some(ErrorCode(code))
    }

    fn clear(&self) {
        self.0.store(Self::NONE, Relaxed);
    }
}

/// One side of a QP.
#[pin_data]
struct Side<Q> {
    #[pin]
    queue: SpinLockIrq<Q>,
    cq: Arc<Poller>,
    /// The entry of the CQ's table that stands for this side.
    key: u32,
    error: FirstError,
}

impl<Q> Side<Q> {
    fn flush_soon(&self) {
        self.cq.flush_soon(self.key);
    }

    /// An old mark would let a poll flush a later failure before it had read the CQ to its end.
    fn forget_failure(&self) {
        self.cq.cancel_flush(self.key);
        self.error.clear();
    }
}

/// What a poll is left to do after a CQE.
pub(super) enum Leftover {
    Nothing,
    /// Completions of the send side with this key did not fit.
    Sends(u32),
    /// The side with this key has stopped.
    Flush(u32),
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
        let (result, mode) = (queue.post(chain, &self.page), queue.mode);
        drop(queue);
        if mode == Mode::Flushing {
            self.send.flush_soon();
        }
        result
    }

    pub(crate) fn post_recv(&self, chain: &mut RecvChain<'_, Mana>) -> Result {
        let mut queue = self.receive.queue.lock();
        let (result, mode) = (queue.post(chain, &self.page), queue.mode);
        drop(queue);
        if mode == Mode::Flushing {
            self.receive.flush_soon();
        }
        result
    }

    /// Follows a change that the device has made. `sq_psn` is there if the change set it.
    pub(crate) fn follow(&self, now: &QpAttributes, sq_psn: Option<u32>) {
        match now.state {
            QpState::Reset => {
                self.disown_cqes();
                self.send.queue.lock().reset();
                self.receive.queue.lock().reset();
                self.send.forget_failure();
                self.receive.forget_failure();
            }
            QpState::Init => self.receive.queue.lock().start(),
            QpState::Error => {
                self.send.queue.lock().mode = Mode::Flushing;
                self.receive.queue.lock().mode = Mode::Flushing;
                self.send.flush_soon();
                self.receive.flush_soon();
            }
            _ => {}
        }
        if let Some(psn) = sq_psn {
            self.send.queue.lock().start(psn, now.path_mtu, &self.page);
        }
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
        let goes_on = self.kind == QpType::Gsi;
        [
            self.send
                .error
                .take(goes_on)
                .map(|code| Failure { code, event: None }),
            self.receive.error.take(goes_on).map(|code| Failure {
                code,
                event: Some(event(code)),
            }),
        ]
        .into_iter()
        .flatten()
    }

    fn keys(&self) -> [u32; 2] {
        [self.send.key, self.receive.key]
    }

    #[inline]
    pub(super) fn has_key(&self, key: u32) -> bool {
        self.keys().contains(&key)
    }

    fn disown_cqes(&self) {
        self.send.cq.disown(self.keys());
        self.receive.cq.disown(self.keys());
    }

    /// Applies a CQE of this QP that was in `cq`. `out` must have room for one completion.
    #[inline]
    pub(super) fn take(
        &self,
        cq: &Poller,
        source: Source,
        cqe: &Body,
        out: &mut Completions<'_>,
    ) -> Leftover {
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
            events::abandon(&self.sink);
            return Leftover::Nothing;
        }
        match cqe.error() {
            Some((error, at)) if connected => return self.take_error(slot, error, at, out),
            Some((error, _)) => return self.take_datagram_error(slot, error, out),
            None if !connected && source.is_send && cqe.datagram_sent() != ErrorCode::NONE => {
                return self.take_datagram_error(slot, cqe.datagram_sent(), out)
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
                queue.advance(cqe, &self.page);
                if queue.report(&self.sink, out, false) {
                    return Leftover::Sends(self.send.key);
                }
            }
        }
        Leftover::Nothing
    }

    /// The device may or may not go on after a datagram has failed. So that one alone ends here,
    /// and the QP's deferred work sees to the rest.
    #[cold]
    fn take_datagram_error(
        &self,
        slot: Slot,
        error: ErrorCode,
        out: &mut Completions<'_>,
    ) -> Leftover {
        let mut leftover = Leftover::Nothing;
        if slot == Slot::Send {
            let mut queue = self.send.queue.lock();
            queue.finish_datagram(error);
            self.send.error.record(error);
            if queue.report(&self.sink, out, false) {
                leftover = Leftover::Sends(self.send.key);
            }
        } else {
            let mut queue = self.receive.queue.lock();
            match self.kind {
                // The core drops an empty MAD and posts its buffer again, but never a failed one.
                QpType::Gsi => queue.return_unused(&self.sink, out),
                _ => queue.fail_one(error, &self.sink, out),
            }
            self.receive.error.record(error);
        }
        events::fail(&self.sink);
        leftover
    }

    #[cold]
    fn take_error(
        &self,
        slot: Slot,
        error: ErrorCode,
        at: u32,
        out: &mut Completions<'_>,
    ) -> Leftover {
        let key = if let Slot::Receive | Slot::Responses = slot {
            let mut queue = self.receive.queue.lock();
            queue.fail_one(error, &self.sink, out);
            queue.mode = Mode::Flushing;
            self.receive.error.record(error);
            self.receive.key
        } else {
            let lane = if slot == Slot::Memory {
                Lane::Memory
            } else {
                Lane::Packets
            };
            self.send.queue.lock().stop(lane, at, error);
            self.send.error.record(error);
            self.send.key
        };
        events::fail(&self.sink);
        Leftover::Flush(key)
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

    /// Tells whether `key` stands for this QP as a whole: each QP has one such key in a table.
    pub(super) fn is_first_key(&self, key: u32) -> bool {
        key == self.send.key
    }
}

/// A QP's [`Queues`] while its CQs can find them. Drop it before the device can reuse the ids.
pub(crate) struct Attached {
    _admissions: KVec<Admission>,
    queues: Arc<Queues>,
}

impl Attached {
    pub(crate) fn new(
        qp: &hw::qp::Qp,
        layout: Layout,
        [send_cq, receive_cq]: [&Arc<Poller>; 2],
        signal_all: bool,
        sink: &Arc<QpSink>,
        roce: &Roce,
    ) -> Result<Self> {
        let kind = layout.kind();
        let (send, receive) = layout.into_sides(qp, signal_all)?;
        let key = |slot, is_send| {
            Source {
                id: qp.id(slot),
                is_send,
            }
            .key()
        };
        let queues = pin_init!(Queues {
            send <- pin_init!(Side::<SendQueue> {
                queue <- new_spinlock_irq!(send, "mana_rs::send"),
                cq: send_cq.clone(),
                key: key(Slot::Send, true),
                error: FirstError::new(),
            }),
            receive <- pin_init!(Side::<ReceiveQueue> {
                queue <- new_spinlock_irq!(receive, "mana_rs::receive"),
                cq: receive_cq.clone(),
                key: key(Slot::Receive, false),
                error: FirstError::new(),
            }),
            sink: sink.clone(),
            page: roce.kernel_page.clone(),
            lengths: roce.lengths.clone(),
            kind,
        });
        let queues = Arc::pin_init(queues, GFP_KERNEL)?;

        // What the CQs hold for these ids is their last owner's.
        queues.disown_cqes();
        let cqs = if Arc::ptr_eq(send_cq, receive_cq) {
            &[send_cq][..]
        } else {
            &[send_cq, receive_cq]
        };
        let mut admissions = KVec::new();
        for cq in cqs {
            // An RC QP has queues of both directions on each CQ.
            for key in queues.keys() {
                admissions.push(cq.as_arc_borrow().admit(key, &queues)?, GFP_KERNEL)?;
            }
        }
        Ok(Self {
            _admissions: admissions,
            queues,
        })
    }
}

impl Deref for Attached {
    type Target = Queues;

    fn deref(&self) -> &Queues {
        &self.queues
    }
}
