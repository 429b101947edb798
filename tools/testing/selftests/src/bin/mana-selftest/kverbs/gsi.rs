// SPDX-License-Identifier: GPL-2.0

//! The connection manager's QP, under each reading of what the device does with a datagram.

use super::*;
use crate::{fixtures::reload_with, programs::rping};
use manasim::{Fault, Side};
use selftests::harness::Outcome;
use selftests::machine::{Adapter, is_debug_kernel};
use selftests::test;

pub const TESTS: &[Test] = &[
    test!(it_outlives_errors_that_stop_it).within_minutes(5),
    test!(it_outlives_errors_that_cost_one_datagram).within_minutes(5),
    test!(it_outlives_errors_that_have_no_cqe).within_minutes(5),
    test!(it_goes_on_if_the_device_will_hear_of_no_restart),
    test!(it_starts_again_once_the_device_lets_it),
    test!(a_length_has_the_header_whether_or_not_the_device_counts_it),
];

const GSI: u32 = 1;
const GSI_QKEY: u32 = 0x8001_0000;
const SUBJECT: Adapter = Adapter::second();

/// A link whose first QP can reach the GSI QP. A Q_Key with its top bit set must be the sender's own.
fn link_to_subject() -> Result<Link> {
    let link = Link::new(IBV_QPT_UD)?;
    link.qp.set_qkey(GSI_QKEY)?;
    Ok(link)
}

/// Sends the subject a question that no agent takes, and waits until `ib_mad` posts its answer.
fn ask(link: &Link) -> Outcome {
    const GET_OF_DEVICE_MANAGEMENT: [u8; 4] = [1, 6, 1, 1];
    let answers = || SUBJECT.stats().doorbells["send"];
    let before = answers();
    let mut question = Request::datagram(Pieces::at(0, 256), GSI);
    question.key = GSI_QKEY;
    link.qp.domain.write(0, &GET_OF_DEVICE_MANAGEMENT);
    link.qp.send(&[question])?;
    assert_eq!(ends(&link.qp.send_cq.wait(1)), succeeded([0]));
    wait_until("the answer", || answers() > before);
    Ok(())
}

/// Fails the oldest request on one side, and waits until the driver has dealt with that.
fn fail(side: Side, code: u16) -> Outcome {
    let commands = || SUBJECT.stats().commands["set_qp_state"];
    let before = commands();
    SUBJECT.sim.error_cqe(GSI, side, code)?;
    wait_until("the QP to go on", || {
        commands() > before && SUBJECT.sim.qp(GSI).is_ok_and(|qp| qp.state == IBV_QPS_RTS)
    });
    Adapter::wait_until_quiet(&[SUBJECT], Duration::from_millis(2));
    Ok(())
}

/// `ib_mad` has 512 receives and 128 sends, so with 600 `errors` none may be lost to one.
fn outlives(errors: usize, settings: &[(&str, u64)]) -> Outcome {
    reload_with(settings)?;
    let errors = if is_debug_kernel() { 10 } else { errors };
    let link = link_to_subject()?;
    (0..errors).try_for_each(|_| fail(Side::Receive, 0x102))?;
    SUBJECT.sim.hold(true)?;
    for _ in 0..errors {
        ask(&link)?;
        fail(Side::Send, 0x208)?;
    }
    SUBJECT.sim.hold(false)?;
    rping()
}

fn it_outlives_errors_that_stop_it() -> Outcome {
    outlives(600, &[])
}

fn it_outlives_errors_that_cost_one_datagram() -> Outcome {
    outlives(600, &[("ud_survives_errors", 1)])
}

fn it_outlives_errors_that_have_no_cqe() -> Outcome {
    let features = SUBJECT.sim.settings()?["features"] & !features::ERROR_CQES;
    outlives(10, &[("features", features)])
}

fn it_goes_on_if_the_device_will_hear_of_no_restart() -> Outcome {
    SUBJECT.sim.set("ud_survives_errors", 1)?;
    SUBJECT.sim.spoil("set_qp_state", 2, Fault::Refuse)?;
    let before = SUBJECT.stats().injected;
    fail(Side::Receive, 0x102)?;
    wait_until("both refusals", || SUBJECT.stats().injected == before + 2);
    rping()
}

fn it_starts_again_once_the_device_lets_it() -> Outcome {
    let before = SUBJECT.stats().injected;
    SUBJECT.sim.spoil("set_qp_state", 3, Fault::Refuse)?;
    SUBJECT.sim.overrun(SUBJECT.sim.qp(GSI)?.receive_cq)?;
    wait_until("the refusals", || SUBJECT.stats().injected == before + 3);
    rping()
}

fn a_length_has_the_header_whether_or_not_the_device_counts_it() -> Outcome {
    for counted in [0, 1] {
        reload_with(&[("ud_length_has_grh", counted)])?;
        let link = link_to_subject()?;
        ask(&link)?;
        for length in [256, 1, 216, INBOX.length - 40] {
            link.peer.receive(&[Request::message(INBOX)])?;
            link.qp.send(&[link.message(Pieces::at(0, length))])?;
            assert_eq!(link.peer.receive_cq.next().length, 40 + length);
        }
    }
    Ok(())
}
