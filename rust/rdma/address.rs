// SPDX-License-Identifier: GPL-2.0

//! RoCE version 2 addresses and paths.

use kernel::prelude::*;
use kernel_ext::net::{MacAddress, NetDevice};
use rdma_bindings as bindings;

/// The UDP port that packets are sent to.
pub const UDP_PORT: u16 = bindings::ROCE_V2_UDP_DPORT as u16;

/// The size of the routing header that a datagram's receive buffer starts with.
pub const GRH_BYTES: u32 = size_of::<bindings::ib_grh>() as u32;

/// The size of every management datagram.
pub const MAD_BYTES: u32 = bindings::IB_MGMT_MAD_SIZE;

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

    #[inline]
    pub(crate) fn within(bytes: u32) -> Self {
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

    /// # Safety
    ///
    /// `entry` is null or a live entry of a GID table.
    pub(crate) unsafe fn of_entry(entry: *const bindings::ib_gid_attr) -> Result<Self> {
        // SAFETY: By the caller's promise. These fields of an entry never change.
        unsafe {
            if entry.is_null() || (*entry).gid_type != bindings::IB_GID_TYPE_ROCE_UDP_ENCAP {
                return Err(EINVAL);
            }
            Ok(Self((*entry).gid.raw))
        }
    }
}

/// The way to a peer. The public fields are those of the packets' headers.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Path {
    pub source: Gid,
    pub destination: Gid,
    pub destination_mac: MacAddress,
    pub flow_label: u32,
    pub hop_limit: u8,
    pub traffic_class: u8,
    /// The id of the VLAN that `source` is an address of.
    pub vlan: Option<u16>,
    /// Where `source` is in the GID table of `port`.
    pub source_index: u8,
    pub service_level: u8,
    pub port: u8,
}

impl Path {
    /// Returns the UDP source port for a connection between two QPs.
    #[inline]
    pub fn connection_port(&self, local_qp: u32, remote_qp: u32) -> u16 {
        // SAFETY: The function only computes.
        unsafe { bindings::rdma_get_udp_sport(self.flow_label, local_qp, remote_qp) }
    }

    /// Returns the UDP source port for datagrams.
    pub fn datagram_port(&self) -> u16 {
        // SAFETY: The function only computes.
        unsafe { bindings::rdma_flow_label_to_udp_sport(self.flow_label) }
    }

    /// Returns the differentiated services code point.
    #[inline]
    pub fn dscp(&self) -> u8 {
        self.traffic_class >> 2
    }

    /// # Safety
    ///
    /// The core has filled in `raw`, and holds its source GID entry.
    pub(crate) unsafe fn from_raw(raw: &bindings::rdma_ah_attr) -> Result<Self> {
        let routed = u32::from(raw.ah_flags) & bindings::IB_AH_GRH != 0;
        if raw.type_ != bindings::RDMA_AH_ATTR_TYPE_ROCE || !routed {
            return Err(EINVAL);
        }
        // SAFETY: By the caller's promise. The unions hold plain bytes, and the type is RoCE.
        let (source, destination, destination_mac) = unsafe {
            (
                Gid::of_entry(raw.grh.sgid_attr)?,
                Gid(raw.grh.dgid.raw),
                raw.__bindgen_anon_1.roce.dmac,
            )
        };
        // Any id from 4095 on stands for none, and 0 tags only a priority.
        let mut vlan = 0;
        // SAFETY: The entry is live and not null. A failure leaves `vlan` as it is.
        unsafe {
            bindings::rdma_read_gid_l2_fields(raw.grh.sgid_attr, &mut vlan, core::ptr::null_mut())
        };
        Ok(Self {
            source,
            destination,
            destination_mac,
            flow_label: raw.grh.flow_label & bindings::IB_GRH_FLOWLABEL_MASK,
            hop_limit: raw.grh.hop_limit,
            traffic_class: raw.grh.traffic_class,
            vlan: Some(vlan).filter(|id| (1..4095).contains(id)),
            source_index: raw.grh.sgid_index,
            service_level: raw.sl,
            port: raw.port_num.try_into()?,
        })
    }

    pub(crate) fn to_raw(self) -> bindings::rdma_ah_attr {
        let mut raw = bindings::rdma_ah_attr {
            type_: bindings::RDMA_AH_ATTR_TYPE_ROCE,
            ah_flags: bindings::IB_AH_GRH as u8,
            sl: self.service_level,
            port_num: self.port.into(),
            ..Default::default()
        };
        raw.grh.dgid.raw = self.destination.0;
        raw.grh.flow_label = self.flow_label;
        raw.grh.hop_limit = self.hop_limit;
        raw.grh.traffic_class = self.traffic_class;
        raw.grh.sgid_index = self.source_index;
        raw.__bindgen_anon_1.roce.dmac = self.destination_mac;
        raw
    }
}
