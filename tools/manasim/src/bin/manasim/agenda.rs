// SPDX-License-Identifier: GPL-2.0

//! What a function has to do, now or later.

use crate::ethernet::Mac;
use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::time::Instant;

/// Each is harmless when there turns out to be nothing to do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Work {
    /// Deliver the replies that are due.
    Reply,
    /// Run a QP's send queues.
    Send(u32),
    /// Tell a QP, here or across the link, that its peer has receives again.
    Prompt(Mac, u32),
    /// Run an Ethernet send queue.
    Transmit(u32),
    /// Run the Ethernet send queues that found a receive queue empty.
    Unstall,
}

#[derive(Default)]
pub struct Agenda {
    ready: VecDeque<Work>,
    timers: BinaryHeap<Reverse<(Instant, Work)>>,
}

impl Agenda {
    pub fn now(&mut self, work: Work) {
        self.ready.push_back(work);
    }

    pub fn at(&mut self, time: Instant, work: Work) {
        self.timers.push(Reverse((time, work)));
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.timers.peek().map(|Reverse((time, _))| *time)
    }

    pub fn due(&mut self) -> Option<Work> {
        if self.ready.is_empty() && self.deadline()? <= Instant::now() {
            return self.timers.pop().map(|Reverse((_, work))| work);
        }
        self.ready.pop_front()
    }
}
