// SPDX-License-Identifier: GPL-2.0

//! The core's pools of shared CQs.
//!
//! When no CQ of a pool has room for a consumer, `ib_cq_pool_get` adds one to each vector and looks
//! again. It asks for at most `max_cqe` entries, so it would do that for ever for a consumer that
//! needs more. Each round therefore gets CQs that are larger than the last round's, until they are
//! large enough or the driver refuses.

use core::mem::offset_of;
use kernel::{interop::list::CList, sync::SpinLockIrq, types::Opaque};
use rdma_bindings as bindings;

type Pool = CList<Opaque<bindings::ib_cq>, { offset_of!(bindings::ib_cq, pool_entry) }>;

/// Returns a number of entries that the consumer behind `cq` is known to need more than: the room
/// that its pool has on every vector. That is zero for a CQ that is not for a pool.
///
/// # Safety
///
/// `cq` is a kernel CQ that the core is making.
pub(crate) unsafe fn insufficient_room(cq: *mut bindings::ib_cq) -> u32 {
    // SAFETY: By the caller's promise. The core has set these fields.
    let (device, context, kind) = unsafe { ((*cq).device, (*cq).cq_context, (*cq).poll_ctx) };
    // The pool's own flag is set only later, but its CQs have no context.
    if !context.is_null() || kind > bindings::IB_POLL_LAST_POOL_TYPE {
        return 0;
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
    let rooms = || {
        pool.iter().map(Opaque::get).map(|cq| {
            // SAFETY: The CQ is in the pool, whose lock guards what it has in use.
            let (vector, size, used) = unsafe { ((*cq).comp_vector, (*cq).cqe, (*cq).cqe_used) };
            (vector, size.unsigned_abs().saturating_sub(used))
        })
    };
    let best = |vector| rooms().filter(|it| it.0 == vector).map(|it| it.1).max();
    (0..vectors).map(best).min().flatten().unwrap_or(0)
}
