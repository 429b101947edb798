// SPDX-License-Identifier: GPL-2.0

//! Kernel QPs, and their MRs for fast registration.

use super::commands::{AddRegion, CreateQp, Drain, Map, Modify, Post, Query};
use super::{Change, Cq, Domain, Mapping, Object, Pieces, Posted, QKEY, Request, Route, Shape};
use crate::{sys::*, verbs::Path};
use nix::{Result, errno::Errno};
use std::ops::Deref;

/// A kernel QP.
#[derive(Clone)]
pub struct Qp {
    object: Object,
    pub number: u32,
    pub shape: Shape,
    pub send_cq: Cq,
    pub receive_cq: Cq,
}

/// An MR for fast registration on the QP that made it.
#[derive(Clone, Copy)]
pub struct Region {
    pub(super) index: u32,
    pub key: u32,
}

impl Shape {
    /// An RC QP with 64 entries of 2 SGEs each way.
    pub fn rc() -> Self {
        Self {
            kind: IBV_QPT_RC,
            depth: 64,
            sges: 2,
            ..Default::default()
        }
    }

    /// A UD QP of the same size, which sends along `route`.
    pub fn ud(route: Route) -> Self {
        Self {
            kind: IBV_QPT_UD,
            route,
            ..Self::rc()
        }
    }
}

impl Domain {
    /// Creates a QP with a new CQ for each side, which has room for all of its requests.
    pub fn create_qp(&self, shape: Shape) -> Result<Qp> {
        let entries = 2 * shape.depth.max(1);
        Qp::new(&self.create_cq(entries)?, &self.create_cq(entries)?, shape)
    }
}

impl Qp {
    /// Creates a QP.
    pub fn new(send_cq: &Cq, receive_cq: &Cq, shape: Shape) -> Result<Self> {
        let domain = send_cq.domain.clone();
        let made = domain.call(CreateQp {
            send_cq: send_cq.index,
            receive_cq: receive_cq.index,
            shape,
            ..Default::default()
        })?;
        Ok(Self {
            object: Object {
                domain,
                index: made.qp,
            },
            number: made.number,
            shape,
            send_cq: send_cq.clone(),
            receive_cq: receive_cq.clone(),
        })
    }

    fn modify(&self, change: Change) -> Result<()> {
        let qp = self.index;
        self.domain.call(Modify { qp, change }).map(drop)
    }

    /// Goes to RESET or to the error state.
    pub fn enter(&self, state: ibv_qp_state) -> Result<()> {
        self.modify(Change {
            mask: IBV_QP_STATE,
            state,
            ..Default::default()
        })
    }

    /// Goes from RESET to RTS. An RC QP is then connected to QP `peer` at the end of `route`, and
    /// both start at [`Path::first_psn`].
    pub fn start(&self, route: Route, peer: u32) -> Result<()> {
        for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
            let mask = match (self.shape.kind, state) {
                (IBV_QPT_RC, _) => Path(Default::default()).step(0, IBV_QPT_RC, state).1,
                (_, IBV_QPS_INIT) => IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY,
                (_, IBV_QPS_RTR) => IBV_QP_STATE,
                _ => IBV_QP_STATE | IBV_QP_SQ_PSN,
            };
            self.modify(Change {
                mask,
                state,
                qkey: QKEY,
                peer,
                receive_psn: Path::first_psn(peer),
                send_psn: Path::first_psn(self.number),
                route,
            })?;
        }
        Ok(())
    }

    /// Changes the Q_Key of a UD QP in RTS.
    pub fn set_qkey(&self, qkey: u32) -> Result<()> {
        self.modify(Change {
            mask: IBV_QP_QKEY,
            qkey,
            ..Default::default()
        })
    }

    /// Brings this QP and `peer` from RESET to RTS.
    pub fn connect(&self, peer: &Self) -> Result<()> {
        self.start(self.domain.route_to(&peer.domain), peer.number)?;
        peer.start(peer.domain.route_to(&self.domain), self.number)
    }

    /// The state that `ib_query_qp` reports.
    pub fn state(&self) -> Result<ibv_qp_state> {
        let qp = self.index;
        Ok(self.domain.call(Query { qp, state: 0 })?.state)
    }

    /// Runs `ib_drain_qp`. The core must poll both CQs.
    pub fn drain(&self) -> Result<()> {
        self.domain.call(Drain { qp: self.index }).map(drop)
    }

    /// Allocates an MR with room for `pages`.
    pub fn alloc_mr(&self, pages: u32) -> Result<Region> {
        let made = self.domain.call(AddRegion {
            qp: self.index,
            pages,
            ..Default::default()
        })?;
        Ok(Region {
            index: made.region,
            key: made.key,
        })
    }

    /// Runs `ib_map_mr_sg` with one entry for each piece.
    pub fn map(&self, region: Region, pieces: Pieces, page_size: usize) -> Result<Mapping> {
        let map = Map {
            qp: self.index,
            region: region.index,
            pieces,
            page_size: page_size as u64,
            ..Default::default()
        };
        Ok(self.domain.call(map)?.mapping)
    }

    /// Posts a chain on the send queue, or on the receive queue, and says what became of it.
    #[track_caller]
    pub fn offer(&self, side: manasim::Side, requests: &[Request]) -> Posted {
        let post = Post {
            requests: requests.as_ptr() as u64,
            qp: self.index,
            count: requests.len() as u32,
            receive: (side == manasim::Side::Receive).into(),
            ..Default::default()
        };
        let done = self.domain.call(post);
        done.expect("the module takes the chain").posted
    }

    /// Posts a chain on the send queue.
    pub fn send(&self, requests: &[Request]) -> Result<()> {
        self.offer(manasim::Side::Send, requests).result()
    }

    /// Posts a chain on the receive queue. A datagram that is sent afterwards will find it.
    pub fn receive(&self, requests: &[Request]) -> Result<()> {
        let posted = self.offer(manasim::Side::Receive, requests);
        if self.shape.kind == IBV_QPT_UD {
            self.device_view();
        }
        posted.result()
    }

    /// What the device knows of the QP, once it has acted on every doorbell so far.
    #[track_caller]
    pub fn device_view(&self) -> manasim::QpInfo {
        let view = self.domain.adapter.sim.qp(self.number);
        view.expect("the QP exists")
    }
}

impl Posted {
    /// What the verb returned.
    pub fn result(&self) -> Result<()> {
        match self.errno {
            0 => Ok(()),
            errno => Err(Errno::from_raw(errno as i32)),
        }
    }
}

impl Deref for Qp {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}
