// SPDX-License-Identifier: GPL-2.0

//! A kernel QP's two sides, and its ties to its CQs.

mod polled;
mod restart;

use super::{
    layout::Layout,
    lengths::Lengths,
    poller::{self, new_side_tag, source_tag, Polled, Tag},
    receive::ReceiveQueue,
    send::SendQueue,
    Mode,
};
use crate::{
    hw::{ah::Ah, mr::Mr, qp::QueueIds, qp_state::QpSink},
    wire::{
        cqe::{ErrorCode, Trailer},
        queue::QueueKind,
    },
};
use gdma::KernelDoorbell;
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
    qp_attr::QpType,
    sink::QpEvent,
    wc::WcStatus,
    wr::{RecvChain, SendChain},
};

pub(crate) type Poller = poller::Poller<Queues>;
pub(crate) type Entry = poller::Entry<Queues>;

/// One side of a QP.
#[pin_data]
struct Side<Q> {
    #[pin]
    queue: SpinLockIrq<Q>,
    cq: Arc<Poller>,
    /// The [`Trailer::source`] of its CQEs.
    source: u32,
    tag: Tag,
    /// The first error that a poll has found, or zero. The deferred work reports it, as that may
    /// call handlers.
    error: Atomic<u32>,
}

impl<Q> Side<Q> {
    fn new(
        queue: impl PinInit<SpinLockIrq<Q>>,
        cq: &Arc<Poller>,
        source: u32,
    ) -> impl PinInit<Self> {
        let (cq, tag, error) = (cq.clone(), new_side_tag(), Atomic::new(0));
        pin_init!(Self { queue <- queue, cq, source, tag, error })
    }

    fn record_error(&self, error: ErrorCode) {
        if !matches!(error.status(), WcStatus::Success | WcStatus::WrFlushErr) {
            let _ = self.error.cmpxchg(0, error.0.into(), Relaxed);
        }
    }

    fn take_error(&self) -> Option<ErrorCode> {
        let code = self.error.xchg(0, Relaxed).try_into().ok();
        code.filter(|&code| code != 0).map(ErrorCode)
    }

    fn flush_soon(&self) {
        self.cq.flush_soon(self.tag);
    }

    /// An old mark would let a poll flush a later failure before it had read the CQ to its end.
    fn forget_failure(&self) {
        self.cq.cancel_flush(self.tag);
        self.take_error();
    }
}

/// The two sides of a kernel QP, which posts and polls reach from any context.
#[pin_data]
pub(crate) struct Queues {
    #[pin]
    send: Side<SendQueue>,
    #[pin]
    receive: Side<ReceiveQueue>,
    sink: Arc<QpSink>,
    doorbell: KernelDoorbell,
    pub(crate) lengths: Arc<Lengths>,
    qp_type: QpType,
}

impl Queues {
    /// Makes the sides of the QP that has `ids`, and the rings of `layout`.
    pub(crate) fn new(
        layout: Layout,
        ids: QueueIds,
        [send_cq, recv_cq]: [&Arc<Poller>; 2],
        sink: &Arc<QpSink>,
        (doorbell, lengths): (&KernelDoorbell, &Arc<Lengths>),
    ) -> Result<Arc<Self>> {
        let (qp_type, (send, receive)) = (layout.qp_type(), layout.into_sides(ids)?);
        let source = |kind| Trailer::source_of(ids.of(kind), kind == QueueKind::Send);
        let (send, receive) = (
            new_spinlock_irq!(send, "mana_rs::send"),
            new_spinlock_irq!(receive, "mana_rs::receive"),
        );
        let queues = pin_init!(Queues {
            send <- Side::new(send, send_cq, source(QueueKind::Send)),
            receive <- Side::new(receive, recv_cq, source(QueueKind::Receive)),
            sink: sink.clone(),
            doorbell: doorbell.clone(),
            lengths: lengths.clone(),
            qp_type,
        });
        Arc::pin_init(queues, GFP_KERNEL)
    }

    /// Lets each side's CQ flush it.
    pub(crate) fn insert_sides(self: ArcBorrow<'_, Self>) -> Result<[Entry; 2]> {
        let insert = |cq: &Arc<Poller>, tag| cq.as_arc_borrow().insert(tag, self.into());
        let send = insert(&self.send.cq, self.send.tag)?;
        Ok([send, insert(&self.receive.cq, self.receive.tag)?])
    }

    /// Lets the CQs find the QP by its CQEs. Drop the result before the device can reuse the ids.
    pub(crate) fn insert_sources(self: ArcBorrow<'_, Self>) -> Result<KVec<Entry>> {
        // What the CQs hold for these ids is their last owner's.
        self.disown_cqes();
        let cqs = [&self.send.cq, &self.receive.cq];
        let count = if Arc::ptr_eq(cqs[0], cqs[1]) { 1 } else { 2 };
        let mut entries = KVec::new();
        for cq in &cqs[..count] {
            // An RC QP has queues of both directions on each CQ.
            for tag in self.sources().map(source_tag) {
                entries.push(cq.as_arc_borrow().insert(tag, self.into())?, GFP_KERNEL)?;
            }
        }
        Ok(entries)
    }

    #[inline]
    pub(crate) fn post_send(&self, chain: &mut SendChain<'_, Ah, Mr>) -> Result {
        let mut queue = self.send.queue.lock();
        let mode = Mode::of_sends(self.sink.state());
        let result = queue.post(chain, mode, &self.doorbell);
        drop(queue);
        if mode == Mode::Flushing {
            self.send.flush_soon();
        }
        result
    }

    pub(crate) fn post_recv(&self, chain: &mut RecvChain<'_>) -> Result {
        let mut queue = self.receive.queue.lock();
        let mode = Mode::of_receives(self.sink.state());
        let result = queue.post(chain, mode, &self.doorbell);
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
            queue.start(psn, mtu, &self.doorbell);
        }
    }

    /// Forgets all work, for a QP that has entered the reset state.
    pub(crate) fn reset(&self) {
        self.disown_cqes();
        self.send.queue.lock().tracker.restart(0);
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
    pub(crate) fn request_flush(&self) {
        self.send.flush_soon();
        self.receive.flush_soon();
    }

    /// Returns the errors that have not been reported yet, each with the event for the QP's owner.
    /// The sender learns of its errors from completions alone.
    pub(crate) fn take_failures(&self) -> impl Iterator<Item = (ErrorCode, Option<QpEvent>)> {
        let send = self.send.take_error().map(|code| (code, None));
        let receive = self.receive.take_error().map(|code| match self.qp_type {
            QpType::Rc => (code, Some(code.meaning().event)),
            _ => (code, Some(QpEvent::Fatal)),
        });
        [send, receive].into_iter().flatten()
    }

    fn disown_cqes(&self) {
        self.send.cq.disown(self.sources());
        self.receive.cq.disown(self.sources());
    }
}
