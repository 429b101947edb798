// SPDX-License-Identifier: GPL-2.0

//! The verbs objects. Each checks its request, makes what it needs in [`crate::hw`], and answers
//! its caller.
//!
//! Everything is checked, and all memory is pinned, before the first command is sent.

pub(crate) mod ah;
pub(crate) mod context;
pub(crate) mod cq;
pub(crate) mod mr;
pub(crate) mod pd;
pub(crate) mod qp;
pub(crate) mod wq;

use crate::device::Mana;
use kernel::prelude::*;
use rdma::{address::Path, umem::UserPages};

type User<'a> = rdma::udata::User<'a, Mana>;

/// Pins a ring of `user`, which must start on a page of the device.
fn pin_ring(device: &Mana, user: &User<'_>, address: u64, len: u32) -> Result<UserPages> {
    let memory = user.pin(address, len.into())?;
    memory.into_pages(device.caps.attributes.page_size_cap, 0)
}

/// Refuses a path from a VLAN's address. No command carries a tag, so its traffic would leave
/// without one.
fn check_untagged(device: &Mana, path: &Path) -> Result {
    let Some(vlan) = path.vlan else { return Ok(()) };
    let channel = &device.channel;
    if channel.function.failure_log.allows(c"mana_rs: VLAN paths") {
        dev_warn!(
            channel.device,
            "RoCE cannot be tagged for VLAN {vlan}: use an address outside it\n"
        );
    }
    Err(EOPNOTSUPP)
}

/// Fails with `EOPNOTSUPP` if a request has `flags` that are not `known`.
fn check_flags(flags: u32, known: u32) -> Result {
    (flags & !known == 0).then_some(()).ok_or(EOPNOTSUPP)
}
