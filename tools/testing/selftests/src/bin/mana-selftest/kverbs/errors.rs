// SPDX-License-Identifier: GPL-2.0

//! How a QP fails, is flushed, and is used again.

use super::*;
use manasim::{Event, Side};
use selftests::harness::Outcome;
use selftests::kverbs::PollContext;
use selftests::machine::{Adapter, Driver};
use selftests::{Errno, test, verbs::ALL_ACCESS};

pub const TESTS: &[Test] = &[
    test!(an_error_cqe_gives_its_status_and_code),
    test!(real_traffic_gives_each_class_of_error_to_its_qp),
    test!(a_bad_local_key_fails_only_its_own_request),
    test!(a_fatal_event_flushes_the_qp),
    test!(without_error_cqes_a_failure_still_flushes),
    test!(the_error_state_flushes_in_posting_order),
    test!(ib_drain_qp_returns_once_all_is_flushed),
    test!(a_drain_that_the_core_would_warn_about_is_refused),
    test!(a_drain_and_a_reset_take_turns),
    test!(a_reset_forgets_all_work_and_the_qp_works_again),
];

/// Checks that request 0 ended with `status` and `code`, and that 1 and 2 were flushed.
#[track_caller]
fn assert_failed(cq: &selftests::kverbs::Cq, status: ibv_wc_status, code: u32) {
    let expected = [vec![(0, status, code)], flushed(1..3)].concat();
    assert_eq!(ends(&cq.wait(3)), expected);
}

fn an_error_cqe_gives_its_status_and_code() -> Outcome {
    const REQUEST: Option<u32> = Some(IBV_EVENT_QP_REQ_ERR);
    const ACCESS: Option<u32> = Some(IBV_EVENT_QP_ACCESS_ERR);
    const FATAL: Option<u32> = Some(IBV_EVENT_QP_FATAL);
    // An error with an event is the responder's.
    let connected = [
        (0x003, IBV_WC_REM_INV_REQ_ERR, REQUEST),
        (0x005, IBV_WC_LOC_LEN_ERR, REQUEST),
        (0x083, IBV_WC_REM_ACCESS_ERR, ACCESS),
        (0x109, IBV_WC_LOC_QP_OP_ERR, FATAL),
        (0x1c3, IBV_WC_LOC_PROT_ERR, FATAL),
        (0x183, IBV_WC_LOC_ACCESS_ERR, FATAL),
        (0x10c, IBV_WC_FATAL_ERR, FATAL),
        (0x3ff, IBV_WC_GENERAL_ERR, FATAL),
        (0x10f, IBV_WC_LOC_LEN_ERR, None),
        (0x163, IBV_WC_REM_OP_ERR, None),
        (0x164, IBV_WC_RNR_RETRY_EXC_ERR, None),
        (0x1c6, IBV_WC_RETRY_EXC_ERR, None),
        (0x201, IBV_WC_LOC_QP_OP_ERR, None),
        (0x214, IBV_WC_FATAL_ERR, None),
        (0x222, IBV_WC_LOC_PROT_ERR, None),
    ];
    let datagram = [
        (0x102, IBV_WC_LOC_LEN_ERR, FATAL),
        (0x208, IBV_WC_LOC_PROT_ERR, None),
    ];
    for (kind, cases) in [(IBV_QPT_RC, &connected[..]), (IBV_QPT_UD, &datagram)] {
        let Link { qp, peer } = Link::new(kind)?;
        for &(code, status, event) in cases {
            let qp = Qp::new(&qp.send_cq, &qp.receive_cq, qp.shape)?;
            qp.start(qp.shape.route, peer.number)?;
            let link = Link {
                qp,
                peer: peer.clone(),
            };
            let qp = &link.qp;
            link.leave_outstanding(0..3)?;
            let (side, failed, other) = match event {
                Some(_) => (Side::Receive, &qp.receive_cq, &qp.send_cq),
                None => (Side::Send, &qp.send_cq, &qp.receive_cq),
            };
            qp.domain.adapter.sim.error_cqe(qp.number, side, code)?;
            assert_failed(failed, status, code.into());
            let rest = other.wait(3);
            assert!(rest.iter().all(|it| it.status == IBV_WC_WR_FLUSH_ERR));
            assert_eq!(qp.state()?, IBV_QPS_ERR);
            assert_events(qp, event.as_slice());
            qp.destroy();
        }
    }
    Ok(())
}

