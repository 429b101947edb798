// SPDX-License-Identifier: GPL-2.0

//! The state of a QP. It is in the QP's sink, where an interrupt can change it.

use kernel::{
    prelude::*,
    sync::atomic::{Acquire, Atomic, Full},
};
use rdma::qp_attr::QpState;

pub(crate) type QpSink = rdma::event::QpSink<SharedState>;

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
pub(crate) enum Event {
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
    const FAILED: u32 = 1 << 8;
    const HALTING: u32 = 2 << 8;

    fn after(self, event: Event) -> Self {
        use QpState::{Error, ReadyToSend, Reset};
        match (self, event) {
            (_, Event::Entered(state @ (Reset | Error))) => Self::In(state),
            (Self::In(Error), _) | (Self::In(Reset), Event::Failure | Event::Halt) => {
                Self::In(Error)
            }
            (Self::In(_), Event::Entered(state)) => Self::In(state),
            (Self::Failed, Event::Mended) => Self::In(ReadyToSend),
            (Self::In(ReadyToSend), Event::Failure) => Self::Failed,
            (Self::In(_), Event::Failure) | (_, Event::Halt) => Self::Halting,
            // A change that was under way does not undo a failure.
            _ => self,
        }
    }

    /// Returns what the QP's consumer is told.
    pub(crate) fn reported(self) -> QpState {
        match self {
            Self::In(state) => state,
            Self::Failed | Self::Halting => QpState::Error,
        }
    }

    /// Tells whether the device leaves the QP's rings, buffers and CQs alone.
    pub(crate) fn is_still(self) -> bool {
        matches!(self, Self::In(QpState::Reset | QpState::Error))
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
    pub(crate) fn change(&self, event: Event) -> State {
        loop {
            let before = self.state();
            let after = before.after(event);
            if self
                .0
                .cmpxchg(before.to_bits(), after.to_bits(), Full)
                .is_ok()
            {
                return after;
            }
        }
    }
}

/// Changes the state, and leaves what must follow to the QP's deferred work.
pub(crate) fn report(qp: &QpSink, event: Event) {
    qp.change(event);
    qp.defer();
}

#[kunit_tests(mana_rs_qp_state)]
mod tests {
    use super::{Event::*, QpState::*, *};

    fn after(events: &[Event]) -> State {
        let qp = SharedState::default();
        events.iter().fold(qp.state(), |_, &event| qp.change(event))
    }

    #[test]
    fn a_change_that_was_under_way_does_not_undo_a_failure() {
        assert_eq!(
            after(&[Entered(Init), Failure, Entered(ReadyToSend)]),
            State::Halting
        );
        assert_eq!(
            after(&[Entered(ReadyToSend), Failure, Entered(ReadyToSend)]),
            State::Failed
        );
        assert_eq!(after(&[Failure, Entered(Init)]), State::In(Error));
    }

    #[test]
    fn only_a_qp_that_the_driver_has_not_halted_is_mended() {
        assert_eq!(
            after(&[Entered(ReadyToSend), Failure, Mended]),
            State::In(ReadyToSend)
        );
        assert_eq!(
            after(&[Entered(ReadyToSend), Failure, Halt, Mended]),
            State::Halting
        );
    }

    #[test]
    fn a_running_qp_is_still_only_once_the_device_has_agreed() {
        assert!(!after(&[Entered(ReadyToSend), Failure, Halt]).is_still());
        assert!(after(&[Entered(ReadyToSend), Halt, Entered(Error), Failure]).is_still());
        assert_eq!(
            after(&[Entered(Init), Halt, Entered(Reset)]),
            State::In(Reset)
        );
    }
}
