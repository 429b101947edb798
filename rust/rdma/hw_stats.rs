// SPDX-License-Identifier: GPL-2.0

//! Reading the counters that `rdma statistic` and `hw_counters` in sysfs show.

use crate::{
    bindings,
    device::{Device, Operations, Registered},
};
use kernel::{error::from_result, num::casts::u32_as_usize, prelude::*};

/// The counters that a device was [registered](crate::registration::Config) with. Port 0 stands for the device as a whole.
pub trait HwStats: Device {
    /// Fills `values`, which has a place for each counter. The reader wants at least the one at
    /// `index`.
    fn get_hw_stats(&self, port: u32, index: usize, values: &mut [u64]) -> Result;
}

impl<D: HwStats> Operations<D> {
    /// Adds counters.
    pub fn with_hw_stats(&mut self) -> &mut Self {
        self.0.alloc_hw_device_stats = Some(Self::alloc_hw_device_stats);
        self.0.alloc_hw_port_stats = Some(Self::alloc_hw_port_stats);
        self.0.get_hw_stats = Some(Self::get_hw_stats);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn alloc_hw_device_stats(
        device: *mut bindings::ib_device,
    ) -> *mut bindings::rdma_hw_stats {
        // SAFETY: By the core's contract.
        unsafe { Self::alloc_hw_port_stats(device, 0) }
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn alloc_hw_port_stats(
        device: *mut bindings::ib_device,
        port: u32,
    ) -> *mut bindings::rdma_hw_stats {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::from_raw(device) };
        let counters = device.counters[usize::from(port != 0)];
        let count = counters.len().try_into().unwrap_or(0);
        let lifespan = u32_as_usize(bindings::RDMA_HW_STATS_DEFAULT_LIFESPAN);
        // SAFETY: `counters` is a static array of at least `count` descriptors.
        unsafe { bindings::rdma_alloc_hw_stats_struct(counters.as_ptr().cast(), count, lifespan) }
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn get_hw_stats(
        device: *mut bindings::ib_device,
        stats: *mut bindings::rdma_hw_stats,
        port: u32,
        index: c_int,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::from_raw(device) };
        // SAFETY: By the core's contract. The number never changes.
        let count = unsafe { (*stats).num_counters };
        // SAFETY: By the core's contract.
        let values = unsafe { &raw mut (*stats).value }.cast();
        from_result(|| {
            // SAFETY: `stats` ends in `count` values, which the core has locked or not yet published.
            let values = unsafe { core::slice::from_raw_parts_mut(values, count.try_into()?) };
            device.get_hw_stats(port, index.try_into()?, values)?;
            Ok(count)
        })
    }
}