fn real_traffic_gives_each_class_of_error_to_its_qp() -> Outcome {
    type Provoke = fn(&Qp) -> nix::Result<Request>;
    let stale_key: Provoke = |peer| {
        let remote = expose(peer, INBOX, ALL_ACCESS)?;
        peer.send(&[Request::invalidate(remote.key)])?;
        peer.send_cq.next();
        Ok(Request::read(SHORT, remote))
    };
    let no_right: Provoke = |peer| {
        Ok(Request::write(
            SHORT,
            expose(peer, INBOX, IBV_ACCESS_REMOTE_READ)?,
        ))
    };
    let out_of_range: Provoke = |peer| {
        Ok(Request::write(
            Pieces::at(0, 9),
            expose(peer, SHORT, ALL_ACCESS)?,
        ))
    };
    let too_long: Provoke = |_| Ok(Request::message(Pieces::at(0, INBOX.length + 1)));

    let refused = ((IBV_WC_REM_ACCESS_ERR, 0x162), IBV_EVENT_QP_ACCESS_ERR);
    let invalid = ((IBV_WC_REM_OP_ERR, 0x161), IBV_EVENT_QP_REQ_ERR);
    let bystanders = Link::new(IBV_QPT_RC)?;
    for (provoke, (nak, event), receive) in [
        (stale_key, refused, Some((IBV_WC_REM_ACCESS_ERR, 0x043))),
        (no_right, refused, Some((IBV_WC_REM_ACCESS_ERR, 0x083))),
        (out_of_range, refused, Some((IBV_WC_REM_ACCESS_ERR, 0x0c3))),
        (too_long, invalid, Some((IBV_WC_LOC_LEN_ERR, 0x102))),
        // With no receive to complete, the event is all that the responder gets.
        (stale_key, refused, None),
        (out_of_range, refused, None),
    ] {
        let beside = |qp: &Qp| Qp::new(&qp.send_cq, &qp.receive_cq, qp.shape);
        let (qp, peer) = (beside(&bystanders.qp)?, beside(&bystanders.peer)?);
        qp.connect(&peer)?;
        let request = provoke(&peer)?.signalled(false);
        if receive.is_some() {
            peer.receive(&Request::message(INBOX).chain(0..3))?;
        }
        qp.send(&request.chain(0..3))?;
        assert_failed(&qp.send_cq, nak.0, nak.1);
        match receive {
            Some((status, code)) => assert_failed(&peer.receive_cq, status, code),
            None => assert_idle(&peer),
        }
        for (qp, events) in [(&peer, &[event][..]), (&qp, &[])] {
            await_error_state(qp);
            // A verb on a failed QP must not raise the event again.
            qp.enter(IBV_QPS_ERR)?;
            assert_idle(qp);
            assert_events(qp, events);
        }
    }
    bystanders.deliver(b"unharmed")?;
    assert_events(&bystanders.peer, &[]);
    Ok(())
}

fn a_bad_local_key_fails_only_its_own_request() -> Outcome {
    for kind in KINDS {
        let link = Link::new(kind)?;
        link.peer.receive(&Request::message(INBOX).chain(0..4))?;
        let mut chain = link.message(SHORT).chain(0..4);
        chain[0] = chain[0].signalled(false);
        chain[2].local_key = 0xff_ff00;
        link.qp.send(&chain)?;
        let failed = vec![(2, IBV_WC_LOC_PROT_ERR, 0x208)];
        let expected = [succeeded([1]), failed, flushed(3..4)].concat();
        assert_eq!(ends(&link.qp.send_cq.wait_in_steps(3, 1)), expected);
        assert_eq!(ends(&link.peer.receive_cq.wait(2)), succeeded(0..2));
    }

    // A key operation fails on a queue of its own, while the write before it has yet to run.
    let Link { qp, peer } = &Link::new(IBV_QPT_RC)?;
    let write = Request::write(SHORT, expose(peer, SHORT, ALL_ACCESS)?);
    qp.send(&[
        write.id(0),
        Request::invalidate(0xff_ff00).id(1),
        write.id(2),
    ])?;
    let failed = vec![(1, IBV_WC_LOC_PROT_ERR, 0x221)];
    let expected = [flushed(0..1), failed, flushed(2..3)].concat();
    assert_eq!(ends(&qp.send_cq.wait(3)), expected);
    Ok(())
}

