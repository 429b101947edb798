// SPDX-License-Identifier: GPL-2.0

//! A device that refuses to destroy an object, or gives out an id that cannot be.

use super::always;
use crate::fixtures::{
    ADAPTER, FREE_PORT, Session, bytes_kept, free_port, holdings, reset_function,
};
use manasim::{Event, Fault, Id};
use selftests::harness::{Outcome, Test};
use selftests::machine::pinned_pages;
use selftests::uverbs::{Context, RawQpRequest, UcQpRequest};
use selftests::{Errno::EPROTO, PAGE, Pages, pattern, system_page, test};

pub const TESTS: &[Test] = &[
    test!(a_refused_destroy_keeps_the_pages_and_the_parents),
    test!(a_refused_deregistration_keeps_the_region),
    test!(queue_ids_out_of_range_or_in_use_are_errors),
];

/// Drops what `make` returns while the device refuses `command`. Checks that one object of each of
/// `kinds` stays, and that `rings` of these sizes stay pinned.
#[track_caller]
fn stays<T>(
    command: &str,
    kinds: &[&str],
    rings: &[usize],
    make: impl FnOnce() -> Outcome<T>,
) -> Outcome {
    let (mut expected, kept) = (holdings(), bytes_kept(ADAPTER));
    expected.1 += rings
        .iter()
        .map(|size| size.div_ceil(system_page()))
        .sum::<usize>();
    for kind in kinds {
        *expected.0.entry((*kind).into()).or_default() += 1;
    }
    let objects = make()?;
    always(Fault::Refuse, Some(command))?;
    drop(objects);
    ADAPTER.sim.fail(0)?;
    assert_eq!(holdings(), expected, "after {command} was refused");
    assert_eq!(bytes_kept(ADAPTER) - kept, rings.iter().sum::<usize>());
    Ok(())
}

fn a_refused_destroy_keeps_the_pages_and_the_parents() -> Outcome {
    const CQ: usize = 2 * PAGE;
    stays(
        "destroy_rnic_qp",
        &["qp", "cq", "pd", "doorbell"],
        &[CQ, PAGE + 16, PAGE, PAGE, PAGE],
        || {
            let session = Session::rdma()?;
            Ok((session.rc_qp(0)?, session))
        },
    )?;
    stays("destroy_cq", &["cq", "doorbell"], &[CQ], || {
        Ok(Session::rdma()?)
    })?;
    stays(
        "destroy_wq_obj",
        &["wq", "pd", "doorbell"],
        &[CQ, PAGE],
        || Ok(free_port()?),
    )?;
    stays("config_vport_rx", &[], &[], || {
        let port = free_port()?;
        let queues = port.receive_queues(2)?;
        Ok((port.steer(&queues)?, queues, port))
    })?;
    it_keeps_the_doorbell_page_and_drops_events()?;
    reset_function(ADAPTER);
    assert_eq!(pinned_pages(), 0);
    Ok(())
}

fn it_keeps_the_doorbell_page_and_drops_events() -> Outcome {
    let old = Session::rdma()?;
    let (page, qp) = (old.doorbell()?, old.rc_qp(1)?);
    let events = [
        Event::qp_fatal(qp.number()),
        Event::completion(old.cq.driver.cqid),
    ];
    always(Fault::Refuse, Some("destroy_rnic_qp"))?;
    drop((qp, old));

    let new = Session::rdma()?;
    let _qp = new.rc_qp(2)?;
    assert_ne!(new.doorbell()?, page);
    ADAPTER.raise(&events);
    assert_eq!(new.context.failed_qps(), [0; 0]);
    Ok(ADAPTER.sim.fail(0)?)
}

fn a_refused_deregistration_keeps_the_region() -> Outcome {
    let (Session { context, pd, .. }, pages) = (&Session::rdma()?, Pages::new(4 * system_page()));
    let (before, address, text) = (pinned_pages(), pages.address(), pattern(1, 64));
    pages.write(0, &text);
    let mut mr = context.reg_mr(pd, &pages, 0)?;
    ADAPTER.sim.fail(1)?;
    assert_eq!(mr.object.destroy(), Err(EPROTO));
    drop(pages);
    assert_eq!(pinned_pages(), before + 4);
    assert_eq!(ADAPTER.sim.read(mr.core.lkey, address, 64)?, text);
    mr.object.destroy()?;
    assert_eq!(pinned_pages(), before);
    Ok(())
}

fn queue_ids_out_of_range_or_in_use_are_errors() -> Outcome {
    let (session, port) = (Session::rdma()?, free_port()?);
    let Session { context, pd, cq } = &session;
    let (owner, queues, spare) = (
        session.rc_qp(1)?,
        port.receive_queues(1)?,
        port.context.create_cq()?,
    );
    let refused = |id, value, verb: &dyn Fn() -> nix::Result<()>| -> Outcome {
        let before = (Err(EPROTO), holdings());
        ADAPTER.sim.forge(id, value)?;
        assert_eq!((verb(), holdings()), before, "{id:?} {value:#x}");
        Ok(())
    };
    let uc_qp = |context: &Context| context.create_uc_qp(UcQpRequest::uc(pd, cq)).map(drop);
    for value in [1 << 24, u32::MAX, owner.number()] {
        refused(Id::Queue, value, &|| session.rc_qp(2).map(drop))?;
        refused(Id::Queue, value, &|| uc_qp(context))?;
    }
    // An Ethernet queue may have the id of a RoCE one.
    for value in [1 << 24, u32::MAX] {
        refused(Id::Queue, value, &|| port.steer(&queues).map(drop))?;
    }
    refused(Id::Queue, 1 << 24, &|| {
        port.context
            .create_raw_qp(RawQpRequest::raw(&port.pd, &spare, FREE_PORT))
            .map(drop)
    })?;
    refused(Id::Cq, cq.driver.cqid, &|| context.create_cq().map(drop))?;
    ADAPTER.raise(&[Event::qp_fatal(owner.number())]);
    assert_eq!(context.failed_qps(), [1], "the id's owner has lost it");
    Ok(())
}
