// SPDX-License-Identifier: GPL-2.0

//! The commands of `/dev/kverbs_test`. The tests in user space compile this file too.
//!
//! Each is an ioctl whose argument the module reads, and then writes back with the results. CQs and
//! QPs are named by the index that creating them gave.

use super::records::{Calls, Change, Mapping, Pieces, Posted, Shape};

/// The argument of one ioctl.
pub(crate) trait Command {
    const NUMBER: u32;
}

macro_rules! commands {
    ($($(#[$doc:meta])* $number:literal => $name:ident { $($field:ident: $type:ty),* $(,)? })*) => {$(
        super::records! {
            $(#[$doc])*
            pub(crate) struct $name { $(pub(crate) $field: $type),* }
        }

        impl Command for $name {
            const NUMBER: u32 = ((b'v' as u32) << 8) | $number;
        }
    )*};
}

/// As a `poll_context`, leaves polling to [`Poll`].
pub(crate) const POLLED_BY_HAND: u32 = u32::MAX;

commands! {
    /// Gives the file its domain, on the device with an IPv4 address. It comes first.
    0 => Open { address: [u8; 4], max_fast_pages: u32 }
    /// Fills a part of the buffer from `user`, or copies it there.
    1 => Transfer { user: u64, offset: u32, length: u32, fill: u64 }
    2 => CreateCq { entries: u32, vector: u32, poll_context: u32, cq: u32 }
    3 => CreateQp { send_cq: u32, receive_cq: u32, shape: Shape, qp: u32, number: u32 }
    /// Reports the calls just before the verb, and just after it.
    4 => Destroy { object: u32, before: Calls, after: Calls }
    /// Works on a destroyed object too.
    5 => Observe { object: u32, calls: Calls }
    6 => Stall { object: u32, milliseconds: u32 }
    7 => Modify { qp: u32, change: Change }
    8 => Query { qp: u32, state: u32 }
    9 => Drain { qp: u32 }
    10 => AddRegion { qp: u32, pages: u32, region: u32, key: u32 }
    11 => Map { qp: u32, region: u32, pieces: Pieces, page_size: u64, mapping: Mapping }
    /// Posts the `count` requests at `requests` as one chain.
    12 => Post { requests: u64, qp: u32, count: u32, receive: u64, posted: Posted }
    /// Polls `times` times with `room` entries each, and puts `count` of them at `completions`.
    13 => Poll { completions: u64, nanoseconds: u64, cq: u32, room: u32, times: u32, count: u32 }
    14 => Arm { cq: u32, missed: u32 }
}
