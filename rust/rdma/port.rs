// SPDX-License-Identifier: GPL-2.0

//! Ports. Each is backed by an Ethernet device, whose speed it reports, and has the one default
//! P_Key.

use crate::{
    address::{GidAttr, Mtu},
    bindings,
    device::{Device, Operations, Registered},
    object::to_errno,
};
use kernel::{
    impl_flags,
    num::casts::{u32_into_u16, u32_into_u8},
    prelude::*,
    sync::aref::ARef,
};
use kernel_ext::net::NetDevice;

impl_flags!(
    /// A set of [`CoreCap`]s.
    #[derive(Clone, Copy)]
    pub struct CoreCaps(u32);

    /// What the core does for a port: `RDMA_CORE_CAP_*`.
    #[derive(Clone, Copy)]
    pub enum CoreCap {
        /// The port carries RoCE version 2. Its GIDs are the addresses of its netdev.
        RoceV2 = bindings::RDMA_CORE_CAP_PROT_ROCE_UDP_ENCAP | bindings::RDMA_CORE_CAP_ETH_AH,
        /// The port gets a GSI QP, and the connection manager on it.
        Cm = bindings::RDMA_CORE_CAP_IB_MAD
            | bindings::RDMA_CORE_CAP_IB_CM
            | bindings::RDMA_CORE_CAP_AF_IB,
        /// The port carries Ethernet frames.
        RawPacket = bindings::RDMA_CORE_CAP_PROT_RAW_PACKET,
    }
);

/// What never changes about a port: `struct ib_port_immutable`.
#[allow(missing_docs)]
pub struct PortImmutable {
    pub caps: CoreCaps,
    pub gid_tbl_len: u16,
}

c_enum! {
    /// Whether a port carries traffic.
    PortState {
        Down = IB_PORT_DOWN,
        Active = IB_PORT_ACTIVE,
    }
}

impl PortState {
    /// Returns the state that the link of `netdev` stands for.
    pub fn of(netdev: &NetDevice) -> Self {
        // SAFETY: The netdev is live.
        let state = unsafe { bindings::ib_get_curr_port_state(netdev.as_raw()) };
        state.try_into().unwrap_or(Self::Down)
    }
}

/// The part of `struct ib_port_attr` that follows from neither [`PortImmutable`] nor the netdev.
#[allow(missing_docs)]
pub struct PortAttr {
    pub state: PortState,
    pub active_mtu: Mtu,
    pub max_mtu: Mtu,
    pub max_msg_sz: u32,
}

/// The ports of a device. Their numbers start at 1.
pub trait Ports: Device {
    /// Describes a port for good.
    fn port_immutable(&self, port: u32) -> PortImmutable;

    /// Describes a port as it is now.
    fn query_port(&self, port: u32) -> Result<PortAttr>;

    /// Returns the network device that has a port's link and addresses. May not sleep.
    fn netdev(&self, port: u32) -> Result<ARef<NetDevice>>;

    /// Makes a RoCE port answer to a GID.
    fn add_gid(&self, _attr: &GidAttr) -> Result {
        Ok(())
    }

    /// Undoes [`Ports::add_gid`].
    fn del_gid(&self, _attr: &GidAttr) -> Result {
        Ok(())
    }
}

impl<D: Ports> Operations<D> {
    pub(crate) fn with_ports(&mut self) -> &mut Self {
        self.0.get_port_immutable = Some(Self::get_port_immutable);
        self.0.query_port = Some(Self::query_port);
        self.0.get_link_layer = Some(get_link_layer);
        self.0.query_pkey = Some(query_pkey);
        self.0.add_gid = Some(Self::change_gid::<true>);
        self.0.del_gid = Some(Self::change_gid::<false>);
        self
    }

    /// Has the core ask for a port's netdev each time, and not watch it. That is for a second
    /// device on the same netdevs, as the core finds only one device for each.
    pub fn with_get_netdev(&mut self) -> &mut Self {
        self.0.get_netdev = Some(Self::get_netdev);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn get_port_immutable(
        device: *mut bindings::ib_device,
        port: u32,
        out: *mut bindings::ib_port_immutable,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let found = unsafe { Registered::<D>::from_raw(device) }.port_immutable(port);
        // SAFETY: The core has zeroed `out`, and does not use it meanwhile.
        let out = unsafe { &mut *out };
        (out.pkey_tbl_len, out.gid_tbl_len) = (1, found.gid_tbl_len.into());
        out.core_cap_flags = found.caps.into();
        if found.caps.contains(CoreCap::Cm) {
            out.max_mad_size = bindings::IB_MGMT_MAD_SIZE;
        }
        0
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn query_port(
        raw: *mut bindings::ib_device,
        port: u32,
        out: *mut bindings::ib_port_attr,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::from_raw(raw) };
        // SAFETY: The core has zeroed `out`, and does not use it meanwhile.
        let out = unsafe { &mut *out };
        to_errno(device.query_port(port).map(|attr| {
            let PortImmutable { caps, gid_tbl_len } = device.port_immutable(port);
            (out.pkey_tbl_len, out.gid_tbl_len) = (1, gid_tbl_len.into());
            (out.active_mtu, out.max_mtu) = (attr.active_mtu.into(), attr.max_mtu.into());
            (out.state, out.max_msg_sz) = (attr.state.into(), attr.max_msg_sz);
            out.phys_state = match attr.state {
                PortState::Active => u32_into_u8::<{ bindings::IB_PORT_PHYS_STATE_LINK_UP }>(),
                PortState::Down => u32_into_u8::<{ bindings::IB_PORT_PHYS_STATE_DISABLED }>(),
            };
            out.set_ip_gids(caps.contains(CoreCap::RoceV2).into());
            if caps.contains(CoreCap::Cm) {
                out.port_cap_flags = bindings::IB_PORT_CM_SUP;
            }
            let (speed, width) = (&mut out.active_speed, &mut out.active_width);
            // SAFETY: The device is live. While its netdev is going away, the speed stays unknown.
            unsafe { bindings::ib_get_eth_speed(raw, port, speed, width) };
        }))
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn get_netdev(
        device: *mut bindings::ib_device,
        port: u32,
    ) -> *mut bindings::net_device {
        // SAFETY: By the core's contract.
        let netdev = unsafe { Registered::<D>::from_raw(device) }.netdev(port);
        netdev.map_or(core::ptr::null_mut(), |it| {
            ARef::into_raw(it).as_ptr().cast()
        })
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn change_gid<const ADD: bool>(
        entry: *const bindings::ib_gid_attr,
        _context: *mut *mut c_void,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::of(entry) };
        // SAFETY: The entry is live during the call.
        let attr = unsafe { GidAttr::from_raw(entry) };
        let change = if ADD { D::add_gid } else { D::del_gid };
        to_errno(attr.and_then(|attr| change(device, &attr)))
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
    unsafe { pkey.write(u32_into_u16::<{ bindings::IB_DEFAULT_PKEY_FULL }>()) };
    0
}
