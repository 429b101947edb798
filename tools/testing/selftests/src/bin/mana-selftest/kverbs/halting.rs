// SPDX-License-Identifier: GPL-2.0

//! Getting a QP's buffers back from a device that will not stop it, and CQs after an overrun.

use super::errors::drainable;
use super::*;
use crate::fixtures::{ADAPTER, await_reset, names};
use manasim::Fault;
use selftests::harness::{Kernels, Outcome};
use selftests::kverbs::PollContext;
use selftests::machine::{KernelLog, PEER_ADDRESS, Trace, list};
use selftests::{process::Program, test};

pub const TESTS: &[Test] = &[
    test!(a_qp_that_will_not_stop_is_destroyed_before_its_flush),
    test!(the_function_is_reset_as_the_last_resort).on(Kernels::Stock),
    test!(a_cq_works_again_after_an_overrun),
    test!(a_flush_has_a_thread_in_reserve),
];

#[track_caller]
fn assert_drains(qp: &Qp, requests: u32) -> Outcome {
    qp.drain()?;
    let flushed = [&qp.send_cq, &qp.receive_cq].map(|cq| cq.calls().flushed);
    assert_eq!(flushed, [requests; 2]);
    Ok(())
}

fn a_qp_that_will_not_stop_is_destroyed_before_its_flush() -> Outcome {
    for (kind, destroy) in KINDS.into_iter().zip(["destroy_ud_qp", "destroy_rnic_qp"]) {
        let link = Link::new(kind)?;
        let qp = &link.qp;
        link.leave_outstanding(0..3)?;
        ADAPTER.sim.spoil("set_qp_state", 1, Fault::Refuse)?;
        let (result, commands) = ADAPTER.trace(|| qp.enter(IBV_QPS_ERR));
        assert_eq!(
            (result, names(&commands)),
            (Ok(()), vec!["set_qp_state", destroy])
        );
        assert_eq!(ends(&qp.send_cq.wait(3)), flushed(0..3));
        assert_eq!(ends(&qp.receive_cq.wait(3)), flushed(0..3));
        ADAPTER.sim.hold(false)?;

        // Another QP gets its ids on the same CQs, and neither gets the other's completions.
        let heir = Link {
            qp: Qp::new(&qp.send_cq, &qp.receive_cq, qp.shape)?,
            peer: link.peer.clone(),
        };
        assert_eq!(heir.qp.number, qp.number);
        heir.restart()?;
        qp.receive(&[Request::message(INBOX).id(3)])?;
        assert_eq!(ends(&qp.receive_cq.wait(1)), flushed(3..4));
        qp.destroy();
        heir.deliver(b"to an heir")?;
    }
    Ok(())
}

fn the_function_is_reset_as_the_last_resort() -> Outcome {
    let (resets, mut log) = (ADAPTER.stats().function_resets, KernelLog::from_now());
    // mana.ko would wait two minutes for a packet that the reset had caught.
    let _packets = Program::start(&format!("ping -q -i 0.01 {PEER_ADDRESS}"));
    await_reset(ADAPTER, || {
        let link = drainable(PollContext::Workqueue, IBV_QPT_RC)?;
        link.leave_outstanding(0..5)?;
        crate::faults::always(Fault::Refuse, None)?;
        assert_drains(&link.qp, 5)?;
        assert_eq!(ADAPTER.stats().function_resets, resets + 1);
        Outcome::Ok(())
    })?;
    assert_eq!(log.lines_with("neither stop nor destroy").len(), 1);
    Ok(Link::new(IBV_QPT_RC)?.deliver(b"after the reset")?)
}

fn a_cq_works_again_after_an_overrun() -> Outcome {
    let link = Link::new(IBV_QPT_RC)?;
    let cq = &link.qp.send_cq;
    // Each overrun of the model's takes the device two laps further.
    for overruns in 1..=3 {
        link.deliver(b"before")?;
        for _ in 0..overruns {
            ADAPTER.sim.overrun(link.qp.device_view().send_cq)?;
        }
        assert_eq!(cq.poll(1), []);
        await_error_state(&link.qp);
        let notifications = cq.calls().notifications;
        cq.arm()?;
        link.restart()?;
        link.deliver(b"after")?;
        wait_until("a notification", || {
            cq.calls().notifications > notifications
        });
    }
    Ok(())
}

fn a_flush_has_a_thread_in_reserve() -> Outcome {
    let link = Link::new(IBV_QPT_RC)?;
    link.leave_outstanding(0..1)?;
    let trace = Trace::start().watch_all("workqueue/workqueue_queue_work");
    ADAPTER.sim.fail_qp(link.qp.number)?;
    assert_eq!(link.qp.send_cq.next().status, IBV_WC_WR_FLUSH_ERR);

    let lines = trace.lines();
    let ours = lines
        .iter()
        .filter(|line| line.contains("[mana_rs]") && line.contains("sink"));
    let queues: Vec<_> = ours
        .filter_map(|line| Trace::field(line, "workqueue"))
        .collect();
    assert!(!queues.is_empty(), "{lines:#?}");
    let name = |id: &String| std::fs::read_to_string(format!("/proc/{id}/comm")).ok();
    let threads: Vec<_> = list("/proc").iter().filter_map(name).collect();
    for queue in queues {
        assert!(
            threads.contains(&format!("kworker/R-{queue}\n")),
            "{queue} has no rescuer"
        );
    }
    Ok(())
}
