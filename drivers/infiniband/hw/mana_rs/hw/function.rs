// SPDX-License-Identifier: GPL-2.0

//! What the two devices of one PCI function share, whichever of them binds or unbinds first.

use super::{events::QueueTable, link::Link, qp_state::QpSink};
use kernel::{
    device::Device,
    new_mutex,
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Relaxed},
        Arc, ArcBorrow, Mutex,
    },
};
use kernel_ext::ratelimit::RateLimit;

pub(crate) struct Count(Atomic<u64>);

impl Count {
    fn new() -> Self {
        Self(Atomic::new(0))
    }

    pub(crate) fn increment(&self) {
        self.add(1);
    }

    pub(super) fn add(&self, count: u64) {
        self.0.add(count, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[pin_data]
pub(crate) struct Function {
    pub(crate) roce_queues: Arc<QueueTable<QpSink>>,
    /// The device may number these apart from the others. Their events reach the RoCE device.
    pub(super) packet_queues: Arc<QueueTable<QpSink>>,
    pub(crate) events_delivered: Count,
    pub(crate) events_unknown: Count,
    pub(crate) commands_failed: Count,
    /// Memory of objects that the device may still have.
    pub(crate) bytes_kept: Count,
    #[pin]
    pub(crate) failure_log: RateLimit,
    #[pin]
    pub(super) link: Mutex<Link>,
    pci: ARef<Device>,
}

/// The functions that have a bound device, each listed once for each such device.
#[pin_data]
pub(crate) struct Functions {
    #[pin]
    bound: Mutex<KVec<Arc<Function>>>,
}

impl Functions {
    pub(crate) fn new() -> Result<Arc<Self>> {
        Arc::pin_init(
            pin_init!(Self { bound <- new_mutex!(KVec::new()) }),
            GFP_KERNEL,
        )
    }

    /// Finds or makes the function of `pci`.
    pub(crate) fn join(self: ArcBorrow<'_, Self>, pci: &Device) -> Result<Membership> {
        let mut bound = self.bound.lock();
        let function = match bound.iter().find(|known| core::ptr::eq(&*known.pci, pci)) {
            Some(known) => known.clone(),
            None => {
                let (roce_queues, packet_queues) = (QueueTable::new()?, QueueTable::new()?);
                let link = Link::new()?;
                let function = pin_init!(Function {
                    roce_queues,
                    packet_queues,
                    events_delivered: Count::new(),
                    events_unknown: Count::new(),
                    commands_failed: Count::new(),
                    bytes_kept: Count::new(),
                    failure_log <- RateLimit::new(),
                    link <- new_mutex!(link),
                    pci: pci.into(),
                });
                Arc::pin_init(function, GFP_KERNEL)?
            }
        };
        bound.push(function.clone(), GFP_KERNEL)?;
        Ok(Membership {
            function,
            functions: self.into(),
        })
    }
}

/// One device's entry in [`Functions`].
pub(crate) struct Membership {
    pub(crate) function: Arc<Function>,
    functions: Arc<Functions>,
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut bound = self.functions.bound.lock();
        if let Some(index) = bound
            .iter()
            .position(|known| Arc::ptr_eq(known, &self.function))
        {
            let _ = bound.remove(index);
        }
    }
}
