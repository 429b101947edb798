// SPDX-License-Identifier: GPL-2.0

//! The ids of work queues, which Ethernet and RoCE either share or number apart.
//!
//! A doorbell names only its page and an id, so two queues on one page never have the same id.

use crate::function::Function;
use crate::ledger::Pool;
use manasim::Side;

/// Each id is the first of four, whose low bits tell the queues of a QP apart.
const STEP: usize = 4;

/// The two sides' ids overlap, but a QP's send and receive ids differ.
fn first(side: Side) -> u32 {
    match side {
        Side::Send => 16,
        Side::Receive => 4,
    }
}

/// RoCE's pools, which Ethernet draws on while ids are shared.
pub struct QueueIds([Pool; 2]);

impl Default for QueueIds {
    fn default() -> Self {
        Self([Side::Send, Side::Receive].map(|side| Pool::stepping(first(side), STEP)))
    }
}

impl QueueIds {
    pub fn give_back(&mut self, side: Side, id: u32) {
        self.0[side as usize].give_back(id);
    }
}

impl Function {
    pub(super) fn take_roce_id(&mut self, side: Side, page: u32) -> u32 {
        let (ethernet, shared) = (
            self.ethernet.queues(side),
            self.core.settings.shared_queue_ids,
        );
        let suits = |id: &u32| {
            ethernet
                .get(id)
                .is_none_or(|queue| !shared && queue.doorbell != page)
        };
        self.objects.queue_ids.0[side as usize].take_suitable(suits)
    }

    pub(super) fn take_ethernet_id(&mut self, side: Side, page: u32) -> u32 {
        let ethernet = &*self.ethernet.queues(side);
        let is_free = |id: &u32| !ethernet.contains_key(id);
        if self.core.settings.shared_queue_ids {
            return self.objects.queue_ids.0[side as usize].take_suitable(is_free);
        }
        let mut free = (first(side)..).step_by(STEP).filter(is_free);
        free.find(|&id| {
            self.rnic
                .by_queue(side, id)
                .is_none_or(|qp| qp.doorbell != page)
        })
        .expect("fewer queues than ids")
    }
}
