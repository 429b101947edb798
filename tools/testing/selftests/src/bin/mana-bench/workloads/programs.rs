// SPDX-License-Identifier: GPL-2.0

//! Debian's unmodified programs, with both ends on one adapter.

use crate::ADAPTER;
use crate::plan::{Row, Target, Workload};
use crate::reading::{Reading, wait_until_quiet};
use selftests::harness::Outcome;
use selftests::machine::{ADDRESS, wait_for_cm_listener};
use selftests::perftest;
use selftests::process::{Program, run};
use std::time::Duration;

pub fn workloads() -> Vec<Workload> {
    let parity = |name| Row::new(name, Target::PARITY);
    vec![
        Workload::single(parity("ib_read_lat, 2 bytes"), latency),
        Workload::single(parity("ib_write_bw, each 64 KiB").headline(true), bandwidth),
        Workload::single(Row::new("Suspend to first rping", Target::Report), suspend),
    ]
}

/// Runs a perftest program for messages of `size`. `microseconds` converts the fifth column of its
/// result. Only the client of those used here polls, so it and the model need just two cores.
fn perftest(command: &str, size: usize, microseconds: fn(f64) -> f64) -> Outcome<Reading> {
    let line = format!("{command} -s {size} -F -R -d {}", ADAPTER.rdma_device());
    Reading::of(|watch| {
        let rows = perftest::results(perftest::start(&line, &format!("{line} {ADDRESS}")));
        let result = *rows
            .iter()
            .find(|(reported, _)| usize::try_from(*reported) == Ok(size))
            .and_then(|(_, figures)| figures.get(3))
            .ok_or("there is no result")?;
        watch.note(Duration::from_secs_f64(microseconds(result) / 1e6));
        wait_until_quiet();
        Ok(())
    })
}

fn latency() -> Outcome<Reading> {
    perftest("ib_read_lat -n 5000", 2, |typical| typical)
}

fn bandwidth() -> Outcome<Reading> {
    perftest("ib_write_bw -n 30000 -N", 65536, |million_per_second| {
        million_per_second.recip()
    })
}

fn suspend() -> Outcome<Reading> {
    Reading::of(|watch| {
        let server = watch.time(|| {
            ADAPTER.suspend();
            ADAPTER.resume();
            let mut server = Program::start(&format!("rping -s -a {ADDRESS} -C 1 -V"));
            wait_for_cm_listener(&mut server);
            run(&format!("rping -c -a {ADDRESS} -C 1 -V"));
            server
        });
        server.finish();
        wait_until_quiet();
        Ok(())
    })
}
