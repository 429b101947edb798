// SPDX-License-Identifier: GPL-2.0

//! Readers of bit fields and little-endian numbers.

/// Bits `low..low + width` of a word.
pub fn bits(word: u32, low: u32, width: u32) -> u32 {
    (word >> low) & ((1 << width) - 1)
}

pub fn bit(word: u32, number: u32) -> bool {
    bits(word, number, 1) == 1
}

pub fn word(bytes: &[u8], offset: usize) -> u32 {
    u32::from_le_bytes(std::array::from_fn(|n| bytes[offset + n]))
}

pub fn quad(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|n| bytes[offset + n]))
}
