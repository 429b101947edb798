// SPDX-License-Identifier: GPL-2.0

//! What the tests of QPs share: an adapter with its address, PD and CQ, and the way to RTS.

use super::*;

const MAC: [u8; 6] = [0x01, 0xa0, 0x4e, 0x41, 0x4d, 0x02];
const IP: u128 = 0xffff_c000_0201;
/// Two short of wrapping.
pub const PSN: u32 = 0xff_fffe;
pub const QKEY: u32 = 0x1234;
/// The reads in flight that every modification asks for.
pub const READS: u8 = 4;
pub const DATA: u64 = 0x8_0000;

/// Bits of the attribute mask.
pub const STATE: u64 = 1 << 0;
pub const CURRENT_STATE: u64 = 1 << 1;

pub const RESET: u32 = 0;
pub const RTS: u32 = 3;
pub const ERROR: u32 = 6;

/// The first word of an error CQE.
pub fn error(code: u32) -> u32 {
    34 | (code << 8)
}

#[derive(Clone, Copy)]
pub struct Rnic {
    pub adapter: u64,
    pub pd: u64,
    pub eq: u32,
    pub cq: u64,
    /// The address of the CQ's ring.
    pub cqes: u64,
    pub dma_key: u32,
    pub fast_key: u32,
}

/// What names a QP.
#[derive(Clone, Copy)]
pub struct Handles {
    adapter: u64,
    qp: u64,
    pub qpn: u32,
}

impl Handles {
    pub fn of(adapter: u64, reply: &[u8], qpn: u32) -> Self {
        Self {
            adapter,
            qp: quad(reply, 32),
            qpn,
        }
    }
}

impl Bench {
    pub fn rnic(&mut self) -> Rnic {
        let error_cqes = quad(&self.run(CAPABILITIES, &[]), 104) & 0x10 != 0;
        let body = bytes![
            4u64,
            3u32,
            KERNEL_PAGE,
            self.region().0,
            0u32,
            4096u32,
            0u64,
            0u128
        ];
        let eq = word(&self.run((12, RDMA, [1, 1], 36), &body), 32);
        let adapter = self.create(
            (0x30002, RDMA, [2, 1], 40),
            &bytes![eq, 0u32, 2 * u64::from(error_cqes)],
        );
        self.run(
            (0x30004, RDMA, [1, 1], 32),
            &bytes![adapter, 1u32, 1u32, IP],
        );
        let body = [&bytes![adapter, 1u32][..], &MAC, &[0; 6]].concat();
        self.run((0x30005, RDMA, [1, 1], 32), &body);
        let pd = self.create(CREATE_PD, &bytes![3u64]);
        let [dma_key, fast_key] = [(1u64, 0u32), (3, 2)].map(|(kind, pages)| {
            word(
                &self.run(CREATE_MR, &bytes![pd, kind, 0u32, pages, 0u64, 0u128]),
                40,
            )
        });
        let (region, cqes) = self.region();
        let cq = self.create(CREATE_CQ, &bytes![adapter, region, eq, KERNEL_PAGE]);

        Rnic {
            adapter,
            pd,
            eq,
            cq,
            cqes,
            dma_key,
            fast_key,
        }
    }

    /// The QP, with the id of its send queue and the addresses of its first two rings.
    pub fn unreliable_qp(
        &mut self,
        rnic: Rnic,
        connected: bool,
        page: u32,
    ) -> (Handles, u32, [u64; 2]) {
        let [sends, receives] = [(); 2].map(|()| self.region());
        let parents = bytes![rnic.adapter, rnic.pd, rnic.cq, rnic.cq, sends.0, receives.0];
        let shape = bytes![page, 8u32, 8u32, 2u32, 1u32];
        let reply = if connected {
            let body = [parents, bytes![self.region().0, 0u64], shape, bytes![0u32]];
            self.run((0x30020, RDMA, [1, 1], 56), &body.concat())
        } else {
            self.run(
                (0x30006, RDMA, [1, 1], 48),
                &[parents, bytes![4u32], shape].concat(),
            )
        };
        let qp = Handles::of(rnic.adapter, &reply, word(&reply, 44));
        (qp, word(&reply, 40), [sends.1, receives.1])
    }

    /// Tells whether the device agreed. The attributes would connect the QP to itself.
    pub fn modify(&self, handles: Handles, mask: u64, state: u32, qkey: u32) -> bool {
        let Handles { adapter, qp, qpn } = handles;
        let mut body = bytes![adapter, qp, mask, state, 1u32, PSN, PSN, qpn];
        body.extend(bytes![u32::from(READS), 0u128, IP, IP]);
        body.extend([MAC, MAC].concat());
        body.extend(bytes![0x0101u32, 0u16, 4791u16, 0u32, 0u64]);
        body.extend(bytes![qkey, 6u32, u64::from(READS) << 8]);
        let status = word(&self.send((0x3000d, RDMA, [3, 1], 32), &body), 24);
        assert_eq!(self.violations(), "");
        status == 0
    }

    pub fn connect(&self, qp: Handles) {
        // State, access, Q_Key, route, MTU, both PSNs and the peer.
        for state in 1..=RTS {
            assert!(self.modify(qp, 0x11_11c9, state, QKEY));
        }
    }

    /// An IPv4 address vector that leads back to the adapter.
    pub fn write_address_vector(&self, address: u64) {
        let ip = bytes![0u64, 0u32, IP as u32];
        self.write(address, &[&ip[..], &MAC, &[0; 2], &ip, &[0; 8]].concat());
    }

    pub fn is_unwritten(&self, cqe: u64) -> bool {
        self.read(cqe, 64) == [0; 64]
    }
}
