// SPDX-License-Identifier: GPL-2.0

//! A kernel RC QP that is connected to itself.

use super::*;

const MAC: [u8; 6] = [0x01, 0xa0, 0x4e, 0x41, 0x4d, 0x02];
const IP: u128 = 0xffff_c000_0201;
/// Two short of wrapping.
const PSN: u32 = 0xff_fffe;
const DATA: u64 = 0x8_0000;
const PAYLOAD: u64 = 0x9_0000;
const IOVA: u64 = 0x1234_0000_0ffe;

/// The queues, in the order of the request.
const SREQ: usize = 0;
const MMQ: usize = 2;
const RREQ: usize = 3;
const RRESP: usize = 4;

/// The first word of an error CQE.
fn error(code: u32) -> u32 {
    34 | (code << 8)
}

struct Loop {
    bench: Bench,
    /// Each one's id, address and position.
    queues: [(u32, u64, u32); 5],
    next_cqe: u64,
    dma_key: u32,
    fast_key: u32,
}

impl Loop {
    fn new() -> Self {
        let mut bench = Bench::new();
        bench.run((0x30001, RDMA, [1, 4], 112), &[]);
        let body = bytes![
            4u64,
            3u32,
            KERNEL_PAGE,
            bench.region().0,
            0u32,
            4096u32,
            0u64,
            0u128
        ];
        let eq = word(&bench.run((12, RDMA, [1, 1], 36), &body), 32);
        let adapter = bench.create((0x30002, RDMA, [2, 1], 40), &bytes![eq, 0u32, 2u64]);
        bench.run(
            (0x30004, RDMA, [1, 1], 32),
            &bytes![adapter, 1u32, 1u32, IP],
        );
        let body = [&bytes![adapter, 1u32][..], &MAC, &[0; 6]].concat();
        bench.run((0x30005, RDMA, [1, 1], 32), &body);
        let pd = bench.create(CREATE_PD, &bytes![3u64]);
        let [dma_key, fast_key] = [(1u64, 0u32), (3, 2)].map(|(kind, pages)| {
            word(
                &bench.run(CREATE_MR, &bytes![pd, kind, 0u32, pages, 0u64, 0u128]),
                40,
            )
        });
        let (region, next_cqe) = bench.region();
        let cq = bench.create(
            (0x30008, RDMA, [1, 1], 48),
            &bytes![adapter, region, eq, KERNEL_PAGE],
        );

        let rings = [(); 5].map(|()| bench.region());
        let mut body = bytes![adapter, pd, cq, cq];
        body.extend(rings.iter().flat_map(|(region, _)| region.to_le_bytes()));
        body.extend(bytes![
            0u128,
            0x18u64,
            KERNEL_PAGE,
            8u32,
            8u32,
            1u32,
            1u32,
            2u32
        ]);
        let reply = bench.run((0x3000a, RDMA, [1, 1], 64), &body);

        // State, access, route, MTU, both PSNs and the peer.
        let (mask, qp, qpn) = (0x11_1189u64, quad(&reply, 32), word(&reply, 56));
        for state in 1..=3u32 {
            let mut body = bytes![
                adapter, qp, mask, state, 1u32, PSN, PSN, qpn, 0u32, 0u128, IP, IP
            ];
            body.extend([MAC, MAC].concat());
            body.extend(bytes![
                0x0101u32, 0u16, 4791u16, 0u32, 0u64, 0u32, 6u32, 0u64
            ]);
            bench.run((0x3000d, RDMA, [3, 1], 32), &body);
        }
        Self {
            bench,
            queues: std::array::from_fn(|n| (word(&reply, 40 + 4 * n), rings[n].1, 0)),
            next_cqe,
            dma_key,
            fast_key: fast_key ^ 0x5a,
        }
    }

    fn post(&mut self, queue: usize, head: &[u32], (address, key, length): (u64, u32, u32)) {
        let mut wqe: Vec<u8> = head.iter().flat_map(|word| word.to_le_bytes()).collect();
        wqe.resize(if queue >= RREQ { 16 } else { 48 }, 0);
        wqe.extend(bytes![address, key, length]);
        let (id, ring, position) = &mut self.queues[queue];
        self.bench.write(*ring + u64::from(*position), &wqe);
        *position += wqe.len() as u32;
        let offset = if queue >= RREQ { 0x400 } else { 0 };
        let count = u32::from(queue == RRESP) << 24;
        self.bench.ring(KERNEL_PAGE, offset, *id | count, *position);
    }

    /// Registers 300 bytes from the end of one page into another, as memory operation 1.
    fn register(&mut self) {
        let mut payload = bytes![0xa_0001u64, 0xc_0001u64];
        payload.resize(64, 0);
        payload.extend(bytes![0u32, 0x02cf_0000u32, 0u64, IOVA, 300u64]);
        self.bench.write(PAYLOAD, &payload);
        let head = [0x20, 0x0f01, 0x014a, 1, self.fast_key, 0, 0, 0, 0, PSN];
        self.post(MMQ, &head, (PAYLOAD, self.dma_key, 128));
    }

