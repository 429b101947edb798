// SPDX-License-Identifier: GPL-2.0

//! A request of a send queue, before and after it is written to a ring.

use super::tracker::{Lane, Span};
use crate::hw::{ah::Ah, mr::Mr};
use rdma::wc::WcOpcode;

pub(super) type SendWr<'a> = rdma::wr::SendWr<'a, Ah, Mr>;

/// What is kept of a request until it completes.
#[derive(Clone, Copy)]
pub(super) struct Posted {
    pub(super) span: Span,
    pub(super) opcode: WcOpcode,
    /// The length that its completion reports.
    pub(super) len: u32,
    /// Where its entry starts.
    pub(super) position: u32,
}

impl Posted {
    /// Returns a send of one packet.
    pub(super) fn at(position: u32) -> Self {
        let (lane, numbers, barrier) = (Lane::Packets, 1, false);
        Self {
            span: Span {
                lane,
                numbers,
                barrier,
            },
            opcode: WcOpcode::Send,
            len: 0,
            position,
        }
    }
}
