// SPDX-License-Identifier: GPL-2.0

//! The state machine of RC and UC QPs, as the core's `qp_state_table` has it.

use super::request::Change;
use selftests::sys::*;

#[derive(Clone, Copy)]
pub struct Qp {
    pub kind: ibv_qp_type,
    pub state: ibv_qp_state,
}

impl Qp {
    /// The QP once `change` has been accepted.
    pub fn after(self, change: Change) -> Self {
        match change.mask & IBV_QP_STATE {
            0 => self,
            _ => Self {
                state: change.state,
                ..self
            },
        }
    }

    /// The verdict of `ib_modify_qp_is_ok`.
    pub fn allows(mut self, change: Change) -> bool {
        let mut mask = change.mask;
        // The core adds the port to a new path, except on the way to RTR.
        let to_rtr = mask & IBV_QP_STATE != 0 && change.state == IBV_QPS_RTR;
        if mask & IBV_QP_AV != 0 && !to_rtr {
            mask |= IBV_QP_PORT;
        }
        // Only a completion tells of a failed send, so the caller is believed about that state.
        if mask & IBV_QP_CUR_STATE != 0
            && change.assumed_state == IBV_QPS_SQE
            && matches!(self.state, IBV_QPS_RTS | IBV_QPS_ERR)
        {
            self.state = change.assumed_state;
        }
        self.attributes(self.after(change).state)
            .is_some_and(|(required, optional)| {
                let allowed = required | optional | IBV_QP_STATE | IBV_QP_RATE_LIMIT;
                mask & required == required && mask & !allowed == 0
            })
    }

    /// The required and the optional attributes of the transition to `next`, if there is one.
    fn attributes(self, next: ibv_qp_state) -> Option<(u32, u32)> {
        let rc = |mask| if self.kind == IBV_QPT_RC { mask } else { 0 };
        let init = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN;
        let responder = rc(IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
        let requester =
            rc(IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
        let connected = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS;
        let sending =
            connected | IBV_QP_CUR_STATE | IBV_QP_PATH_MIG_STATE | rc(IBV_QP_MIN_RNR_TIMER);
        let drained =
            connected | IBV_QP_AV | IBV_QP_PKEY_INDEX | IBV_QP_PATH_MIG_STATE | rc(IBV_QP_PORT);
        Some(match (self.state, next) {
            (IBV_QPS_RESET, IBV_QPS_ERR) => return None,
            (_, IBV_QPS_RESET | IBV_QPS_ERR) => (0, 0),
            (IBV_QPS_RESET, IBV_QPS_INIT) => (init, 0),
            (IBV_QPS_INIT, IBV_QPS_INIT) => (0, init),
            (IBV_QPS_INIT, IBV_QPS_RTR) => (path | responder, connected | IBV_QP_PKEY_INDEX),
            (IBV_QPS_RTR, IBV_QPS_RTS) => (IBV_QP_SQ_PSN | requester, sending),
            (IBV_QPS_RTS | IBV_QPS_SQD, IBV_QPS_RTS) => (0, sending),
            (IBV_QPS_RTS, IBV_QPS_SQD) => (0, IBV_QP_EN_SQD_ASYNC_NOTIFY),
            (IBV_QPS_SQD, IBV_QPS_SQD) => (0, drained | requester | responder),
            (IBV_QPS_SQE, IBV_QPS_RTS) if self.kind == IBV_QPT_UC => {
                (0, IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS)
            }
            (IBV_QPS_SQE, IBV_QPS_RTS) => (0, 0),
            _ => return None,
        })
    }
}
