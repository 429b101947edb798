// SPDX-License-Identifier: GPL-2.0

//! The wrappers over libibverbs, and one end of an RC connection that is ready for traffic.

pub use ::verbs::*;

use crate::machine::{ADDRESS, Adapter};
use crate::sys::*;
use nix::Result;
use std::net::IpAddr;

/// An RC QP in a context of its own, with a registered buffer.
pub struct Endpoint {
    pub qp: Qp,
    pub mr: Mr,
    pub cq: Cq,
    pub pd: Pd,
    pub context: Context,
    pub buffer: Pages,
    pub gid: ibv_gid_entry,
}

impl Endpoint {
    /// An unconnected endpoint on `port` of `adapter`, with the GID for `address`.
    pub fn new(adapter: &Adapter, port: u8, address: IpAddr, size: usize) -> Result<Self> {
        let context = Context::open(&adapter.rdma_device())?;
        let gid = wait_for("the address's GID", || context.gid(port, address));
        let (pd, cq, buffer) = (
            context.alloc_pd()?,
            context.create_cq(64)?,
            Pages::new(size),
        );
        let (qp, mr) = (pd.create_qp(&cq)?, pd.reg_mr(&buffer, ALL_ACCESS)?);
        Ok(Self {
            qp,
            mr,
            cq,
            pd,
            context,
            buffer,
            gid,
        })
    }

    /// An unconnected endpoint at the first adapter's IPv4 address.
    pub fn local(size: usize) -> Result<Self> {
        Self::new(&Adapter::first(), 1, ADDRESS, size)
    }

    /// Two endpoints on the first adapter, connected to each other.
    pub fn pair(size: usize) -> Result<(Self, Self)> {
        let (one, other) = (Self::local(size)?, Self::local(size)?);
        one.connect(&other)?;
        Ok((one, other))
    }

    /// The path from here to `peer`.
    pub fn path_to(&self, peer: &Self) -> Path {
        Path::new(&self.gid, &peer.gid, peer.qp.qp_num)
    }

    /// Brings both QPs to RTS.
    pub fn connect(&self, peer: &Self) -> Result<()> {
        self.qp.connect(&self.path_to(peer))?;
        peer.qp.connect(&peer.path_to(self))
    }

    /// Names a part of the buffer, for local use.
    pub fn sge(&self, offset: usize, length: usize) -> ibv_sge {
        self.mr.sge(self.buffer.address() + offset as u64, length)
    }

    /// Names the start of the buffer, for the peer.
    pub fn remote(&self) -> Remote {
        self.mr.remote(self.buffer.address())
    }

    /// Posts `work`, and returns the status of its completion.
    #[track_caller]
    pub fn complete(&self, work: Work, sges: &[ibv_sge]) -> ibv_wc_status {
        self.qp
            .post(0, work, sges)
            .expect("the work request is posted");
        self.cq.wait().status
    }

    /// Sends `message` to `peer`, and checks that it arrives whole.
    #[track_caller]
    pub fn deliver(&self, peer: &Self, message: &[u8]) {
        let length = message.len();
        self.buffer.write(0, message);
        peer.qp
            .post_recv(0, &[peer.sge(0, length)])
            .expect("the receive is posted");
        assert_eq!(
            self.complete(Work::Send(None), &[self.sge(0, length)]),
            IBV_WC_SUCCESS
        );
        let received = peer.cq.wait();
        assert_eq!(
            (received.status, received.byte_len as usize),
            (IBV_WC_SUCCESS, length)
        );
        assert!(
            peer.buffer.read(0, length) == message,
            "the message changed on its way"
        );
    }
}
