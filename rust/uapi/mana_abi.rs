// SPDX-License-Identifier: GPL-2.0

//! The MANA user ABI, generated from `include/uapi/rdma/mana-abi.h`.

#![allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#![allow(missing_docs, non_camel_case_types)]

use zerocopy_derive::{FromBytes, Immutable, IntoBytes};

include!(concat!(env!("GENERATED"), "/abi.rs"));

// The size, alignment and field offsets that the kernel's own header gives each type.
include!(concat!(env!("GENERATED"), "/layout.rs"));
