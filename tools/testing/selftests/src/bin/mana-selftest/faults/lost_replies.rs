// SPDX-License-Identifier: GPL-2.0

//! A device that misses one reply, and then works again.

use super::time_outs::{UNANSWERED, end_the_periodic_query, hit};
use crate::fixtures::{
    ADAPTER, FREE_PORT, Session, become_nobody, bytes_kept, free_port, ip, names, reset_function,
};
use manasim::Fault;
use nix::sys::resource::{Resource, setrlimit};
use selftests::harness::{Outcome, Test};
use selftests::machine::{KernelLog, pinned_pages, read};
use selftests::process::Fork;
use selftests::uverbs::Context;
use selftests::{Errno::*, PAGE, PATIENCE, Pages, system_page, test};
use std::collections::BTreeSet;

pub const TESTS: &[Test] = &[
    test!(they_cost_no_doorbell_page_and_no_port),
    test!(one_keeps_one_region_pinned_until_a_reset),
    test!(past_the_budget_no_more_is_pinned),
];

const MIB: usize = 1 << 20;

/// Runs `test`, which must cause no reset, and then clears up what it left in the device.
fn without_a_reset(test: impl FnOnce() -> Outcome) -> Outcome {
    let resets = ADAPTER.stats().function_resets;
    end_the_periodic_query(ADAPTER);
    ADAPTER.sim.set("reuses_handles", 1)?;
    ADAPTER.sim.set("echoes_activity", 0)?;
    test()?;
    assert_eq!(ADAPTER.stats().function_resets, resets);
    reset_function(ADAPTER);
    assert_eq!((pinned_pages(), bytes_kept(ADAPTER)), (0, 0));
    Ok(())
}

fn they_cost_no_doorbell_page_and_no_port() -> Outcome {
    without_a_reset(|| {
        UNANSWERED
            .into_iter()
            .try_for_each(bystanders_keep_their_pages)?;
        for fault in [Fault::Silence, Fault::Lost] {
            let port = free_port()?;
            hit(ADAPTER, "destroy_wq_obj", fault, || drop(port));
            for state in ["up", "down"] {
                ip(&format!("link set {} {state}", ADAPTER.netdev(FREE_PORT)));
            }
        }
        Ok(())
    })
}

fn bystanders_keep_their_pages(fault: Fault) -> Outcome {
    let (device, victim) = (ADAPTER.rdma_device(), Session::rdma()?);
    let (leaving, mut log) = (Context::open(&device)?, KernelLog::from_now());
    let pages = ADAPTER.ledger()["doorbell"];
    let bystanders = hit(ADAPTER, "create_pd", fault, || {
        assert_eq!(victim.context.alloc_pd().err(), Some(ETIMEDOUT));
        drop(leaving);
        [(); 3].map(|()| Session::rdma().expect("the driver works again"))
    });
    let used: Outcome<BTreeSet<_>> = bystanders.iter().map(Session::doorbell).collect();
    assert_eq!((used?.len(), ADAPTER.ledger()["doorbell"]), (3, pages + 2));
    let lines = log.lines_with("mana_rs");
    let is_told = matches!(&lines[..], [line] if line.contains("CreatePd got no proper reply"));
    assert!(is_told, "{lines:?}");
    Ok(())
}

fn one_keeps_one_region_pinned_until_a_reset() -> Outcome {
    without_a_reset(|| {
        let (session, pages) = (Session::rdma()?, Pages::new(MIB));
        let mut mr = session.context.reg_mr(&session.pd, &pages, 0)?;
        let destroyed = hit(ADAPTER, "destroy_mr", Fault::Lost, || mr.object.destroy());
        assert_eq!(destroyed, Err(ETIMEDOUT));
        let (again, commands) = ADAPTER.trace(|| mr.object.destroy());
        assert_eq!(
            (again, names(&commands)),
            (Ok(()), vec![]),
            "the handle may be another's"
        );
        drop((mr, session));

        // Each reply now takes longer than mana.ko waits after a time-out.
        ADAPTER.sim.delay(4100)?;
        let (device, reachable) = (ADAPTER.rdma_device(), ADAPTER.stats().dma_bytes);
        let user = Fork::start(|| {
            become_nobody();
            setrlimit(Resource::RLIMIT_MEMLOCK, 8 << 20, 8 << 20).expect("setrlimit");
            for _ in 0..120 {
                let Session { context, pd, .. } = &Session::on(&device).expect("it opens");
                context
                    .reg_mr(pd, &Pages::new(32 * PAGE), 0)
                    .expect("it registers");
            }
            assert_eq!(pinned_pages(), 0);
        });
        assert_eq!(user.wait(8 * PATIENCE), Some(true));
        assert!(
            ADAPTER.stats().dma_bytes <= reachable + 64 * 1024,
            "more than an EQ is left"
        );

        // It outlasts the RDMA device.
        ADAPTER.suspend();
        ADAPTER.resume();
        assert_eq!(
            (pinned_pages() * system_page(), bytes_kept(ADAPTER)),
            (MIB, MIB)
        );
        Ok(())
    })
}

fn past_the_budget_no_more_is_pinned() -> Outcome {
    let memory = read("/proc/meminfo");
    let kibibytes: usize = memory
        .split_whitespace()
        .nth(1)
        .ok_or("MemTotal")?
        .parse()?;
    let budget = kibibytes * 1024 / 16;
    without_a_reset(|| {
        let (session, pages) = (Session::rdma()?, Pages::huge(budget / 4 + 1));
        let register = || session.context.reg_mr(&session.pd, &pages, 0);
        for _ in 0..4 {
            let mut mr = register()?;
            let destroyed = hit(ADAPTER, "destroy_mr", Fault::Lost, || mr.object.destroy());
            assert_eq!(destroyed, Err(ETIMEDOUT));
        }
        let mut log = KernelLog::from_now();
        ADAPTER.refuses("an MR", ENOMEM, register);
        ADAPTER.refuses("a CQ", ENOMEM, || session.context.create_cq());
        assert_ne!(log.lines_with("no more is pinned"), [""; 0]);
        Ok(())
    })?;
    Session::rdma()?;
    Ok(())
}
