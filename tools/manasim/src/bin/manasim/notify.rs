// SPDX-License-Identifier: GPL-2.0

//! The rings that the device writes: CQs and EQs.

use crate::channel::CHANNEL;
use crate::function::Core;
use crate::memory::{Memory, Region};
use manasim::Event;
use std::collections::VecDeque;
use std::io::Write;

pub const VECTORS: u32 = 33;
pub const CQE_SIZE: u64 = 64;
pub const EQE_SIZE: u64 = 16;
/// Owner bits count laps modulo this.
const LAPS: u64 = 8;

/// The queue that a CQE is about.
#[derive(Clone, Copy)]
pub enum Origin {
    Send(u32),
    Receive(u32),
}

struct Ring {
    region: Region,
    entries: u64,
    /// Starts at `entries`, since the first lap is 1.
    producer: u64,
}

impl Ring {
    fn new(region: Region, entry_size: u64) -> Self {
        let entries = region.length / entry_size;
        Self {
            region,
            entries,
            producer: entries,
        }
    }

    fn push(&mut self, memory: &Memory, body: &[u32], last: u32) {
        let start = self.producer % self.entries * 4 * (body.len() as u64 + 1);
        let owner = (self.producer / self.entries % LAPS) as u32;
        self.region
            .write_entry(memory, start, body, last | (owner << 29));
        self.producer += 1;
    }

    /// How many entries lie between a doorbell's index and the producer; none if it is ahead.
    fn unread(&self, index: u32) -> u64 {
        let period = LAPS * self.entries;
        let behind = (self.producer + period - u64::from(index) % period) % period;
        if behind <= period / 2 { behind } else { 0 }
    }
}

pub struct Cq {
    ring: Ring,
    pub eq: Option<u32>,
    pub doorbell: u32,
    pub armed: bool,
    pub is_roce: bool,
}

impl Cq {
    pub fn new(region: Region, eq: Option<u32>, doorbell: u32) -> Self {
        Self {
            ring: Ring::new(region, CQE_SIZE),
            eq,
            doorbell,
            armed: false,
            is_roce: false,
        }
    }
}

pub struct Eq {
    ring: Ring,
    vector: u32,
    pub doorbell: u32,
    armed: bool,
    unread: u64,
    /// Events for which the ring has no room yet.
    backlog: VecDeque<Event>,
    /// Completion events have been left out since the last throttle event was queued.
    throttled: bool,
}

impl Eq {
    pub fn new(region: Region, vector: u32, doorbell: u32) -> Self {
        Self {
            ring: Ring::new(region, EQE_SIZE),
            vector,
            doorbell,
            armed: true,
            unread: 0,
            backlog: VecDeque::new(),
            throttled: false,
        }
    }

    pub fn pending(&self) -> u64 {
        self.unread + self.backlog.len() as u64 + u64::from(self.throttled)
    }

    /// Queues the one event that stands for all those left out.
    fn end_throttling(&mut self) {
        if std::mem::take(&mut self.throttled) {
            self.backlog.push_back(Event::throttle(0));
        }
    }
}

impl Core {
    /// Writes a CQE that starts with `words`. The device cannot see whether there is room for it.
    pub fn complete(&mut self, id: u32, origin: Origin, words: &[u32]) {
        let Some(cq) = self.cqs.get_mut(&id) else {
            return;
        };
        let mut body = [0; 15];
        body[..words.len()].copy_from_slice(words);
        let last = match origin {
            Origin::Send(queue) => queue | (1 << 24),
            Origin::Receive(queue) => queue,
        };
        cq.ring.push(&self.memory, &body, last);
        if cq.armed {
            self.announce(id);
        }
    }

    /// Asks for an event as soon as the CQ has an entry at or past `index`, or gains any entry.
    pub fn arm_cq(&mut self, id: u32, index: u32) {
        if let Some(cq) = self.cqs.get_mut(&id) {
            cq.armed = true;
            if cq.ring.unread(index) > 0 {
                self.announce(id);
            }
        }
    }

    /// Leaves every entry of a CQ a lap or more ahead of its reader.
    pub fn overrun(&mut self, id: u32) {
        if let Some(Cq { ring, .. }) = self.cqs.get_mut(&id) {
            ring.producer += ring.entries;
            (0..ring.entries).for_each(|_| ring.push(&self.memory, &[0; 15], 0));
            self.announce(id);
        }
    }

    fn announce(&mut self, id: u32) {
        let eq = self.cqs.get_mut(&id).and_then(|cq| {
            cq.armed = false;
            cq.eq
                .filter(|_| !(cq.is_roce && self.settings.loses_interrupts))
        });
        let Some((eq_id, eq)) = eq.and_then(|eq| Some((eq, self.eqs.get_mut(&eq)?))) else {
            return;
        };
        if eq_id == CHANNEL || eq.unread < self.settings.eq_throttle_at.min(eq.ring.entries) {
            return self.raise(eq_id, [Event::completion(id)]);
        }
        self.stats.throttled += 1;
        eq.throttled = true;
        // Otherwise the guest's next doorbell ends it, so one event stands for a whole burst.
        if eq.unread == 0 {
            eq.end_throttling();
            self.raise(eq_id, []);
        }
    }

