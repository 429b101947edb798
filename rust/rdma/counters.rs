// SPDX-License-Identifier: GPL-2.0

//! The names of counters, which a device is registered with.

use crate::bindings;
use kernel::prelude::*;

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
