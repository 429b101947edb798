// SPDX-License-Identifier: GPL-2.0

//! Kernel CQs.

use super::commands::{Arm, CreateCq, POLLED_BY_HAND, Poll};
use super::{BATCH, Completion, Domain, Object};
use crate::{PATIENCE, eventually};
use nix::Result;
use std::{ops::Deref, time::Duration};

/// Who polls a CQ: the test, or the core in an `ib_poll_context`.
#[derive(Clone, Copy, Debug)]
#[repr(u32)]
pub enum PollContext {
    SoftIrq = 0,
    Workqueue = 1,
    Direct = 3,
    ByHand = POLLED_BY_HAND,
}

/// A kernel CQ.
#[derive(Clone)]
pub struct Cq(Object);

impl Domain {
    /// Creates a CQ that the test polls.
    pub fn create_cq(&self, entries: u32) -> Result<Cq> {
        self.create_cq_in(PollContext::ByHand, entries)
    }

    /// Creates a CQ on vector 0.
    pub fn create_cq_in(&self, context: PollContext, entries: u32) -> Result<Cq> {
        let create = CreateCq {
            entries,
            poll_context: context as u32,
            ..Default::default()
        };
        Ok(Cq(Object {
            index: self.call(create)?.cq,
            domain: self.clone(),
        }))
    }
}

impl Cq {
    /// Polls `times` times, each with an equal share of `into`. Returns the number of completions,
    /// and the time that the polls took in the kernel.
    pub fn poll_into(&self, into: &mut [Completion], times: usize) -> Result<(usize, Duration)> {
        let done = self.domain.call(Poll {
            completions: into.as_mut_ptr() as u64,
            cq: self.index,
            room: (into.len() / times) as u32,
            times: times as u32,
            ..Default::default()
        })?;
        Ok((done.count as usize, Duration::from_nanos(done.nanoseconds)))
    }

    /// Polls once, with `room` entries.
    #[track_caller]
    pub fn poll(&self, room: usize) -> Vec<Completion> {
        let mut found = vec![Completion::default(); room];
        let (count, _) = self.poll_into(&mut found, 1).expect("the poll works");
        found.truncate(count);
        found
    }

    /// Waits for the next `count` completions.
    #[track_caller]
    pub fn wait(&self, count: usize) -> Vec<Completion> {
        self.wait_in_steps(count, BATCH)
    }

    /// Waits for the next `count` completions, with polls of at most `room` entries.
    #[track_caller]
    pub fn wait_in_steps(&self, count: usize, room: usize) -> Vec<Completion> {
        let mut found = Vec::new();
        while found.len() < count {
            let room = room.min(count - found.len());
            let more = eventually(PATIENCE, || {
                Some(self.poll(room)).filter(|it| !it.is_empty())
            });
            let Some(more) = more else {
                panic!("{count} completions are due, and only these came: {found:x?}");
            };
            found.extend(more);
        }
        found
    }

    /// Waits for the next completion.
    #[track_caller]
    pub fn next(&self) -> Completion {
        self.wait(1)[0]
    }

    /// Asks for a notification. Returns whether the driver reports missed events.
    pub fn arm(&self) -> Result<bool> {
        let arm = Arm {
            cq: self.index,
            missed: 0,
        };
        Ok(self.domain.call(arm)?.missed != 0)
    }
}

impl Deref for Cq {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.0
    }
}
