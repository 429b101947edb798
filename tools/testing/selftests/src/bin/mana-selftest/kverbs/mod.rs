// SPDX-License-Identifier: GPL-2.0

//! The kernel's own QPs, through the test module.

mod connected;
mod errors;
mod features;
mod gsi;
mod halting;
mod handlers;
mod posting;

use nix::Result;
use selftests::harness::Test;
use selftests::kverbs::{Completion, Domain, Pieces, Qp, Request, Shape};
use selftests::{PAGE, sys::*, verbs::Remote, wait_until};
use std::{ops::Range, thread::sleep, time::Duration};

pub const TESTS: &[&[Test]] = &[
    posting::TESTS,
    connected::TESTS,
    errors::TESTS,
    halting::TESTS,
    handlers::TESTS,
    features::TESTS,
    gsi::TESTS,
];

const KINDS: [ibv_qp_type; 2] = [IBV_QPT_UD, IBV_QPT_RC];
/// The bytes of a short message, and a place to receive one.
const SHORT: Pieces = Pieces::at(0, 8);
const INBOX: Pieces = Pieces::at(0x8000, 1024);
/// The vendor code of work that the driver has flushed.
const FLUSH_CODE: u32 = 0xfff;

/// A QP on the first adapter, and its peer on the second, both in RTS.
struct Link {
    qp: Qp,
    peer: Qp,
}

impl Link {
    fn new(kind: ibv_qp_type) -> Result<Self> {
        Self::shaped(Shape {
            kind,
            ..Shape::rc()
        })
    }

    fn shaped(shape: Shape) -> Result<Self> {
        Self::made_by(shape, Domain::create_qp)
    }

    /// `make` creates the QP on the first adapter.
    fn made_by(shape: Shape, make: impl FnOnce(&Domain, Shape) -> Result<Qp>) -> Result<Self> {
        let (near, far) = (Domain::first()?, Domain::second()?);
        let along = |route| Shape { route, ..shape };
        let qp = make(&near, along(near.route_to(&far)))?;
        let peer = far.create_qp(along(far.route_to(&near)))?;
        qp.connect(&peer)?;
        Ok(Self { qp, peer })
    }

    /// A send from `qp` to `peer`.
    fn message(&self, pieces: Pieces) -> Request {
        match self.qp.shape.kind {
            IBV_QPT_UD => Request::datagram(pieces, self.peer.number),
            _ => Request::message(pieces),
        }
    }

    /// What comes before a message in its receive buffer.
    fn header(&self) -> u32 {
        if self.qp.shape.kind == IBV_QPT_UD {
            40
        } else {
            0
        }
    }

    /// Takes both QPs through RESET to RTS.
    fn restart(&self) -> Result<()> {
        self.qp.enter(IBV_QPS_RESET)?;
        self.peer.enter(IBV_QPS_RESET)?;
        self.qp.connect(&self.peer)
    }

    /// Checks that `text` gets to the peer, and that nothing else is in either CQ.
    #[track_caller]
    fn deliver(&self, text: &[u8]) -> Result<()> {
        let length = text.len() as u32;
        self.qp.domain.write(0, text);
        self.peer.receive(&[Request::message(INBOX).id(701)])?;
        self.qp
            .send(&[self.message(Pieces::at(0, length)).id(702)])?;
        assert_eq!(ends(&self.peer.receive_cq.wait(1)), succeeded(701..702));
        assert_eq!(ends(&self.qp.send_cq.wait(1)), succeeded(702..703));
        let arrived = self.peer.domain.read(INBOX.offset + self.header(), length);
        assert_eq!(arrived, text);
        assert_idle(&self.qp);
        assert_idle(&self.peer);
        Ok(())
    }

    /// Posts sends and receives with `ids` on `qp`. The first adapter holds the sends.
    fn leave_outstanding(&self, ids: Range<u64>) -> Result<()> {
        self.qp.domain.adapter.sim.hold(true).expect("it answers");
        let send = self.message(SHORT).signalled(false);
        self.qp.send(&send.chain(ids.clone()))?;
        self.qp.receive(&Request::message(INBOX).chain(ids))
    }
}

/// How a request ended: its id, status and vendor code.
type End = (u64, ibv_wc_status, u32);

fn ends(completions: &[Completion]) -> Vec<End> {
    let end = |done: &Completion| (done.id, done.status, done.vendor_error);
    completions.iter().map(end).collect()
}

fn succeeded(ids: impl IntoIterator<Item = u64>) -> Vec<End> {
    ids.into_iter().map(|id| (id, IBV_WC_SUCCESS, 0)).collect()
}

fn flushed(ids: Range<u64>) -> Vec<End> {
    ids.map(|id| (id, IBV_WC_WR_FLUSH_ERR, FLUSH_CODE))
        .collect()
}

#[track_caller]
fn assert_idle(qp: &Qp) {
    assert_eq!([qp.send_cq.poll(4), qp.receive_cq.poll(4)], [[], []]);
}

/// The counts of [`selftests::kverbs::Calls::events`] after one of each of `events`.
fn once(events: &[ibv_event_type]) -> [u32; 5] {
    std::array::from_fn(|kind| events.contains(&(kind as u32)).into())
}

/// Checks that the handler of `object` gets `events`, once each, and never from within a verb.
#[track_caller]
fn assert_events(object: &selftests::kverbs::Object, events: &[ibv_event_type]) {
    let due = events.len() as u32;
    wait_until("the events", || {
        object.calls().events.iter().sum::<u32>() >= due
    });
    // One too many would come from a work item.
    sleep(Duration::from_millis(20));
    let calls = object.calls();
    assert_eq!((calls.events, calls.misplaced), (once(events), 0));
}

/// Waits until both the driver and the device have `qp` in the error state.
#[track_caller]
fn await_error_state(qp: &Qp) {
    wait_until("the error state", || {
        qp.state() == Ok(IBV_QPS_ERR) && qp.device_view().state == IBV_QPS_ERR
    });
}

/// Registers `pieces` of the buffer of `qp`, and returns what its peer must call them.
#[track_caller]
fn expose(qp: &Qp, pieces: Pieces, access: u32) -> Result<Remote> {
    let region = qp.alloc_mr(256)?;
    let address = qp.map(region, pieces, PAGE)?.address;
    qp.send(&[Request::register(region, access).id(703)])?;
    assert_eq!(ends(&qp.send_cq.wait(1)), succeeded([703]));
    let key = region.key;
    Ok(Remote { address, key })
}
