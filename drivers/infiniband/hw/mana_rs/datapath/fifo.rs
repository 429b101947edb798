// SPDX-License-Identifier: GPL-2.0

//! A queue of fixed capacity.

use kernel::{num::casts::u32_as_usize, prelude::*};

/// Holds items in the order of their arrival, and never allocates once it is made.
pub(super) struct Fifo<T> {
    places: KVVec<Option<T>>,
    first: usize,
    len: usize,
}

impl<T> Fifo<T> {
    pub(super) fn new(capacity: u32) -> Result<Self> {
        let mut places = KVVec::with_capacity(u32_as_usize(capacity), GFP_KERNEL)?;
        for _ in 0..capacity {
            places.push(None, GFP_KERNEL)?;
        }
        Ok(Self {
            places,
            first: 0,
            len: 0,
        })
    }

    pub(super) fn is_full(&self) -> bool {
        self.len == self.places.len()
    }

    /// Returns the place of the item at `index`, which is at most the capacity.
    fn place(&self, index: usize) -> usize {
        let place = self.first + index;
        place.checked_sub(self.places.len()).unwrap_or(place)
    }

    /// Adds `item`, which is lost if the queue is full.
    pub(super) fn push(&mut self, item: T) {
        if !self.is_full() {
            let place = self.place(self.len);
            self.places[place] = Some(item);
            self.len += 1;
        }
    }

    pub(super) fn front(&self) -> Option<&T> {
        self.places.get(self.first)?.as_ref()
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        let item = self.places.get_mut(self.first)?.take()?;
        self.first = self.place(1);
        self.len -= 1;
        Some(item)
    }

    /// Returns the items from the oldest on.
    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let (newer, older) = self.places.split_at_mut(self.first);
        Iterator::chain(older.iter_mut(), newer).map_while(Option::as_mut)
    }

    pub(super) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

#[kunit_tests(mana_rs_fifo)]
mod tests {
    use super::*;
    use crate::random::Random;

    #[test]
    fn items_keep_their_order_across_the_wrap() -> Result {
        let mut random = Random::new(3);
        for capacity in [0, 1, 3, 16] {
            let mut fifo = Fifo::new(capacity)?;
            let (mut pushed, mut popped) = (0, 0);
            for _ in 0..500 {
                assert_eq!(fifo.is_full(), pushed - popped == capacity);
                assert!(fifo.iter_mut().map(|item| *item).eq(popped..pushed));
                if random.below(2) == 0 && !fifo.is_full() {
                    fifo.push(pushed);
                    pushed += 1;
                } else {
                    assert_eq!(fifo.pop(), (popped < pushed).then_some(popped));
                    popped = pushed.min(popped + 1);
                }
            }
        }
        Ok(())
    }
}
