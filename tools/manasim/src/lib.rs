// SPDX-License-Identifier: GPL-2.0

//! The control line of the device model: its messages, and the guest's end of it.

mod client;
mod protocol;

pub use client::Sim;
pub use protocol::*;
