// SPDX-License-Identifier: GPL-2.0

//! When a CQ's completion handler may be called.

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, AtomicFlag, Full, Release},
};

/// The state of a CQ's sink.
///
/// The kernel's consumers get one call for each time that they arm, so that a late interrupt for
/// the last owner of a CQ's id reaches nobody. A process arms the device directly, unseen.
pub struct Gate {
    armed: AtomicFlag,
    /// The core arms a CQ before a call would be safe, but that is before the CQ has a QP.
    used: AtomicFlag,
}

impl Gate {
    #[inline]
    pub(crate) fn new() -> Self {
        Self {
            armed: AtomicFlag::new(false),
            used: AtomicFlag::new(false),
        }
    }

    pub(crate) fn mark_used(&self) {
        self.used.store(true, Release);
    }

    #[inline]
    pub(crate) fn arm(&self) {
        self.armed.xchg(true, Full);
    }

    pub(crate) fn pass(&self) -> bool {
        self.used.load(Acquire) && self.armed.xchg(false, Full)
    }
}

#[kunit_tests(mana_rs_gate)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_cq_gets_one_call_for_each_arming_once_it_has_a_qp() {
        let gate = Gate::new();
        gate.arm();
        assert!(!gate.pass());
        gate.mark_used();
        assert_eq!([gate.pass(), gate.pass()], [true, false]);
    }
}
