// SPDX-License-Identifier: GPL-2.0

//! Opcodes of WQEs, types of CQEs, and the vendor codes of errors.

use super::Counter;
use crate::keys::Denied;

/// In the word of a send WQE that has its opcode.
pub const SIGNALED: u32 = 1 << 6;

pub mod opcode {
    pub const DATAGRAM: u32 = 0;
    pub const DATAGRAM_IMMEDIATE: u32 = 1;
    pub const SEND: u32 = 2;
    pub const SEND_IMMEDIATE: u32 = 3;
    pub const SEND_INVALIDATE: u32 = 4;
    pub const WRITE: u32 = 5;
    pub const WRITE_IMMEDIATE: u32 = 6;
    pub const READ: u32 = 7;
    pub const REGISTER: u32 = 10;
    pub const INVALIDATE: u32 = 12;
}

pub mod cqe {
    /// Also reports that an unreliable send has left.
    pub const DATAGRAM: u32 = 1;
    pub const DATAGRAM_IMMEDIATE: u32 = 2;
    pub const SEND: u32 = 3;
    pub const SEND_IMMEDIATE: u32 = 4;
    pub const SEND_INVALIDATE: u32 = 5;
    pub const WRITE_IMMEDIATE: u32 = 6;
    pub const ACKNOWLEDGED: u32 = 7;
    pub const MEMORY_OPERATION: u32 = 8;
    pub const ERROR: u32 = 34;
}

pub const BAD_REQUEST: u32 = 0x003;
pub const MESSAGE_TOO_LONG: u32 = 0x102;
pub const MALFORMED_RECEIVE: u32 = 0x109;
pub const WRONG_READ_LENGTH: u32 = 0x10f;
pub const NO_RECEIVE_WQE: u32 = 0x111;
pub const INVALID_REQUEST_NAK: u32 = 0x161;
pub const ACCESS_NAK: u32 = 0x162;
pub const OPERATION_NAK: u32 = 0x163;
pub const RNR_RETRIES_EXCEEDED: u32 = 0x164;
pub const RETRIES_EXCEEDED: u32 = 0x1c6;
pub const DISABLED_WHILE_NOT_EMPTY: u32 = 0x1c7;
pub const BAD_WQE_SIZE: u32 = 0x210;
pub const BAD_WQE_FIELD: u32 = 0x211;
pub const BAD_SOURCE_GID: u32 = 0x214;
pub const UNSUPPORTED_WQE: u32 = 0x215;
pub const BAD_WQE_LENGTH: u32 = 0x216;
pub const EXCEEDS_MTU: u32 = 0x217;
pub const KEY_INDEX: u32 = 0x221;
pub const KEY_TAG: u32 = 0x222;
pub const KEY_PD: u32 = 0x223;
pub const TOO_MANY_PAGES: u32 = 0x225;
pub const PAGES_DISAGREE: u32 = 0x226;
pub const ILLEGAL_KEY_OPERATION: u32 = 0x227;

/// The next three give the code for a bad key, missing rights and a bad range, in that order.
const REMOTE_KEY: [u32; 3] = [0x043, 0x083, 0x0c3];
const RECEIVE_BUFFER: [u32; 3] = [0x143, 0x183, 0x1c3];
const SEND_BUFFER: [u32; 3] = [0x208, 0x206, 0x207];

pub fn remote_key(denied: Denied) -> u32 {
    REMOTE_KEY[denied as usize]
}

pub fn receive_buffer(denied: Denied) -> u32 {
    RECEIVE_BUFFER[denied as usize]
}

pub fn send_buffer(denied: Denied) -> u32 {
    SEND_BUFFER[denied as usize]
}

/// What the requester reports when the responder fails with `code`.
pub fn nak_for(code: u32) -> u32 {
    match code {
        BAD_REQUEST | MESSAGE_TOO_LONG => INVALID_REQUEST_NAK,
        _ if REMOTE_KEY.contains(&code) => ACCESS_NAK,
        _ => OPERATION_NAK,
    }
}

pub(super) fn counter_for(code: u32) -> Option<Counter> {
    Some(match code {
        INVALID_REQUEST_NAK => Counter::NakInvalidRequest,
        ACCESS_NAK => Counter::NakAccess,
        OPERATION_NAK => Counter::NakOperation,
        MESSAGE_TOO_LONG => Counter::ResponderLength,
        MALFORMED_RECEIVE => Counter::ResponderMalformedWqe,
        RNR_RETRIES_EXCEEDED => Counter::RnrRetriesExceeded,
        RETRIES_EXCEEDED => Counter::RetriesExceeded,
        _ if REMOTE_KEY.contains(&code) => Counter::ResponderAccess,
        _ if SEND_BUFFER.contains(&code) => Counter::RequesterProtection,
        _ => return None,
    })
}
