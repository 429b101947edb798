// SPDX-License-Identifier: GPL-2.0

//! EQs under pressure: one that is nearly full, and one that is made during a storm.

use crate::fixtures::{ADAPTER, free_port};
use crate::programs::rping;
use manasim::Event;
use selftests::harness::{Kernels, Outcome, Test};
use selftests::machine::{Function, Trace};
use selftests::uverbs::{Context, CqRequest};
use selftests::{readable, test, wait_until};
use std::os::fd::{AsFd, AsRawFd};
use std::{fs::File, io::Read, time::Duration};

pub const TESTS: &[Test] = &[
    test!(a_throttle_event_wakes_each_cq_of_its_eq_and_no_other),
    test!(a_throttle_event_wakes_receive_queues_too),
    test!(programs_run_on_throttle_events_alone),
    test!(an_eq_can_be_made_while_its_vector_fires)
        .on(Kernels::Debug)
        .within_minutes(5),
];

const STORM: u32 = 1_000_000;

/// A CQ whose events carry `tag`.
fn cq_on(channel: &File, vector: u32, tag: u64) -> CqRequest {
    let mut request = CqRequest::new(128);
    request.core.comp_channel = channel.as_raw_fd();
    (request.core.comp_vector, request.core.user_handle) = (vector, tag);
    request
}

/// Throttles the EQ of CQ `id`, and returns the tags of the CQs that this wakes.
fn woken_by_throttling(id: u32, mut channel: &File) -> Outcome<Vec<u64>> {
    ADAPTER.raise(&[Event::throttle(id)]);
    let (mut tags, mut tag) = (vec![], [0; 8]);
    while readable(channel.as_fd(), Duration::from_millis(500)) {
        channel.read_exact(&mut tag)?;
        tags.push(u64::from_ne_bytes(tag));
    }
    tags.sort();
    Ok(tags)
}

fn a_throttle_event_wakes_each_cq_of_its_eq_and_no_other() -> Outcome {
    let context = Context::open(&ADAPTER.rdma_device())?;
    let channel = File::from(context.create_channel()?);
    let create = |tag| context.create_cq_with(cq_on(&channel, tag as u32 % 2, tag));
    let mut cqs: Vec<_> = (0..40).map(create).collect::<Result<_, _>>()?;
    // mana.ko would remember the first two of each EQ.
    drop(cqs.drain(..4));
    for (tag, cq) in (4..6).zip(&cqs) {
        let woken = woken_by_throttling(cq.driver.cqid, &channel)?;
        assert_eq!(woken, Vec::from_iter((tag..40).step_by(2)));
    }
    Ok(())
}

fn a_throttle_event_wakes_receive_queues_too() -> Outcome {
    let port = free_port()?;
    let channel = File::from(port.context.create_channel()?);
    let cqs = (0..8).map(|tag| cq_on(&channel, tag as u32 % 2, tag));
    let queues = port.receive_queues_with(cqs)?;
    let qp = port.steer(&queues)?;
    let woken = woken_by_throttling(qp.driver.entries[1].cqid, &channel)?;
    assert_eq!(woken, [1, 3, 5, 7]);
    Ok(())
}

fn programs_run_on_throttle_events_alone() -> Outcome {
    let before = ADAPTER.stats().throttled;
    ADAPTER.sim.set("eq_throttle_at", 0)?;
    rping()?;
    assert!(ADAPTER.stats().throttled > before + 100);
    Ok(())
}

/// mana.ko lists an EQ on its vector, drops a lock, and only then finishes the EQ. A stack trace at
/// that lock holds the window open. A port gets a new EQ each time that it is taken over.
fn an_eq_can_be_made_while_its_vector_fires() -> Outcome {
    let context = Context::open(&ADAPTER.rdma_device())?;
    let trace = Trace::start()
        .watch("lock/lock_release", r#"name == "&gic->lock""#)
        .with_stacks();
    let eqs = || ADAPTER.ledger()["eq"];
    // An earlier test may have left the port an EQ.
    ADAPTER.rebind(Function::Ethernet)?;
    for _ in 0..10 {
        let cq = context.create_cq()?;
        ADAPTER
            .sim
            .events(&[Event::completion(cq.driver.cqid)], STORM)?;
        let (port, stacks) = trace.record(free_port);
        let with_port = port.map(|_port| eqs())?;
        assert!(stacks.iter().any(|it| it.contains("mana_gd_create_eq")));
        assert!(
            ADAPTER.stats().pending_events > 0,
            "the storm was too short"
        );
        drop(cq);
        wait_until("the port's EQ to go", || eqs() == with_port - 1);
    }
    Ok(())
}
