// SPDX-License-Identifier: GPL-2.0

//! Probe and removal.

use crate::{
    device::Mana,
    hw::{
        channel::Channel,
        function::{Function, Membership},
        kept::Release,
        qp_state::{self, Event},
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
            qp_state::report(&gsi, Event::Halt);
        }
    }
}

/// A bound device.
pub(crate) struct Binding {
    // Field order is teardown order.
    _registration: Registration<Mana>,
    flush_gsi: Option<Pin<KBox<Task<FlushGsi>>>>,
    _release: Release,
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
        let channel = Arc::new(
            Channel {
                function: function.clone(),
                device,
            },
            GFP_KERNEL,
        )?;
        let release = Release(channel.clone());
        let mana = Mana::new(channel.clone())?;
        Ok(Self {
            _registration: Registration::new(module, channel.device.clone(), mana.config()?, mana)?,
            flush_gsi,
            _release: release,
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
