// SPDX-License-Identifier: GPL-2.0

//! Posting and polling, which UD and RC share.

use super::*;
use manasim::{Counts, Side};
use nix::sched::{CpuSet, sched_setaffinity};
use nix::unistd::Pid;
use selftests::harness::{Kernels, Outcome};
use selftests::kverbs::Bench;
use selftests::machine::{self, Adapter};
use selftests::{Errno, pattern, test, verbs::ALL_ACCESS};
use std::os::unix::fs::FileExt;

pub const TESTS: &[Test] = &[
    test!(a_datagram_comes_with_its_sender_and_header).also_with_c(),
    test!(a_queue_holds_what_it_was_made_for_and_then_gives_enomem),
    test!(a_chain_rings_each_doorbell_once),
    test!(a_bad_request_stops_its_chain),
    test!(unsignalled_sends_retire_without_completions),
    test!(posts_from_several_cpus_stay_whole_and_in_order),
    test!(a_shared_cq_names_each_qp_through_partial_polls),
    test!(posting_and_polling_do_not_allocate).on(Kernels::Debug),
    test!(the_benchmark_takes_its_samples).also_with_c(),
];

fn a_datagram_comes_with_its_sender_and_header() -> Outcome {
    let link = Link::new(IBV_QPT_UD)?;
    let Link { qp, peer } = &link;
    let bytes = pattern(1, 600);
    qp.domain.write(0, &bytes);
    peer.receive(&[Request::message(INBOX).id(1)])?;
    qp.send(&[link.message(Pieces::at(0, 100).repeated(2, 500)).id(2)])?;

    let (sent, got) = (qp.send_cq.next(), peer.receive_cq.next());
    assert_eq!(ends(&[got, sent]), succeeded(1..3));
    assert_eq!((sent.opcode, sent.qp), (IBV_WC_SEND, qp.number));
    assert_eq!((got.opcode, got.qp), (IBV_WC_RECV, peer.number));
    assert_eq!(
        (got.length, got.source_qp, got.flags),
        (240, qp.number, IBV_WC_GRH)
    );
    let arrived = peer.domain.read(INBOX.offset, got.length);
    assert_eq!(arrived[32..40], [192, 0, 2, 1, 192, 0, 2, 2]);
    assert_eq!(arrived[40..], [&bytes[..100], &bytes[500..]].concat());
    Ok(())
}

fn a_queue_holds_what_it_was_made_for_and_then_gives_enomem() -> Outcome {
    // The first is the GSI QP's shape. With one SGE, a datagram's address vector needs a new unit.
    let sizes = [(128, 2), (128, 1), (1, 1), (43, 5), (9, 29)];
    for (kind, (depth, sges)) in KINDS
        .into_iter()
        .flat_map(|it| sizes.map(|size| (it, size)))
    {
        let link = Link::shaped(Shape {
            kind,
            depth,
            sges,
            ..Shape::rc()
        })?;
        let Link { qp, peer } = &link;
        let send = link.message(SHORT.repeated(sges, 16));
        let receive = Request::message(Pieces::at(0, 512).repeated(sges.min(15), 512));
        let (count, sim) = (u64::from(depth), qp.domain.adapter.sim);
        // Enough laps to pass the end of each ring.
        for _ in 0..3 {
            sim.hold(true)?;
            for (qp, side, request) in [(peer, Side::Receive, receive), (qp, Side::Send, send)] {
                let posted = qp.offer(side, &request.chain(0..count + 2));
                assert_eq!(
                    (posted.result(), posted.accepted),
                    (Err(Errno::ENOMEM), depth)
                );
            }
            peer.device_view();
            sim.hold(false)?;
            assert_eq!(ends(&qp.send_cq.wait(depth as usize)), succeeded(0..count));
            let arrived = peer.receive_cq.wait(depth as usize);
            assert_eq!(ends(&arrived), succeeded(0..count));
            assert!(
                arrived
                    .iter()
                    .all(|it| it.length == link.header() + 8 * sges)
            );
        }
    }
    Ok(())
}

