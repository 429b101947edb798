// SPDX-License-Identifier: GPL-2.0

//! The UD, GSI and RC QPs of the kernel, whose rings and completions the driver handles.
//!
//! Their consumers reuse each buffer that they get back, so none is flushed, and no QP is dropped,
//! until the device has let go of them. The caller serialises all but posts and polls.

mod gsi;

use super::{parents, QpInit};
use crate::{
    datapath::{layout::Layout, poller::Admission, queues::Queues},
    device::Mana,
    hw::{
        caps::Caps,
        channel::Channel,
        link::is_in_doubt,
        qp::{Qp, QueueIds},
        qp_state::{self, Event, QpSink, State},
    },
    wire::{address::Route, queue::Slot},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    qp::QpType,
    qp_attr::{QpAttributes, QpCaps, QpChange, QpState},
};

/// The QP as the device has it.
struct OnDevice {
    sources: KVec<Admission>,
    qp: Qp,
}

pub(super) struct KernelQp {
    /// Halting the QP may take this away.
    on_device: Pin<KBox<Mutex<Option<OnDevice>>>>,
    _sides: [Admission; 2],
    pub(super) queues: Arc<Queues>,
    pub(super) ids: QueueIds,
    sink: Arc<QpSink>,
    channel: Arc<Channel>,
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
        let queues = Queues::new(&qp, layout, pollers, init.signal_all, sink, roce)?;
        let (ids, sources) = (qp.ids, queues.as_arc_borrow().admit_sources()?);
        Ok(Self {
            on_device: KBox::pin_init(new_mutex!(Some(OnDevice { sources, qp })), GFP_KERNEL)?,
            _sides: queues.as_arc_borrow().admit_sides()?,
            queues,
            ids,
            sink: sink.clone(),
            channel: device.channel.clone(),
        })
    }

    fn send(&self, change: &QpChange, route: Option<Route>, qkey: u32) -> Result {
        let on_device = self.on_device.lock();
        on_device
            .as_ref()
            .ok_or(EINVAL)?
            .qp
            .modify(change, route, qkey)
    }

    pub(super) fn modify(
        &self,
        change: &QpChange,
        route: Option<Route>,
        after: &QpAttributes,
    ) -> Result {
        match after.state {
            // A drain starts with this, and warns if it fails.
            QpState::Error => {
                self.halt(after.qkey);
                return Ok(());
            }
            QpState::Init => self.queues.prepare()?,
            _ => {}
        }
        self.send(change, route, after.qkey).inspect_err(|&error| {
            if is_in_doubt(error) {
                qp_state::report(&self.sink, Event::Failure);
            }
        })?;
        if let Some(psn) = change.sq_psn() {
            self.queues.start_sending(psn, after.path_mtu);
        }
        self.sink.change(Event::Entered(after.state));
        if after.state == QpState::Reset {
            self.queues.reset();
        }
        Ok(())
    }

    /// Has the device let go of the QP's buffers, whatever that takes, and flushes them.
    pub(super) fn halt(&self, qkey: u32) {
        if self.sink.change(Event::Halt) == State::Halting {
            self.queues.synchronize();
            if self
                .send(&QpChange::to_state(QpState::Error), None, qkey)
                .is_err()
            {
                self.destroy(true);
            }
            self.sink.change(Event::Entered(QpState::Error));
        }
        self.queues.flush();
    }

    /// Destroys the device's QP. If that fails while it `may_be_running`, resets the function.
    fn destroy(&self, may_be_running: bool) {
        let Some(OnDevice { sources, qp }) = self.on_device.lock().take() else {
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
        for failure in self.queues.take_failures() {
            let (number, code) = (self.ids.of(Slot::Receive), failure.code);
            if self
                .channel
                .function
                .failure_log
                .allows(c"mana_rs: failed QPs")
            {
                dev_warn!(
                    self.channel.device,
                    "QP {number} failed: {} ({:#x})\n",
                    code.meaning().name,
                    code.0
                );
            }
            failure.event.and_then(|event| self.sink.raise(event));
        }
    }
}

impl Drop for KernelQp {
    fn drop(&mut self) {
        let state = self.sink.state();
        self.sink.change(Event::Halt);
        self.queues.synchronize();
        // With the reset first, it takes two failed commands to lose hold of the QP.
        let is_reset = matches!(state, State::In(QpState::Reset | QpState::Init))
            || self
                .send(&QpChange::to_state(QpState::Reset), None, 0)
                .is_ok();
        self.destroy(!is_reset && !state.is_still());
    }
}
