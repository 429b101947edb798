// SPDX-License-Identifier: GPL-2.0

//! The registration of a device with the RDMA core.

use crate::{
    bindings,
    counters::Counter,
    device::{DeviceObject, Operations, Registered},
    port::Ports,
};
use core::{ops::Deref, ptr::NonNull};
use kernel::{
    error::to_result, module::this_module, num::casts::u32_into_u8, prelude::*, str::CString,
    ModuleMetadata,
};
use kernel_ext::{
    device::{raw_device, BoundDevice},
    net::NetDevice,
    work::ReclaimQueue,
};

/// What the core must know of a device before it can ask the driver anything.
pub struct Config {
    /// The core gives the device this name, an underscore and a number.
    pub name: &'static str,
    /// In network order.
    pub node_guid: [u8; 8],
    /// How many completion vectors CQs can choose from.
    pub num_comp_vectors: u16,
    /// How many ports there are. Their numbers start at 1.
    pub ports: u8,
    /// Those of the device, and those of each port. [`Operations::with_hw_stats`] needs some of both.
    pub counters: [&'static [Counter]; 2],
}

/// A registered device, which lends its `D`.
///
/// Dropping it destroys every object on the device, even those of running processes, and then
/// drops the `D`.
///
/// # Invariants
///
/// `self` owns `raw`, whose data points to `data`. `is_registered` tells whether it is registered.
pub struct Registration<D> {
    raw: NonNull<bindings::ib_device>,
    is_registered: bool,
    data: Pin<KBox<Registered<D>>>,
}

// SAFETY: Any thread may unregister a device, and `D` is `Send`.
unsafe impl<D: Send> Send for Registration<D> {}
// SAFETY: The core's functions do their own locking, and `D` is `Sync`.
unsafe impl<D: Sync> Sync for Registration<D> {}

impl<D: Ports> Registration<D> {
    /// Registers a device of module `M` that does its DMA through `parent`.
    ///
    /// `choose` adds the operations for the kinds of object that the device has.
    pub fn new<M: ModuleMetadata>(
        parent: &BoundDevice,
        config: Config,
        driver: D,
        choose: impl FnOnce(&mut Operations<D>) -> &mut Operations<D>,
    ) -> Result<Self> {
        // The core uses the name as a format string.
        if config.name.contains('%') || config.num_comp_vectors == 0 || config.ports == 0 {
            return Err(EINVAL);
        }
        let name = CString::try_from_fmt(fmt!("{}_%d", config.name))?;
        let mut ops = Operations::new(this_module::<M>());
        choose(ops.with_ports());
        let data = Registered {
            driver,
            queue: ReclaimQueue::new(c"rdma_flush")?,
            parent: parent.clone(),
            ports: config.ports,
            counters: config.counters,
        };
        let data = KBox::pin(data, GFP_KERNEL)?;
        // SAFETY: The size is at least that of an `ib_device`.
        let raw = unsafe { bindings::ib_alloc_device(DeviceObject::<D>::SIZE) };
        // INVARIANT: Allocated above, and initialised below.
        let mut this = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            is_registered: false,
            data,
        };
        // SAFETY: The device has the size that was asked for.
        unsafe { DeviceObject::<D>::init(raw, Ok(core::ptr::from_ref(&*this.data))) };
        // SAFETY: The device is live, and the core copies the operations.
        unsafe { bindings::ib_set_device_ops(raw, &ops.0) };
        // SAFETY: Nothing else knows of the new device.
        let device = unsafe { &mut *raw };
        device.node_type = u32_into_u8::<{ bindings::RDMA_NODE_IB_CA }>();
        device.node_guid = u64::from_ne_bytes(config.node_guid);
        device.num_comp_vectors = config.num_comp_vectors.into();
        device.phys_port_cnt = config.ports.into();
        let embedded: *mut bindings::device = (&raw mut device.__bindgen_anon_1).cast();
        // SAFETY: The union holds the `struct device`. `this` keeps the parent bound.
        unsafe { (*embedded).parent = raw_device(parent) };
        if ops.0.get_netdev.is_none() {
            (1..=config.ports).try_for_each(|port| this.set_netdev(port.into()))?;
        }
        // SAFETY: The device is filled in, and `drop` unregisters it before its data goes.
        to_result(unsafe {
            bindings::ib_register_device(raw, name.as_char_ptr(), raw_device(parent))
        })?;
        // INVARIANT: Registered above.
        this.is_registered = true;
        Ok(this)
    }

    /// Has the core follow the link and the addresses of what [`Ports::netdev`] now returns.
    pub fn set_netdev(&self, port: u32) -> Result {
        let netdev = self.netdev(port)?;
        // SAFETY: Both devices are live. The core checks `port`, and takes its own reference.
        to_result(unsafe {
            bindings::ib_device_set_netdev(self.raw.as_ptr(), netdev.as_raw(), port)
        })
    }

    /// Reports a change of link, for a device [that the core does not watch](Operations::with_get_netdev).
    pub fn dispatch_port_state_event(&self, netdev: &NetDevice) {
        // SAFETY: Both devices are live. The core ignores a netdev that is no port's.
        unsafe { bindings::ib_dispatch_port_state_event(self.raw.as_ptr(), netdev.as_raw()) };
    }
}

impl<D> Deref for Registration<D> {
    type Target = D;

    fn deref(&self) -> &D {
        &self.data
    }
}

impl<D> Drop for Registration<D> {
    fn drop(&mut self) {
        if self.is_registered {
            // SAFETY: By the type invariant.
            unsafe { bindings::ib_unregister_device(self.raw.as_ptr()) };
        }
        // SAFETY: `self` owns the device, which is not registered now.
        unsafe { bindings::ib_dealloc_device(self.raw.as_ptr()) };
    }
}
