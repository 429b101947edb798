// SPDX-License-Identifier: GPL-2.0

//! A device that carries out no more commands.

use super::always;
use super::time_outs::end_the_periodic_query;
use crate::fixtures::{ADAPTER, Session, await_reset, free_port};
use manasim::{Event, Fault};
use selftests::harness::{Outcome, Test};
use selftests::machine::{Driver, Function, KernelLog, pinned_pages};
use selftests::{Errno::*, PATIENCE, sys::*, test};

pub const TESTS: &[Test] = &[
    test!(a_silent_device_is_reset_before_its_pages_are_released),
    test!(removal_of_a_dead_device_ends),
];

fn a_silent_device_is_reset_before_its_pages_are_released() -> Outcome {
    let session = Session::rdma()?;
    let _qp = session.rc_qp(1)?;
    let (resets, mut log) = (ADAPTER.stats().function_resets, KernelLog::from_now());
    // The model goes on answering that, so it is the driver that has to give up.
    end_the_periodic_query(ADAPTER);
    await_reset(ADAPTER, || -> Outcome {
        always(Fault::Silence, None)?;
        ADAPTER.raise(&[Event::command_timeout(200)]);
        assert_eq!(session.context.alloc_pd().err(), Some(ENODEV));
        Ok(())
    })?;
    let mut events = std::iter::from_fn(|| session.context.next_event(PATIENCE));
    assert!(events.any(|event| event.kind == IBV_EVENT_DEVICE_FATAL));
    assert_eq!(
        (ADAPTER.stats().function_resets, pinned_pages()),
        (resets + 1, 0)
    );
    assert_eq!(log.lines_with("the device does not answer").len(), 1);
    Session::rdma()?.rc_qp(1)?;
    Ok(())
}

fn removal_of_a_dead_device_ends() -> Outcome {
    let (session, port) = (Session::rdma()?, free_port()?);
    let queues = port.receive_queues(2)?;
    let _qps = (session.rc_qp(1)?, port.steer(&queues)?);
    let (pinned, mut log) = (pinned_pages(), KernelLog::from_now());

    await_reset(ADAPTER, || -> Outcome {
        always(Fault::Refuse, None)?;
        ADAPTER.unbind(Function::Ethernet);
        assert_eq!(port.context.alloc_pd().err(), Some(EIO));
        assert_eq!(pinned_pages(), pinned, "the device still has every queue");
        assert_ne!(log.lines_with("will not destroy an object"), [""; 0]);

        // It will not let go of the buffers of the GSI QP either.
        Driver::unload();
        assert_eq!(session.context.alloc_pd().err(), Some(EIO));
        Ok(())
    })?;
    assert_eq!(pinned_pages(), 0);
    Ok(())
}
