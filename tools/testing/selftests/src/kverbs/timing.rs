// SPDX-License-Identifier: GPL-2.0

//! Timing posts and polls. The clock runs in the kernel, around the verbs alone.

use super::{Completion, Cq, Domain, Pieces, Qp, Request, Shape};
use crate::{PAGE, sys::*, verbs::ALL_ACCESS, verbs::Remote, wait_for};
use manasim::Side;
use nix::Result;
use std::time::Duration;

const CHAIN: usize = 16;
const PAYLOAD: Pieces = Pieces::at(0, 64);
/// No QP has this number, so a datagram costs its sender's completion and nothing more.
const NOBODY: u32 = 2;

/// QPs on the first adapter that share a CQ. Each method takes one sample, on the next QP.
///
/// Drop it before the driver is unloaded.
pub struct Bench {
    cq: Cq,
    qps: std::iter::Cycle<std::vec::IntoIter<Qp>>,
    request: Request,
}

impl Bench {
    /// `qps` UD QPs, which send 64 bytes. Works with either driver.
    pub fn ud(qps: usize) -> Result<Self> {
        let domain = Domain::first()?;
        let (cq, route) = (domain.create_cq(256)?, domain.route_to(&domain));
        let start = |qp: Qp| qp.start(route, NOBODY).map(|()| qp);
        let qps = (0..qps).map(|_| start(Qp::new(&cq, &cq, Shape::ud(route))?));
        Ok(Self {
            qps: qps.collect::<Result<Vec<_>>>()?.into_iter().cycle(),
            cq,
            request: Request::datagram(PAYLOAD, NOBODY),
        })
    }

    /// An RC QP, which writes 64 bytes to another. The C driver has none.
    pub fn rc() -> Result<Self> {
        let domain = Domain::first()?;
        let [qp, peer] = [
            domain.create_qp(Shape::rc())?,
            domain.create_qp(Shape::rc())?,
        ];
        qp.connect(&peer)?;
        let region = peer.alloc_mr(1)?;
        let address = peer.map(region, PAYLOAD, PAGE)?.address;
        peer.send(&[Request::register(region, ALL_ACCESS)])?;
        peer.send_cq.next();
        let key = region.key;
        Ok(Self {
            cq: qp.send_cq.clone(),
            qps: vec![qp].into_iter().cycle(),
            request: Request::write(PAYLOAD, Remote { address, key }),
        })
    }

    /// The time of one `ib_post_send` with a chain of `length`, which is 64 at most.
    pub fn post(&mut self, length: usize) -> Duration {
        self.sample(length).0
    }

    /// The time of one `ib_poll_cq` that gives one completion, as the mean of 16 in a loop.
    pub fn poll(&mut self) -> Duration {
        self.sample(CHAIN).1 / CHAIN as u32
    }

    /// The time of one post and of the poll that gives its completion, without the wait between.
    pub fn post_and_poll(&mut self) -> Duration {
        let (post, poll) = self.sample(1);
        post + poll
    }

    /// Posts a chain, and polls once for each request when the device has finished them all.
    fn sample(&mut self, length: usize) -> (Duration, Duration) {
        let (chain, mut found) = (
            vec![self.request; length],
            vec![Completion::default(); length],
        );
        wait_for("the device to keep up", || {
            let qp = self.qps.next().expect("there is a QP");
            let posted = qp.offer(Side::Send, &chain);
            posted.result().expect("the chain fits");
            qp.device_view();
            let (count, polls) = self.cq.poll_into(&mut found, length).expect("polling");
            let late = self.cq.wait(length - count);
            let succeeded = |done: &Completion| done.status == IBV_WC_SUCCESS;
            assert!(found[..count].iter().chain(&late).all(succeeded));
            let times = (Duration::from_nanos(posted.nanoseconds), polls);
            late.is_empty().then_some(times)
        })
    }
}
