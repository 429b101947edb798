// SPDX-License-Identifier: GPL-2.0

//! UC and UD QPs that send to themselves.

use super::rnic::*;
use super::*;
use manasim::Side;

const VECTOR: u64 = 0x9_0000;
/// The first word of the CQE of a send, and of a datagram's receive.
const DONE: u32 = 1;

struct Loop {
    bench: Bench,
    rnic: Rnic,
    qp: Handles,
    send_id: u32,
    rings: [u64; 2],
    positions: [u32; 2],
}

impl Loop {
    fn on(mut bench: Bench, connected: bool) -> Self {
        let rnic = bench.rnic();
        let (qp, send_id, rings) = bench.unreliable_qp(rnic, connected, KERNEL_PAGE);
        bench.connect(qp);
        bench.write_address_vector(VECTOR);
        Self {
            bench,
            rnic,
            qp,
            send_id,
            rings,
            positions: [0; 2],
        }
    }

    fn ud(setting: &str, on: bool) -> Self {
        let bench = Bench::new();
        bench.set(setting, on);
        Self::on(bench, false)
    }

    fn post(&mut self, side: Side, wqe: &[u8]) {
        let position = &mut self.positions[side as usize];
        self.bench
            .write(self.rings[side as usize] + u64::from(*position), wqe);
        *position += wqe.len().next_multiple_of(32) as u32;
        match side {
            Side::Send => self.bench.ring(KERNEL_PAGE, 0, self.send_id, *position),
            Side::Receive => self.bench.ring(KERNEL_PAGE, 0x400, self.qp.qpn, *position),
        }
    }

    fn receive(&mut self, length: u32) {
        self.post(
            Side::Receive,
            &bytes![0u32, 0x0201u32, 0u64, DATA, self.rnic.dma_key, length],
        );
    }

    /// A datagram of 16 bytes.
    fn send(&mut self, data_key: u32) {
        let mut wqe = bytes![0u32, 0x0100_0e02u32, 0u32, self.qp.qpn, QKEY, 0u32, 0u64];
        wqe.extend(bytes![
            VECTOR,
            self.rnic.dma_key,
            48u32,
            VECTOR,
            data_key,
            16u32
        ]);
        self.post(Side::Send, &wqe);
    }

    /// The first words of the CQEs since the last call.
    fn cqes(&mut self) -> Vec<u32> {
        let mut kinds = Vec::new();
        while !self.bench.is_unwritten(self.rnic.cqes) {
            kinds.push(word(&self.bench.read(self.rnic.cqes, 4), 0));
            self.rnic.cqes += 64;
        }
        assert_eq!(self.bench.violations(), "");
        kinds
    }

    fn delivers(&mut self) -> bool {
        self.receive(56);
        self.send(self.rnic.dma_key);
        self.cqes() == [DONE, DONE]
    }

    fn state(&self) -> u32 {
        self.bench
            .with(|function| function.rnic.qps[&self.qp.qpn].state as u32)
    }
}

#[test]
fn an_unsignaled_uc_send_may_give_a_cqe() {
    for always in [false, true] {
        let mut qp = Loop::on(Bench::new(), true);
        qp.bench.set("uc_unsignalled_cqes", always);
        for (psn, signaled) in [(PSN, false), (PSN + 1, true)] {
            let word = (psn << 8) | (u32::from(signaled) << 6) | 2;
            qp.post(
                Side::Send,
                &bytes![0u32, 0x0100_0601u32, word, 0u32, 0u128, 0u128],
            );
            assert_eq!(qp.cqes().len(), usize::from(always || signaled));
        }
    }
}

#[test]
fn the_routing_header_is_written_whether_or_not_it_is_counted() {
    for (counted, length) in [(true, 56), (false, 16)] {
        let mut qp = Loop::ud("ud_length_has_grh", counted);
        let cqe = qp.rnic.cqes;
        assert!(qp.delivers());
        assert_eq!(word(&qp.bench.read(cqe, 8), 4), length);
        assert_eq!(qp.bench.read(DATA + 20, 1), [0x45]);
        assert_eq!(qp.bench.read(DATA + 40, 16), qp.bench.read(VECTOR, 16));
    }
}

#[test]
fn a_failed_ud_qp_comes_back_only_through_reset() {
    let mut qp = Loop::ud("ud_survives_errors", false);
    qp.send(0);
    assert_eq!(qp.cqes(), [error(0x208)]);
    assert!(!qp.bench.modify(qp.qp, STATE | CURRENT_STATE, RTS, 0));
    assert!(qp.bench.modify(qp.qp, STATE, RESET, 0));
    qp.bench.connect(qp.qp);
    qp.positions = [0; 2];
    assert!(qp.delivers());
}

#[test]
fn a_ud_qp_that_survives_loses_one_wqe_to_each_error() {
    let mut qp = Loop::ud("ud_survives_errors", true);
    qp.bench.control(Request::Hold(true));
    qp.receive(55);
    qp.receive(56);
    for key in [0, qp.rnic.dma_key, qp.rnic.dma_key] {
        qp.send(key);
    }
    qp.bench.control(Request::Hold(false));
    assert_eq!(qp.cqes(), [error(0x208), error(0x102), DONE, DONE, DONE]);

    qp.receive(0);
    for side in [Side::Send, Side::Receive] {
        let qpn = qp.qp.qpn;
        qp.bench.control(Request::ErrorCqe { qpn, side, code: 3 });
    }
    assert_eq!(qp.cqes(), [error(3); 2]);
    assert!(qp.bench.modify(qp.qp, STATE | CURRENT_STATE, RTS, 0));
    assert!(qp.delivers());
}

#[test]
fn without_error_cqes_no_ud_qp_survives() {
    let bench = Bench::new();
    bench.set("ud_survives_errors", true);
    bench.set("features", 1u64 << 9);
    let mut qp = Loop::on(bench, false);
    qp.send(0);
    assert_eq!((qp.cqes(), qp.state()), (vec![], ERROR));
    assert_eq!(qp.bench.events(qp.rnic.eq), 1);
}

#[test]
fn a_qkey_outside_the_mask_may_be_read() {
    for read in [false, true] {
        let mut qp = Loop::ud("reads_unmasked_qkey", read);
        assert!(qp.bench.modify(qp.qp, STATE, RTS, 0));
        assert_eq!(qp.delivers(), !read);
    }
}
