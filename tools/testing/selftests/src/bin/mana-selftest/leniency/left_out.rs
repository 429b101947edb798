// SPDX-License-Identifier: GPL-2.0

//! The calls that the C driver does not survive unharmed. Neither driver gets them here.

use super::request::Request;
use crate::generator::Call;
use selftests::sys::{IBV_QPT_RC, IBV_QPT_UC};

pub fn harms_c(request: Request, call: &Call) -> bool {
    match request {
        // A QP with a table has no receive CQ. `mana_ib_gd_create_rc_qp` and
        // `mana_ib_gd_create_uc_qp` read that CQ's handle through the null pointer.
        Request::Qp {
            kind: IBV_QPT_RC | IBV_QPT_UC,
            has_table,
            ..
        } => has_table,
        // `mana_ib_alloc_ucontext` leaks the doorbell page if it cannot write its reply.
        Request::Context => call.has_unwritable_reply(),
        _ => false,
    }
}
