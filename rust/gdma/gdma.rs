// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions over mana.ko, the Ethernet driver that owns a MANA PCI function.
//!
//! mana.ko runs the function's command channel and interrupts (its "GDMA" layer), and offers
//! auxiliary devices to other drivers. This crate carries commands without knowing what they mean.
//! As elsewhere in the kernel, telling a device where to write is not `unsafe`.
//!
//! C header: [`include/net/mana/gdma.h`](srctree/include/net/mana/gdma.h)

mod bus;
mod cq_table;
mod device;
mod doorbell;
mod eq;
mod interrupt;
mod port;
mod reply;
mod reset;
mod trace;

pub use bus::{Driver, Registration};
pub use cq_table::{CompletionHandler, CqSlot, CqTable};
pub use device::{Device, Kind};
pub use doorbell::{Doorbell, UserDoorbell};
pub use eq::Eq;
pub use interrupt::{Event, EventHandler};
pub use port::{Claim, Port};
pub use reply::ReplyBuffer;
pub use trace::{trace_event, CommandTrace};
