// SPDX-License-Identifier: GPL-2.0

//! A device that carries out no more commands.

use super::always;
use crate::fixtures::{
    ADAPTER, Session, free_port, loopback_path, prepare_for_reset, reset_function,
};
use manasim::{Event, Fault};
use selftests::harness::{Outcome, Test};
use selftests::machine::{Driver, Function, KernelLog, pinned_pages, read};
use selftests::{Errno::*, PAGE, PATIENCE, Pages, sys::*, system_page, test, wait_until};

pub const TESTS: &[Test] = &[
    test!(commands_time_out_and_a_reset_releases_their_pages),
    test!(removal_of_a_dead_device_ends),
];

/// mana.ko resets the function if its own query, every two seconds, times out. After one time-out
/// that is likely, as it then waits for 1 ms only. This returns once the query has just been made.
fn after_the_periodic_query() {
    let name = format!("mana_hwc@pci:{}", ADAPTER.sim.pci_address());
    let interrupts = || {
        read("/proc/interrupts")
            .lines()
            .find(|line| line.contains(&name))
            .map(String::from)
    };
    let before = interrupts();
    wait_until("mana.ko's query", || interrupts() != before);
}

fn commands_time_out_and_a_reset_releases_their_pages() -> Outcome {
    let (session, pages) = (Session::rdma()?, Pages::new(4 * PAGE));
    let Session { context, pd, .. } = &session;
    let (mut qp, mut mr) = (session.rc_qp(1)?, context.reg_mr(pd, &pages, 0)?);
    let (path, pinned) = (loopback_path(qp.number())?, pinned_pages());
    prepare_for_reset();

    let unanswered = |command: &str, verb: &mut dyn FnMut() -> nix::Result<()>| -> Outcome<_> {
        always(Fault::Silence, Some(command))?;
        ADAPTER.raise(&[Event::command_timeout(500)]);
        after_the_periodic_query();
        let result = verb();
        ADAPTER.raise(&[Event::command_timeout(30_000)]);
        Ok(result)
    };
    let to_init = &mut || qp.enter(IBV_QPT_RC, IBV_QPS_INIT, &path);
    assert_eq!(unanswered("set_qp_state", to_init)?, Err(ETIMEDOUT));
    assert_eq!(
        unanswered("destroy_mr", &mut || mr.object.destroy())?,
        Err(ETIMEDOUT)
    );
    assert_eq!(
        unanswered("destroy_rnic_qp", &mut || qp.object.destroy())?,
        Ok(())
    );
    assert_eq!(
        unanswered("create_cq", &mut || context.create_cq().map(drop))?,
        Err(ETIMEDOUT)
    );
    ADAPTER.sim.fail(0)?;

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
