// SPDX-License-Identifier: GPL-2.0

//! What a call says, as far as the lists need to know.

use crate::generator::{Call, operations::Operation};
use selftests::sys::*;

/// The core's part of a `write` call.
const CORE: u32 = 0;

#[derive(Clone, Copy)]
pub enum Request {
    Context,
    Cq {
        flags: u64,
    },
    Qp {
        kind: ibv_qp_type,
        flags: u64,
        has_table: bool,
    },
    Modify(Change),
    Window,
    Wq(ib_uverbs_ex_create_wq),
    Table {
        log_size: u32,
    },
    Other,
}

/// What a `modify_qp` says.
#[derive(Clone, Copy)]
pub struct Change {
    pub handle: u32,
    pub mask: u32,
    pub state: ibv_qp_state,
    pub assumed_state: ibv_qp_state,
    pub source_gid: u32,
}

impl Request {
    pub fn of(operation: Operation, call: &Call) -> Self {
        match operation.name {
            "get_context" => Self::Context,
            "create_cq_method" => Self::Cq {
                flags: call.read(UVERBS_ATTR_CREATE_CQ_FLAGS),
            },
            "create_rc_qp" | "create_uc_qp" | "create_raw_qp" | "create_rss_qp" => {
                let core: ib_uverbs_ex_create_qp = call.read(CORE);
                Self::Qp {
                    kind: core.qp_type.into(),
                    flags: core.create_flags.into(),
                    has_table: core.comp_mask & IB_UVERBS_CREATE_QP_MASK_IND_TABLE != 0,
                }
            }
            "create_rc_qp_method" => Self::Qp {
                kind: call.read(UVERBS_ATTR_CREATE_QP_TYPE),
                // The core takes this flag out.
                flags: call.read::<u64>(UVERBS_ATTR_CREATE_QP_FLAGS)
                    & !u64::from(IB_UVERBS_QP_CREATE_SQ_SIG_ALL),
                has_table: false,
            },
            "modify_qp" => {
                let core = call.read::<ib_uverbs_ex_modify_qp>(CORE).base;
                Self::Modify(Change {
                    handle: core.qp_handle,
                    mask: core.attr_mask,
                    state: core.qp_state.into(),
                    assumed_state: core.cur_qp_state.into(),
                    source_gid: core.dest.sgid_index.into(),
                })
            }
            "alloc_mw" => Self::Window,
            "create_wq" => Self::Wq(call.read(CORE)),
            "create_table" => Self::Table {
                log_size: call.read::<[u32; 2]>(CORE)[1],
            },
            _ => Self::Other,
        }
    }
}
