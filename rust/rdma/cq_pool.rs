// SPDX-License-Identifier: GPL-2.0

//! The core's pools of shared CQs.
//!
//! When no CQ of a pool has room for a consumer, `ib_cq_pool_get` adds one to each vector and looks
//! again. It asks for at most `max_cqe` entries, so it would do that for ever for a consumer that
//! needs more. Each round therefore gets CQs that are larger than the last round's, until they are
//! large enough. If they cannot be had, the consumer gets a few more rounds, and then an error.

use core::mem::offset_of;
use kernel::{interop::list::CList, prelude::*, sync::SpinLockIrq, types::Opaque};
use rdma_bindings as bindings;

type Pool = CList<Opaque<bindings::ib_cq>, { offset_of!(bindings::ib_cq, pool_entry) }>;

/// A pool keeps its CQs until its device goes, and a peer can choose what its consumer asks for.
const LARGEST: u32 = 1 << 15;
/// Consumers that found a pool full at the same moment add a round each.
const SPARE_ROUNDS: usize = 4;

/// What a pool has on every vector. It is empty for a CQ that is not for a pool.
#[derive(Default)]
pub(crate) struct Stock {
    /// Entries that are free in one CQ. The consumer has most likely found them too few.
    room: u32,
    unused_cqs: usize,
}

impl Stock {
    /// Calls `create` with the number of entries that a CQ is to have, for which the core has `asked`.
    pub(crate) fn add<T>(&self, asked: u32, create: impl Fn(u32) -> Result<T>) -> Result<T> {
        let larger = match self.room {
            room if room < asked => return create(asked),
            room if room < LARGEST => create(room + 1),
            _ => Err(EINVAL),
        };
        match larger {
            Err(_) if self.unused_cqs < SPARE_ROUNDS => create(asked),
            result => result,
        }
    }
}

/// Looks at the pool that `cq` is for.
///
/// # Safety
///
/// `cq` is a kernel CQ that the core is making.
pub(crate) unsafe fn stock(cq: *mut bindings::ib_cq) -> Stock {
    // SAFETY: By the caller's promise. The core has set these fields.
    let (device, context, kind) = unsafe { ((*cq).device, (*cq).cq_context, (*cq).poll_ctx) };
    // The pool's own flag is set only later, but its CQs have no context.
    if !context.is_null() || kind > bindings::IB_POLL_LAST_POOL_TYPE {
        return Stock::default();
    }
    // SAFETY: A device that is asked for a CQ is live.
    let vectors = unsafe { (*device).num_comp_vectors }.unsigned_abs();
    // SAFETY: The function has no requirements.
    let vectors = vectors.min(unsafe { bindings::num_online_cpus() });
    // SAFETY: The device is live, and so is its lock.
    let lock = unsafe { SpinLockIrq::from_raw((&raw mut (*device).cq_pools_lock).cast()) };
    let _guard = lock.lock();
    // SAFETY: This is a list of CQs by their `pool_entry`, and its lock is held.
    let pool = unsafe { Pool::from_raw((&raw mut (*device).cq_pools[kind as usize]).cast()) };
    let on = |wanted: u32| {
        pool.iter().map(Opaque::get).filter_map(move |cq| {
            // SAFETY: The CQ is in the pool, whose lock guards what it has in use.
            let (vector, size, used) = unsafe { ((*cq).comp_vector, (*cq).cqe, (*cq).cqe_used) };
            (vector == wanted).then_some((size.unsigned_abs(), used))
        })
    };
    let room = |vector| {
        on(vector)
            .map(|(size, used)| size.saturating_sub(used))
            .max()
    };
    let unused = |vector| on(vector).filter(|&(_, used)| used == 0).count();
    Stock {
        room: (0..vectors).map(room).min().flatten().unwrap_or(0),
        unused_cqs: (0..vectors).map(unused).min().unwrap_or(0),
    }
}

#[kunit_tests(mana_rs_cq_pool)]
mod tests {
    use super::*;

    /// What a pool that asks for 2048 entries gets from a device that has CQs up to `limit`.
    fn added(room: u32, unused_cqs: usize, limit: u32) -> Result<u32> {
        let create = |entries| (entries <= limit).then_some(entries).ok_or(EPROTO);
        Stock { room, unused_cqs }.add(2048, create)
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
