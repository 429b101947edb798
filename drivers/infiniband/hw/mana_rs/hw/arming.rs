// SPDX-License-Identifier: GPL-2.0

//! When a CQ's completion handler is called.
//!
//! The kernel's consumers get one call for each time that they ask, so that a late interrupt for the
//! last owner of a CQ's id reaches nobody. A process arms the device directly, unseen.

use kernel::sync::atomic::{AtomicFlag, Full};

pub(crate) type CqSink = rdma::sink::CqSink<Armed>;

/// Whether a kernel consumer is waiting for a call.
pub(crate) struct Armed(AtomicFlag);

impl Default for Armed {
    fn default() -> Self {
        Self(AtomicFlag::new(false))
    }
}

impl Armed {
    /// Returns what it was before.
    pub(crate) fn set(&self, is_armed: bool) -> bool {
        self.0.xchg(is_armed, Full)
    }
}

/// Calls the handler of `cq`, if its owner is waiting for that.
pub(crate) fn notify(cq: &CqSink) {
    if cq.is_user() || cq.has_comp_handler() && cq.set(false) {
        cq.comp_handler();
    }
}
