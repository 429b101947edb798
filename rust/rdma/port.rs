// SPDX-License-Identifier: GPL-2.0

//! Ports. Each is backed by an Ethernet device, whose state, speed and MTU it reports.

use crate::{
    address::{Gid, Mtu},
    device::{driver, shared, Device},
    object::to_errno,
};
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{error::to_result, prelude::*, sync::aref::ARef};
use kernel_ext::net::{NetDevice, NetEvent, NetListener};
use rdma_bindings as bindings;

/// What a port carries.
#[derive(Clone, Copy)]
pub enum Protocol {
    /// RoCE version 2. The GIDs are the addresses of the Ethernet device, or of its master.
    Roce {
        /// The size of the GID table.
        gids: u16,
        /// The size of the longest message.
        max_message: u32,
        /// Whether the port gets a GSI QP, and so a connection manager.
        managed: bool,
    },
    /// Ethernet frames.
    RawPacket,
}

/// One port of a device.
pub struct Port {
    /// The hardware's own Ethernet device.
    pub netdev: ARef<NetDevice>,
    /// What the port carries.
    pub protocol: Protocol,
}

impl Port {
    /// Has the core take the GIDs of a RoCE port from the device that now has the addresses.
    ///
    /// # Safety
    ///
    /// `device` is live.
    pub(crate) unsafe fn attach(&self, device: *mut bindings::ib_device, number: u32) -> Result {
        // The core finds only one RDMA device for a netdev, and that must be the RoCE one.
        if let Protocol::RawPacket = self.protocol {
            return Ok(());
        }
        let primary = self.netdev.primary();
        // SAFETY: Both devices are live. The core checks `number`, and takes its own reference.
        to_result(unsafe { bindings::ib_device_set_netdev(device, primary.as_raw(), number) })
    }

    fn immutable(&self) -> bindings::ib_port_immutable {
        let (gids, core_cap_flags, max_mad_size) = match self.protocol {
            Protocol::Roce {
                gids,
                managed: true,
                ..
            } => (
                gids,
                bindings::RDMA_CORE_PORT_IBA_ROCE_UDP_ENCAP,
                bindings::IB_MGMT_MAD_SIZE,
            ),
            Protocol::Roce { gids, .. } => (
                gids,
                bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP | bindings::RDMA_CORE_CAP_ETH_AH,
                0,
            ),
            Protocol::RawPacket => (0, bindings::RDMA_CORE_PORT_RAW_PACKET, 0),
        };
        bindings::ib_port_immutable {
            pkey_tbl_len: 1,
            gid_tbl_len: gids.into(),
            core_cap_flags,
            max_mad_size,
        }
    }

    #[inline]
    fn describe(&self, attributes: &mut bindings::ib_port_attr) {
        // SAFETY: The netdev is live.
        let state = unsafe { bindings::ib_get_curr_port_state(self.netdev.as_raw()) };
        let physical = match state {
            bindings::IB_PORT_ACTIVE => bindings::IB_PORT_PHYS_STATE_LINK_UP,
            _ => bindings::IB_PORT_PHYS_STATE_DISABLED,
        };
        (attributes.state, attributes.phys_state) = (state, physical as u8);
        attributes.pkey_tbl_len = 1;
        attributes.max_mtu = Mtu::Bytes4096.into();
        match self.protocol {
            Protocol::Roce {
                gids,
                max_message,
                managed,
            } => {
                attributes.active_mtu = Mtu::for_roce(&self.netdev).into();
                attributes.gid_tbl_len = gids.into();
                attributes.set_ip_gids(1);
                attributes.max_msg_sz = max_message;
                if managed {
                    attributes.port_cap_flags = bindings::IB_PORT_CM_SUP;
                }
            }
            Protocol::RawPacket => attributes.active_mtu = Mtu::within(self.netdev.mtu()).into(),
        }
    }
}

/// Keeps the ports of a device in step with their Ethernet devices.
///
/// # Invariants
///
/// `device` is a registered `D`.
pub(crate) struct PortWatcher<D> {
    device: NonNull<bindings::ib_device>,
    _driver: PhantomData<D>,
}

// SAFETY: The functions that get `device` may be called by any thread.
unsafe impl<D: Device> Send for PortWatcher<D> {}
// SAFETY: Those functions do their own locking.
unsafe impl<D: Device> Sync for PortWatcher<D> {}

