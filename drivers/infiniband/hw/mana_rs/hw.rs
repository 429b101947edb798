// SPDX-License-Identifier: GPL-2.0

//! The device's objects, each owned by a value whose drop destroys it.
//!
//! An object holds its memory and counted references to its parents. So the order of teardown
//! follows from the types, and an error path needs no code.

pub(crate) mod adapter;
pub(crate) mod caps;
pub(crate) mod channel;
pub(crate) mod cq;
mod disposal;
pub(crate) mod dm;
pub(crate) mod doorbell;
pub(crate) mod eq;
pub(crate) mod events;
pub(crate) mod fast_pages;
pub(crate) mod function;
pub(crate) mod kept;
pub(crate) mod key;
pub(crate) mod link;
pub(crate) mod memory;
mod object;
pub(crate) mod packet_queue;
pub(crate) mod pd;
pub(crate) mod qp;
pub(crate) mod qp_state;
mod region;
pub(crate) mod vport;
