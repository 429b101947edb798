// SPDX-License-Identifier: GPL-2.0

//! Addresses as the device wants them: each with its bytes in reverse.

use kernel::{bitfield, prelude::*};
use kernel_ext::net::MacAddress;
use rdma::address::{AhAttr, Gid, UDP_PORT};
use zerocopy::FromZeros;

/// Turns an address from the order of the network into that of the device.
pub(crate) fn reversed<const N: usize>(mut address: [u8; N]) -> [u8; N] {
    address.reverse();
    address
}

/// Returns the `enum sgid_entry_type` of `gid`.
pub(crate) fn family(gid: &Gid) -> u8 {
    const IPV4: u8 = 1;
    const IPV6: u8 = 2;
    if gid.is_ipv4() {
        IPV4
    } else {
        IPV6
    }
}

bitfield! {
    /// The traffic class of an IP header.
    struct TrafficClass(u8) { 7:2 dscp; }
}

bitfield! {
    /// The fields of the IP header in an [`AddressVector`].
    struct Ip(u32) { 31:31 is_ipv6; 25:20 dscp; 7:0 hop_limit; }
}

bodies! {
    /// The path of a connected QP.
    struct Route {
        source: [u8; 16],
        destination: [u8; 16],
        source_mac: MacAddress,
        destination_mac: MacAddress,
        source_family: u8,
        destination_family: u8,
        hop_limit: u8,
        dscp: u8,
        source_port: u16,
        destination_port: u16,
        flow_label: u32,
    }

    /// The path of a datagram. The device reads it through the send's first SGE.
    struct AddressVector {
        destination: [u8; 16],
        destination_mac: MacAddress,
        source_port: u16,
        source: [u8; 16],
        ip: u32,
        reserved: u32,
    }
}

impl Route {
    pub(crate) fn new(path: &AhAttr, source_mac: MacAddress, source_port: u16) -> Self {
        Self {
            source: reversed(path.sgid.0),
            destination: reversed(path.dgid.0),
            source_mac: reversed(source_mac),
            destination_mac: reversed(path.dmac),
            source_family: family(&path.sgid),
            destination_family: family(&path.sgid),
            hop_limit: path.hop_limit,
            dscp: TrafficClass::from(path.traffic_class).dscp().get(),
            source_port,
            destination_port: UDP_PORT,
            flow_label: path.flow_label,
        }
    }
}

impl AddressVector {
    /// How many bytes of it the device reads.
    pub(crate) const LEN: u32 = kernel::num::casts::usize_into_u32::<{ size_of::<Self>() }>();

    pub(crate) fn new(path: &AhAttr) -> Self {
        let ipv6 = !path.sgid.is_ipv4();
        let dscp = TrafficClass::from(path.traffic_class).dscp();
        let ip = Ip::zeroed().with_is_ipv6(ipv6).with_dscp(dscp.cast());
        let mut vector = Self {
            destination_mac: reversed(path.dmac),
            source_port: path.datagram_sport(),
            ip: ip.with_hop_limit(path.hop_limit).into(),
            ..Self::new_zeroed()
        };
        let (source, destination) = (reversed(path.sgid.0), reversed(path.dgid.0));
        if ipv6 {
            (vector.source, vector.destination) = (source, destination);
        } else {
            // Unlike in commands, an IPv4 address keeps its place at the end.
            vector.source[12..].copy_from_slice(&source[..4]);
            vector.destination[12..].copy_from_slice(&destination[..4]);
            vector.destination[10..12].fill(0xff);
        }
        vector
    }
}

#[kunit_tests(mana_rs_wire_address)]
mod tests {
    use super::*;
    use core::net::Ipv6Addr;

    fn path(source: &str, destination: &str) -> Result<AhAttr> {
        let gid = |text: &str| text.parse().map(|ip: Ipv6Addr| Gid(ip.octets()));
        Ok(AhAttr {
            sgid: gid(source).map_err(|_| EINVAL)?,
            dgid: gid(destination).map_err(|_| EINVAL)?,
            dmac: [1, 2, 3, 4, 5, 6],
            flow_label: 0x123,
            hop_limit: 64,
            traffic_class: 104,
            vlan: None,
            sgid_index: 0,
            sl: 0,
            static_rate: 0,
            port_num: 1,
        })
    }

    #[test]
    fn a_route_reverses_whole_addresses() -> Result {
        let path = path("::ffff:192.0.2.1", "::ffff:192.0.2.2")?;
        let route = Route::new(&path, [7, 8, 9, 10, 11, 12], 0xc001);
        let bytes = route.as_bytes();
        assert_eq!(bytes[..7], [1, 2, 0, 192, 0xff, 0xff, 0]);
        assert_eq!(bytes[16..20], [2, 2, 0, 192]);
        assert_eq!(bytes[32..44], [12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1]);
        assert_eq!(
            bytes[44..],
            [1, 1, 64, 26, 0x01, 0xc0, 0xb7, 0x12, 0x23, 1, 0, 0]
        );
        Ok(())
    }

    #[test]
    fn a_vector_keeps_ipv4_at_the_end() -> Result {
        let vector = AddressVector::new(&path("::ffff:192.0.2.1", "::ffff:192.0.2.2")?);
        let bytes = vector.as_bytes();
        assert_eq!(
            bytes[9..24],
            [0, 0xff, 0xff, 2, 2, 0, 192, 6, 5, 4, 3, 2, 1, 0x23, 0xc1]
        );
        assert_eq!(
            bytes[34..],
            [0, 0, 1, 2, 0, 192, 64, 0, 0xa0, 0x01, 0, 0, 0, 0]
        );
        Ok(())
    }

    #[test]
    fn a_vector_reverses_ipv6() -> Result {
        let vector = AddressVector::new(&path("2001:db8::1", "2001:db8::2")?);
        assert_eq!((vector.source[0], vector.destination[0]), (1, 2));
        assert_eq!(vector.destination[12..], [0xb8, 0x0d, 0x01, 0x20]);
        assert_eq!(vector.ip, 0x81a0_0040);
        Ok(())
    }
}
