// SPDX-License-Identifier: GPL-2.0

//! The UD, GSI and RC QPs of the kernel, whose rings and completions the driver handles.
//!
//! Their consumers reuse each buffer that they get back, so none is flushed, and no QP is dropped,
//! until the device has let go of them. The caller serialises all but posts and polls.

mod gsi;

use crate::{
    datapath::{
        layout::{Layout, Request},
        queues::{Entry, Queues},
    },
    hw::{
        caps::Caps,
        channel::Channel,
        channel_state::is_in_doubt,
        qp::{Change, Parents, Qp, QueueIds},
        qp_state::{self, QpSink, State, Transition},
    },
    verbs::device::Mana,
    wire::queue::QueueKind,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    qp::QpInitAttr,
    qp_attr::{QpAttr, QpAttrFlag, QpState, QpType},
};

/// A kernel QP's queues, and its QP in the device.
pub(super) struct KernelQp {
    /// The entries that route its CQEs, and the device's QP, until a failed halt destroys that.
    on_device: Option<(KVec<Entry>, Qp)>,
    /// The entries through which a poll flushes each side.
    _sides: [Entry; 2],
    pub(super) queues: Arc<Queues>,
    pub(super) ids: QueueIds,
    sink: Arc<QpSink>,
    channel: Arc<Channel>,
}

impl KernelQp {
    pub(super) fn new(
        device: &Mana,
        parents: Parents<'_>,
        attr: &QpInitAttr<'_, Mana>,
        sink: &Arc<QpSink>,
    ) -> Result<Self> {
        let (roce, caps, channel) = (device.roce()?, &device.caps, device.channel.clone());
        Caps::check_kernel_sges(&attr.cap)?;
        let (function, cap, lkey) = (channel.device.function(), attr.cap, attr.local_dma_lkey);
        let request = Request {
            function,
            caps,
            cap,
            lkey,
        };
        let layout = match attr.qp_type {
            QpType::Rc if caps.has_kernel_rc() => Layout::connected(&request),
            QpType::Rc => Err(EOPNOTSUPP),
            other => Layout::datagram(&request, other, device.port(attr.port_num.max(1))?.netdev()),
        };
        // Consumers log only the errno.
        let layout = layout.inspect_err(|&error| {
            if error == EINVAL {
                channel.warn(fmt!(
                    "a kernel QP is too large for the device: {} sends of {} SGEs, {} receives of {}",
                    cap.max_send_wr, cap.max_send_sge, cap.max_recv_wr, cap.max_recv_sge
                ));
            }
        })?;
        let [send_cq, recv_cq] = [attr.send_cq, attr.recv_cq].map(|cq| cq.ok_or(EINVAL)?.poller());
        let (pollers, shared) = ([send_cq?, recv_cq?], (&roce.doorbell, &roce.lengths));
        let qp = Qp::new(parents, layout.transport, layout.rings(), &cap, sink)?;
        let queues = Queues::new(layout, qp.ids, pollers, sink, shared)?;
        Ok(Self {
            ids: qp.ids,
            on_device: Some((queues.as_arc_borrow().insert_sources()?, qp)),
            _sides: queues.as_arc_borrow().insert_sides()?,
            queues,
            sink: sink.clone(),
            channel,
        })
    }

    fn send(&self, change: &Change) -> Result {
        let (_, qp) = self.on_device.as_ref().ok_or(EINVAL)?;
        qp.modify(change)
    }

    pub(super) fn modify(&mut self, change: &Change, after: &QpAttr) -> Result {
        match after.qp_state {
            // A drain starts with this, and warns if it fails.
            QpState::Err => {
                self.halt(after.qkey);
                return Ok(());
            }
            QpState::Init => self.queues.prepare()?,
            _ => {}
        }
        self.send(change).inspect_err(|&error| {
            if is_in_doubt(error) {
                qp_state::change_and_defer(&self.sink, Transition::Failure);
            }
        })?;
        if change.mask.contains(QpAttrFlag::SqPsn) {
            self.queues.start_sending(after.sq_psn, after.path_mtu);
        }
        self.sink.change(Transition::Entered(after.qp_state));
        if after.qp_state == QpState::Reset {
            self.queues.reset();
        }
        Ok(())
    }

    /// Has the device let go of the QP's buffers, whatever that takes, and flushes them.
    pub(super) fn halt(&mut self, qkey: u32) {
        if self.sink.change(Transition::Halt) == State::Halting {
            self.queues.synchronize();
            if self.send(&Change::to(QpState::Err, qkey)).is_err() {
                self.destroy(true);
            }
            self.sink.change(Transition::Entered(QpState::Err));
        }
        self.queues.request_flush();
    }

    /// Destroys the device's QP. If that fails while it `may_be_running`, resets the function.
    fn destroy(&mut self, may_be_running: bool) {
        let Some((sources, qp)) = self.on_device.take() else {
            return;
        };
        drop(sources);
        if qp.destroy().is_err() && may_be_running {
            self.channel
                .reset(c"the device will neither stop nor destroy a QP");
        }
    }

    /// Logs the errors that polls have found, and raises their events.
    pub(super) fn report_failures(&self) {
        let number = self.ids.of(QueueKind::Receive).get();
        for (code, event) in self.queues.take_failures() {
            self.channel.warn(fmt!("QP {number} failed: {}", code));
            event.and_then(|event| self.sink.event_handler(event));
        }
    }
}

impl Drop for KernelQp {
    fn drop(&mut self) {
        let state = self.sink.state();
        self.sink.change(Transition::Halt);
        self.queues.synchronize();
        // With the reset first, it takes two failed commands to lose hold of the QP.
        let is_reset = matches!(state, State::In(QpState::Reset | QpState::Init))
            || self.send(&Change::to(QpState::Reset, 0)).is_ok();
        self.destroy(!is_reset && !state.is_still());
    }
}
