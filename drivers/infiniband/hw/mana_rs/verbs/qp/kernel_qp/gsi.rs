// SPDX-License-Identifier: GPL-2.0

//! Keeping the GSI QP going. Every connection needs it, and `ib_mad` would never restart it.

use super::KernelQp;
use crate::hw::{
    qp::Change,
    qp_state::{self, Transition},
};
use kernel::{
    prelude::*,
    time::{delay::fsleep, Delta},
};
use rdma::qp_attr::{QpAttrFlag, QpState};

/// How long the device is left in peace after a restart has failed.
const BETWEEN_TRIES: Delta = Delta::from_millis(500);

impl KernelQp {
    /// Has the QP go on after a failure, with the requests that it has.
    pub(in crate::verbs::qp) fn mend(&mut self, qkey: u32) {
        self.sink.change(Transition::Mended);
        match self.restart(qkey) {
            Ok(()) => {}
            Err(ENODEV) => self.halt(qkey),
            Err(_) => {
                fsleep(BETWEEN_TRIES);
                qp_state::change_and_defer(&self.sink, Transition::Failure);
            }
        }
    }

    fn restart(&self, qkey: u32) -> Result {
        let (mut is_explained, may_be_well) = (false, !self.queues.must_restart());
        for (code, _) in self.queues.take_failures() {
            (self.channel).warn(fmt!(
                "a datagram of the connection manager failed: {}",
                code
            ));
            is_explained = true;
        }
        if may_be_well {
            // What `ib_mad` sends after a failed send, which loses nothing if the device agrees.
            let mut resume = Change::to(QpState::Rts, qkey);
            resume.mask |= QpAttrFlag::CurState;
            match self.send(&resume) {
                Err(EPROTO) => {}
                result => return result,
            }
        }
        self.queues.hold();
        match self.send(&Change::to(QpState::Reset, qkey)) {
            // `mana_ib` would go on, too.
            Err(EPROTO) if may_be_well => {
                self.queues.release();
                return Ok(());
            }
            result => result?,
        }
        // If no CQE has taken the culprit away, the oldest send could fail the QP again and again.
        let psn = self
            .queues
            .follow_hidden_reset(may_be_well && !is_explained)?;
        // These are the changes with which `ib_mad` starts the QP.
        let states = [QpState::Init, QpState::Rtr, QpState::Rts];
        let [mut init, rtr, mut rts] = states.map(|state| Change::to(state, qkey));
        init.mask |= QpAttrFlag::PkeyIndex | QpAttrFlag::Qkey;
        (rts.mask, rts.attr.sq_psn) = (rts.mask | QpAttrFlag::SqPsn, psn);
        [init, rtr, rts].iter().try_for_each(|it| self.send(it))?;
        self.queues.replay();
        Ok(())
    }
}
