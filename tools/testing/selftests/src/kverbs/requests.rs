// SPDX-License-Identifier: GPL-2.0

//! Building work requests. Each starts out signalled, with id 0.

use super::{Pieces, Region, Request};
use crate::{sys::*, verbs::Remote};

/// The Q_Key of every UD QP.
pub const QKEY: u32 = 0x1234_5678;
/// The kernel's own opcodes.
pub const IB_WC_REG_MR: u32 = 10;
const IB_WR_REG_MR: u32 = 0x20;

impl Pieces {
    /// One piece.
    pub const fn at(offset: u32, length: u32) -> Self {
        Self {
            offset,
            length,
            count: 1,
            stride: 0,
        }
    }

    /// `count` pieces like the first, which start `stride` bytes apart.
    pub const fn repeated(self, count: u32, stride: u32) -> Self {
        Self {
            count,
            stride,
            ..self
        }
    }
}

impl Request {
    fn new(opcode: u32, pieces: Pieces) -> Self {
        Self {
            opcode,
            pieces,
            flags: IBV_SEND_SIGNALED,
            ..Default::default()
        }
    }

    /// A receive, or a send on an RC QP.
    pub fn message(pieces: Pieces) -> Self {
        Self::new(IBV_WR_SEND, pieces)
    }

    /// A send from a UD QP to QP `peer`.
    pub fn datagram(pieces: Pieces, peer: u32) -> Self {
        Self {
            key: QKEY,
            extra: peer,
            ..Self::message(pieces)
        }
    }

    pub fn write(pieces: Pieces, to: Remote) -> Self {
        Self {
            remote_address: to.address,
            key: to.key,
            ..Self::new(IBV_WR_RDMA_WRITE, pieces)
        }
    }

    pub fn read(pieces: Pieces, from: Remote) -> Self {
        Self {
            opcode: IBV_WR_RDMA_READ,
            ..Self::write(pieces, from)
        }
    }

    /// A fast registration of what `region` maps, under its `key`.
    pub fn register(region: Region, access: u32) -> Self {
        Self {
            region: region.index,
            key: region.key,
            extra: access,
            ..Self::new(IB_WR_REG_MR, Pieces::default())
        }
    }

    pub fn invalidate(key: u32) -> Self {
        Self {
            extra: key,
            ..Self::new(IBV_WR_LOCAL_INV, Pieces::default())
        }
    }

    /// Adds immediate data to a send or a write.
    pub fn with_immediate(self, extra: u32) -> Self {
        let opcode = match self.opcode {
            IBV_WR_SEND => IBV_WR_SEND_WITH_IMM,
            _ => IBV_WR_RDMA_WRITE_WITH_IMM,
        };
        Self {
            opcode,
            extra,
            ..self
        }
    }

    /// Has a send invalidate a key of the peer's.
    pub fn invalidating(self, key: u32) -> Self {
        Self {
            opcode: IBV_WR_SEND_WITH_INV,
            extra: key,
            ..self
        }
    }

    pub fn id(self, id: u64) -> Self {
        Self { id, ..self }
    }

    pub fn signalled(self, signalled: bool) -> Self {
        let flag = if signalled { IBV_SEND_SIGNALED } else { 0 };
        Self {
            flags: (self.flags & !IBV_SEND_SIGNALED) | flag,
            ..self
        }
    }

    pub fn fenced(self) -> Self {
        Self {
            flags: self.flags | IBV_SEND_FENCE,
            ..self
        }
    }

    /// One copy for each of `ids`.
    pub fn chain(self, ids: std::ops::Range<u64>) -> Vec<Self> {
        ids.map(|id| self.id(id)).collect()
    }
}
