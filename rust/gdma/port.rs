// SPDX-License-Identifier: GPL-2.0

//! The Ethernet ports of a function. The device calls them vports.

use crate::{bindings, device::Device};
use kernel::{error::to_result, prelude::*};
use kernel_ext::net::{MacAddress, NetDevice};

/// An Ethernet port.
///
/// # Invariants
///
/// `netdev` is one of the ports of `device`.
#[derive(Clone, Copy)]
pub struct Port<'a> {
    netdev: &'a NetDevice,
    device: &'a Device,
}

impl Device {
    /// Returns the function's ports in order.
    pub fn ports(&self) -> impl Iterator<Item = Port<'_>> {
        // SAFETY: By the type invariant.
        let ethernet = unsafe { (*self.context()).mana.driver_data };
        let ethernet = ethernet.cast::<bindings::mana_context>();
        // SAFETY: The Ethernet driver outlasts both auxiliary devices, and its ports do not change.
        let ports = unsafe { &(*ethernet).ports };
        // mana.ko carries on if a later port fails to probe.
        let probed = ports.iter().take_while(|netdev| !netdev.is_null());
        // INVARIANT: These are the device's ports.
        probed.map(|&netdev| Port {
            // SAFETY: By the invariant of `Device` the port is live.
            netdev: unsafe { NetDevice::from_raw(netdev) },
            device: self,
        })
    }
}

impl<'a> Port<'a> {
    fn context(self) -> *mut bindings::mana_port_context {
        // SAFETY: By the type invariant this is a live netdev of mana.ko.
        unsafe { bindings::mana_netdev_priv(self.netdev.as_raw()) }
    }

    /// Returns the port's network device.
    pub fn netdev(self) -> &'a NetDevice {
        self.netdev
    }

    /// Returns the Ethernet address that the device gave the port.
    pub fn address(self) -> MacAddress {
        // SAFETY: The context is live as long as the netdev.
        let field = unsafe { &raw const (*self.context()).mac_addr };
        // SAFETY: As above. mana.ko writes the field again whenever it sets the port up.
        unsafe { field.read_volatile() }
    }

    /// Takes the port over for the PD with id `pd`, and for doorbell page `doorbell`.
    ///
    /// Fails with `EBUSY` if the netdev is up, or if there is another claim.
    pub fn claim(self, pd: u32, doorbell: u32) -> Result<Claim> {
        let context = self.context();
        // SAFETY: The context is live as long as the netdev.
        to_result(unsafe { bindings::mana_cfg_vport(context, pd, doorbell, true) })?;
        // INVARIANT: Configured above.
        Ok(Claim {
            context,
            _device: self.device.clone(),
        })
    }
}

/// The sole use of a port. Its netdev cannot come up meanwhile.
///
/// # Invariants
///
/// `context` is that of a port of `_device`, and `self` owns its use count.
pub struct Claim {
    context: *mut bindings::mana_port_context,
    _device: Device,
}

// SAFETY: mana.ko's functions may be called by any thread.
unsafe impl Send for Claim {}

impl Claim {
    /// Returns the handle by which commands name the port.
    pub fn handle(&self) -> u64 {
        // SAFETY: The context is live by the type invariant.
        let field = unsafe { &raw const (*self.context).port_handle };
        // SAFETY: As above. mana.ko writes the field again whenever it sets the port up.
        unsafe { field.read_volatile() }
    }

    /// Returns the value that each send request on the port must carry.
    pub fn send_offset(&self) -> u16 {
        // SAFETY: The context is live, and only making a claim writes this field.
        unsafe { (*self.context).tx_vp_offset }
    }

    /// Has the device stop steering packets to any queue.
    pub fn stop_receiving(&self) -> Result {
        // SAFETY: The context is live, and the netdev is not using the port.
        to_result(unsafe { bindings::mana_disable_vport_rx(self.context) })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::mana_uncfg_vport(self.context) };
    }
}
