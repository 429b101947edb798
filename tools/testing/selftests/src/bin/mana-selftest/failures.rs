// SPDX-License-Identifier: GPL-2.0

//! A verb that fails half way gives an errno, and leaves nothing behind.

use crate::fixtures::{ADAPTER, FREE_PORT, Session, free_port, holdings, loopback_path};
use manasim::Id;
use selftests::harness::{Outcome, Test};
use selftests::uverbs::{Context, Damage, RawQpRequest, UcQpRequest};
use selftests::{Errno, sys::*, test};

pub const TESTS: &[Test] = &[
    test!(a_refused_transition_keeps_the_old_state),
    test!(an_unwritable_reply_leaves_nothing),
    test!(an_unwritable_reply_leaves_the_port_free_and_steering_off),
    test!(ids_out_of_range_from_the_device_are_errors),
];

/// Checks that `verb` fails with `errno`, and leaves no object and no pinned page.
#[track_caller]
fn leaves_nothing<T>(what: &str, errno: Errno, verb: impl FnOnce() -> nix::Result<T>) {
    let before = (Some(errno), holdings());
    assert_eq!((verb().err(), holdings()), before, "{what}");
}

fn a_refused_transition_keeps_the_old_state() -> Outcome {
    let session = Session::rdma()?;
    let qp = session.rc_qp(0)?;
    let path = loopback_path(qp.number())?;
    for (old, new) in [
        (IBV_QPS_RESET, IBV_QPS_INIT),
        (IBV_QPS_INIT, IBV_QPS_RTR),
        (IBV_QPS_RTR, IBV_QPS_RTS),
    ] {
        ADAPTER.sim.fail(1)?;
        assert_eq!(qp.enter(IBV_QPT_RC, new, &path), Err(Errno::EPROTO));
        assert_eq!(qp.query()?.qp_state, old as u8);
        qp.enter(IBV_QPT_RC, new, &path)?;
    }
    Ok(())
}

/// Checks that `verb` copes with a reply that cannot be written.
#[track_caller]
fn unwritable<T>(what: &str, context: &Context, verb: impl FnOnce() -> nix::Result<T>) {
    context.damage_next(Damage::UnwritableReply);
    leaves_nothing(what, Errno::EFAULT, verb);
}

fn an_unwritable_reply_leaves_nothing() -> Outcome {
    let file = Context::open_file(&ADAPTER.rdma_device())?;
    unwritable("context", &file, || file.get_context());
    let session = Session::rdma()?;
    let Session { context, pd, cq } = &session;
    unwritable("PD", context, || context.alloc_pd());
    unwritable("CQ", context, || context.create_cq());
    unwritable("RC QP", context, || session.rc_qp(0));
    unwritable("UC QP", context, || {
        context.create_uc_qp(UcQpRequest::uc(pd, cq))
    });
    // The failed calls left no id behind in the driver's tables.
    session.rc_qp(0)?;
    context.create_cq()?;
    Ok(())
}

fn an_unwritable_reply_leaves_the_port_free_and_steering_off() -> Outcome {
    let Session { context, pd, cq } = &Session::ethernet()?;
    unwritable("raw QP", context, || {
        context.create_raw_qp(RawQpRequest::raw(pd, cq, FREE_PORT))
    });
    let port = free_port()?;
    let queues = port.receive_queues(2)?;
    unwritable("RSS QP", &port.context, || port.steer(&queues));
    assert_eq!(ADAPTER.sim.ids()?.steering, [1]);
    port.steer(&queues)?;
    Ok(())
}

fn ids_out_of_range_from_the_device_are_errors() -> Outcome {
    let (device, session, port) = (ADAPTER.rdma_device(), Session::rdma()?, free_port()?);
    let (queues, spare_cq) = (port.receive_queues(1)?, port.context.create_cq()?);
    let forged = |what: &str, id, verb: &dyn Fn() -> nix::Result<()>| {
        for value in [0xff_ffff, 1 << 31, u32::MAX - 1] {
            let before = ADAPTER.objects();
            ADAPTER.sim.forge(id, value).expect("the model answers");
            assert_eq!(verb(), Err(Errno::EPROTO), "{what}, with the id {value:#x}");
            assert_eq!(ADAPTER.objects(), before, "{what}, after the id {value:#x}");
        }
    };
    forged("context", Id::Doorbell, &|| {
        Context::open(&device).map(drop)
    });
    forged("CQ", Id::Cq, &|| session.context.create_cq().map(drop));
    forged("RSS QP", Id::Cq, &|| port.steer(&queues).map(drop));
    forged("raw QP", Id::Cq, &|| {
        port.context
            .create_raw_qp(RawQpRequest::raw(&port.pd, &spare_cq, FREE_PORT))
            .map(drop)
    });
    Ok(())
}
