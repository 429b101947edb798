// SPDX-License-Identifier: GPL-2.0

//! A device that carries out no more commands.

use super::{allocator::Famine, always};
use crate::fixtures::{
    ADAPTER, Session, free_port, loopback_path, prepare_for_reset, reset_function,
};
use manasim::{Event, Fault, Injection};
use selftests::harness::{Outcome, Test};
use selftests::machine::{Driver, Function, KernelLog, Trace, pinned_pages};
use selftests::{Errno::*, PAGE, PATIENCE, Pages, sys::*, system_page, test, wait_until};

pub const TESTS: &[Test] = &[
    test!(commands_time_out_and_a_reset_releases_their_pages),
    test!(a_late_reply_is_not_taken_for_the_next),
    test!(removal_of_a_dead_device_ends),
];

/// Runs `action` while its `nth` command times out. mana.ko waits only 1 ms for each later reply,
/// so the device gives none. Then it recovers. Call [`end_the_periodic_query`] first.
pub fn with_time_outs<T>(nth: u64, action: impl FnOnce() -> T) -> T {
    let injection = Injection {
        command: None,
        nth,
        count: u64::MAX,
        fault: Fault::TimeOut,
    };
    ADAPTER.sim.inject(injection).expect("the model answers");
    ADAPTER.raise(&[]);
    let result = action();
    ADAPTER.sim.fail(0).expect("the model answers");
    ADAPTER.raise(&[Event::command_timeout(30_000)]);
    result
}

/// mana.ko makes a query every two seconds. If that times out, it makes no more, and resets the
/// function. This lets it time out while there is no memory to start the reset with.
pub fn end_the_periodic_query() {
    let trace = Trace::start().watch("kmem/kmalloc", "ptr == 0");
    let _famine = Famine::start();
    let is_the_reset = |line: &String| line.contains("schedule_serv_work");
    with_time_outs(1, || {
        wait_until("mana.ko's query", || trace.lines().iter().any(is_the_reset))
    });
}

fn commands_time_out_and_a_reset_releases_their_pages() -> Outcome {
    let (session, pages) = (Session::rdma()?, Pages::new(4 * PAGE));
    let Session { context, pd, .. } = &session;
    let (mut qp, mut mr) = (session.rc_qp(1)?, context.reg_mr(pd, &pages, 0)?);
    let (path, pinned) = (loopback_path(qp.number())?, pinned_pages());
    end_the_periodic_query();
    let to_init = || qp.enter(IBV_QPT_RC, IBV_QPS_INIT, &path);
    assert_eq!(with_time_outs(1, to_init), Err(ETIMEDOUT));
    assert_eq!(with_time_outs(1, || mr.object.destroy()), Err(ETIMEDOUT));
    assert_eq!(with_time_outs(1, || qp.object.destroy()), Ok(()));
    // The first command is for its region.
    let create_cq = || context.create_cq().err();
    assert_eq!(with_time_outs(2, create_cq), Some(ETIMEDOUT));

    let (result, commands) = ADAPTER.trace(|| mr.object.destroy());
    assert_eq!(
        (result, commands),
        (Ok(()), vec![]),
        "the handle may be another's by now"
    );
    assert_eq!(
        pinned_pages(),
        pinned + (2 * PAGE).div_ceil(system_page()),
        "the device may have all four objects"
    );
    reset_function();
    let mut events = std::iter::from_fn(|| context.next_event(PATIENCE));
    assert!(events.any(|event| event.kind == IBV_EVENT_DEVICE_FATAL));
    assert_eq!(pinned_pages(), 0);
    Ok(())
}

fn a_late_reply_is_not_taken_for_the_next() -> Outcome {
    let Session { context, .. } = &Session::rdma()?;
    end_the_periodic_query();
    ADAPTER.sim.delay(8_000_000)?;
    ADAPTER.raise(&[Event::command_timeout(100)]);
    assert_eq!(context.alloc_pd().err(), Some(ETIMEDOUT));

    // mana.ko now shows no sign of the time-out, and the only reply to come names the first PD.
    ADAPTER.raise(&[Event::command_timeout(30_000)]);
    always(Fault::Silence, None)?;
    let second = context.alloc_pd();
    ADAPTER.sim.defaults()?;
    reset_function();
    assert_eq!(second.err(), Some(EIO));
    Ok(())
}

fn removal_of_a_dead_device_ends() -> Outcome {
    let (session, port) = (Session::rdma()?, free_port()?);
    let queues = port.receive_queues(2)?;
    let _qps = (session.rc_qp(1)?, port.steer(&queues)?);
    let (pinned, mut log) = (pinned_pages(), KernelLog::from_now());
    prepare_for_reset();

    always(Fault::Refuse, None)?;
    ADAPTER.unbind(Function::Ethernet);
    assert_eq!(port.context.alloc_pd().err(), Some(EIO));
    assert_eq!(pinned_pages(), pinned, "the device still has every queue");
    assert_ne!(log.lines_with("its memory stays pinned"), [""; 0]);

    always(Fault::Silence, None)?;
    ADAPTER.raise(&[Event::command_timeout(200)]);
    Driver::unload();
    assert_eq!(session.context.alloc_pd().err(), Some(EIO));
    reset_function();
    Ok(())
}