/// The doorbells of the first adapter's send and receive queues during `action`.
fn doorbells(action: impl FnOnce() -> nix::Result<()>) -> nix::Result<[u64; 2]> {
    let before = Adapter::first().stats().doorbells;
    action()?;
    let after = Adapter::first().stats().doorbells;
    let count = |counts: &Counts, kind| counts.get(kind).copied().unwrap_or(0);
    Ok(["send", "receive"].map(|kind| count(&after, kind) - count(&before, kind)))
}

fn a_chain_rings_each_doorbell_once() -> Outcome {
    for kind in KINDS {
        let link = Link::shaped(Shape {
            kind,
            depth: 512,
            ..Shape::rc()
        })?;
        let (qp, receive) = (&link.qp, Request::message(INBOX));
        link.peer.receive(&receive.chain(0..16))?;
        assert_eq!(doorbells(|| qp.send(&[]).and(qp.receive(&[])))?, [0, 0]);
        let sends = link.message(SHORT).chain(0..16);
        assert_eq!(doorbells(|| qp.send(&sends))?, [1, 0]);
        assert_eq!(doorbells(|| qp.receive(&receive.chain(0..16)))?, [0, 1]);
        // That of an RC QP counts its receives, up to 255.
        let rung = doorbells(|| qp.receive(&receive.chain(0..256)))?;
        assert_eq!(rung, [0, if kind == IBV_QPT_RC { 2 } else { 1 }]);
        assert_eq!(ends(&qp.send_cq.wait(16)), succeeded(0..16));

        if kind == IBV_QPT_RC {
            let read = Request::read(INBOX, expose(&link.peer, INBOX, ALL_ACCESS)?);
            let region = qp.alloc_mr(1)?;
            qp.map(region, SHORT, PAGE)?;
            let register = Request::register(region, ALL_ACCESS);
            let chain = [read, register, read, Request::invalidate(region.key)];
            // Transfers and key operations have a send ring each, and reads a receive ring.
            assert_eq!(doorbells(|| qp.send(&chain))?, [2, 1]);
            assert_eq!(ends(&qp.send_cq.wait(4)), succeeded([0; 4]));
        }
    }
    Ok(())
}

fn a_bad_request_stops_its_chain() -> Outcome {
    for kind in KINDS {
        let link = Link::new(kind)?;
        let Link { qp, peer } = &link;
        let (send, receive) = (link.message(SHORT), Request::message(INBOX));
        for (qp, side, good) in [(peer, Side::Receive, receive), (qp, Side::Send, send)] {
            let mut chain = good.chain(0..4);
            chain[2].pieces.count = qp.shape.sges + 1;
            let posted = qp.offer(side, &chain);
            assert_eq!((posted.result(), posted.accepted), (Err(Errno::EINVAL), 2));
            qp.device_view();
        }
        assert_eq!(ends(&qp.send_cq.wait(2)), succeeded(0..2));
        assert_eq!(ends(&peer.receive_cq.wait(2)), succeeded(0..2));
        if kind == IBV_QPT_UD {
            assert_eq!(qp.send(&[Request::invalidate(1)]), Err(Errno::EINVAL));
        }
        link.deliver(b"the rest was never posted")?;

        qp.enter(IBV_QPS_RESET)?;
        assert_eq!(
            [qp.send(&[send]), qp.receive(&[receive])],
            [Err(Errno::EINVAL); 2]
        );
    }
    Ok(())
}

