// SPDX-License-Identifier: GPL-2.0

//! The UD, GSI and RC QPs of the kernel, whose rings and completions the driver handles.

use super::{parents, QpInit};
use crate::{
    datapath::{
        layout::Layout,
        queues::{Attached, Failure},
    },
    device::Mana,
    hw::{caps::Caps, events::QpSink, qp::Qp},
    wire::{address::Route, queue::Slot},
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Arc,
    },
};
use rdma::{
    qp::QpType,
    qp_attr::{QpAttributes, QpCaps, QpChange, QpState},
};

pub(super) struct KernelQp {
    // Field order is teardown order.
    pub(super) queues: Attached,
    pub(super) qp: Qp,
    /// An RC QP that has been past INIT is reset before it is destroyed.
    needs_reset: Option<AtomicFlag>,
}

impl KernelQp {
    pub(super) fn new(
        device: &Mana,
        init: &QpInit<'_>,
        caps: QpCaps,
        sink: &Arc<QpSink>,
    ) -> Result<Self> {
        let roce = device.roce()?;
        Caps::check_kernel_sges(&caps)?;
        let layout = match init.kind {
            QpType::Rc if device.caps.has_kernel_rc() => Layout::connected(device, caps),
            QpType::Rc => Err(EOPNOTSUPP),
            kind => Layout::datagram(device, caps, kind, roce.port(init.port.max(1))?.clone()),
        }?;
        let pollers = [
            init.send_cq.ok_or(EINVAL)?.poller()?,
            init.recv_cq.ok_or(EINVAL)?.poller()?,
        ];
        let (parents, rings) = (parents(device, init, None)?, layout.rings());
        let qp = Qp::new(&roce.adapter, layout.transport, parents, rings, &caps, sink)?;
        let queues = Attached::new(&qp, layout, pollers, init.signal_all, sink, roce)?;
        let needs_reset = (init.kind == QpType::Rc).then(|| AtomicFlag::new(false));
        Ok(Self {
            queues,
            qp,
            needs_reset,
        })
    }

    pub(super) fn modify(
        &self,
        change: &QpChange,
        route: Option<Route>,
        after: &QpAttributes,
    ) -> Result {
        match self.qp.modify(change, route, after.qkey) {
            // A consumer must be able to drain its QP when the device is dead.
            Err(ETIMEDOUT) if after.state == QpState::Error => {}
            result => result?,
        }
        if let Some(needs_reset) = &self.needs_reset {
            needs_reset.store(
                !matches!(after.state, QpState::Reset | QpState::Init),
                Relaxed,
            );
        }
        self.queues.follow(after, change.sq_psn());
        Ok(())
    }

    /// Stops a QP that has failed, and flushes it whether or not the device agrees.
    pub(super) fn stop(&self, told: &mut QpAttributes) {
        let running = !matches!(told.state, QpState::Reset | QpState::Error);
        told.state = QpState::Error;
        let change = QpChange::to_state(QpState::Error);
        if !running || self.modify(&change, None, told).is_err() {
            self.queues.follow(told, None);
        }
    }

    /// Has the GSI QP go on after a failure, with the requests that it has.
    pub(super) fn resume(&self, device: &Mana, told: &QpAttributes) -> Result {
        let channel = &device.channel;
        let mut explained = false;
        for Failure { code, .. } in self.queues.take_failures() {
            explained = true;
            if channel.function.failure_log.allows(c"mana_rs: failed MADs") {
                dev_warn!(
                    channel.device,
                    "a datagram of the connection manager failed: {} ({:#x})\n",
                    code.meaning().name,
                    code.0
                );
            }
        }

        // First what `ib_mad` sends after a failed send, which loses nothing if the device agrees.
        let send = |change: &QpChange| self.qp.modify(change, None, told.qkey);
        match send(&QpChange::after_send_error()) {
            Err(EPROTO) => self.queues.hold(),
            result => return result,
        }
        match send(&QpChange::to_state(QpState::Reset)) {
            // The QP may be well. `mana_ib` would go on, too.
            Err(EPROTO) => {
                self.queues.release();
                return Ok(());
            }
            result => result?,
        }
        // If no CQE has taken the culprit away, the oldest send could fail the QP again and again.
        let psn = self.queues.follow_hidden_reset(!explained);
        QpChange::gsi_start(told.qkey, psn)
            .iter()
            .try_for_each(send)?;
        self.queues.replay();
        Ok(())
    }

    /// Logs the errors that polls have found, and raises their events.
    pub(super) fn report_failures(&self, device: &Mana, sink: &QpSink) {
        let log = &device.channel.function.failure_log;
        for failure in self.queues.take_failures() {
            let (number, code) = (self.qp.id(Slot::Receive), failure.code);
            if log.allows(c"mana_rs: failed QPs") {
                dev_warn!(
                    device.channel.device,
                    "QP {number} failed: {} ({:#x})\n",
                    code.meaning().name,
                    code.0
                );
            }
            failure.event.and_then(|event| sink.raise(event));
        }
    }
}

impl Drop for KernelQp {
    fn drop(&mut self) {
        if self
            .needs_reset
            .as_ref()
            .is_some_and(|needed| needed.load(Relaxed))
        {
            // The destroy follows whatever comes of this.
            let _ = self.qp.modify(&QpChange::to_state(QpState::Reset), None, 0);
        }
    }
}
