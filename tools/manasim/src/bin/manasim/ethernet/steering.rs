// SPDX-License-Identifier: GPL-2.0

//! Receive-side scaling: which queue a frame goes to.

use super::frame::{Layout, TCP};

type Key = [u8; 40];

/// Queues are named by their handles.
#[derive(Clone)]
pub struct Steering {
    pub on: bool,
    pub rss: bool,
    /// The device refused to turn it off.
    pub excused: bool,
    pub default: u64,
    pub table: Vec<u64>,
    pub key: Key,
}

impl Default for Steering {
    fn default() -> Self {
        Self {
            on: false,
            rss: false,
            excused: false,
            default: 0,
            table: Vec::new(),
            key: [0; 40],
        }
    }
}

impl Steering {
    /// Strikes out a queue that is gone, since its handle may come back as another's.
    pub fn forget(&mut self, handle: u64) {
        let entries = self.table.iter_mut().chain([&mut self.default]);
        entries
            .filter(|entry| **entry == handle)
            .for_each(|entry| *entry = 0);
    }

    /// The queue for a frame, with the type and value of its hash.
    pub fn steer(&self, frame: &[u8]) -> Option<(u64, (u32, u32))> {
        self.on
            .then(|| match Layout::of(frame).filter(|_| self.rss) {
                Some(layout) => {
                    let (kind, hash) = self.hash(frame, &layout);
                    (self.table[hash as usize % self.table.len()], (kind, hash))
                }
                None => (self.default, (0, 0)),
            })
    }

    /// The types are bits: IP alone, TCP and UDP for IPv4, then the same for IPv6.
    fn hash(&self, frame: &[u8], layout: &Layout) -> (u32, u32) {
        let (kind, ports) = match layout.protocol {
            None => (1, 0),
            Some(TCP) => (2, 4),
            Some(_) => (4, 4),
        };
        let input = [
            &frame[layout.addresses.clone()],
            &frame[layout.transport..][..ports],
        ];
        (
            kind << (3 * u32::from(layout.ipv6)),
            toeplitz(&self.key, &input.concat()),
        )
    }
}

/// The input has at most 36 bytes.
fn toeplitz(key: &Key, input: &[u8]) -> u32 {
    let mut hash = 0;
    for (byte, window) in input.iter().zip(key.windows(5)) {
        let window = window
            .iter()
            .fold(0, |bits, &next| (bits << 8) | u64::from(next));
        for place in (0..8).filter(|place| byte & (0x80 >> place) != 0) {
            hash ^= (window >> (8 - place)) as u32;
        }
    }
    hash
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{IpAddr, SocketAddr};

    /// The key of Microsoft's "Verifying the RSS Hash Calculation", where the vectors are from too.
    const KEY: Key = [
        0x6d, 0x5a, 0x56, 0xda, 0x25, 0x5b, 0x0e, 0xc2, 0x41, 0x67, 0x25, 0x3d, 0x43, 0xa3, 0x8f,
        0xb0, 0xd0, 0xca, 0x2b, 0xcb, 0xae, 0x7b, 0x30, 0xb4, 0x77, 0xcb, 0x2d, 0xa3, 0x80, 0x30,
        0xf2, 0x0c, 0x6a, 0x42, 0xb7, 0x3b, 0xbe, 0xac, 0x01, 0xfa,
    ];

    fn frame(source: &str, destination: &str, protocol: u8) -> Vec<u8> {
        let ends: [SocketAddr; 2] = [source, destination].map(|end| end.parse().unwrap());
        let mut frame = vec![0; 12];
        frame.extend(match ends[0].is_ipv4() {
            true => vec![0x08, 0, 0x45, 0, 0, 0, 0, 0, 0, 0, 0, protocol, 0, 0],
            false => vec![0x86, 0xdd, 0x60, 0, 0, 0, 0, 0, protocol, 0],
        });
        frame.extend(ends.iter().flat_map(|end| match end.ip() {
            IpAddr::V4(ip) => ip.octets().to_vec(),
            IpAddr::V6(ip) => ip.octets().to_vec(),
        }));
        frame.extend(ends.iter().flat_map(|end| end.port().to_be_bytes()));
        frame.extend([0; 16]);
        frame
    }

    #[test]
    fn frames_hash_to_the_published_values() {
        let steering = Steering {
            on: true,
            rss: true,
            table: (0..64).collect(),
            key: KEY,
            ..Steering::default()
        };
        for (source, destination, kind, ip_hash, tcp_hash) in [
            (
                "66.9.149.187:2794",
                "161.142.100.80:1766",
                1,
                0x323e8fc2,
                0x51ccc178,
            ),
            (
                "199.92.111.2:14230",
                "65.69.140.83:4739",
                1,
                0xd718262a,
                0xc626b0ea,
            ),
            (
                "[3ffe:2501:200:1fff::7]:2794",
                "[3ffe:2501:200:3::1]:1766",
                8,
                0x2cc18cd5,
                0x40207d3d,
            ),
        ] {
            for (protocol, kind, hash) in [(1, kind, ip_hash), (TCP, 2 * kind, tcp_hash)] {
                let steered = steering.steer(&frame(source, destination, protocol));
                assert_eq!(
                    steered,
                    Some((u64::from(hash % 64), (kind, hash))),
                    "{source}"
                );
            }
        }
    }
}
