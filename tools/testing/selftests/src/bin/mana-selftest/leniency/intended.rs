// SPDX-License-Identifier: GPL-2.0

//! The calls that C and the device accept, and that the Rust driver refuses on purpose.

use super::request::Request::{self, *};
use super::transitions;
use selftests::machine::Function::{self, Ethernet, Rdma};
use selftests::{Errno, sys::*};

/// What both drivers report for `manae_N`.
const RECEIVE_SGES: u32 = 15;
const LOG_TABLE_SIZE: u32 = 6;

/// A call, and its circumstances.
pub struct Facts {
    pub function: Function,
    pub request: Request,
    /// The QP that the call modifies.
    pub qp: Option<transitions::Qp>,
    /// The index of the GID that belongs to a VLAN.
    pub vlan_gid: Option<u32>,
}

pub struct Intended {
    pub case: &'static str,
    /// What the user gains by the refusal.
    pub gain: &'static str,
    pub errno: Errno,
    pub applies: fn(&Facts) -> bool,
}

pub const INTENDED: &[Intended] = &[
    Intended {
        case: "a transition or a mask that ib_modify_qp_is_ok forbids",
        gain: "A QP never runs with an attribute that was left out, and a mistake shows as on other devices.",
        errno: Errno::EINVAL,
        applies: |it| matches!((it.request, it.qp), (Modify(change), Some(qp)) if !qp.allows(change)),
    },
    Intended {
        case: "a path from a VLAN's address",
        gain: "No command carries the tag, so the traffic would leave untagged.",
        errno: Errno::EOPNOTSUPP,
        applies: |it| {
            matches!(it.request, Modify(change) if change.mask & IBV_QP_AV != 0
                && Some(change.source_gid) == it.vlan_gid)
        },
    },
    Intended {
        case: "a creation flag of a CQ, a QP or a WQ, or a WQ that is no receive queue",
        gain: "The program learns that it will not get what it asked for. C ignores the field.",
        errno: Errno::EOPNOTSUPP,
        applies: |it| match it.request {
            Cq { flags } | Qp { flags, .. } => flags != 0,
            Wq(wq) => wq.create_flags != 0 || wq.wq_type != IBV_WQT_RQ,
            _ => false,
        },
    },
    Intended {
        case: "a WQ on mana_N, or a window on manae_N",
        gain: "No QP of that device can use it, and the verb that fails is the one at fault.",
        errno: Errno::EOPNOTSUPP,
        applies: |it| {
            matches!(
                (it.function, it.request),
                (Rdma, Wq(_)) | (Ethernet, Window)
            )
        },
    },
    Intended {
        case: "an indirection table of more than 64 entries",
        gain: "No QP can use it, and the verb that fails is the one at fault.",
        errno: Errno::EINVAL,
        applies: |it| matches!(it.request, Table { log_size } if log_size > LOG_TABLE_SIZE),
    },
    Intended {
        case: "a WQ with more SGEs than the device reports",
        gain: "Such a receive does not fit a WQE, so the program is not promised it.",
        errno: Errno::EINVAL,
        applies: |it| matches!(it.request, Wq(wq) if wq.max_sge > RECEIVE_SGES),
    },
];
