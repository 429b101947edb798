// SPDX-License-Identifier: GPL-2.0

//! Probe and removal.

use crate::{
    device::Mana,
    hw::{
        backlog::Drain,
        channel::Channel,
        events,
        function::{Function, Membership},
    },
    wire::queue::GSI_QUEUE,
};
use kernel::{prelude::*, sync::Arc, time::Msecs};
use kernel_ext::task::{Run, Task};
use rdma::device::Registration;

/// How long removal lets the connection manager say goodbye to its peers.
const GSI_PATIENCE: Msecs = 1000;

/// Fails the GSI QP, which flushes it. The core would wait for its sends for ever.
struct FlushGsi(Arc<Function>);

impl Run for FlushGsi {
    fn run(task: &Task<Self>) {
        if let Some(gsi) = task.0.roce_queues.find(GSI_QUEUE) {
            events::abandon(&gsi);
        }
    }
}

/// A bound device.
pub(crate) struct Binding {
    // Field order is teardown order.
    _registration: Registration<Mana>,
    flush_gsi: Option<Pin<KBox<Task<FlushGsi>>>>,
    _drain: Drain,
    _membership: Membership,
}

impl Binding {
    pub(crate) fn new(
        module: &'static ThisModule,
        device: gdma::Device,
        membership: Membership,
    ) -> Result<Self> {
        let function = &membership.function;
        let flush_gsi = match device.kind() {
            gdma::Kind::Rdma => Some(KBox::pin_init(
                Task::new(FlushGsi(function.clone()), kernel::static_lock_class!()),
                GFP_KERNEL,
            )?),
            gdma::Kind::Ethernet => None,
        };
        let channel = Channel::new(device, function.clone())?;
        let drain = Drain(channel.clone());
        let mana = Mana::new(channel.clone())?;
        Ok(Self {
            _registration: Registration::new(module, channel.device.clone(), mana.config()?, mana)?,
            flush_gsi,
            _drain: drain,
            _membership: membership,
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if let Some(task) = &self.flush_gsi {
            task.schedule(GSI_PATIENCE);
        }
    }
}
