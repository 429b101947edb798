// SPDX-License-Identifier: GPL-2.0

//! What the `kernel` crate lacks and this module needs. Nothing here is particular to RDMA.

#![deny(clippy::multiple_unsafe_ops_per_block)]

#[allow(
    warnings,
    unsafe_op_in_unsafe_fn,
    clippy::multiple_unsafe_ops_per_block
)]
mod bindings {
    pub use kernel::bindings::*;
    include!(concat!(env!("GENERATED"), "/bindings.rs"));
}

pub mod device;
pub mod dma;
pub mod memory;
pub mod net;
pub mod ratelimit;
pub mod work;
pub mod xarray;
