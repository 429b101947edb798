// SPDX-License-Identifier: GPL-2.0

//! The size of a CQ for one of the core's pools.
//!
//! A pool would add CQs for ever for a consumer that needs more than `max_cqe` entries. So each round
//! gets CQs that are larger than the last round's, until they are large enough. If they cannot be
//! had, the consumer gets a few more rounds, and then an error.

use kernel::prelude::*;
use rdma::cq_pool::PoolStock;

/// A pool keeps its CQs until its device goes, and a peer can choose what its consumer asks for.
const LARGEST: u32 = 32768;
/// Consumers that found a pool full at the same moment add a round each.
const SPARE_ROUNDS: usize = 4;

/// Calls `create` with the number of entries for a CQ, of which the core has `asked`. The consumer
/// has most likely found the room in `stock` too little.
pub(super) fn grow<T>(
    stock: PoolStock,
    asked: u32,
    create: impl Fn(u32) -> Result<T>,
) -> Result<T> {
    let larger = match stock.room {
        room if room < asked => return create(asked),
        room if room < LARGEST => create(room + 1),
        _ => Err(EINVAL),
    };
    match larger {
        Err(_) if stock.unused_cqs < SPARE_ROUNDS => create(asked),
        result => result,
    }
}

#[kunit_tests(mana_rs_cq_pool)]
mod tests {
    use super::*;

    /// What a pool that asks for 2048 entries gets from a device that has CQs up to `limit`.
    fn added(room: u32, unused_cqs: usize, limit: u32) -> Result<u32> {
        let create = |entries| (entries <= limit).then_some(entries).ok_or(EPROTO);
        grow(PoolStock { room, unused_cqs }, 2048, create)
    }

    #[test]
    fn a_cq_is_larger_than_the_room_that_was_too_little() {
        assert_eq!(added(2047, 0, u32::MAX), Ok(2048));
        assert_eq!(added(2048, 1, u32::MAX), Ok(2049));
    }

    #[test]
    fn a_consumer_that_came_second_is_served_and_one_that_loops_is_not() {
        assert_eq!(added(2048, 1, 2048), Ok(2048));
        assert_eq!(added(2048, 4, 2048), Err(EPROTO));
        assert_eq!(added(1 << 15, 4, u32::MAX), Err(EINVAL));
    }
}
