// SPDX-License-Identifier: GPL-2.0

//! What only UD has: the address vector of a send, and the routing header of a receive.

use super::codes::{self, opcode};
use super::{Operation, Packet, Path, Qp, Serial, ip_address, mac_address};
use crate::ethernet::{UDP, checksum};
use crate::fields::{bit, bits, word};
use crate::function::Core;
use crate::ring::Wqe;
use std::net::{Ipv4Addr, Ipv6Addr};

const ADDRESS_VECTOR_SIZE: u32 = 48;
/// The UDP, base and datagram transport headers, and the invariant CRC.
const OVERHEAD: usize = 8 + 12 + 8 + 4;

fn path(vector: &[u8]) -> Path {
    let flags = word(vector, 40);
    let address = |offset: usize| -> Ipv6Addr {
        match bit(flags, 31) {
            true => ip_address(std::array::from_fn(|n| vector[offset + n])),
            false => Ipv4Addr::from(word(vector, offset + 12)).to_ipv6_mapped(),
        }
    };
    Path {
        destination: address(0),
        mac: mac_address(std::array::from_fn(|n| vector[16 + n])),
        source: address(24),
        hop_limit: bits(flags, 0, 8) as u8,
        dscp: bits(flags, 20, 6) as u8,
    }
}

impl Qp {
    pub(super) fn datagram(&self, core: &Core, wqe: &Wqe) -> Result<Packet, u32> {
        let immediate = match bits(wqe.word(8), 0, 5) {
            opcode::DATAGRAM => None,
            opcode::DATAGRAM_IMMEDIATE => Some(wqe.word(20)),
            _ => return Err(codes::UNSUPPORTED_WQE),
        };
        let (vector, data) = wqe.sges.split_at(1);
        let vector_comes_first = bit(wqe.word(4), 11);
        if !vector_comes_first || vector[0].length != ADDRESS_VECTOR_SIZE {
            return Err(codes::BAD_WQE_FIELD);
        }
        if wqe.length() > (ADDRESS_VECTOR_SIZE + wqe.data_unit()).into() {
            return Err(codes::EXCEEDS_MTU);
        }
        // A Q_Key with its top bit set stands for the QP's own.
        let qkey = Some(wqe.word(16)).filter(|&qkey| !bit(qkey, 31));
        Ok(Packet {
            path: path(&self.fetch(core, vector)?),
            transport: self.transport,
            source_qp: self.number(),
            destination_qp: bits(wqe.word(12), 0, 24),
            psn: Serial::new(wqe.word(8) >> 8),
            span: 1,
            operation: Operation::Datagram {
                qkey: qkey.unwrap_or(self.attributes.qkey),
                immediate,
            },
            payload: self.fetch(core, data)?,
        })
    }
}

impl Packet {
    /// An IPv6 header, or 20 zeros and an IPv4 header.
    pub(super) fn routing_header(&self) -> [u8; 40] {
        let Path {
            source,
            destination,
            hop_limit,
            dscp,
            ..
        } = self.path;
        let length = (OVERHEAD + self.payload.len().next_multiple_of(4)) as u16;
        let mut header = [0; 40];
        if let (Some(source), Some(destination)) =
            (source.to_ipv4_mapped(), destination.to_ipv4_mapped())
        {
            let [high, low] = (20 + length).to_be_bytes();
            let ip = &mut header[20..];
            ip[..10].copy_from_slice(&[0x45, dscp << 2, high, low, 0, 0, 0x40, 0, hop_limit, UDP]);
            ip[12..16].copy_from_slice(&source.octets());
            ip[16..].copy_from_slice(&destination.octets());
            let sum = checksum(&[ip]);
            ip[10..12].copy_from_slice(&sum);
        } else {
            let [high, low] = length.to_be_bytes();
            header[..8].copy_from_slice(&[
                0x60 | (dscp >> 2),
                dscp << 6,
                0,
                0,
                high,
                low,
                UDP,
                hop_limit,
            ]);
            header[8..24].copy_from_slice(&source.octets());
            header[24..].copy_from_slice(&destination.octets());
        }
        header
    }
}
