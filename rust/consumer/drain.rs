// SPDX-License-Identifier: GPL-2.0

//! `ib_drain_qp`, which answers a failure with a kernel warning. So what can be is checked first.

use crate::{bindings, Qp};
use core::ptr::null;
use kernel::{error::to_result, prelude::*};

impl Qp {
    pub(crate) fn is_drainable(&self) -> bool {
        self.send_cq.managed && self.receive_cq.managed
    }

    /// Runs `ib_drain_qp`. Posts and changes of state wait meanwhile. The core still warns if the
    /// device refuses to enter the error state.
    ///
    /// Fails with `EINVAL` in the reset state, or unless the core polls both CQs. Fails with `ENOSPC`
    /// unless each side has room for two requests besides all since the last drain or reset.
    pub fn drain(&self) -> Result {
        let mut ledger = self.ledger.lock();
        if !self.is_drainable() || self.state()? == bindings::IB_QPS_RESET {
            return Err(EINVAL);
        }
        let room = |&posted| self.shape.depth.saturating_sub(posted);
        if ledger.posted.iter().map(room).any(|room| room < 2) {
            return Err(ENOSPC);
        }
        if let Some(ah) = &self.ah {
            // The core drains with an RDMA write, which not every driver takes on a UD QP.
            let mut stop = bindings::ib_qp_attr {
                qp_state: bindings::IB_QPS_ERR,
                ..Default::default()
            };
            let mut write = bindings::ib_ud_wr {
                ah: ah.raw,
                ..Default::default()
            };
            write.wr.opcode = bindings::IB_WR_RDMA_WRITE;
            let (qp, mask) = (self.qp.raw, bindings::IB_QP_STATE as c_int);
            // SAFETY: The QP is live, and the lock is held. The request names no memory, and the
            // core skips a flushed one that has no `wr_cqe`.
            unsafe {
                to_result(bindings::ib_modify_qp(qp, &mut stop, mask))?;
                to_result(bindings::ib_post_send(
                    qp,
                    (&raw const write).cast(),
                    &mut null(),
                ))?;
            }
        }
        // SAFETY: The QP is live, the core polls its CQs, and the lock is held.
        unsafe { bindings::ib_drain_qp(self.qp.raw) };
        ledger.posted = [0; 2];
        Ok(())
    }
}
