// SPDX-License-Identifier: GPL-2.0

//! Completion interrupts: the EQs that carry them, and whom they reach.

use super::channel::Channel;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, ArcBorrow,
    },
};

/// Whether a CQ's completion handler may be called.
///
/// The kernel's consumers get one call for each time that they arm, so that a late interrupt for
/// the last owner of a CQ's id reaches nobody. A process arms the device directly, unseen.
pub(crate) struct Gate(Atomic<u32>);

impl Gate {
    const ALWAYS_OPEN: u32 = 0;
    const CLOSED: u32 = 1;
    const ARMED: u32 = 2;

    pub(crate) fn disarm(&self) {
        self.0.store(Self::CLOSED, Relaxed);
    }

    pub(crate) fn arm(&self) {
        self.0.xchg(Self::ARMED, Full);
    }

    fn pass(&self) -> bool {
        self.0.cmpxchg(Self::ARMED, Self::CLOSED, Full) != Err(Self::CLOSED)
    }
}

impl Default for Gate {
    fn default() -> Self {
        Self(Atomic::new(Self::ALWAYS_OPEN))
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
