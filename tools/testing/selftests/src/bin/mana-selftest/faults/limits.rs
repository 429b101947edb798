// SPDX-License-Identifier: GPL-2.0

//! Each limit can be reached, the next request is refused, and everything comes back.

use crate::fixtures::{ADAPTER, FREE_PORT, Session, free_port, holdings};
use nix::Result;
use selftests::harness::{Outcome, Test};
use selftests::machine::Function;
use selftests::uverbs::{Context, CqRequest, RawQpRequest};
use selftests::{Errno, PAGE, Pages, sys::*, test, verbs};

pub const TESTS: &[Test] = &[
    test!(each_reported_limit_can_be_filled),
    test!(each_limit_that_is_not_reported_can_be_filled),
];

/// Calls `create` until the device has `limit` objects of `kind`, and then once more.
#[track_caller]
fn fill<T>(kind: &str, limit: u64, create: impl Fn() -> Result<T>) {
    let empty = holdings();
    let room = limit - empty.0.get(kind).unwrap_or(&0);
    let made: Result<Vec<T>> = (0..room).map(|_| create()).collect();
    let mut made = made.unwrap_or_else(|errno| panic!("{kind}, below the limit: {errno}"));
    let full = holdings();
    assert_eq!(full.0[kind], limit, "{kind}");
    assert_eq!(
        (create().err(), holdings()),
        (Some(Errno::EPROTO), full),
        "{kind}"
    );
    made.pop();
    assert_eq!(create().err(), None, "{kind}, after making room");
    drop(made);
    assert_eq!(holdings(), empty, "{kind}");
}

fn each_reported_limit_can_be_filled() -> Outcome {
    let lowered = [
        ("max_qp", 21),
        ("max_cq", 22),
        ("max_mr", 23),
        ("max_mw", 24),
        ("max_pd", 25),
    ];
    for (name, limit) in lowered {
        ADAPTER.sim.set(name, limit)?;
    }
    ADAPTER.rebind(Function::Rdma)?;
    let most = verbs::Context::open(&ADAPTER.rdma_device())?
        .query_device()?
        .orig_attr;
    let (session, pages) = (Session::rdma()?, Pages::new(PAGE));
    let Session { context, pd, .. } = &session;
    fill("qp", most.max_qp.try_into()?, || session.rc_qp(0));
    fill("cq", most.max_cq.try_into()?, || context.create_cq());
    fill("mr", most.max_mr.try_into()?, || {
        context.reg_mr(pd, &pages, 0)
    });
    fill("mw", most.max_mw.try_into()?, || {
        context.alloc_mw(pd, IBV_MW_TYPE_2 as u8)
    });
    fill("pd", most.max_pd.try_into()?, || context.alloc_pd());
    Ok(())
}

fn each_limit_that_is_not_reported_can_be_filled() -> Outcome {
    ADAPTER.rebind(Function::Rdma)?;
    let (device, session, port) = (ADAPTER.rdma_device(), Session::rdma()?, free_port()?);
    let lower = |kind: &str, room: u64| -> Outcome<u64> {
        let limit = ADAPTER.ledger()[kind] + room;
        ADAPTER.sim.set(&format!("max_{kind}"), limit)?;
        Ok(limit)
    };
    fill("doorbell", lower("doorbell", 8)?, || Context::open(&device));
    let dm_bytes = ADAPTER.sim.settings()?["max_dm_bytes"];
    fill("dm", 8, || session.context.alloc_dm(dm_bytes / 8, 0));
    fill("wq", lower("wq", 8)?, || {
        let cq = port.context.create_cq()?;
        let request = RawQpRequest::raw(&port.pd, &cq, FREE_PORT);
        Ok((port.context.create_raw_qp(request)?, cq))
    });

    lower("eq", 0)?;
    let mut request = CqRequest::new(64);
    request.core.comp_vector = 1;
    assert_eq!(
        session.context.create_cq_with(request).err(),
        Some(Errno::EPROTO)
    );
    session.context.create_cq()?;
    Ok(())
}
