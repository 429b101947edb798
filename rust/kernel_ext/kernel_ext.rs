// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks and this module needs. Nothing here is particular to RDMA.

pub mod dma;
pub mod memory;
pub mod net;
pub mod ratelimit;
pub mod task;
pub mod xarray;

use core::mem::ManuallyDrop;
use kernel::{
    bindings,
    device::{Bound, Device},
    prelude::*,
};

/// An owned proof that a device is bound, for what cannot borrow from the device's probe.
///
/// # Safety
///
/// [`BoundDevice::bound`] always returns the same device, which stays bound while `self` lives.
pub unsafe trait BoundDevice: Send + Sync + 'static {
    /// Returns the device.
    fn bound(&self) -> &Device<Bound>;
}

/// Returns the `struct device` that `device` wraps.
#[inline]
pub fn raw_device(device: &Device) -> *mut bindings::device {
    // CAST: `Device` is a transparent wrapper of `Opaque<bindings::device>`.
    core::ptr::from_ref(device).cast_mut().cast()
}

/// Keeps `value` for ever, and tells kmemleak that this is meant.
pub fn leak<T>(value: T) {
    if let Ok(kept) = KBox::new(ManuallyDrop::new(value), GFP_KERNEL) {
        // SAFETY: The function only looks the pointer up.
        unsafe { rdma_bindings::kmemleak_not_leak(KBox::into_raw(kept).cast()) };
    }
}
