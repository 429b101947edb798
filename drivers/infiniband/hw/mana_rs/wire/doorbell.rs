// SPDX-License-Identifier: GPL-2.0

//! The registers of a doorbell page, and their values: `union gdma_doorbell_entry`.

use super::{cqe::LAPS, low, QueueId};
use kernel::{bitfield, prelude::*};

pub(crate) const SEND: usize = 0x000;
pub(crate) const RECEIVE: usize = 0x400;
pub(crate) const ARM_PSN: usize = 0x408;
pub(crate) const COMPLETION: usize = 0x800;

bitfield! {
    struct Value(u64) { 63:63 arm; 63:32 position; 62:32 index; 55:32 psn; 31:24 count; 23:0 id; }
}

fn value(queue: QueueId, count: u8) -> Value {
    Value::zeroed().with_id(queue.cast()).with_count(count)
}

/// Work has been posted up to byte `position`. Only an RC receive queue has a `count` of WQEs.
pub(crate) fn work(queue: QueueId, position: u32, count: u8) -> u64 {
    value(queue, count).with_position(position).into()
}

/// Asks for a CQE once `psn` has been acknowledged.
pub(crate) fn arm_psn(read_queue: QueueId, psn: u64) -> u64 {
    value(read_queue, 1).with_psn(low::<24>(psn)).into()
}

/// A CQ of `entries` has been read up to `index`. With `arm`, asks for an interrupt for that entry.
pub(crate) fn completion(cq: QueueId, entries: u32, index: u32, arm: bool) -> u64 {
    let index = low::<31>(index.checked_rem(entries * LAPS).unwrap_or(0));
    value(cq, 0).with_index(index).with_arm(arm).into()
}

#[kunit_tests(mana_rs_wire_doorbell)]
mod tests {
    use super::*;

    #[test]
    fn values_have_their_fields_in_place() {
        assert_eq!(
            work(QueueId::new::<0x12_3456>(), 0xdead_be00, 0xff),
            0xdead_be00_ff12_3456
        );
        assert_eq!(
            arm_psn(QueueId::new::<0x105>(), 0x1ff_ffff),
            0x00ff_ffff_0100_0105
        );
        assert_eq!(
            completion(QueueId::new::<7>(), 64, 8 * 64 + 5, true),
            0x8000_0005_0000_0007
        );
        assert_eq!(
            completion(QueueId::new::<7>(), 64, 8 * 64 - 1, false),
            0x0000_01ff_0000_0007
        );
    }
}