fn unsignalled_sends_retire_without_completions() -> Outcome {
    for (kind, signal_all) in [
        (IBV_QPT_UD, 0),
        (IBV_QPT_RC, 0),
        (IBV_QPT_UD, 1),
        (IBV_QPT_RC, 1),
    ] {
        let link = Link::shaped(Shape {
            kind,
            signal_all,
            depth: 32,
            ..Shape::rc()
        })?;
        // The CQs have 64 entries and are never armed, and their owner bits wrap after 8 laps.
        for first in (0..if signal_all == 0 { 640 } else { 64 }).step_by(32) {
            let (ids, asks) = (first..first + 32, |id: &u64| id % 8 == 7);
            link.peer
                .receive(&Request::message(INBOX).chain(ids.clone()))?;
            let send = |id| link.message(SHORT).id(id).signalled(asks(&id));
            link.qp.send(&ids.clone().map(send).collect::<Vec<_>>())?;
            let due = succeeded(ids.clone().filter(|id| signal_all == 1 || asks(id)));
            assert_eq!(ends(&link.qp.send_cq.wait(due.len())), due);
            assert_eq!(ends(&link.peer.receive_cq.wait(32)), succeeded(ids));
        }
        assert_idle(&link.qp);
    }
    Ok(())
}

/// Keeps the calling thread on one CPU.
pub fn pin_to(cpu: usize) -> nix::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu)?;
    sched_setaffinity(Pid::from_raw(0), &set)
}

fn posts_from_several_cpus_stay_whole_and_in_order() -> Outcome {
    const CHAIN: u64 = 4;
    const DEPTH: u64 = 480;
    let cpus = std::thread::available_parallelism()?.get() as u64;
    assert!(cpus > 1, "the guest needs several CPUs");
    for kind in KINDS {
        let link = Link::shaped(Shape {
            kind,
            depth: DEPTH as u32,
            ..Shape::rc()
        })?;
        let Link { qp, peer } = &link;
        // Each send carries its own id, and each receive has a place of its own.
        let ids: Vec<u8> = (0..DEPTH).flat_map(u64::to_le_bytes).collect();
        qp.domain.write(0, &ids);
        let send = |id| link.message(Pieces::at(8 * id as u32, 8)).id(id);
        let receive = |n| Request::message(Pieces::at(64 * n, 64));
        for _ in 0..4 {
            peer.receive(&(0..DEPTH as u32).map(receive).collect::<Vec<_>>())?;
            let start = std::sync::Barrier::new(cpus as usize);
            let post = |cpu| {
                pin_to(cpu as usize).expect("the CPU exists");
                start.wait();
                for first in (cpu * CHAIN..DEPTH).step_by((cpus * CHAIN) as usize) {
                    let chain: Vec<_> = (first..first + CHAIN).map(send).collect();
                    qp.send(&chain).expect("there is room");
                }
            };
            let sent = std::thread::scope(|scope| {
                (0..cpus).for_each(|cpu| drop(scope.spawn(move || post(cpu))));
                qp.send_cq.wait(DEPTH as usize)
            });
            peer.receive_cq.wait(DEPTH as usize);
            let inbox = peer.domain.read(0, 64 * DEPTH as u32);
            let id_in = |place: &[u8]| {
                u64::from_le_bytes(*place[link.header() as usize..].first_chunk().expect("8"))
            };
            let order: Vec<_> = inbox.chunks(64).map(id_in).collect();
            assert_eq!(ends(&sent), succeeded(order.clone()));
            let mut next: Vec<_> = (0..cpus).map(|cpu| cpu * CHAIN).collect();
            for chain in order.chunks(CHAIN as usize) {
                let first = &mut next[(chain[0] / CHAIN % cpus) as usize];
                assert!(
                    chain.iter().copied().eq(*first..*first + CHAIN),
                    "{order:?}"
                );
                *first += cpus * CHAIN;
            }
        }
    }
    Ok(())
}

