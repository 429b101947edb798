// SPDX-License-Identifier: GPL-2.0

//! Generated bindings to the RDMA core and to mana.ko, which the kernel's own bindings lack.
//!
//! Only the abstractions in `rust/` use this crate.

#![allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unsafe_op_in_unsafe_fn
)]

// By name, because the kernel's bindings have empty placeholders for some types that we need whole.
use kernel::bindings::{
    auxiliary_device, device, dma_pool, module, ratelimit_state, scatterlist, sg_table,
    vm_area_struct, workqueue_struct, xarray,
};

include!(concat!(env!("GENERATED"), "/bindings.rs"));