    /// Writes 300 bytes, which take two PSNs, as message 1 and after the registration.
    fn write(&mut self, iova: u64) {
        self.bench.write(DATA, &[7; 300]);
        let (high, low) = ((iova >> 32) as u32, iova as u32);
        let head = [
            0x20,
            0x4100_2701,
            (PSN << 8) | 0x65,
            1,
            high,
            low,
            self.fast_key,
            300,
            0,
            2,
        ];
        self.post(SREQ, &head, (DATA, self.dma_key, 300));
    }

    /// The first five words of the next CQE, if it is from this queue.
    #[track_caller]
    fn cqe(&mut self, queue: usize) -> [u32; 5] {
        let cqe = self.bench.read(self.next_cqe, 64);
        self.next_cqe += 64;
        let origin = (1 << 29) | (u32::from(queue < RREQ) << 24) | self.queues[queue].0;
        assert_eq!(word(&cqe, 60), origin, "{}", self.bench.violations());
        std::array::from_fn(|n| word(&cqe, 4 * n))
    }
}

#[test]
fn a_registration_serves_a_write_and_a_read_until_a_send_invalidates_it() {
    let mut qp = Loop::new();
    let (dma_key, fast_key) = (qp.dma_key, qp.fast_key);
    qp.bench
        .ring(KERNEL_PAGE, 0x408, qp.queues[RREQ].0 | (1 << 24), PSN);
    qp.write(IOVA);
    assert_eq!(qp.bench.read(0xa_0ffe, 2), [0, 0], "the write did not wait");
    qp.register();
    assert_eq!(qp.cqe(MMQ), [8, PSN, 1, 0, 0]);
    assert_eq!(qp.cqe(RREQ), [7, 1, 0xff_ffff, 0, 0]);
    assert_eq!(qp.bench.read(0xa_0ffd, 4), [0, 7, 7, 0]);
    assert_eq!(qp.bench.read(0xc_0000 + 297, 2), [7, 0]);

    qp.post(RREQ, &[0, 0x4000_0201, 0, 2], (DATA + 0x1000, dma_key, 3));
    qp.post(
        SREQ,
        &[0x20, 0x0100_1701, 0x07, 2, 0x1234, 0xffe, fast_key, 3, 1],
        (1, 0, 0),
    );
    assert_eq!(qp.bench.read(DATA + 0x1000, 4), [7, 7, 7, 0]);

    qp.post(RRESP, &[0, 0x0201], (DATA + 0x2000, dma_key, 16));
    qp.post(
        SREQ,
        &[0x20, 0x4100_0701, 0x0104, 3, fast_key],
        (DATA, dma_key, 5),
    );
    assert_eq!(qp.cqe(RRESP), [5, 5, 1, fast_key, 0]);

    qp.post(
        SREQ,
        &[0x20, 0x4100_0701, 0x0205, 4, 0x1234, 0xffe, fast_key, 1],
        (DATA, dma_key, 1),
    );
    assert_eq!(qp.cqe(RRESP)[0], error(0x043));
    assert_eq!(qp.cqe(SREQ)[..3], [error(0x162), 3, 2]);
    assert_eq!(qp.bench.violations(), "");
}

#[test]
fn a_write_past_the_end_fails_both_sides() {
    let mut qp = Loop::new();
    qp.register();
    qp.write(IOVA + 1);
    assert_eq!(
        [MMQ, RRESP, SREQ].map(|queue| qp.cqe(queue)[0]),
        [8, error(0x0c3), error(0x162)]
    );
    assert_eq!(qp.bench.read(0xc_0000, 1), [0]);
}

#[test]
fn a_fenced_invalidation_waits_for_the_sends_before_it() {
    let mut qp = Loop::new();
    qp.register();
    qp.post(
        MMQ,
        &[0x20, 0x6701, 0x024c, 2, qp.fast_key, 0, 0, 0, 0, 0],
        (1, 0, 0),
    );
    qp.write(IOVA);
    assert_eq!([MMQ, MMQ].map(|queue| qp.cqe(queue)[2]), [1, 2]);
    assert_eq!(
        (qp.bench.read(0xc_0000, 1), qp.bench.violations()),
        (vec![7], String::new())
    );
}

#[test]
fn a_send_that_leaves_out_its_wait_is_a_violation() {
    let mut qp = Loop::new();
    qp.register();
    qp.post(SREQ, &[0x20, 0x4100_0701, (PSN << 8) | 2, 1], (1, 0, 0));
    assert!(qp.bench.violations().contains("the word at 4"));
    assert_eq!([MMQ, SREQ].map(|queue| qp.cqe(queue)[0]), [8, error(0x211)]);
}