fn a_shared_cq_names_each_qp_through_partial_polls() -> Outcome {
    let domain = Domain::first()?;
    let cq = domain.create_cq(256)?;
    let mut links = Vec::new();
    for kind in KINDS.repeat(2) {
        let shape = Shape {
            kind,
            ..Shape::ud(domain.route_to(&domain))
        };
        let (qp, peer) = (Qp::new(&cq, &cq, shape)?, Qp::new(&cq, &cq, shape)?);
        qp.connect(&peer)?;
        links.push(Link { qp, peer });
    }
    for link in &links {
        link.peer.receive(&Request::message(INBOX).chain(0..7))?;
        link.qp.send(&link.message(SHORT).chain(10..17))?;
    }
    let all = cq.wait_in_steps(links.len() * 14, 3);
    for Link { qp, peer } in &links {
        for (qp, ids) in [(peer, 0..7), (qp, 10..17)] {
            let own: Vec<_> = all
                .iter()
                .copied()
                .filter(|it| it.qp == qp.number)
                .collect();
            assert_eq!(ends(&own), succeeded(ids));
        }
    }
    assert_eq!(cq.poll(1), []);
    Ok(())
}

/// Counts the allocations that this thread makes in the kernel during `action`.
fn allocations(action: impl FnOnce()) -> Outcome<u32> {
    const FAR: u32 = 1_000_000;
    const SKIP_SLEEPING: &str = "/sys/kernel/debug/failslab/ignore-gfp-wait";
    let countdown = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/proc/thread-self/fail-nth")?;
    let (setting, mut left) = (machine::read(SKIP_SLEEPING), [b' '; 16]);
    machine::write(SKIP_SLEEPING, "N");
    countdown.write_at(FAR.to_string().as_bytes(), 0)?;
    action();
    countdown.read_at(&mut left, 0)?;
    countdown.write_at(b"0", 0)?;
    machine::write(SKIP_SLEEPING, &setting);
    Ok(FAR - std::str::from_utf8(&left)?.trim().parse::<u32>()?)
}

fn posting_and_polling_do_not_allocate() -> Outcome {
    // The first round only brings in this program's own pages, which allocates.
    for (round, kind) in [IBV_QPT_RC, IBV_QPT_RC, IBV_QPT_UD].into_iter().enumerate() {
        let link = Link::new(kind)?;
        let Link { qp, peer } = &link;
        let (mut sends, receives) = (
            link.message(SHORT).chain(0..4),
            [Request::message(INBOX); 4],
        );
        if kind == IBV_QPT_RC {
            let (remote, region) = (expose(peer, INBOX, ALL_ACCESS)?, qp.alloc_mr(1)?);
            qp.map(region, SHORT, PAGE)?;
            sends.extend([
                Request::register(region, ALL_ACCESS),
                Request::write(SHORT, remote),
                Request::read(SHORT, remote),
                Request::invalidate(region.key),
            ]);
        }
        let mut found = [Completion::default(); 8];
        let mut count = allocations(|| assert_eq!(peer.offer(Side::Receive, &receives).errno, 0))?;
        peer.device_view();
        count += allocations(|| {
            qp.send(&sends).expect("there is room");
            for (cq, mut due) in [(&qp.send_cq, sends.len()), (&peer.receive_cq, 4)] {
                wait_until("the completions", || {
                    due -= cq.poll_into(&mut found, 1).expect("polling").0;
                    due == 0
                });
                cq.arm().expect("arming");
            }
        })?;
        assert!(round == 0 || count == 0, "{count} allocations");
        assert!(allocations(|| drop(qp.domain.create_cq(1)))? > 0);
    }
    Ok(())
}

fn the_benchmark_takes_its_samples() -> Outcome {
    let mut benches = vec![Bench::ud(3)?];
    if machine::Driver::current() == machine::Driver::Rust {
        benches.push(Bench::rc()?);
    }
    for bench in &mut benches {
        let rung = doorbells(|| {
            let samples = [bench.post(16), bench.poll(), bench.post_and_poll()];
            assert!(!samples.contains(&Duration::ZERO));
            Ok(())
        })?;
        assert!(rung[0] >= 3);
    }
    Ok(())
}
