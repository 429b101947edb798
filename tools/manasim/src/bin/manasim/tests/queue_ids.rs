// SPDX-License-Identifier: GPL-2.0

//! Ethernet and RoCE queues side by side.

use super::rnic::*;
use super::*;

const USER_PAGE: u32 = 4;

impl Bench {
    /// How far the Ethernet receive queue and the QP with this id have been rung.
    fn producers(&self, id: u32) -> [u32; 2] {
        self.with(|f| {
            [
                f.ethernet.receivers[&id].ring.producer,
                f.rnic.qps[&id].receives.producer,
            ]
        })
    }
}

/// The ids of an Ethernet receive queue and of a QP that is made after it, on this page.
fn neighbours(shared: bool, page: u32) -> (Bench, Rnic, [u32; 2]) {
    let mut bench = Bench::new();
    bench.set("shared_queue_ids", shared);
    let rnic = bench.rnic();
    bench.run(ALLOCATE_PAGE, &bytes![27u32, 1u32, 1u32, 0u32]);
    let id = bench.receive_queue_on(USER_PAGE).2;
    let qp = bench.unreliable_qp(rnic, false, page).0;
    bench.connect(qp);
    (bench, rnic, [id, qp.qpn])
}

#[test]
fn ids_clash_only_if_numbered_apart_and_on_two_pages() {
    assert_eq!(neighbours(true, KERNEL_PAGE).2, [4, 8]);
    assert_eq!(neighbours(false, KERNEL_PAGE).2, [4, 4]);
    assert_eq!(neighbours(false, USER_PAGE).2, [4, 8]);
}

#[test]
fn the_page_tells_doorbells_with_one_id_apart() {
    let (bench, ..) = neighbours(false, KERNEL_PAGE);
    bench.ring(USER_PAGE, 0x400, 4, 32);
    bench.ring(KERNEL_PAGE, 0x400, 4, 64);
    assert_eq!(
        (bench.producers(4), bench.violations()),
        ([32, 64], String::new())
    );
    bench.ring(2, 0x400, 4, 96);
    assert!(bench.violations().contains("belongs to page"));
}

#[test]
fn ethernet_ids_stay_unique_while_the_setting_changes() {
    let mut bench = Bench::new();
    let ids = [true, false, true, false].map(|shared| {
        bench.set("shared_queue_ids", shared);
        bench.receive_queue().2
    });
    assert_eq!(ids, [4, 8, 12, 16]);
    bench.set("shared_queue_ids", true);
    let rnic = bench.rnic();
    assert_eq!(bench.unreliable_qp(rnic, false, KERNEL_PAGE).0.qpn, 20);
}

#[test]
fn a_failure_goes_to_the_roce_qp_first() {
    let (bench, rnic, _) = neighbours(false, KERNEL_PAGE);
    bench.control(Request::FailQp(4));
    let outcome = bench.with(|f| (f.rnic.qps[&4].state as u32, f.ethernet.receivers[&4].failed));
    assert_eq!((outcome, bench.events(rnic.eq)), ((ERROR, false), 1));
}

#[test]
fn an_ethernet_queue_may_fail_in_silence() {
    for reported in [true, false] {
        let (bench, rnic, [id, _]) = neighbours(true, KERNEL_PAGE);
        bench.set("ethernet_fatal_events", reported);
        bench.control(Request::FailQp(id));
        assert!(bench.with(|function| function.ethernet.receivers[&id].failed));
        assert_eq!(bench.events(rnic.eq), u64::from(reported));
    }
}
