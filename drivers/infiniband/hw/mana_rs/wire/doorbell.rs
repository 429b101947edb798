// SPDX-License-Identifier: GPL-2.0

//! The registers of a doorbell page, and their values.

use kernel::prelude::*;

pub(crate) const SEND: usize = 0x000;
pub(crate) const RECEIVE: usize = 0x400;
pub(crate) const ARM_PSN: usize = 0x408;
pub(crate) const COMPLETION: usize = 0x800;

fn value(queue: u32, count: u8, high: u32) -> u64 {
    u64::from(queue) | (u64::from(count) << 24) | (u64::from(high) << 32)
}

/// Work has been posted up to byte `position`. Only an RC receive queue has a `count` of WQEs.
pub(crate) fn work(queue: u32, position: u32, count: u8) -> u64 {
    value(queue, count, position)
}

/// Asks for a CQE once `psn` has been acknowledged.
pub(crate) fn arm_psn(read_queue: u32, psn: u32) -> u64 {
    value(read_queue, 1, psn & super::MASK_24)
}

/// The CQ has been read up to `index`. With `arm`, asks for an interrupt for that entry.
pub(crate) fn completion(cq: u32, entries: u32, index: u32, arm: bool) -> u64 {
    let index = index & entries.wrapping_mul(super::cqe::LAPS).wrapping_sub(1);
    value(cq, 0, index | (u32::from(arm) << 31))
}

#[kunit_tests(mana_rs_wire_doorbell)]
mod tests {
    use super::*;

    #[test]
    fn values_have_their_fields_in_place() {
        assert_eq!(work(0x12_3456, 0xdead_be00, 0xff), 0xdead_be00_ff12_3456);
        assert_eq!(arm_psn(0x105, 0x1ff_ffff), 0x00ff_ffff_0100_0105);
        assert_eq!(completion(7, 64, 8 * 64 + 5, true), 0x8000_0005_0000_0007);
        assert_eq!(completion(7, 64, 8 * 64 - 1, false), 0x0000_01ff_0000_0007);
    }
}