impl<D> PortWatcher<D> {
    /// # Safety
    ///
    /// `device` meets the type invariant for as long as the watcher is notified.
    pub(crate) unsafe fn new(device: NonNull<bindings::ib_device>) -> Self {
        Self {
            device,
            _driver: PhantomData,
        }
    }
}

impl<D: Device> NetListener for PortWatcher<D> {
    fn notify(&self, netdev: &NetDevice, event: NetEvent) {
        let device = self.device.as_ptr();
        // SAFETY: By the type invariant.
        let mut ports = (1..).zip(&unsafe { shared::<D>(device) }.ports);
        let Some((number, port)) = ports.find(|(_, port)| core::ptr::eq(&*port.netdev, netdev))
        else {
            return;
        };
        match (event, port.protocol) {
            // SAFETY: By the type invariant. A registered device has the memory that this needs.
            (NetEvent::Master, _) => _ = unsafe { port.attach(device, number) },
            // SAFETY: Both devices are live.
            (NetEvent::Link, Protocol::RawPacket) => unsafe {
                bindings::ib_dispatch_port_state_event(device, netdev.as_raw())
            },
            // The core watches the netdevs that are attached.
            (NetEvent::Link, Protocol::Roce { .. }) => {}
        }
    }
}

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops, ports: &[Port]) {
    ops.get_port_immutable = Some(get_port_immutable::<D>);
    ops.query_port = Some(query_port::<D>);
    ops.get_link_layer = Some(get_link_layer);
    ops.query_pkey = Some(query_pkey);
    ops.add_gid = Some(add_gid::<D>);
    ops.del_gid = Some(del_gid::<D>);
    if ports
        .iter()
        .all(|port| matches!(port.protocol, Protocol::RawPacket))
    {
        ops.get_netdev = Some(get_netdev::<D>);
    }
}

/// # Safety
///
/// As for [`shared`].
unsafe fn port<'a, D: Device>(device: *mut bindings::ib_device, number: u32) -> Result<&'a Port> {
    // SAFETY: By the caller's promise.
    let ports = &unsafe { shared::<D>(device) }.ports;
    ports.get((number as usize).wrapping_sub(1)).ok_or(EINVAL)
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn get_port_immutable<D: Device>(
    device: *mut bindings::ib_device,
    number: u32,
    immutable: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe { port::<D>(device, number).map(|port| immutable.write(port.immutable())) })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn query_port<D: Device>(
    device: *mut bindings::ib_device,
    number: u32,
    attributes: *mut bindings::ib_port_attr,
) -> c_int {
    // SAFETY: By the core's contract. It has zeroed `attributes`.
    to_errno(|| unsafe {
        let attributes = &mut *attributes;
        port::<D>(device, number)?.describe(attributes);
        // While the netdev is going away, the speed stays unknown.
        let (speed, width) = (&mut attributes.active_speed, &mut attributes.active_width);
        bindings::ib_get_eth_speed(device, number, speed, width);
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn get_netdev<D: Device>(
    device: *mut bindings::ib_device,
    number: u32,
) -> *mut bindings::net_device {
    // SAFETY: By the core's contract.
    match unsafe { port::<D>(device, number) } {
        Ok(port) => ARef::into_raw(port.netdev.clone()).as_ptr().cast(),
        Err(_) => core::ptr::null_mut(),
    }
}

extern "C" fn get_link_layer(_: *mut bindings::ib_device, _: u32) -> bindings::rdma_link_layer {
    bindings::rdma_link_layer::IB_LINK_LAYER_ETHERNET
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn query_pkey(
    _: *mut bindings::ib_device,
    _: u32,
    index: u16,
    pkey: *mut u16,
) -> c_int {
    if index != 0 {
        return EINVAL.to_errno();
    }
    // SAFETY: By the core's contract.
    unsafe { pkey.write(bindings::IB_DEFAULT_PKEY_FULL as u16) };
    0
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn add_gid<D: Device>(
    entry: *const bindings::ib_gid_attr,
    _: *mut *mut c_void,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe { driver::<D>((*entry).device).add_gid(&Gid::of_entry(entry)?) })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn del_gid<D: Device>(
    entry: *const bindings::ib_gid_attr,
    _: *mut *mut c_void,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe { driver::<D>((*entry).device).remove_gid(&Gid::of_entry(entry)?) })
}
