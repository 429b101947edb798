// SPDX-License-Identifier: GPL-2.0

//! The settings that commands show, and the control line's hold on them.

use super::rnic::Rnic;
use super::*;
use crate::settings::Settings;

const DESTROY_PD: Header = (30, 0, [1, 1], 32);

#[test]
fn replies_report_the_settings() {
    let bench = Bench::new();
    let reported = || {
        let limits = bench.run(CAPABILITIES, &[]);
        let timeout = bench.run((84, 0, [1, 1], 40), &bytes![30_000u64]);
        [
            word(&limits, 76),
            word(&limits, 84),
            word(&limits, 100),
            word(&timeout, 32),
        ]
    };
    assert_eq!(reported(), [1 << 20, 512 << 10, 0, 60_000]);
    let others = [16 << 20, 8 << 20, 64, 5];
    let names = [
        "max_sq_bytes",
        "max_rq_bytes",
        "max_inline_data",
        "command_timeout_ms",
    ];
    for (name, value) in names.into_iter().zip(others) {
        bench.set(name, value);
    }
    assert_eq!(reported(), others);
}

#[test]
fn a_cq_above_the_limit_is_declined() {
    let mut bench = Bench::new();
    let Rnic { adapter, eq, .. } = bench.rnic();
    let body = bytes![adapter, bench.region().0, eq, KERNEL_PAGE];
    bench.set("max_cq_entries", 63u64);
    assert_eq!(word(&bench.send(CREATE_CQ, &body), 24), 1);
    bench.set("max_cq_entries", 64u64);
    bench.run(CREATE_CQ, &body);
}

#[test]
fn a_second_destroy_finds_a_spent_handle_or_another_object() {
    for (reused, status) in [(false, 0x1d), (true, 0)] {
        let bench = Bench::new();
        bench.set("reuses_handles", reused);
        let pd = bench.create(CREATE_PD, &[0; 8]);
        bench.run(DESTROY_PD, &bytes![pd]);
        assert_eq!(bench.create(CREATE_PD, &[0; 8]) == pd, reused);
        assert_eq!(word(&bench.send(DESTROY_PD, &bytes![pd]), 24), status);
    }
}

#[test]
fn a_late_destroy_by_mana_ko_hits_no_other_region() {
    let mut bench = Bench::new();
    bench.set("reuses_handles", true);
    let taken = bench.region().0;
    let body = bytes![4u64, 3u32, KERNEL_PAGE, taken, 0u32, 4096u32, 0u64, 0u128];
    bench.run((12, RDMA, [1, 1], 36), &body);
    assert_ne!(bench.region().0, taken);
    bench.run(DESTROY_REGION, &bytes![taken]);
    assert_eq!(bench.with(|function| function.ledger.live()["region"]), 1);
}

#[test]
fn a_queue_that_cannot_be_made_has_the_known_status() {
    let mut bench = Bench::new();
    let vport = bench.receive_queue().0;
    bench.set("max_wq", 1u64);
    let body = bench.receive_queue_request(vport);
    assert_eq!(word(&bench.send(CREATE_WQ, &body), 24), 0xc000_009a);
    assert_eq!(bench.violations(), "");
}

#[test]
fn ethernet_replies_always_echo_the_activity() {
    for (echoes, activity) in [(true, ACTIVITY), (false, 0)] {
        let bench = Bench::new();
        bench.set("echoes_activity", echoes);
        let echo = |header, body: &[u8]| word(&bench.run(header, body), 20);
        assert_eq!(
            [echo(CAPABILITIES, &[]), echo(CREATE_PD, &[0; 8])],
            [activity; 2]
        );
        assert_eq!(echo(QUERY_VPORT, &[0; 4]), ACTIVITY);
    }
}

#[test]
fn an_injected_throttle_event_goes_to_the_eq_of_its_cq() {
    let mut bench = Bench::new();
    let eq = bench.rnic().eq;
    let events = vec![manasim::Event::throttle(1)];
    bench.control(Request::Events {
        events,
        repeat: 300,
    });
    assert_eq!(bench.events(eq), 300);
}

#[test]
fn defaults_are_the_booted_profile_even_after_a_reset() {
    let profile = Settings {
        ports: 2,
        master: true,
        max_send_sge: 2,
        ..Settings::default()
    };
    let mut function = Function::new(0, profile.clone());
    let mut set = |name: &str, value| function.control(Request::Set(name.into(), value));
    assert!(set("ports", 1).is_err() && set("master", 2).is_err());
    set("max_send_sge", 30).unwrap();
    function.reset();
    assert_eq!(
        (
            function.core.settings.max_send_sge,
            function.ethernet.ports.len()
        ),
        (30, 2)
    );
    function.control(Request::Defaults).unwrap();
    assert_eq!(function.core.settings, profile);
}
