// SPDX-License-Identifier: GPL-2.0

//! The device's reasons for a failed work request, and what each means to the verbs.

use kernel::prelude::*;
use rdma::{completion::Status, event::QpEvent};

/// The value of `vendor_err` in a completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ErrorCode(pub(crate) u16);

/// All that is known about a code.
pub(crate) struct Meaning {
    pub(crate) status: Status,
    /// What the QP's owner is told if the error is on the responder's side.
    pub(crate) event: QpEvent,
    pub(crate) name: &'static str,
}

impl ErrorCode {
    pub(crate) const NONE: Self = Self(0);
    /// The driver's own codes. The device's end at 0x3ff.
    pub(crate) const UNSTATED: Self = Self(0xffe);
    pub(crate) const FLUSHED: Self = Self(0xfff);

    #[inline]
    pub(crate) fn status(self) -> Status {
        match self {
            Self::NONE => Status::Success,
            _ => self.meaning().status,
        }
    }

    #[rustfmt::skip]
    pub(crate) fn meaning(self) -> Meaning {
        use {QpEvent::{AccessViolation, Fatal, InvalidRequest}, Status as S};

        let (status, event, name) = match self.0 {
            0x003 => (S::RemoteInvalidRequest, InvalidRequest, "bad incoming request"),
            0x005 => (S::LocalLength, InvalidRequest, "bad packet length"),
            0x102 => (S::LocalLength, InvalidRequest, "message longer than the buffer"),
            0x043 => (S::RemoteAccess, AccessViolation, "rkey not valid"),
            0x083 => (S::RemoteAccess, AccessViolation, "rkey lacks the right"),
            0x0c3 => (S::RemoteAccess, AccessViolation, "address outside the rkey's range"),

            0x108 => (S::Fatal, Fatal, "receive path misused"),
            0x109 => (S::LocalQpOperation, Fatal, "malformed receive WQE"),
            0x10a => (S::Fatal, Fatal, "receive path has the wrong client"),
            0x10b => (S::LocalAccess, Fatal, "receive path has the wrong function"),
            0x10c => (S::Fatal, Fatal, "PCIe error on receiving"),
            0x10f => (S::LocalLength, Fatal, "read response of the wrong length"),
            0x111 => (S::Fatal, Fatal, "no receive WQE"),
            0x143 => (S::LocalProtection, Fatal, "receive lkey not valid"),
            0x183 => (S::LocalAccess, Fatal, "receive lkey lacks the right"),
            0x1c3 => (S::LocalProtection, Fatal, "receive buffer outside the lkey's range"),
            0x145 | 0x185 | 0x1c5 => (S::Fatal, Fatal, "receive WQE cannot be fetched"),
            0x1c7 => (S::Flushed, Fatal, "receive queue disabled while not empty"),

            0x161 => (S::RemoteOperation, Fatal, "peer found the request invalid"),
            0x162 => (S::RemoteAccess, Fatal, "peer refused access"),
            0x163 => (S::RemoteOperation, Fatal, "peer could not do the operation"),
            0x164 => (S::RnrRetriesExceeded, Fatal, "peer had no receive buffer"),
            0x1c6 => (S::RetriesExceeded, Fatal, "peer did not answer"),

            0x201 => (S::LocalQpOperation, Fatal, "corrupt send WQE"),
            0x202..=0x204 => (S::LocalProtection, Fatal, "send WQE cannot be fetched"),
            0x205 | 0x209 => (S::LocalQpOperation, Fatal, "PCIe error on sending"),
            0x206 => (S::LocalProtection, Fatal, "send lkey lacks the right"),
            0x207 => (S::LocalProtection, Fatal, "send buffer outside the lkey's range"),
            0x208 => (S::LocalProtection, Fatal, "send lkey not valid"),
            0x20a => (S::LocalQpOperation, Fatal, "send queue in the wrong state"),
            0x20b => (S::LocalQpOperation, Fatal, "send path misused"),
            0x210 | 0x211 => (S::LocalQpOperation, Fatal, "malformed send WQE"),
            0x212 => (S::Fatal, Fatal, "QP in the wrong state"),
            0x213 => (S::Fatal, Fatal, "bad NPT"),
            0x214 => (S::Fatal, Fatal, "source GID not valid"),
            0x215 => (S::LocalQpOperation, Fatal, "unsupported send WQE"),
            0x216 => (S::LocalQpOperation, Fatal, "bad message length"),
            0x217 => (S::LocalQpOperation, Fatal, "bad MTU"),
            0x218 => (S::Fatal, Fatal, "send path has the wrong function"),

            0x220 => (S::LocalProtection, Fatal, "key operation: no such key"),
            0x221 => (S::LocalProtection, Fatal, "key operation: bad index"),
            0x222 => (S::LocalProtection, Fatal, "key operation: wrong tag"),
            0x223 => (S::LocalProtection, Fatal, "key operation: wrong PD"),
            0x224 => (S::LocalProtection, Fatal, "key operation: bad rights"),
            0x225 => (S::LocalProtection, Fatal, "key operation: too many pages"),
            0x226 => (S::LocalProtection, Fatal, "key operation: pages and length disagree"),
            0x227 => (S::LocalProtection, Fatal, "key operation: not allowed"),

            0xfff => (S::Flushed, Fatal, "flushed"),
            _ => (S::General, Fatal, "unknown error"),
        };
        Meaning { status, event, name }
    }
}

#[kunit_tests(mana_rs_wire_error_code)]
mod tests {
    use super::*;

    #[test]
    fn only_code_zero_is_a_success() {
        assert_eq!(ErrorCode::NONE.status(), Status::Success);
        assert!((1..0x1000).all(|code| ErrorCode(code).status() != Status::Success));
        assert_eq!(ErrorCode(0x3ff).status(), Status::General);
        assert_eq!(ErrorCode::FLUSHED.status(), Status::Flushed);
    }

    #[test]
    fn a_responder_error_has_the_event_of_its_class() {
        let event = |code| ErrorCode(code).meaning().event;
        assert_eq!(
            [0x043, 0x083, 0x0c3].map(event),
            [QpEvent::AccessViolation; 3]
        );
        assert_eq!(
            [0x003, 0x005, 0x102].map(event),
            [QpEvent::InvalidRequest; 3]
        );
        assert_eq!([0x109, 0x143, 0x3ff].map(event), [QpEvent::Fatal; 3]);
    }
}
