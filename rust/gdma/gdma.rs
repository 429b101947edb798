// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions over mana.ko, the Ethernet driver that owns a MANA PCI function.
//!
//! mana.ko runs the function's command channel and interrupts (its "GDMA" layer), and offers
//! auxiliary devices to other drivers. This crate carries commands without knowing what they mean.
//! As elsewhere in the kernel, telling a device where to write is not `unsafe`.
//!
//! C header: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h)
//!
//! # Examples
//!
//! A probe that keeps the type of the device's last error event:
//!
//! ```no_run
//! use kernel::{auxiliary, device::Bound, prelude::*, sync::{atomic::{Atomic, Relaxed}, Arc}};
//!
//! struct Last(Atomic<u32>);
//!
//! impl gdma::EventHandler for Last {
//!     fn handle(&self, event: &gdma::Event) {
//!         self.0.store(event.kind.into(), Relaxed);
//!     }
//! }
//!
//! fn probe(auxiliary: &auxiliary::Device<Bound>) -> Result<gdma::Eq> {
//!     // Both devices of a PCI function get the same one.
//!     let make = || Ok(Arc::new(Last(Atomic::new(0)), GFP_KERNEL)?);
//!     let (device, last) = gdma::Device::new(auxiliary, make)?;
//!     gdma::Eq::for_errors(&device, last)
//! }
//! ```

#![deny(clippy::multiple_unsafe_ops_per_block)]

#[allow(
    warnings,
    unsafe_op_in_unsafe_fn,
    clippy::multiple_unsafe_ops_per_block
)]
mod bindings {
    use kernel::bindings::{auxiliary_device, device, net_device};
    include!(concat!(env!("GENERATED"), "/bindings.rs"));
}

mod cq_table;
mod device;
mod doorbell;
mod eq;
mod function;
mod interrupt;
mod port;
mod reply;
mod reset;
mod trace;

pub use cq_table::{CompletionHandler, CqEntry, CqTable};
pub use device::{Device, Kind};
pub use doorbell::{KernelDoorbell, UserDoorbell};
pub use eq::Eq;
pub use interrupt::{Event, EventHandler};
pub use port::{Claim, Port};
pub use reply::ReplyBuffer;
pub use trace::{trace_event, CommandTrace};
