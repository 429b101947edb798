// SPDX-License-Identifier: GPL-2.0

//! Seeded numbers for property tests.

/// A linear congruential generator, with the constants of Knuth's MMIX.
pub(crate) struct Random(u64);

impl Random {
    pub(crate) fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// Returns a number below `limit`, which is at most 2^32.
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0 = (self.0.wrapping_mul(6364136223846793005)).wrapping_add(1442695040888963407);
        (self.0 >> 32) as usize % limit
    }
}
