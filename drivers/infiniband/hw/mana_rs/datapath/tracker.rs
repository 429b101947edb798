// SPDX-License-Identifier: GPL-2.0

//! The record of a send queue's outstanding requests.
//!
//! The device does not complete requests one by one. It reports how far it has got in each of two
//! lanes, and the requests that this covers are retired here, in the order of their posting.

use super::fifo::Fifo;
use crate::wire::{cqe::ErrorCode, low};
use kernel::{bits::bit_u64, prelude::*};

/// A 24-bit number that is this far ahead of another counts as being behind it.
const HALF_RANGE: u64 = bit_u64(23);

/// A sequence of requests that the device numbers, and finishes in order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    /// Sends, writes and reads, counted by the PSNs of their packets.
    Packets,
    /// Fast registrations and invalidations, counted by FSN. The first transfer after one waits
    /// for it.
    Keys,
}

/// The next number in each lane. Unlike the device's numbers, these never wrap.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub(super) psn: u64,
    pub(super) fsn: u64,
}

impl Progress {
    fn of(&mut self, lane: Lane) -> &mut u64 {
        match lane {
            Lane::Packets => &mut self.psn,
            Lane::Keys => &mut self.fsn,
        }
    }
}

/// What the tracker must know of a request.
#[derive(Clone, Copy)]
pub(super) struct Span {
    pub(super) lane: Lane,
    /// How many numbers of its lane it takes.
    pub(super) numbers: u32,
    /// Whether it starts only after all requests before it have finished.
    pub(super) barrier: bool,
}

struct Tracked<T> {
    request: T,
    /// What had been posted, this request included.
    end: Progress,
    error: ErrorCode,
    span: Span,
    signaled: bool,
}

impl<T> Tracked<T> {
    fn is_finished(&self, finished: &Progress) -> bool {
        match self.span.lane {
            Lane::Packets => finished.psn >= self.end.psn,
            // The device need not report an unsignalled one, but a later packet proves it.
            Lane::Keys => finished.fsn >= self.end.fsn || finished.psn > self.end.psn,
        }
    }
}

/// The requests, each a `T`, that have been posted and not yet retired.
pub(super) struct Tracker<T> {
    entries: Fifo<Tracked<T>>,
    pub(super) posted: Progress,
    pub(super) finished: Progress,
}

impl<T> Tracker<T> {
    pub(super) fn new(capacity: u32) -> Result<Self> {
        Ok(Self {
            entries: Fifo::new(capacity)?,
            posted: Progress::default(),
            finished: Progress::default(),
        })
    }

    /// Forgets all requests, and counts from `psn`.
    pub(super) fn restart(&mut self, psn: u32) {
        self.entries.clear();
        self.posted = Progress {
            psn: psn.into(),
            fsn: 1,
        };
        self.finished = self.posted;
    }

    pub(super) fn is_full(&self) -> bool {
        self.entries.is_full()
    }

    pub(super) fn first_unfinished(&mut self) -> Option<&T> {
        let mut entries = self.entries.iter_mut();
        let entry = entries.find(|entry| !entry.is_finished(&self.finished))?;
        Some(&entry.request)
    }

    #[inline]
    pub(super) fn push(&mut self, request: T, span: Span, signaled: bool) {
        *self.posted.of(span.lane) += u64::from(span.numbers);
        let (end, error) = (self.posted, ErrorCode::NONE);
        self.entries.push(Tracked {
            request,
            end,
            error,
            span,
            signaled,
        });
    }

    /// Notes that `lane` has finished everything before the 24-bit number `next`.
    pub(super) fn reach(&mut self, lane: Lane, next: u32) {
        let finished = self.finished.of(lane);
        let ahead = low::<24>(u64::from(next).wrapping_sub(*finished)).get();
        if ahead < HALF_RANGE {
            *finished = (*finished + ahead).min(*self.posted.of(lane));
        }
        if lane == Lane::Keys {
            let done = self.finished.fsn;
            for entry in self
                .entries
                .iter_mut()
                .take_while(|entry| entry.end.fsn <= done)
            {
                if entry.span.lane == Lane::Keys && entry.span.barrier {
                    self.finished.psn = self.finished.psn.max(entry.end.psn);
                }
                if entry.end.fsn == done {
                    break;
                }
            }
        }
    }

    /// Notes that the oldest datagram has been sent, or could not be.
    #[inline]
    pub(super) fn finish_one(&mut self, outcome: ErrorCode) {
        if outcome != ErrorCode::NONE {
            let mut entries = self.entries.iter_mut();
            if let Some(entry) = entries.find(|entry| !entry.is_finished(&self.finished)) {
                entry.error = outcome;
            }
        }
        self.finished.psn = (self.finished.psn + 1).min(self.posted.psn);
    }

    /// Notes that the device has stopped at the first unfinished request of `lane`. Nothing after
    /// that one succeeds, even if it has finished.
    pub(super) fn stop(&mut self, lane: Lane, error: ErrorCode) {
        let mut entries = self.entries.iter_mut();
        let Some(failed) = entries
            .find(|entry| entry.span.lane == lane && !entry.is_finished(&self.finished))
            .filter(|entry| entry.error == ErrorCode::NONE)
        else {
            return;
        };
        failed.error = error;
        entries
            .filter(|later| later.error == ErrorCode::NONE)
            .for_each(|later| later.error = ErrorCode::FLUSHED);
        match lane {
            Lane::Packets => self.finished.fsn = self.finished.fsn.max(failed.end.fsn),
            Lane::Keys if failed.span.barrier => {
                self.finished.psn = self.finished.psn.max(failed.end.psn)
            }
            Lane::Keys => {}
        }
    }

    /// Returns the PSN to ask the device to report next.
    pub(super) fn next_arm(&mut self) -> u32 {
        let next = self.finished.psn;
        let mut entries = self.entries.iter_mut();
        let wanted = entries.find(|entry| entry.signaled && entry.end.psn > next);
        let psn = wanted.map_or(next, |entry| entry.end.psn - 1);
        low::<24>(psn.min(next + HALF_RANGE / 2)).into()
    }

    /// Retires the requests that need no completion, and returns the outcome of the next one that
    /// does. With `flush`, the device has stopped, and what it has not finished never will be.
    #[inline]
    pub(super) fn peek(&mut self, flush: bool) -> Option<ErrorCode> {
        loop {
            let entry = self.entries.front()?;
            match entry.is_finished(&self.finished) {
                _ if entry.error == ErrorCode::FLUSHED => return flush.then_some(entry.error),
                _ if entry.error != ErrorCode::NONE => return Some(entry.error),
                true if entry.signaled => return Some(ErrorCode::NONE),
                true => self.pop(),
                false => return flush.then_some(ErrorCode::FLUSHED),
            };
        }
    }

    /// Retires the request that [`Tracker::peek`] has reported on.
    #[inline]
    pub(super) fn pop(&mut self) -> Option<T> {
        let entry = self.entries.pop()?;
        // Key operations that the device never reports must not leave their lane behind.
        if entry.is_finished(&self.finished) {
            self.finished.fsn = self.finished.fsn.max(entry.end.fsn);
        }
        Some(entry.request)
    }
}

#[cfg(CONFIG_KUNIT = "y")]
mod tests;
