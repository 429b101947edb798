// SPDX-License-Identifier: GPL-2.0

//! Completion interrupts: the EQs that carry them, and whom they reach.

use super::{
    arming::{notify, CqSink},
    channel::Channel,
    disposal,
    queue_table::{Entry, QueueTable},
};
use crate::wire::QueueId;
use kernel::{
    prelude::*,
    sync::{Arc, ArcBorrow},
};

/// Passes a completion interrupt on to the CQ that it names.
pub(crate) enum Notify {}

impl gdma::CompletionHandler for Notify {
    type Target = Arc<CqSink>;

    fn notify(cq: ArcBorrow<'_, CqSink>) {
        notify(&cq);
    }
}

pub(crate) type CqTable = gdma::CqTable<Notify>;

/// The CQs of one EQ.
impl gdma::EventHandler for QueueTable<CqSink> {
    /// Any of them may have lost its event, and would wait for it for ever.
    fn throttled(&self) {
        self.all().for_each(|cq| notify(&cq));
    }
}

/// A CQ's claim to its interrupts. Drop it before the device can reuse the CQ's id.
pub(super) struct Interrupts {
    _named: gdma::CqEntry<Notify>,
    _throttled: Entry<CqSink>,
}

/// An EQ. mana.ko sends the commands that destroy it, which may time out.
pub(super) struct Eq {
    // Field order is teardown order.
    pub(super) queue: gdma::Eq,
    _afterwards: Check,
}

/// Recovers from such a time-out when it is dropped.
struct Check(Arc<Channel>);

impl Drop for Check {
    fn drop(&mut self) {
        self.0.check();
    }
}

impl Eq {
    pub(super) fn new(
        channel: &Arc<Channel>,
        create: impl FnOnce() -> Result<gdma::Eq>,
    ) -> Result<Self> {
        Ok(Self {
            queue: channel.delegate(c"CreateEq", create)?,
            _afterwards: Check(channel.clone()),
        })
    }
}

/// The EQ of one completion vector.
pub(crate) struct CompletionEq {
    eq: Eq,
    cqs: Arc<QueueTable<CqSink>>,
    table: Arc<CqTable>,
}

impl CompletionEq {
    pub(super) fn id(&self) -> u32 {
        self.eq.queue.id()
    }

    /// Sends the interrupts for CQ `id`, which is on this EQ, to `cq`.
    pub(super) fn attach(&self, id: QueueId, cq: &Arc<CqSink>) -> Result<Interrupts> {
        Ok(Interrupts {
            _named: self.table.as_arc_borrow().attach(id.get(), cq.clone())?,
            _throttled: self.cqs.as_arc_borrow().insert(id, cq)?,
        })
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

    pub(super) fn get(&mut self, channel: &Arc<Channel>, vector: u16) -> Result<Arc<CompletionEq>> {
        let index = usize::from(vector);
        if self.queues.len() <= index {
            self.queues.resize(index + 1, None, GFP_KERNEL)?;
        }
        if let Some(eq) = &self.queues[index] {
            return Ok(eq.clone());
        }
        let cqs = QueueTable::<CqSink>::new()?;
        let create = || gdma::Eq::for_completions(&channel.device, vector, cqs.clone());
        let (eq, table) = (Eq::new(channel, create)?, self.table.clone());
        let eq = Arc::new(CompletionEq { eq, cqs, table }, GFP_KERNEL)?;
        Ok(self.queues[index].insert(eq).clone())
    }

    /// Takes out the EQs, for the caller to drop where waiting does no harm.
    pub(super) fn take(&mut self) -> Self {
        Self {
            queues: core::mem::take(&mut self.queues),
            table: self.table.clone(),
        }
    }

    /// Starts to destroy the EQs.
    pub(super) fn dispose(&mut self) -> impl Sized {
        disposal::start(core::mem::take(&mut self.queues).into_iter().flatten())
    }
}

impl Drop for Vectors {
    fn drop(&mut self) {
        self.dispose();
    }
}
