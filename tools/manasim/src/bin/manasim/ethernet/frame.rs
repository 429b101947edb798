// SPDX-License-Identifier: GPL-2.0

//! Frames, their IP and transport headers, and the offloads that rewrite those.

use super::Mac;
use std::ops::Range;

pub const HEADER_SIZE: usize = 14;
pub const TCP: u8 = 6;
pub const UDP: u8 = 17;

/// A frame on the link. It has at least an Ethernet header.
pub struct Frame {
    pub(super) bytes: Vec<u8>,
    pub(super) vlan: Option<u32>,
    /// The port that sent it.
    pub port: usize,
}

impl Frame {
    pub fn destination(&self) -> Mac {
        std::array::from_fn(|n| self.bytes[n])
    }

    pub fn is_multicast(&self) -> bool {
        self.bytes[0] & 1 == 1
    }
}

/// The Internet checksum. Only the last part may have an odd length.
pub fn checksum(parts: &[&[u8]]) -> [u8; 2] {
    let pairs = parts.iter().flat_map(|part| part.chunks(2));
    let mut sum: u64 = pairs
        .map(|pair| (u64::from(pair[0]) << 8) | u64::from(*pair.get(1).unwrap_or(&0)))
        .sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    (!sum as u16).to_be_bytes()
}

/// Where the headers of an IP packet are in its frame.
pub struct Layout {
    pub ipv6: bool,
    /// The source address, then the destination.
    pub addresses: Range<usize>,
    pub transport: usize,
    /// TCP or UDP, if the frame has that header whole and is no fragment.
    pub protocol: Option<u8>,
}

impl Layout {
    pub fn of(frame: &[u8]) -> Option<Self> {
        let ip = frame.get(HEADER_SIZE..HEADER_SIZE + 20)?;
        let (ipv6, addresses, size, protocol) = match frame[12..HEADER_SIZE] {
            [0x08, 0x00] => {
                let whole = ip[6] & 0x3f == 0 && ip[7] == 0;
                (
                    false,
                    12..20,
                    usize::from(ip[0] & 0xf) * 4,
                    whole.then_some(ip[9]),
                )
            }
            [0x86, 0xdd] => (true, 8..40, 40, Some(ip[6])),
            _ => return None,
        };
        let transport = HEADER_SIZE + size;
        let rest = frame.len().checked_sub(transport).filter(|_| size >= 20)?;
        Some(Self {
            ipv6,
            addresses: HEADER_SIZE + addresses.start..HEADER_SIZE + addresses.end,
            transport,
            protocol: protocol.filter(|&p| matches!((p, rest), (TCP, 20..) | (UDP, 8..))),
        })
    }

    fn fill_ip_checksum(&self, frame: &mut [u8]) {
        if !self.ipv6 {
            let header = &mut frame[HEADER_SIZE..self.transport];
            header[10..12].fill(0);
            let sum = checksum(&[header]);
            header[10..12].copy_from_slice(&sum);
        }
    }

    fn fill_transport_checksum(&self, frame: &mut [u8]) -> Option<()> {
        let protocol = self.protocol?;
        let field = self.transport + if protocol == TCP { 16 } else { 6 };
        frame[field..field + 2].fill(0);
        let segment = &frame[self.transport..];
        let length = (segment.len() as u16).to_be_bytes();
        let sum = match checksum(&[
            &frame[self.addresses.clone()],
            &[0, protocol],
            &length,
            segment,
        ]) {
            [0, 0] if protocol == UDP => [0xff; 2],
            sum => sum,
        };
        frame[field..field + 2].copy_from_slice(&sum);
        Some(())
    }

    /// Cuts a TCP send into frames with `size` bytes of data each.
    fn segment(&self, send: &[u8], size: usize) -> Option<Vec<Vec<u8>>> {
        const LAST_ONLY: u8 = 0x09; // FIN and PSH
        const FIRST_ONLY: u8 = 0x80; // CWR
        let tcp = self
            .protocol
            .filter(|&p| p == TCP && size > 0)
            .map(|_| self.transport)?;
        let header_size = (usize::from(send[tcp + 12] >> 4) * 4).max(20);
        let (headers, data) = send.split_at_checked(tcp + header_size)?;
        let sequence = u32::from_be_bytes(std::array::from_fn(|n| send[tcp + 4 + n]));
        let identification = u16::from_be_bytes([send[18], send[19]]);
        let frames = data.chunks(size).enumerate().map(|(n, part)| {
            let mut frame = [headers, part].concat();
            let mut put =
                |at: usize, bytes: &[u8]| frame[at..][..bytes.len()].copy_from_slice(bytes);
            let end = headers.len() + part.len();
            if self.ipv6 {
                put(18, &((end - tcp) as u16).to_be_bytes());
            } else {
                put(16, &((end - HEADER_SIZE) as u16).to_be_bytes());
                put(18, &identification.wrapping_add(n as u16).to_be_bytes());
            }
            put(
                tcp + 4,
                &sequence.wrapping_add((n * size) as u32).to_be_bytes(),
            );
            if n > 0 {
                frame[tcp + 13] &= !FIRST_ONLY;
            }
            if (n + 1) * size < data.len() {
                frame[tcp + 13] &= !LAST_ONLY;
            }
            frame
        });
        Some(frames.collect())
    }
}

/// What a send asks the device to do to its frame.
pub struct Offloads {
    pub ip_checksum: bool,
    pub transport_checksum: bool,
    pub segment_size: Option<usize>,
}

impl Offloads {
    /// Returns nothing if the frame lacks the headers for them.
    pub fn apply(&self, send: Vec<u8>) -> Option<Vec<Vec<u8>>> {
        if !self.ip_checksum && !self.transport_checksum && self.segment_size.is_none() {
            return Some(vec![send]);
        }
        let layout = Layout::of(&send)?;
        let mut frames = match self.segment_size {
            Some(size) => layout.segment(&send, size)?,
            None => vec![send],
        };
        for frame in &mut frames {
            if self.ip_checksum {
                layout.fill_ip_checksum(frame);
            }
            if self.transport_checksum {
                layout.fill_transport_checksum(frame)?;
            }
        }
        Some(frames)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_checksum_is_that_of_rfc_1071() {
        let bytes = [0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7];
        assert_eq!(
            checksum(&[&bytes[..2], &bytes[2..]]),
            (!0xddf2u16).to_be_bytes()
        );
    }

    #[test]
    fn a_tcp_send_is_cut_into_sound_segments() {
        let mut send = vec![0; 54];
        (send[12], send[14], send[23], send[46], send[47]) = (0x08, 0x45, TCP, 0x50, 0x19);
        send[38..42].fill(0xff);
        send.extend(b"abcde");
        let offloads = Offloads {
            ip_checksum: true,
            transport_checksum: true,
            segment_size: Some(3),
        };
        let frames = offloads.apply(send).unwrap();
        let summary = |f: &Vec<u8>| (f[17], f[41], f[47], f[54..].to_vec());
        assert_eq!(
            frames.iter().map(summary).collect::<Vec<_>>(),
            [
                (43, 0xff, 0x10, b"abc".to_vec()),
                (42, 2, 0x19, b"de".to_vec())
            ]
        );
        for frame in frames {
            assert_eq!(checksum(&[&frame[14..34]]), [0, 0]);
            assert_eq!(
                checksum(&[&[0, TCP, 0, frame[17] - 20], &frame[26..]]),
                [0, 0]
            );
        }
    }
}