    pub fn raise(&mut self, id: u32, events: impl IntoIterator<Item = Event>) {
        let Some(eq) = self.eqs.get_mut(&id) else {
            return;
        };
        eq.backlog.extend(events);
        while eq.unread < eq.ring.entries {
            let Some(Event(kind, words)) = eq.backlog.pop_front() else {
                break;
            };
            // The device never names a CQ after it has reported it destroyed.
            let exists = |cq| self.cqs.get(&cq).is_some_and(|cq| cq.eq == Some(id));
            if kind != Event::COMPLETION || exists(words[0] & 0xff_ffff) {
                let words = if kind == Event::THROTTLE {
                    [0; 3]
                } else {
                    words
                };
                eq.ring.push(&self.memory, &words, kind.into());
                eq.unread += 1;
            }
        }
        if eq.armed && eq.unread > 0 {
            eq.armed = false;
            if let Some(mut vector) = self.vectors.get(&eq.vector) {
                vector.write_all(&1u64.to_ne_bytes()).expect("an eventfd");
            }
        }
    }

    /// The guest has read an EQ up to `index`.
    pub fn acknowledge(&mut self, id: u32, index: u32, arm: bool) {
        if let Some(eq) = self.eqs.get_mut(&id) {
            eq.unread = eq.ring.unread(index);
            eq.armed |= arm;
            eq.end_throttling();
            self.raise(id, []);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fields::word;

    /// CQ 7, of 64 entries at 0x2000, reports to EQ 1, of 256 entries at 0x1000.
    fn core() -> Core {
        let mut core = Core {
            memory: Memory::anonymous(),
            ..Core::default()
        };
        core.eqs.insert(1, Eq::new(Region::page(0x1000), 0, 0));
        core.cqs
            .insert(7, Cq::new(Region::page(0x2000), Some(1), 0));
        core
    }

    fn word_at(core: &Core, address: u64) -> u32 {
        let mut bytes = [0; 4];
        core.memory.read(address, &mut bytes);
        word(&bytes, 0)
    }

    #[test]
    fn owner_bits_start_at_one_and_wrap() {
        let mut core = core();
        for lap in [1, 2, 3, 4, 5, 6, 7, 0, 1] {
            (0..64).for_each(|_| core.complete(7, Origin::Send(12), &[]));
            assert_eq!(word_at(&core, 0x2ffc), (lap << 29) | (1 << 24) | 12);
        }
    }

    #[test]
    fn an_arm_fires_once_whether_behind_or_ahead() {
        let mut core = core();
        let mut events_after = |arm: Option<u32>| {
            match arm {
                Some(index) => core.arm_cq(7, index),
                None => core.complete(7, Origin::Receive(4), &[]),
            }
            core.eqs[&1].pending()
        };
        assert_eq!(events_after(None), 0);
        assert_eq!(events_after(Some(64)), 1);
        assert_eq!(events_after(None), 1);
        assert_eq!(events_after(Some(68)), 1);
        assert_eq!(events_after(None), 2);
    }

    #[test]
    fn a_full_eq_holds_events_back_in_order() {
        let mut core = core();
        core.raise(1, (0..300).map(Event::qp_fatal));
        assert_eq!((word_at(&core, 0x1000), core.eqs[&1].pending()), (0, 300));
        core.acknowledge(1, 256 + 1, true);
        assert_eq!((word_at(&core, 0x1000), word_at(&core, 0x1010)), (256, 1));
        assert_eq!(word_at(&core, 0x100c), (2 << 29) | 176);
        assert_eq!(core.eqs[&1].pending(), 299);
    }

    /// The type and word 0 of each of the EQ's first entries.
    fn events<const N: usize>(core: &Core) -> [(u8, u32); N] {
        let at = |n, offset| word_at(core, 0x1000 + 16 * n as u64 + offset);
        std::array::from_fn(|n| (at(n, 12) as u8, at(n, 0)))
    }

    fn complete_armed(core: &mut Core) {
        core.cqs.get_mut(&7).unwrap().armed = true;
        core.complete(7, Origin::Receive(4), &[]);
        assert!(!core.cqs[&7].armed);
    }

    #[test]
    fn a_throttle_event_follows_the_last_completion_that_it_replaces() {
        let mut core = core();
        core.settings.eq_throttle_at = 2;
        (0..5).for_each(|_| complete_armed(&mut core));
        core.acknowledge(1, 256 + 1, true);
        assert_eq!(events(&core), [(3, 7), (3, 7), (4, 0), (0, 0)]);
        complete_armed(&mut core);
        core.acknowledge(1, 256 + 3, true);
        complete_armed(&mut core);
        assert_eq!(events::<6>(&core)[3..], [(4, 0), (3, 7), (0, 0)]);
        assert_eq!(core.stats.throttled, 4);
    }

    #[test]
    fn neither_the_channel_nor_an_injected_event_is_throttled() {
        let mut core = core();
        core.settings.eq_throttle_at = 0;
        complete_armed(&mut core);
        core.raise(1, [Event::completion(7), Event::throttle(7)]);
        assert_eq!(events(&core), [(4, 0), (3, 7), (4, 0)]);

        core.eqs
            .insert(CHANNEL, Eq::new(Region::page(0x1000), 0, 0));
        core.cqs.get_mut(&7).unwrap().eq = Some(CHANNEL);
        complete_armed(&mut core);
        assert_eq!((events(&core), core.stats.throttled), ([(3, 7)], 1));
    }
}
