// SPDX-License-Identifier: GPL-2.0

//! The verbs objects. Each checks its request, makes what it needs in [`crate::hw`], and answers
//! its caller.
//!
//! Everything is checked, and all memory is pinned, before the first command is sent.

mod ah;
mod context;
mod counters;
mod cq;
mod cq_pool;
pub(crate) mod device;
mod mr;
pub(crate) mod operations;
mod pd;
pub(crate) mod port;
mod qp;
mod wq;

use kernel::prelude::*;
use rdma::udata::Udata;

/// Fails with `EOPNOTSUPP` if a request has `flags` that are not `known`.
fn check_flags(flags: u32, known: u32) -> Result {
    (flags & !known == 0).then_some(()).ok_or(EOPNOTSUPP)
}

/// Serves a verb for which the ABI has neither a request nor a reply.
fn expect_empty(udata: Option<&Udata<'_>>) -> Result {
    udata.map_or(Ok(()), Udata::expect_empty)
}
