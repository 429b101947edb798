// SPDX-License-Identifier: GPL-2.0

//! Taking a datagram QP through a reset of the device's QP, unseen by its consumer.
//!
//! Requests are accepted all the while. Those that have not finished go to the device again.

use super::Queues;
use crate::wire::{cqe::ErrorCode, low};
use kernel::prelude::*;

impl Queues {
    /// Tells whether only a reset will do: one has begun, or a CQ has lost entries.
    pub(crate) fn must_restart(&self) -> bool {
        let is_held = self.send.queue.lock().ring.held;
        is_held || self.send.cq.has_overrun() || self.receive.cq.has_overrun()
    }

    /// Stops telling the device of requests, as it is about to forget its place in the rings.
    pub(crate) fn hold(&self) {
        self.send.queue.lock().ring.held = true;
        self.receive.queue.lock().ring.held = true;
    }

    /// Follows the reset. Returns the PSN of the first send that is to be made again.
    ///
    /// With `lose_one`, the oldest send is not, and ends as if the network had lost it.
    pub(crate) fn follow_hidden_reset(&self, lose_one: bool) -> Result<u32> {
        self.prepare()?;
        self.disown_cqes();
        if lose_one {
            self.send.queue.lock().tracker.finish_one(ErrorCode::NONE);
            self.send.flush_soon();
        }
        Ok(low::<24>(self.send.queue.lock().tracker.finished.psn).into())
    }

    /// Ends [`Queues::hold`], for a device that starts both rings over.
    pub(crate) fn replay(&self) {
        self.receive.queue.lock().replay(&self.doorbell);
        self.send.queue.lock().replay(&self.doorbell);
    }

    /// Ends [`Queues::hold`], for a device that has kept its place.
    pub(crate) fn release(&self) {
        self.receive.queue.lock().ring.release(&self.doorbell);
        self.send.queue.lock().ring.release(&self.doorbell);
    }
}
