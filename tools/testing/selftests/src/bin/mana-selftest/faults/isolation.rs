// SPDX-License-Identifier: GPL-2.0

//! One process never reaches another's doorbell page, memory or events.

use crate::fixtures::{ADAPTER, Session, become_nobody};
use manasim::Event;
use selftests::harness::{Outcome, Test};
use selftests::process::Fork;
use selftests::uverbs::{RcQpRequest, WorkRing};
use selftests::verbs::{Endpoint, Work};
use selftests::{Errno, PAGE, pattern, sys::*, test};

pub const TESTS: &[Test] = &[
    test!(a_doorbell_page_rings_only_its_owners_queues),
    test!(a_mapped_doorbell_page_is_never_handed_on),
    test!(keys_and_handles_are_no_use_to_another_process),
    test!(events_stay_with_their_process),
];

/// Runs `body` in another process, which belongs to an ordinary user.
#[track_caller]
fn as_stranger(body: impl FnOnce() -> Outcome) {
    let stranger = Fork::start(|| {
        become_nobody();
        body().unwrap();
    });
    stranger.join();
}

fn a_doorbell_page_rings_only_its_owners_queues() -> Outcome {
    let owner = Session::rdma()?;
    let qp = owner.rc_qp(1)?;
    let post = |session: &Session| -> Outcome {
        let page = session.context.map(0, PAGE)?;
        WorkRing::new(&page, &qp.rings[3], qp.number()).receive(ibv_sge::default());
        Ok(())
    };
    as_stranger(|| post(&Session::rdma()?));
    let refused = ADAPTER.stats().violations;
    assert!(
        refused.len() == 1 && refused[0].contains("page"),
        "{refused:?}"
    );
    ADAPTER.sim.clear_violations()?;
    // The harness checks that the same doorbell is no violation on the owner's page.
    post(&owner)
}

fn a_mapped_doorbell_page_is_never_handed_on() -> Outcome {
    let owner = Session::rdma()?;
    let (index, mapping) = (owner.doorbell()?, owner.context.map(0, PAGE)?);
    drop(owner);
    assert_ne!(Session::rdma()?.doorbell()?, index);
    drop(mapping);
    assert_eq!(
        Session::rdma()?.doorbell()?,
        index,
        "the model reuses ids at once"
    );
    Ok(())
}

fn keys_and_handles_are_no_use_to_another_process() -> Outcome {
    let (owner, session) = (Endpoint::local(PAGE)?, Session::rdma()?);
    let secret = pattern(5, PAGE);
    owner.buffer.write(0, &secret);
    let (remote, local) = (owner.remote(), owner.sge(0, PAGE));
    as_stranger(|| {
        for (work, borrows_key, status) in [
            (Work::Write(remote, None), false, IBV_WC_REM_ACCESS_ERR),
            (Work::Read(remote), false, IBV_WC_REM_ACCESS_ERR),
            (Work::Send(None), true, IBV_WC_LOC_PROT_ERR),
        ] {
            let (one, other) = Endpoint::pair(PAGE)?;
            other.qp.post_recv(0, &[other.sge(0, PAGE)])?;
            let sge = if borrows_key { local } else { one.sge(0, PAGE) };
            assert_eq!(one.complete(work, &[sge]), status);
            assert!(
                [one, other]
                    .iter()
                    .all(|end| end.buffer.read(0, PAGE) == [0; PAGE])
            );
        }
        let context = selftests::uverbs::Context::open(&ADAPTER.rdma_device())?;
        let request = RcQpRequest::rc(&session.pd, &session.cq);
        assert_eq!(context.create_rc_qp(request).err(), Some(Errno::ENOENT));
        Ok(())
    });
    assert!(owner.buffer.read(0, PAGE) == secret);
    Ok(())
}

fn events_stay_with_their_process() -> Outcome {
    let owner = Session::rdma()?;
    let qp = owner.rc_qp(1)?;
    as_stranger(|| {
        let stranger = Session::rdma()?;
        let own = stranger.rc_qp(2)?;
        ADAPTER.raise(&[qp.number(), own.number(), own.number()].map(Event::qp_fatal));
        assert_eq!(stranger.context.failed_qps(), [2, 2]);
        Ok(())
    });
    assert_eq!(owner.context.failed_qps(), [1]);
    Ok(())
}
