// SPDX-License-Identifier: GPL-2.0

//! The Ethernet ports of a function. The device calls them vports.

use crate::Device;
use kernel::{error::to_result, prelude::*};
use kernel_ext::net::{MacAddress, NetDevice};
use rdma_bindings as bindings;

/// An Ethernet port.
///
/// # Invariants
///
/// `netdev` is one of the ports of `_device`, and so is live.
#[derive(Clone)]
pub struct Port {
    netdev: *mut bindings::net_device,
    _device: Device,
}

// SAFETY: mana.ko's functions may be called by any thread.
unsafe impl Send for Port {}
// SAFETY: A shared reference reads fields that do not change, or calls a function that locks.
unsafe impl Sync for Port {}

impl Device {
    /// Returns the function's ports in order.
    pub fn ports(&self) -> impl Iterator<Item = Port> + '_ {
        // SAFETY: By the type invariant the Ethernet driver is bound, and its ports do not change.
        let (ports, count) = unsafe {
            let ethernet = (*self.context())
                .mana
                .driver_data
                .cast::<bindings::mana_context>();
            (&(*ethernet).ports, (*ethernet).num_ports)
        };
        // mana.ko carries on if a later port fails to probe.
        let probed = ports
            .iter()
            .take(count.into())
            .take_while(|netdev| !netdev.is_null());
        // INVARIANT: These are the device's ports.
        probed.map(|&netdev| Port {
            netdev,
            _device: self.clone(),
        })
    }
}

impl Port {
    #[inline]
    fn context(&self) -> *mut bindings::mana_port_context {
        // SAFETY: By the type invariant this is a live netdev of mana.ko.
        unsafe { bindings::mana_netdev_priv(self.netdev) }
    }

    /// Returns the port's network device.
    #[inline]
    pub fn netdev(&self) -> &NetDevice {
        // SAFETY: By the type invariant.
        unsafe { NetDevice::from_raw(self.netdev) }
    }

    /// Returns the Ethernet address that the device gave the port.
    #[inline]
    pub fn address(&self) -> MacAddress {
        // SAFETY: The context is live by the type invariant.
        unsafe { (*self.context()).mac_addr }
    }

    /// Takes the port over for the PD with id `pd`, and for doorbell page `doorbell`.
    ///
    /// Fails with `EBUSY` if the netdev is up, or if there is another claim.
    pub fn claim(&self, pd: u32, doorbell: u32) -> Result<Claim> {
        // SAFETY: The context is live by the type invariant.
        to_result(unsafe { bindings::mana_cfg_vport(self.context(), pd, doorbell, true) })?;
        // INVARIANT: Configured above.
        Ok(Claim(self.clone()))
    }
}

/// The sole use of a port. Its netdev cannot come up meanwhile.
///
/// # Invariants
///
/// `self` owns the port's use count.
pub struct Claim(Port);

impl Claim {
    /// Returns the handle by which commands name the port.
    pub fn handle(&self) -> u64 {
        // SAFETY: The context is live by the invariant of `Port`.
        unsafe { (*self.0.context()).port_handle }
    }

    /// Returns the value that each send request on the port must carry.
    pub fn send_offset(&self) -> u16 {
        // SAFETY: The context is live, and only making a claim writes this field.
        unsafe { (*self.0.context()).tx_vp_offset }
    }

    /// Has the device stop steering packets to any queue.
    pub fn stop_receiving(&self) -> Result {
        // SAFETY: The context is live, and the netdev is not using the port.
        to_result(unsafe { bindings::mana_disable_vport_rx(self.0.context()) })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::mana_uncfg_vport(self.0.context()) };
    }
}
