// SPDX-License-Identifier: GPL-2.0

//! The device's objects, each owned by a value whose drop destroys it.
//!
//! An object holds its memory and counted references to its parents. So the order of teardown
//! follows from the types, and an error path needs no code.

pub(crate) mod adapter;
pub(crate) mod ah;
pub(crate) mod arming;
pub(crate) mod caps;
pub(crate) mod channel;
pub(crate) mod channel_state;
pub(crate) mod cq;
mod disposal;
pub(crate) mod dm;
mod dma_region;
pub(crate) mod doorbell;
pub(crate) mod eq;
mod events;
pub(crate) mod fast_pages;
pub(crate) mod function;
mod kept;
pub(crate) mod memory;
pub(crate) mod mr;
mod object;
pub(crate) mod packet_queue;
mod page_list;
pub(crate) mod pd;
pub(crate) mod qp;
pub(crate) mod qp_state;
pub(crate) mod queue_table;
pub(crate) mod vport;
