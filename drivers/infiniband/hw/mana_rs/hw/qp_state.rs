// SPDX-License-Identifier: GPL-2.0

//! The state of a QP. It is in the QP's sink, where an interrupt can change it.

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full},
};
use rdma::qp_attr::QpState;

pub(crate) type QpSink = rdma::wr::QpSink<SharedState>;

/// What the driver knows of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// The device has agreed to this. In the error state, it has let go of the QP's buffers.
    In(QpState),
    /// It has failed while it was ready to send, and a datagram QP may yet go on.
    Failed,
    /// It is to stop, and the device may still be using its buffers.
    Halting,
}

/// What can happen to a QP.
#[derive(Clone, Copy)]
pub(crate) enum Transition {
    /// The device has agreed to a state.
    Entered(QpState),
    /// The device has reported a failure.
    Failure,
    /// The QP goes on after one.
    Mended,
    /// The driver wants it stopped.
    Halt,
}

impl State {
    /// No [`QpState`] has these values.
    const FAILED: u32 = u32::MAX;
    const HALTING: u32 = u32::MAX - 1;

    fn after(self, transition: Transition) -> Self {
        use QpState::{Err as Error, Reset, Rts};
        match (self, transition) {
            (_, Transition::Entered(state @ (Reset | Error))) => Self::In(state),
            (Self::In(Error), _) | (Self::In(Reset), Transition::Failure | Transition::Halt) => {
                Self::In(Error)
            }
            (Self::In(_), Transition::Entered(state)) => Self::In(state),
            (Self::Failed, Transition::Mended) => Self::In(Rts),
            (Self::In(Rts), Transition::Failure) => Self::Failed,
            (Self::In(_), Transition::Failure) | (_, Transition::Halt) => Self::Halting,
            // A change that was under way does not undo a failure.
            _ => self,
        }
    }

    /// Returns what the QP's consumer is told.
    pub(crate) fn reported(self) -> QpState {
        match self {
            Self::In(state) => state,
            Self::Failed | Self::Halting => QpState::Err,
        }
    }

    /// Tells whether the device leaves the QP's rings, buffers and CQs alone.
    pub(crate) fn is_still(self) -> bool {
        matches!(self, Self::In(QpState::Reset | QpState::Err))
    }

    fn to_bits(self) -> u32 {
        match self {
            Self::In(state) => state.into(),
            Self::Failed => Self::FAILED,
            Self::Halting => Self::HALTING,
        }
    }

    #[inline]
    fn from_bits(bits: u32) -> Self {
        match bits {
            Self::FAILED => Self::Failed,
            _ => bits.try_into().map_or(Self::Halting, Self::In),
        }
    }
}

/// A [`State`] that any context can read and change.
pub(crate) struct SharedState(Atomic<u32>);

impl Default for SharedState {
    fn default() -> Self {
        Self(Atomic::new(State::In(QpState::Reset).to_bits()))
    }
}

impl SharedState {
    #[inline]
    pub(crate) fn state(&self) -> State {
        State::from_bits(self.0.load(Acquire))
    }

    /// The one way to change the state. Works in any context, and returns the new state.
    pub(crate) fn change(&self, transition: Transition) -> State {
        loop {
            let before = self.state();
            let after = before.after(transition);
            let (old, new) = (before.to_bits(), after.to_bits());
            if self.0.cmpxchg(old, new, Full).is_ok() {
                return after;
            }
        }
    }
}

/// Changes the state, and leaves what must follow to the QP's deferred work. A process flushes its
/// own queues.
pub(crate) fn change_and_defer(qp: &QpSink, transition: Transition) {
    qp.change(transition);
    if !qp.is_user() {
        qp.defer();
    }
}

#[kunit_tests(mana_rs_qp_state)]
mod tests {
    use super::{
        QpState::{Err as Error, Init, Reset, Rts},
        Transition::*,
        *,
    };

    fn after(transitions: &[Transition]) -> State {
        let qp = SharedState::default();
        transitions
            .iter()
            .fold(qp.state(), |_, &transition| qp.change(transition))
    }

    #[test]
    fn a_change_that_was_under_way_does_not_undo_a_failure() {
        assert_eq!(
            after(&[Entered(Init), Failure, Entered(Rts)]),
            State::Halting
        );
        assert_eq!(after(&[Entered(Rts), Failure, Entered(Rts)]), State::Failed);
        assert_eq!(after(&[Failure, Entered(Init)]), State::In(Error));
    }

    #[test]
    fn only_a_qp_that_the_driver_has_not_halted_is_mended() {
        assert_eq!(after(&[Entered(Rts), Failure, Mended]), State::In(Rts));
        assert_eq!(
            after(&[Entered(Rts), Failure, Halt, Mended]),
            State::Halting
        );
    }

    #[test]
    fn a_running_qp_is_still_only_once_the_device_has_agreed() {
        assert!(!after(&[Entered(Rts), Failure, Halt]).is_still());
        assert!(after(&[Entered(Rts), Halt, Entered(Error), Failure]).is_still());
        assert_eq!(
            after(&[Entered(Init), Halt, Entered(Reset)]),
            State::In(Reset)
        );
    }
}
