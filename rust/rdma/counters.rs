// SPDX-License-Identifier: GPL-2.0

//! The counters that `rdma statistic` and `hw_counters` in sysfs show.

use crate::device::{driver, Device};
use kernel::{error::from_result, prelude::*};
use rdma_bindings as bindings;

/// The name of a counter.
#[repr(transparent)]
pub struct Counter(bindings::rdma_stat_desc);

// SAFETY: It holds nothing but a pointer to a static string.
unsafe impl Sync for Counter {}

impl Counter {
    /// Names a counter.
    pub const fn new(name: &'static CStr) -> Self {
        Self(bindings::rdma_stat_desc {
            name: kernel::str::as_char_ptr_in_const_context(name),
            flags: 0,
            priv_: core::ptr::null(),
        })
    }
}

/// What a set of counters is about.
#[derive(Clone, Copy)]
pub enum Scope {
    /// The whole device.
    Device,
    /// One of its ports.
    Port,
}

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops, driver: &D) {
    if !driver.counters(Scope::Device).is_empty() {
        ops.alloc_hw_device_stats = Some(alloc_hw_device_stats::<D>);
    }
    if !driver.counters(Scope::Port).is_empty() {
        ops.alloc_hw_port_stats = Some(alloc_hw_port_stats::<D>);
    }
    ops.get_hw_stats = Some(get_hw_stats::<D>);
}

fn allocate(counters: &'static [Counter]) -> *mut bindings::rdma_hw_stats {
    let Ok(count) = counters.len().try_into() else {
        return core::ptr::null_mut();
    };
    let lifespan = bindings::RDMA_HW_STATS_DEFAULT_LIFESPAN as c_ulong;
    // SAFETY: `counters` is a static array of `count` descriptors.
    unsafe { bindings::rdma_alloc_hw_stats_struct(counters.as_ptr().cast(), count, lifespan) }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn alloc_hw_device_stats<D: Device>(
    device: *mut bindings::ib_device,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract.
    allocate(unsafe { driver::<D>(device) }.counters(Scope::Device))
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn alloc_hw_port_stats<D: Device>(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: By the core's contract.
    allocate(unsafe { driver::<D>(device) }.counters(Scope::Port))
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn get_hw_stats<D: Device>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    let scope = if port == 0 {
        Scope::Device
    } else {
        Scope::Port
    };
    // SAFETY: By the core's contract. `stats` ends in `num_counters` values, which the core has
    // locked or not yet published.
    from_result(|| unsafe {
        let count = (*stats).num_counters;
        let values = (&raw mut (*stats).value).cast();
        let values = core::slice::from_raw_parts_mut(values, count.try_into()?);
        driver::<D>(device).read_counters(scope, values)?;
        Ok(count)
    })
}