/// Arms both CQs of `qp`, and checks that `cause` gets each notified, and gives `ids` flushed.
#[track_caller]
fn assert_flushes(qp: &Qp, ids: Range<u64>, cause: impl FnOnce() -> Outcome) -> Outcome {
    let armed = [&qp.send_cq, &qp.receive_cq].map(|cq| {
        wait_until("a quiet CQ", || {
            assert_eq!(cq.poll(1), []);
            cq.arm() == Ok(false)
        });
        (cq, cq.calls().notifications)
    });
    cause()?;
    for (cq, before) in armed {
        wait_until("a notification", || cq.calls().notifications > before);
        let done = cq.wait_in_steps(ids.clone().count(), 2).into_iter();
        // The device may flush the first receive itself, with a code of its own.
        let done: Vec<_> = done.map(|it| (it.id, it.status, FLUSH_CODE)).collect();
        assert_eq!(done, flushed(ids.clone()));
        assert_eq!(cq.calls().misplaced, 0);
    }
    assert_idle(qp);
    Ok(())
}

fn a_fatal_event_flushes_the_qp() -> Outcome {
    for (kind, stopped) in [(IBV_QPT_UD, true), (IBV_QPT_RC, true), (IBV_QPT_RC, false)] {
        let link = Link::new(kind)?;
        let (qp, adapter) = (&link.qp, Adapter::first());
        link.leave_outstanding(0..5)?;
        assert_flushes(qp, 0..5, || match stopped {
            true => Ok(adapter.sim.fail_qp(qp.number)?),
            // The driver may not flush while the device still has the buffers.
            false => Ok(adapter.sim.event(Event::qp_fatal(qp.number))?),
        })?;
        assert_eq!(qp.device_view().state, IBV_QPS_ERR);
        assert_eq!(qp.state()?, IBV_QPS_ERR);
        assert_events(qp, &[IBV_EVENT_QP_FATAL]);
        assert_flushes(qp, 5..8, || Ok(link.leave_outstanding(5..8)?))?;
    }
    Ok(())
}

fn without_error_cqes_a_failure_still_flushes() -> Outcome {
    features::reload_without(features::ERROR_CQES, Driver::Rust)?;
    let link = Link::new(IBV_QPT_RC)?;
    let mut chain = link.message(SHORT).chain(0..3);
    chain[0].local_key = 0xff_ff00;
    link.qp.send(&chain)?;
    assert_eq!(ends(&link.qp.send_cq.wait(3)), flushed(0..3));
    assert_events(&link.qp, &[IBV_EVENT_QP_FATAL]);
    Ok(())
}

fn the_error_state_flushes_in_posting_order() -> Outcome {
    for kind in KINDS {
        let link = Link::new(kind)?;
        let qp = &link.qp;
        link.leave_outstanding(0..2)?;
        if kind == IBV_QPT_RC {
            qp.send(&[Request::invalidate(1).id(2)])?;
            qp.receive(&[Request::message(INBOX).id(2)])?;
        } else {
            link.leave_outstanding(2..3)?;
        }
        link.leave_outstanding(3..5)?;
        assert_flushes(qp, 0..5, || Ok(qp.enter(IBV_QPS_ERR)?))?;

        // Work that waits to be flushed counts as a missed event.
        link.leave_outstanding(5..6)?;
        assert!(qp.send_cq.arm()? && qp.receive_cq.arm()?);
        assert_events(qp, &[]);
    }
    Ok(())
}

