// SPDX-License-Identifier: GPL-2.0

//! Probe and removal.

use crate::{
    hw::{
        channel::Channel,
        function::Function,
        qp_state::{self, Transition},
    },
    verbs::{device::Mana, operations, port::PortWatcher},
    wire::queue::GSI_QUEUE,
};
use kernel::{
    auxiliary::{self, DeviceId},
    device::Core,
    prelude::*,
    static_lock_class,
    sync::Arc,
    time::Msecs,
};
use kernel_ext::{
    net::Notifier,
    work::{Run, Work},
};

/// How long removal lets the connection manager say goodbye to its peers.
const GSI_PATIENCE: Msecs = 1000;

/// Fails the GSI QP, which flushes it. The core would wait for its sends for ever.
struct FlushGsi(Arc<Function>);

impl Run for FlushGsi {
    fn run(&self) {
        if let Some(gsi) = self.0.roce_queues.find(GSI_QUEUE) {
            qp_state::change_and_defer(&gsi, Transition::Halt);
        }
    }
}

/// Calls [`Channel::release_kept`] when it is dropped, which must be after the device's objects.
struct Release(Arc<Channel>);

impl Drop for Release {
    fn drop(&mut self) {
        self.0.release_kept();
    }
}

/// A bound device. Field order is teardown order.
pub(crate) struct Binding {
    _registration: Notifier<PortWatcher>,
    flush_gsi: Pin<KBox<Work<FlushGsi>>>,
    release: Release,
}

impl Binding {
    fn new(auxiliary: &auxiliary::Device<Core<'_>>) -> Result<Self> {
        let (device, function) = gdma::Device::new(auxiliary, Function::new)?;
        let flush_gsi = Work::new(FlushGsi(function.clone()), static_lock_class!());
        let flush_gsi = KBox::pin_init(flush_gsi, GFP_KERNEL)?;
        let release = Release(Arc::new(Channel { function, device }, GFP_KERNEL)?);
        let registration = operations::register::<crate::LocalModule>(Mana::new(&release.0)?)?;
        let _registration = Notifier::new(PortWatcher(registration))?;
        Ok(Self {
            _registration,
            flush_gsi,
            release,
        })
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        if self.release.0.device.kind() == gdma::Kind::Rdma {
            self.flush_gsi.schedule_in(GSI_PATIENCE);
        }
    }
}

kernel::auxiliary_device_table!(
    DEVICES,
    (),
    [
        (DeviceId::new(c"mana", c"rdma"), ()),
        (DeviceId::new(c"mana", c"eth"), ())
    ]
);

impl auxiliary::Driver for Binding {
    type IdInfo = ();
    type Data<'bound> = Self;

    const ID_TABLE: auxiliary::IdTable<()> = &DEVICES;

    fn probe<'bound>(
        auxiliary: &'bound auxiliary::Device<Core<'_>>,
        (): &'bound (),
    ) -> impl PinInit<Self, Error> + 'bound {
        Self::new(auxiliary)
    }
}
