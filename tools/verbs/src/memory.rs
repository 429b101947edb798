// SPDX-License-Identifier: GPL-2.0

//! Protection domains, memory regions and windows, and device memory.

use super::{Context, Handle, Remote};
use crate::{Pages, sys::*};
use nix::Result;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};

/// Local write, remote read and remote write.
pub const ALL_ACCESS: u32 =
    IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;

/// A protection domain.
pub type Pd = Handle<ibv_pd>;
/// A memory region. The kernel pins its pages, so it may outlive their mapping.
pub type Mr = Handle<ibv_mr>;
/// A memory window.
pub type Mw = Handle<ibv_mw>;
/// Memory on the device.
pub type Dm = Handle<ibv_dm>;

impl Context {
    /// Allocates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd> {
        // SAFETY: The context is the only parent.
        unsafe {
            Pd::new(
                ibv_alloc_pd(self.as_ptr()),
                ibv_dealloc_pd,
                vec![self.as_parent()],
            )
        }
    }

    /// Allocates `length` bytes on the device.
    pub fn alloc_dm(&self, length: usize) -> Result<Dm> {
        let mut attr = ibv_alloc_dm_attr {
            length,
            ..Default::default()
        };
        // SAFETY: The context is the only parent.
        unsafe {
            Dm::new(
                ibv_alloc_dm(self.as_ptr(), &mut attr),
                ibv_free_dm,
                vec![self.as_parent()],
            )
        }
    }
}

impl Pd {
    /// Registers all of `pages` at their own address.
    pub fn reg_mr(&self, pages: &Pages, access: u32) -> Result<Mr> {
        self.reg_mr_at(pages, 0..pages.size(), pages.address(), access)
    }

    /// Registers a range of `pages`, whose first byte the device will know as `iova`.
    pub fn reg_mr_at(
        &self,
        pages: &Pages,
        range: Range<usize>,
        iova: u64,
        access: u32,
    ) -> Result<Mr> {
        assert!(range.end <= pages.size());
        let start = (pages.address() + range.start as u64) as *mut _;
        // SAFETY: The PD is the only parent, and no Rust reference points into `pages`.
        unsafe {
            let mr = ibv_reg_mr_iova2(self.as_ptr(), start, range.len(), iova, access);
            Mr::new(mr, ibv_dereg_mr, vec![self.as_parent()])
        }
    }

    /// Registers a range of a dma-buf.
    pub fn reg_dmabuf_mr(
        &self,
        dmabuf: BorrowedFd<'_>,
        range: Range<usize>,
        iova: u64,
        access: u32,
    ) -> Result<Mr> {
        let (offset, fd) = (range.start as u64, dmabuf.as_raw_fd());
        // SAFETY: The PD is the only parent, since the kernel holds the dma-buf.
        unsafe {
            let mr = ibv_reg_dmabuf_mr(self.as_ptr(), offset, range.len(), iova, fd, access as i32);
            Mr::new(mr, ibv_dereg_mr, vec![self.as_parent()])
        }
    }

    /// Registers a range of device memory, which is addressed from 0.
    pub fn reg_dm_mr(&self, dm: &Dm, range: Range<usize>, access: u32) -> Result<Mr> {
        let (offset, access) = (range.start as u64, access | IBV_ACCESS_ZERO_BASED);
        // SAFETY: The PD and the device memory are the parents.
        unsafe {
            let mr = ibv_reg_dm_mr(self.as_ptr(), dm.as_ptr(), offset, range.len(), access);
            Mr::new(mr, ibv_dereg_mr, vec![self.as_parent(), dm.as_parent()])
        }
    }

    /// Allocates a memory window of type 1 or 2.
    pub fn alloc_mw(&self, kind: ibv_mw_type) -> Result<Mw> {
        // SAFETY: The PD is the only parent.
        unsafe {
            Mw::new(
                ibv_alloc_mw(self.as_ptr(), kind),
                ibv_dealloc_mw,
                vec![self.as_parent()],
            )
        }
    }
}

impl Mr {
    /// Names `length` bytes at the device's `address`, for local use.
    pub fn sge(&self, address: u64, length: usize) -> ibv_sge {
        ibv_sge {
            addr: address,
            length: length.try_into().expect("it fits"),
            lkey: self.lkey,
        }
    }

    /// Names the device's `address`, for a peer.
    pub fn remote(&self, address: u64) -> Remote {
        Remote {
            address,
            key: self.rkey,
        }
    }
}
