// SPDX-License-Identifier: GPL-2.0

//! Posting and polling in the kernel, on the clock of the test module.

use crate::plan::{Row, Target, Workload};
use crate::reading::Reading;
use selftests::{harness::Outcome, kverbs::Bench};
use std::time::Duration;

const CHAIN: usize = 16;
const SAMPLES: usize = 128;
const SHARING_QPS: usize = 256;

pub fn workloads() -> Vec<Workload> {
    let ud = |name, ratio| Row::new(name, Target::Ratio(ratio)).headline(true);
    let datagrams = [
        ud("Kernel UD, post a chain of 16", 2.0),
        ud("Kernel UD, one post and its poll", 1.0),
    ];
    let connected = [
        "Kernel RC, post a chain of 16",
        "Kernel RC, one post and its poll",
        "Kernel RC, poll",
    ];
    vec![
        Workload::new(datagrams, || posts(&mut Bench::ud(1)?)),
        // What C pays depends on the QP's place in its list, so every QP gets one sample.
        Workload::single(ud("Kernel UD, poll a CQ of 256 QPs", 2.0), || {
            sample(&mut Bench::ud(SHARING_QPS)?, SHARING_QPS, Bench::poll)
        }),
        Workload::new(connected.map(|it| Row::new(it, Target::Report)), || {
            let mut bench = Bench::rc()?;
            let [chain, single] = posts(&mut bench)?;
            Ok([chain, single, sample(&mut bench, SAMPLES, Bench::poll)?])
        })
        .without_peer(),
    ]
}

fn posts(bench: &mut Bench) -> Outcome<[Reading; 2]> {
    Ok([
        sample(bench, SAMPLES, |bench| bench.post(CHAIN))?,
        sample(bench, SAMPLES, Bench::post_and_poll)?,
    ])
}

fn sample(bench: &mut Bench, count: usize, take: fn(&mut Bench) -> Duration) -> Outcome<Reading> {
    Reading::of(|watch| {
        (0..count).for_each(|_| watch.note(take(bench)));
        Ok(())
    })
}
