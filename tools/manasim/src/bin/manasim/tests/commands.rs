// SPDX-License-Identifier: GPL-2.0

//! What the model holds against a client, and what it does not.

use super::*;
use manasim::{Fault, Injection};

const STEER: Header = (0x20007, ETHERNET, [2, 1], 40);
const DESTROY_WQ: Header = (0x20005, ETHERNET, [1, 1], 32);

impl Bench {
    #[track_caller]
    fn assert_violation(&self, header: Header, body: &[u8], text: &str) {
        let status = word(&self.send(header, body), 24);
        let violations = self.violations();
        assert!(
            status != 0 && violations.contains(text),
            "{status}: {violations}"
        );
    }

    fn refuse_next(&self) {
        let injection = Injection {
            command: None,
            nth: 1,
            count: 1,
            fault: Fault::Refuse,
        };
        self.with(|function| function.faults.injection = Some(injection));
    }
}

fn steering(vport: u64, on: u32, queue: u64) -> Vec<u8> {
    let mut body = bytes![vport, 64u16, 120u16, on, 0u32, 1u32, queue];
    body.resize(80 + 64 * 8, 0);
    body
}

#[test]
fn the_header_and_the_reserved_fields_are_checked() {
    let bench = Bench::new();
    bench.assert_violation((29, 0, [2, 1], 48), &[0; 8], "versions");
    bench.assert_violation((29, 0, [1, 1], 40), &[0; 8], "a reply of 40");
    bench.assert_violation((29, RDMA, [1, 1], 48), &[0; 8], "device 0x10003");
    bench.assert_violation((0x30001, 3, [1, 4], 112), &[], "device 0x3");
    bench.assert_violation((28, 0, [1, 1], 48), &[], "no command");
    bench.assert_violation(CREATE_PD, &[0; 4], "44 bytes, not 48");
    bench.assert_violation(CREATE_PD, &bytes![0u32, 1u32], "reserved is not zero");
    assert_eq!(bench.with(|function| function.ledger.live()["pd"]), 0);
}

#[test]
fn a_region_is_used_once_and_only_when_whole() {
    let bench = Bench::new();
    let pd = bench.create(CREATE_PD, &[0; 8]);
    let first_of = |count: u32| bytes![4096u64, 8u32, 0u32, count, 1u32, 0x5000u64];
    bench.assert_violation(CREATE_REGION, &first_of(1), "2 are needed");
    let reply = bench.send(CREATE_REGION, &first_of(2));
    assert_eq!(word(&reply, 24), 0x105);
    let region = quad(&reply, 32);

    let mr_at = |iova: u64| bytes![pd, 2u64, region, iova, 1u64, 0u64];
    bench.assert_violation(CREATE_MR, &mr_at(8), "lacks pages");
    let add_pages = (26, 0, [1, 1], 32);
    bench.assert_violation(add_pages, &bytes![region, 1u64, 0x7008u64], "misaligned");
    bench.run(add_pages, &bytes![region, 1u64, 0x7000u64]);
    bench.assert_violation(CREATE_MR, &mr_at(0), "into a page");
    bench.run(CREATE_MR, &mr_at(8));
    bench.assert_violation(CREATE_MR, &mr_at(8), "spent");
    bench.assert_violation(DESTROY_REGION, &bytes![region], "spent");
    bench.assert_violation((30, 0, [1, 1], 32), &bytes![pd], "1 children");
}

#[test]
fn the_region_of_an_eq_that_was_refused_is_no_leak() {
    let mut bench = Bench::new();
    let region = bench.region().0;
    bench.refuse_next();
    let body = bytes![4u64, 3u32, KERNEL_PAGE, region, 0u32, 4096u32, 0u64, 0u128];
    assert_ne!(word(&bench.send((12, RDMA, [1, 1], 36), &body), 24), 0);
    assert_eq!(bench.with(|function| function.ledger.live()["region"]), 0);
    bench.run(DESTROY_REGION, &bytes![region]);
}

#[test]
fn the_periodic_query_is_neither_counted_nor_failed() {
    let bench = Bench::new();
    let total = || bench.with(|function| function.core.stats.total);
    let before = total();
    bench.refuse_next();
    bench.run((0x20002, ETHERNET, [1, 2], 256), &[0; 8]);
    assert_ne!(word(&bench.send(CREATE_PD, &[0; 8]), 24), 0);
    assert_eq!(total(), before + 1);
}

#[test]
fn steering_goes_off_before_its_queue_goes() {
    let mut bench = Bench::new();
    let (vport, queue, _) = bench.receive_queue();
    bench.run(STEER, &steering(vport, 1, queue));
    bench.assert_violation(DESTROY_WQ, &bytes![2u64, queue], "steering still names");
    bench.run(STEER, &steering(vport, 0, queue));
    bench.run(DESTROY_WQ, &bytes![2u64, queue]);
    bench.assert_violation(STEER, &steering(vport, 1, queue), "spent");
}

#[test]
fn a_queue_rings_only_from_its_own_page() {
    let mut bench = Bench::new();
    let (_, _, id) = bench.receive_queue();
    bench.ring(2, 0x400, id, 32);
    assert_eq!(bench.violations(), "");
    bench.ring(KERNEL_PAGE, 0x400, id, 64);
    assert!(bench.violations().contains("belongs to page 2"));
}

#[test]
fn doorbells_for_pages_of_64_kib_are_apart_and_within_the_bar() {
    let bench = Bench::new();
    let request = |alignment: u32| bytes![27u32, 1u32, alignment, 0u32];
    for page in (16..=2016).step_by(16) {
        assert_eq!(word(&bench.run(ALLOCATE_PAGE, &request(16)), 32), page);
    }
    assert_ne!(word(&bench.send(ALLOCATE_PAGE, &request(16)), 24), 0);
    assert_eq!(bench.violations(), "");
    bench.assert_violation(ALLOCATE_PAGE, &request(0), "alignment");
}
