// SPDX-License-Identifier: GPL-2.0

//! A look at the core's pools of shared CQs.
//!
//! When no CQ of a pool has room for a consumer, `ib_cq_pool_get` adds one to each vector and looks
//! again. It asks for at most `max_cqe` entries, so it would do that for ever for a consumer that
//! needs more. With this, a driver can tell that it is happening.

use crate::{bindings, object::device_of};
use core::mem::offset_of;
use kernel::{interop::list::CList, num::casts::u32_as_usize, sync::SpinLockIrq, types::Opaque};

type Pool = CList<Opaque<bindings::ib_cq>, { offset_of!(bindings::ib_cq, pool_entry) }>;

/// What a pool has on every vector.
#[derive(Clone, Copy, Default)]
pub struct PoolStock {
    /// Entries that are free in one CQ.
    pub room: u32,
    /// CQs that no consumer uses.
    pub unused_cqs: usize,
}

/// Looks at the pool that `cq` is for, if it is for one.
///
/// # Safety
///
/// `cq` is a kernel CQ that the core is making.
pub(crate) unsafe fn stock(cq: &bindings::ib_cq) -> Option<PoolStock> {
    // The pool's own flag is set only later, but its CQs have no context.
    if !cq.cq_context.is_null() || cq.poll_ctx > bindings::IB_POLL_LAST_POOL_TYPE {
        return None;
    }
    // SAFETY: By the caller's promise.
    let device = unsafe { device_of(cq) };
    // SAFETY: A device that is asked for a CQ is live.
    let vectors = unsafe { (*device).num_comp_vectors }.unsigned_abs();
    // SAFETY: As above.
    let lock = unsafe { &raw mut (*device).cq_pools_lock };
    // SAFETY: As above.
    let pool = unsafe { &raw mut (*device).cq_pools[u32_as_usize(cq.poll_ctx)] };
    // SAFETY: The function has no requirements.
    let vectors = 0..vectors.min(unsafe { bindings::num_online_cpus() });
    // SAFETY: The lock is initialised, and lives as long as the device.
    let _guard = unsafe { SpinLockIrq::from_raw(lock.cast()) }.lock();
    // SAFETY: This is a list of CQs by their `pool_entry`, and its lock is held.
    let pool = unsafe { Pool::from_raw(pool.cast()) };
    let on_vector = |vector| {
        let mut stock = PoolStock::default();
        // SAFETY: Each CQ in the pool is live, and its vector never changes.
        let is_here = |&cq: &*mut bindings::ib_cq| unsafe { (*cq).comp_vector } == vector;
        for cq in pool.iter().map(Opaque::get).filter(is_here) {
            // SAFETY: As above, and the pool's lock guards this field.
            let used = unsafe { (*cq).cqe_used };
            // SAFETY: As above.
            let size = unsafe { (*cq).cqe }.unsigned_abs();
            stock.room = stock.room.max(size.saturating_sub(used));
            stock.unused_cqs += usize::from(used == 0);
        }
        stock
    };
    vectors.map(on_vector).reduce(|one, other| PoolStock {
        room: one.room.min(other.room),
        unused_cqs: one.unused_cqs.min(other.unused_cqs),
    })
}
