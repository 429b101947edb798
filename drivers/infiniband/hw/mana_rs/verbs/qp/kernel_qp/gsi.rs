// SPDX-License-Identifier: GPL-2.0

//! Keeping the GSI QP going. Every connection needs it, and `ib_mad` would never restart it.

use super::KernelQp;
use crate::{
    datapath::queues::Failure,
    hw::qp_state::{self, Event},
};
use kernel::{
    prelude::*,
    time::{delay::fsleep, Delta},
};
use rdma::qp_attr::{QpChange, QpState};

/// How long the device is left in peace after a restart has failed.
const BETWEEN_TRIES: Delta = Delta::from_millis(500);

impl KernelQp {
    /// Has the QP go on after a failure, with the requests that it has.
    pub(in crate::verbs::qp) fn mend(&self, qkey: u32) {
        self.sink.change(Event::Mended);
        match self.restart(qkey) {
            Ok(()) => {}
            Err(ENODEV) => self.halt(qkey),
            Err(_) => {
                fsleep(BETWEEN_TRIES);
                qp_state::report(&self.sink, Event::Failure);
            }
        }
    }

    /// Logs the errors that polls have found, and tells whether there were any.
    fn log_failed_datagrams(&self) -> bool {
        let log = |Failure { code, .. }: &Failure| {
            if self
                .channel
                .function
                .failure_log
                .allows(c"mana_rs: failed MADs")
            {
                dev_warn!(
                    self.channel.device,
                    "a datagram of the connection manager failed: {} ({:#x})\n",
                    code.meaning().name,
                    code.0
                );
            }
        };
        self.queues.take_failures().inspect(log).count() != 0
    }

    fn restart(&self, qkey: u32) -> Result {
        let send = |change: &QpChange| self.send(change, None, qkey);
        let (is_explained, may_be_well) =
            (self.log_failed_datagrams(), !self.queues.must_restart());
        if may_be_well {
            // What `ib_mad` sends after a failed send, which loses nothing if the device agrees.
            match send(&QpChange::after_send_error()) {
                Err(EPROTO) => {}
                result => return result,
            }
        }
        self.queues.hold();
        match send(&QpChange::to_state(QpState::Reset)) {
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
        QpChange::gsi_start(qkey, psn).iter().try_for_each(send)?;
        self.queues.replay();
        Ok(())
    }
}