/// A link whose first QP has CQs that the core polls in `context`.
pub fn drainable(context: PollContext, kind: ibv_qp_type) -> Result<Link> {
    let shape = Shape {
        kind,
        ..Shape::rc()
    };
    Link::made_by(shape, |domain, shape| {
        let cq = || domain.create_cq_in(context, 128);
        Qp::new(&cq()?, &cq()?, shape)
    })
}

fn ib_drain_qp_returns_once_all_is_flushed() -> Outcome {
    use PollContext::{Direct, SoftIrq, Workqueue};
    let cases = [SoftIrq, Workqueue, Direct].map(|context| KINDS.map(|kind| (context, kind)));
    for (context, kind) in cases.concat() {
        let link = drainable(context, kind)?;
        link.leave_outstanding(0..40)?;
        // The second finds the QP in the error state, with nothing outstanding.
        for _ in 0..2 {
            link.qp.drain()?;
            for calls in [link.qp.send_cq.calls(), link.qp.receive_cq.calls()] {
                assert_eq!((calls.dispatched, calls.flushed), (40, 40), "{context:?}");
            }
        }
    }
    Ok(())
}

fn a_drain_that_the_core_would_warn_about_is_refused() -> Outcome {
    for kind in KINDS {
        let link = drainable(PollContext::Direct, kind)?;
        link.leave_outstanding(0..link.qp.shape.depth.into())?;
        assert_eq!(link.qp.drain(), Err(Errno::ENOSPC));
        link.qp.enter(IBV_QPS_RESET)?;
        assert_eq!(link.qp.drain(), Err(Errno::EINVAL));
        link.restart()?;
        link.qp.drain()?;
    }
    Ok(())
}

fn a_drain_and_a_reset_take_turns() -> Outcome {
    // The core polls such a CQ only every 100 ms, which leaves a drain waiting for the reset.
    let link = drainable(PollContext::Direct, IBV_QPT_RC)?;
    let qp = &link.qp;
    link.leave_outstanding(0..4)?;
    std::thread::scope(|scope| {
        let drain = scope.spawn(|| qp.drain());
        await_error_state(qp);
        assert_eq!(qp.enter(IBV_QPS_RESET), Ok(()));
        assert_eq!(
            [&qp.send_cq, &qp.receive_cq].map(|cq| cq.calls().flushed),
            [4; 2]
        );
        assert_eq!(drain.join().expect("it does not panic"), Ok(()));
    });
    Ok(())
}

fn a_reset_forgets_all_work_and_the_qp_works_again() -> Outcome {
    for kind in KINDS {
        let link = Link::new(kind)?;
        let (Link { qp, peer }, sim) = (&link, Adapter::first().sim);
        link.deliver(b"new")?;

        // Completions that were never polled, some of them left over from a partial poll.
        peer.receive(&Request::message(INBOX).chain(0..6))?;
        qp.send(&link.message(SHORT).chain(0..6))?;
        peer.receive_cq.next();
        qp.send_cq.next();
        link.leave_outstanding(6..9)?;
        link.restart()?;
        sim.hold(false)?;
        link.deliver(b"after work was cut short")?;

        link.leave_outstanding(0..3)?;
        sim.fail_qp(qp.number)?;
        await_error_state(qp);
        link.restart()?;
        sim.hold(false)?;
        link.deliver(b"after a failure")?;
        assert_eq!(qp.state()?, IBV_QPS_RTS);

        qp.enter(IBV_QPS_ERR)?;
        link.restart()?;
        assert!(!qp.send_cq.arm()?, "the flush has outlived the reset");

        // A new QP gets the same ids, and must not be given what the old one left in the CQs.
        peer.receive(&[Request::message(INBOX)])?;
        qp.send(&[link.message(SHORT)])?;
        peer.receive_cq.next();
        qp.destroy();
        let heir = Qp::new(&qp.send_cq, &qp.receive_cq, qp.shape)?;
        assert_eq!(heir.number, qp.number);
        let link = Link {
            qp: heir,
            peer: peer.clone(),
        };
        link.restart()?;
        link.deliver(b"to an heir")?;
    }
    Ok(())
}
