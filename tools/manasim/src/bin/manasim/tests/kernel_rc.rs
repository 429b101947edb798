// SPDX-License-Identifier: GPL-2.0

//! A kernel RC QP that is connected to itself.

use super::rnic::*;
use super::*;

const PAYLOAD: u64 = 0x9_0000;
const IOVA: u64 = 0x1234_0000_0ffe;

/// The queues, in the order of the request.
const SREQ: usize = 0;
const MMQ: usize = 2;
const RREQ: usize = 3;
const RRESP: usize = 4;

struct Loop {
    bench: Bench,
    handles: Handles,
    /// Each one's id, address and position.
    queues: [(u32, u64, u32); 5],
    next_cqe: u64,
    dma_key: u32,
    fast_key: u32,
}

impl Loop {
    fn new() -> Self {
        let mut bench = Bench::new();
        let rnic = bench.rnic();
        let Rnic {
            adapter, pd, cq, ..
        } = rnic;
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

        let qp = Handles::of(adapter, &reply, word(&reply, 56));
        bench.connect(qp);
        Self {
            bench,
            handles: qp,
            queues: std::array::from_fn(|n| (word(&reply, 40 + 4 * n), rings[n].1, 0)),
            next_cqe: rnic.cqes,
            dma_key: rnic.dma_key,
            fast_key: rnic.fast_key ^ 0x5a,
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

    /// Writes nothing, which takes one PSN, as the message after `sent` like it.
    fn write_nothing(&mut self, sent: u32, signaled: bool) {
        let word = ((PSN + sent) << 8) | (u32::from(signaled) << 6) | 5;
        self.post(SREQ, &[0x20, 0x4100_0701, word, sent + 1], (1, 0, 0));
    }

    fn is_quiet(&self) -> bool {
        self.bench.is_unwritten(self.next_cqe)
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

#[test]
fn an_unsignaled_transfer_may_wait_for_a_signaled_one() {
    for prompt in [true, false] {
        let mut qp = Loop::new();
        qp.bench.set("acks_unsignalled", prompt);
        qp.bench
            .ring(KERNEL_PAGE, 0x408, qp.queues[RREQ].0 | (1 << 24), PSN);
        qp.write_nothing(0, false);
        assert_eq!(qp.is_quiet(), !prompt);
        qp.write_nothing(1, true);
        let later = u32::from(!prompt);
        assert_eq!(qp.cqe(RREQ)[..3], [7, 1 + later, PSN + later]);
    }
}

#[test]
fn a_fenced_invalidation_waits_for_the_acknowledgement() {
    for prompt in [true, false] {
        let mut qp = Loop::new();
        qp.bench.set("acks_unsignalled", prompt);
        qp.write_nothing(0, false);
        let head = [0x20, 0x6701, 0x014c, 2, qp.fast_key, 0, 0, 0, 0, PSN + 1];
        qp.post(MMQ, &head, (1, 0, 0));
        assert_eq!(
            (qp.is_quiet(), qp.bench.violations()),
            (!prompt, String::new())
        );
    }
}

#[test]
fn the_error_state_may_flush_outstanding_sends_once() {
    for (flushes, outstanding) in [(false, true), (true, true), (true, false)] {
        let mut qp = Loop::new();
        qp.bench.set("send_flush_cqe", flushes);
        qp.bench.control(Request::Hold(outstanding));
        qp.write_nothing(0, true);
        for _ in 0..2 {
            assert!(qp.bench.modify(qp.handles, STATE, ERROR, 0));
        }
        if flushes && outstanding {
            assert_eq!(qp.cqe(SREQ)[..3], [error(0x1c7), 0, PSN]);
        }
        assert!(qp.is_quiet());
    }
}

#[test]
fn more_reads_than_reported_are_declined() {
    for (name, mask) in [
        ("max_outbound_reads", 1 << 13),
        ("max_inbound_reads", 1 << 17),
    ] {
        let qp = Loop::new();
        for limit in [READS, READS - 1] {
            qp.bench.set(name, limit);
            assert_eq!(qp.bench.modify(qp.handles, mask, 0, 0), limit == READS);
        }
    }
}
