// SPDX-License-Identifier: GPL-2.0

//! Posting and polling for the kernel's own QPs. A process does both without the driver.
//!
//! Nothing here sleeps or allocates once a queue exists. The locks nest in this order: a CQ's table
//! of QPs, that CQ's reader, and one side of one QP.

mod connected;
mod cursor;
mod datagram;
mod fifo;
pub(crate) mod layout;
pub(crate) mod lengths;
pub(crate) mod poller;
pub(crate) mod queues;
mod receive;
mod ring;
mod send;
mod tracker;

/// What one side of a QP does with a work request.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Refusing,
    Posting,
    /// The device has stopped, so each request completes as flushed.
    Flushing,
}
