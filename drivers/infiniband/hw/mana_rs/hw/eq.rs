// SPDX-License-Identifier: GPL-2.0

//! Completion interrupts: the EQs that carry them, and whom they reach.

use super::channel::Channel;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Full, Relaxed, Release},
        Arc, ArcBorrow,
    },
};

/// Whether a CQ's completion handler may be called.
///
/// The kernel's consumers get one call for each time that they arm, so that a late interrupt for
/// the last owner of a CQ's id reaches nobody. A process arms the device directly, unseen.
pub(crate) struct Gate {
    always_open: AtomicFlag,
    armed: AtomicFlag,
    /// The core arms a CQ before it is ready for a call, but that is before the CQ has a QP.
    used: AtomicFlag,
}

impl Gate {
    pub(crate) fn require_arming(&self) {
        self.always_open.store(false, Relaxed);
    }

    pub(crate) fn mark_used(&self) {
        self.used.store(true, Release);
    }

    pub(crate) fn arm(&self) {
        self.armed.xchg(true, Full);
    }

    fn pass(&self) -> bool {
        self.always_open.load(Relaxed) || (self.used.load(Acquire) && self.armed.xchg(false, Full))
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self {
            always_open: AtomicFlag::new(true),
            armed: AtomicFlag::new(false),
            used: AtomicFlag::new(false),
        }
    }
}

pub(crate) type CqSink = rdma::event::CqSink<Gate>;

/// Calls the completion handler of a CQ, if its gate allows.
pub(crate) fn notify(cq: &CqSink) {
    if cq.pass() {
        cq.notify();
    }
}

pub(crate) enum Notify {}

impl gdma::CompletionHandler for Notify {
    type Target = Arc<CqSink>;

    fn notify(cq: ArcBorrow<'_, CqSink>) {
        notify(&cq);
    }
}

pub(crate) type CqTable = gdma::CqTable<Notify>;
pub(crate) type CqSlot = gdma::CqSlot<Notify>;

/// The EQ of one completion vector.
pub(crate) struct CompletionEq {
    queue: gdma::Eq,
    table: Arc<CqTable>,
}

impl CompletionEq {
    pub(super) fn id(&self) -> u32 {
        self.queue.id()
    }

    /// Sends the interrupts for CQ `id`, which is on this EQ, to `cq`.
    pub(super) fn attach(&self, id: u32, cq: &Arc<CqSink>) -> Result<CqSlot> {
        self.table.as_arc_borrow().attach(id, cq.clone())
    }
}

/// One EQ for each completion vector, made when it is first needed.
///
/// An EQ costs five commands, 32 KiB and a grace period, and most programs use one vector.
pub(super) struct Vectors {
    queues: KVec<Option<Arc<CompletionEq>>>,
    table: Arc<CqTable>,
}

impl Vectors {
    pub(super) fn new(table: Arc<CqTable>) -> Self {
        Self {
            queues: KVec::new(),
            table,
        }
    }

    pub(super) fn get(&mut self, channel: &Channel, vector: u16) -> Result<Arc<CompletionEq>> {
        let index = usize::from(vector);
        if self.queues.len() <= index {
            self.queues.resize(index + 1, None, GFP_KERNEL)?;
        }
        if let Some(eq) = &self.queues[index] {
            return Ok(eq.clone());
        }
        let create = || gdma::Eq::for_completions(&channel.device, vector);
        let queue = channel.delegate(c"CreateEq", create)?;
        let eq = Arc::new(
            CompletionEq {
                queue,
                table: self.table.clone(),
            },
            GFP_KERNEL,
        )?;
        Ok(self.queues[index].insert(eq).clone())
    }

    /// Takes out the EQs, for the caller to drop where waiting does no harm.
    pub(super) fn take(&mut self) -> impl Sized {
        core::mem::take(&mut self.queues)
    }
}
