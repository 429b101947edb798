// SPDX-License-Identifier: GPL-2.0

//! The arithmetic of reading and arming a CQ.

use crate::wire::cqe::LAPS;
use kernel::prelude::*;

/// What the place of an entry holds.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Place {
    Written,
    Pending,
    /// The device has lapped the reader, so entries are lost.
    Overrun,
}

/// How far a CQ has been read, armed and announced. Indices count entries, and wrap at 2^32.
pub(super) struct Cursor {
    /// A power of two.
    pub(super) entries: u32,
    /// The first entry that has not been read.
    pub(super) head: u32,
    /// The last index that was armed, until it has been read.
    armed: Option<u32>,
    /// The index of the last doorbell. An arm may be ahead of `head`.
    rung: u32,
}

impl Cursor {
    pub(super) fn new(entries: u32) -> Self {
        Self {
            entries,
            head: entries,
            armed: None,
            rung: entries,
        }
    }

    /// Judges entry `index` by the lap that its place is tagged with.
    #[inline]
    pub(super) fn place(&self, index: u32, lap: u32) -> Place {
        match (index >> self.entries.trailing_zeros()).wrapping_sub(lap) % LAPS {
            0 => Place::Written,
            1 => Place::Pending,
            _ => Place::Overrun,
        }
    }

    /// Moves past an entry. Returns an index to ring without arming, when one is due: the device
    /// cannot tell two indices apart that are half the laps away from each other.
    #[inline]
    pub(super) fn advance(&mut self) -> Option<u32> {
        let read = self.head;
        self.head = read.wrapping_add(1);
        self.armed.take_if(|armed| *armed == read);
        if read != self.rung.wrapping_add(self.entries * (LAPS / 2) - 1) {
            return None;
        }
        self.rung = read;
        Some(read)
    }

    /// Returns the index to arm, unless the last one is still armed. No index is armed twice.
    pub(super) fn arm(&mut self, is_written: impl FnOnce(&Self, u32) -> bool) -> Option<u32> {
        let index = match self.armed {
            None => self.head,
            Some(armed) if is_written(self, armed) => armed.wrapping_add(1),
            Some(_) => return None,
        };
        self.armed = Some(index);
        self.rung = index;
        Some(index)
    }
}

#[kunit_tests(mana_rs_cq_cursor)]
mod tests {
    use super::*;
    use crate::random::Random;

    const ENTRIES: u32 = 64;

    /// The lap in the place of `index`, when the device has written everything before `produced`.
    fn lap(index: u32, produced: u32) -> u32 {
        let last = produced.wrapping_sub(1);
        let newest = last.wrapping_sub(last.wrapping_sub(index) % ENTRIES);
        newest / ENTRIES % 8
    }

    #[test]
    fn a_zeroed_ring_is_empty_and_a_lapped_one_is_overrun() {
        let cursor = Cursor::new(ENTRIES);
        assert_eq!(cursor.place(cursor.head, 0), Place::Pending);
        assert_eq!(cursor.place(cursor.head, 1), Place::Written);
        assert_eq!(cursor.place(cursor.head, 2), Place::Overrun);
    }

    #[test]
    fn entries_are_read_once_and_doorbells_advance_across_the_wrap() {
        let mut random = Random::new(4);
        let mut cursor = Cursor {
            head: u32::MAX - 1000,
            rung: u32::MAX - 1000,
            ..Cursor::new(ENTRIES)
        };
        let (mut produced, mut rung, mut last_armed) = (cursor.head, cursor.head, None);
        for step in 0..20_000 {
            let unread = produced.wrapping_sub(cursor.head);
            let place = cursor.place(cursor.head, lap(cursor.head, produced));
            assert_eq!(
                place,
                if unread > 0 {
                    Place::Written
                } else {
                    Place::Pending
                }
            );
            let doorbell = match random.below(5) {
                0 | 1 if unread < ENTRIES => {
                    produced = produced.wrapping_add(1);
                    None
                }
                2 | 3 if unread > 0 => cursor.advance(),
                // Some stretches have no arming, as with a consumer that only polls.
                4 if step / 2000 % 2 == 0 => {
                    let armed = cursor
                        .arm(|at, index| at.place(index, lap(index, produced)) == Place::Written);
                    // Either way the next entry, or one that is there already, interrupts.
                    assert!(armed.map_or(last_armed == Some(produced), |index| {
                        produced.wrapping_sub(index) <= unread && last_armed != Some(index)
                    }));
                    last_armed = armed.or(last_armed);
                    armed
                }
                _ => None,
            };
            if let Some(index) = doorbell {
                assert!(index.wrapping_sub(rung) < 4 * ENTRIES);
                rung = index;
            }
        }
        assert!(cursor.head > 1000 && cursor.head < 20_000);
    }
}
