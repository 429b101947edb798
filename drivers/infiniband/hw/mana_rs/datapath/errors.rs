// SPDX-License-Identifier: GPL-2.0

//! The device's reasons for a failed work request, and what each means to the verbs.

use crate::wire::cqe::ErrorCode;
use kernel::{fmt, prelude::*};
use rdma::{
    sink::QpEvent,
    wc::{Wc, WcStatus},
};

/// All that is known about a code.
pub(crate) struct Meaning {
    status: WcStatus,
    /// What the QP's owner is told if the error is on the responder's side.
    pub(crate) event: QpEvent,
    name: &'static str,
}

impl ErrorCode {
    pub(crate) const NONE: Self = Self(0);
    /// The driver's own codes. The device's end at 0x3ff.
    pub(crate) const UNSTATED: Self = Self(0xffe);
    pub(crate) const FLUSHED: Self = Self(0xfff);

    #[inline]
    pub(crate) fn status(self) -> WcStatus {
        match self {
            Self::NONE => WcStatus::Success,
            _ => self.meaning().status,
        }
    }

    /// Returns `wc` with this outcome.
    #[inline]
    pub(super) fn of(self, mut wc: Wc) -> Wc {
        (wc.status, wc.vendor_err) = (self.status(), self.0.into());
        wc
    }

    #[rustfmt::skip]
    pub(crate) fn meaning(self) -> Meaning {
        use {QpEvent::{AccessErr, Fatal, ReqErr}, WcStatus as S};

        let (status, event, name) = match self.0 {
            0x003 => (S::RemInvReqErr, ReqErr, "bad incoming request"),
            0x005 => (S::LocLenErr, ReqErr, "bad packet length"),
            0x102 => (S::LocLenErr, ReqErr, "message longer than the buffer"),
            0x043 => (S::RemAccessErr, AccessErr, "rkey not valid"),
            0x083 => (S::RemAccessErr, AccessErr, "rkey lacks the right"),
            0x0c3 => (S::RemAccessErr, AccessErr, "address outside the rkey's range"),

            0x108 => (S::FatalErr, Fatal, "receive path misused"),
            0x109 => (S::LocQpOpErr, Fatal, "malformed receive WQE"),
            0x10a => (S::FatalErr, Fatal, "receive path has the wrong client"),
            0x10b => (S::LocAccessErr, Fatal, "receive path has the wrong function"),
            0x10c => (S::FatalErr, Fatal, "PCIe error on receiving"),
            0x10f => (S::LocLenErr, Fatal, "read response of the wrong length"),
            0x111 => (S::FatalErr, Fatal, "no receive WQE"),
            0x143 => (S::LocProtErr, Fatal, "receive lkey not valid"),
            0x183 => (S::LocAccessErr, Fatal, "receive lkey lacks the right"),
            0x1c3 => (S::LocProtErr, Fatal, "receive buffer outside the lkey's range"),
            0x145 | 0x185 | 0x1c5 => (S::FatalErr, Fatal, "receive WQE cannot be fetched"),
            0x1c7 => (S::WrFlushErr, Fatal, "receive queue disabled while not empty"),

            0x161 => (S::RemOpErr, Fatal, "peer found the request invalid"),
            0x162 => (S::RemAccessErr, Fatal, "peer refused access"),
            0x163 => (S::RemOpErr, Fatal, "peer could not do the operation"),
            0x164 => (S::RnrRetryExcErr, Fatal, "peer had no receive buffer"),
            0x1c6 => (S::RetryExcErr, Fatal, "peer did not answer"),

            0x201 => (S::LocQpOpErr, Fatal, "corrupt send WQE"),
            0x202..=0x204 => (S::LocProtErr, Fatal, "send WQE cannot be fetched"),
            0x205 | 0x209 => (S::LocQpOpErr, Fatal, "PCIe error on sending"),
            0x206 => (S::LocProtErr, Fatal, "send lkey lacks the right"),
            0x207 => (S::LocProtErr, Fatal, "send buffer outside the lkey's range"),
            0x208 => (S::LocProtErr, Fatal, "send lkey not valid"),
            0x20a => (S::LocQpOpErr, Fatal, "send queue in the wrong state"),
            0x20b => (S::LocQpOpErr, Fatal, "send path misused"),
            0x210 | 0x211 => (S::LocQpOpErr, Fatal, "malformed send WQE"),
            0x212 => (S::FatalErr, Fatal, "QP in the wrong state"),
            0x213 => (S::FatalErr, Fatal, "bad NPT"),
            0x214 => (S::FatalErr, Fatal, "source GID not valid"),
            0x215 => (S::LocQpOpErr, Fatal, "unsupported send WQE"),
            0x216 => (S::LocQpOpErr, Fatal, "bad message length"),
            0x217 => (S::LocQpOpErr, Fatal, "bad MTU"),
            0x218 => (S::FatalErr, Fatal, "send path has the wrong function"),

            0x220 => (S::LocProtErr, Fatal, "key operation: no such key"),
            0x221 => (S::LocProtErr, Fatal, "key operation: bad index"),
            0x222 => (S::LocProtErr, Fatal, "key operation: wrong tag"),
            0x223 => (S::LocProtErr, Fatal, "key operation: wrong PD"),
            0x224 => (S::LocProtErr, Fatal, "key operation: bad rights"),
            0x225 => (S::LocProtErr, Fatal, "key operation: too many pages"),
            0x226 => (S::LocProtErr, Fatal, "key operation: pages and length disagree"),
            0x227 => (S::LocProtErr, Fatal, "key operation: not allowed"),

            _ if self == Self::FLUSHED => (S::WrFlushErr, Fatal, "flushed"),
            _ => (S::GeneralErr, Fatal, "unknown error"),
        };
        Meaning { status, event, name }
    }
}

/// Shows the meaning and the number, for the log.
impl fmt::Display for ErrorCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_fmt(fmt!("{} ({:#x})", self.meaning().name, self.0))
    }
}

#[kunit_tests(mana_rs_errors)]
mod tests {
    use super::*;

    #[test]
    fn only_code_zero_is_a_success() {
        assert_eq!(ErrorCode::NONE.status(), WcStatus::Success);
        assert!((1..0x1000).all(|code| ErrorCode(code).status() != WcStatus::Success));
        assert_eq!(ErrorCode(0x3ff).status(), WcStatus::GeneralErr);
        assert_eq!(ErrorCode::FLUSHED.status(), WcStatus::WrFlushErr);
    }

    #[test]
    fn a_responder_error_has_the_event_of_its_class() {
        let event = |code| ErrorCode(code).meaning().event;
        assert_eq!([0x043, 0x083, 0x0c3].map(event), [QpEvent::AccessErr; 3]);
        assert_eq!([0x003, 0x005, 0x102].map(event), [QpEvent::ReqErr; 3]);
        assert_eq!([0x109, 0x143, 0x3ff].map(event), [QpEvent::Fatal; 3]);
    }
}
