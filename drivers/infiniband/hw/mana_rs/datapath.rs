// SPDX-License-Identifier: GPL-2.0

//! Posting and polling for the kernel's own QPs. A process does both without the driver.
//!
//! Nothing here sleeps or allocates once a queue exists. The locks nest in this order: a CQ's
//! reader, that CQ's table of QPs, and one side of one QP. A QP's two sides are the one that sends
//! and the one that receives. Each reads the QP's state under its lock.

mod connected;
mod cursor;
mod datagram;
pub(crate) mod errors;
mod fifo;
pub(crate) mod layout;
pub(crate) mod lengths;
pub(crate) mod poller;
mod posted;
pub(crate) mod queues;
mod receive;
mod ring;
mod send;
mod tracker;

use crate::hw::qp_state::State;
use rdma::qp_attr::QpState;

/// What one side of a QP does with a work request. It follows from the QP's state.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Refusing,
    Posting,
    /// The device is to stop, so each request waits for the flush.
    Holding,
    /// The device has stopped, so each request completes as flushed.
    Flushing,
}

impl Mode {
    #[inline]
    fn of_receives(state: State) -> Self {
        match state {
            State::In(QpState::Reset) => Self::Refusing,
            State::In(QpState::Err) => Self::Flushing,
            State::Halting => Self::Holding,
            State::In(_) | State::Failed => Self::Posting,
        }
    }

    #[inline]
    fn of_sends(state: State) -> Self {
        match state {
            State::In(QpState::Init | QpState::Rtr) => Self::Refusing,
            _ => Self::of_receives(state),
        }
    }
}
