// SPDX-License-Identifier: GPL-2.0

//! RoCE version 2 addresses.

use crate::bindings;
use core::ops::Range;
use kernel::{
    num::casts::{u32_into_u16, u32_into_u8, usize_into_u32},
    prelude::*,
};
use kernel_ext::net::{MacAddress, NetDevice};

/// The UDP port that packets are sent to.
pub const UDP_PORT: u16 = u32_into_u16::<{ bindings::ROCE_V2_UDP_DPORT }>();

/// The size of the routing header that a datagram's receive buffer starts with.
pub const GRH_BYTES: u32 = usize_into_u32::<{ size_of::<bindings::ib_grh>() }>();

/// The size of every management datagram.
pub const MAD_BYTES: u32 = bindings::IB_MGMT_MAD_SIZE;

/// The Q_Key of every management datagram.
pub const QP1_QKEY: u32 = bindings::IB_QP1_QKEY;

/// Any higher id stands for no VLAN, and 0 tags only a priority.
const VLAN_IDS: Range<u16> = 1..4095;

c_enum! {
    /// The largest payload of a packet.
    Mtu {
        Bytes256 = IB_MTU_256,
        Bytes512 = IB_MTU_512,
        Bytes1024 = IB_MTU_1024,
        Bytes2048 = IB_MTU_2048,
        Bytes4096 = IB_MTU_4096,
    }
}

impl Mtu {
    /// Returns the size in bytes.
    #[inline]
    pub fn bytes(self) -> u32 {
        128 << u32::from(self)
    }

    /// Returns the largest MTU that leaves room for the RoCE headers in a frame of `netdev`.
    #[inline]
    pub fn for_roce(netdev: &NetDevice) -> Self {
        Self::within(netdev.mtu().saturating_sub(bindings::ROCE_HEADER_BYTES))
    }

    /// Returns the largest MTU of at most `bytes`, or else the least.
    #[inline]
    pub fn within(bytes: u32) -> Self {
        match bytes {
            ..512 => Self::Bytes256,
            512..1024 => Self::Bytes512,
            1024..2048 => Self::Bytes1024,
            2048..4096 => Self::Bytes2048,
            4096.. => Self::Bytes4096,
        }
    }
}

/// An IPv6 address, or an IPv4 address that is mapped to one, in network order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gid(pub [u8; 16]);

impl Gid {
    /// Tells whether this is an IPv4 address, which is then the last four bytes.
    #[inline]
    pub fn is_ipv4(&self) -> bool {
        core::net::Ipv6Addr::from(self.0).to_ipv4_mapped().is_some()
    }
}

/// An entry of a port's GID table: `struct ib_gid_attr`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct GidAttr {
    pub gid: Gid,
    pub port_num: u32,
    pub index: u16,
}

impl GidAttr {
    /// Fails with `EINVAL` unless the entry is one for RoCE version 2.
    ///
    /// # Safety
    ///
    /// `raw` is null or a live entry.
    pub(crate) unsafe fn from_raw(raw: *const bindings::ib_gid_attr) -> Result<Self> {
        let raw = Some(raw).filter(|raw| !raw.is_null()).ok_or(EINVAL)?;
        // SAFETY: By the caller's promise. Only the netdev can change, and that is not used.
        let raw = unsafe { raw.read_volatile() };
        if raw.gid_type != bindings::IB_GID_TYPE_ROCE_UDP_ENCAP {
            return Err(EINVAL);
        }
        Ok(Self {
            // SAFETY: The union holds plain bytes.
            gid: Gid(unsafe { raw.gid.raw }),
            port_num: raw.port_num,
            index: raw.index,
        })
    }
}

/// The way to a peer: `struct rdma_ah_attr` and its routing header.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct AhAttr {
    pub sgid: Gid,
    pub dgid: Gid,
    pub dmac: MacAddress,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    /// The id of the VLAN that `sgid` is an address of.
    pub vlan: Option<u16>,
    pub sgid_index: u8,
    pub sl: u8,
    pub static_rate: u8,
    pub port_num: u32,
}

impl AhAttr {
    /// Returns the UDP source port for a connection between two QPs.
    pub fn connection_sport(&self, local_qpn: u32, remote_qpn: u32) -> u16 {
        // SAFETY: The function only computes.
        unsafe { bindings::rdma_get_udp_sport(self.flow_label, local_qpn, remote_qpn) }
    }

    /// Returns the UDP source port for datagrams.
    pub fn datagram_sport(&self) -> u16 {
        // SAFETY: The function only computes.
        unsafe { bindings::rdma_flow_label_to_udp_sport(self.flow_label) }
    }

    /// # Safety
    ///
    /// The core has filled in `raw`, and holds its source GID entry.
    pub(crate) unsafe fn from_raw(raw: &bindings::rdma_ah_attr) -> Result<Self> {
        let (grh, mut vlan) = (&raw.grh, 0);
        let routed = u32::from(raw.ah_flags) & bindings::IB_AH_GRH != 0;
        if raw.type_ != bindings::RDMA_AH_ATTR_TYPE_ROCE || !routed {
            return Err(EINVAL);
        }
        // SAFETY: By the caller's promise.
        let sgid = unsafe { GidAttr::from_raw(grh.sgid_attr) }?.gid;
        // SAFETY: The entry is live and not null. A failure leaves `vlan` as it is.
        unsafe {
            bindings::rdma_read_gid_l2_fields(grh.sgid_attr, &mut vlan, core::ptr::null_mut())
        };
        Ok(Self {
            sgid,
            // SAFETY: The union holds plain bytes.
            dgid: Gid(unsafe { grh.dgid.raw }),
            // SAFETY: The type is RoCE.
            dmac: unsafe { raw.__bindgen_anon_1.roce.dmac },
            flow_label: grh.flow_label & bindings::IB_GRH_FLOWLABEL_MASK,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            vlan: Some(vlan).filter(|id| VLAN_IDS.contains(id)),
            sgid_index: grh.sgid_index,
            sl: raw.sl,
            static_rate: raw.static_rate,
            port_num: raw.port_num,
        })
    }

    pub(crate) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            type_: bindings::RDMA_AH_ATTR_TYPE_ROCE,
            ah_flags: u32_into_u8::<{ bindings::IB_AH_GRH }>(),
            ..Default::default()
        };
        (raw.sl, raw.static_rate, raw.port_num) = (self.sl, self.static_rate, self.port_num);
        (raw.grh.dgid.raw, raw.grh.sgid_index) = (self.dgid.0, self.sgid_index);
        (raw.grh.flow_label, raw.grh.hop_limit) = (self.flow_label, self.hop_limit);
        (raw.grh.traffic_class, raw.__bindgen_anon_1.roce.dmac) = (self.traffic_class, self.dmac);
        raw
    }
}
