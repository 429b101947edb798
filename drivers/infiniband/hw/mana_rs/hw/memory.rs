// SPDX-License-Identifier: GPL-2.0

//! Host memory that the device can reach.

use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, ArcBorrow,
    },
};
use kernel_ext::dma::Ring;
use rdma::umem::UmemBlocks;

/// Memory that stays in place for as long as this value lives.
pub(crate) enum Memory {
    User(UmemBlocks),
    Lent(Loan),
    Kernel(Arc<Ring>),
}

/// What an object keeps in place for the device to access.
pub(crate) trait Held: Send + Sync + 'static {
    /// Returns how many bytes of host memory that is.
    fn size(&self) -> usize;
}

impl Held for () {
    fn size(&self) -> usize {
        0
    }
}

impl<M: Held> Held for Option<M> {
    fn size(&self) -> usize {
        self.as_ref().map_or(0, M::size)
    }
}

impl<M: Held, const N: usize> Held for [M; N] {
    fn size(&self) -> usize {
        self.iter().map(M::size).sum()
    }
}

impl Held for Memory {
    fn size(&self) -> usize {
        match self {
            Self::User(pages) => pages.size(),
            Self::Lent(loan) => loan.pages().size(),
            Self::Kernel(ring) => ring.size(),
        }
    }
}

/// A process's ring that serves one device object at a time, and can outlive it.
pub(crate) struct Lendable {
    pages: UmemBlocks,
    lent: AtomicFlag,
}

impl Lendable {
    pub(crate) fn new(pages: UmemBlocks) -> Result<Arc<Self>> {
        let lent = AtomicFlag::new(false);
        Ok(Arc::new(Self { pages, lent }, GFP_KERNEL)?)
    }

    /// Fails with `EBUSY` while the last loan lasts.
    pub(crate) fn lend(self: ArcBorrow<'_, Self>) -> Result<Memory> {
        if self.lent.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        Ok(Memory::Lent(Loan(self.into())))
    }
}

/// One object's use of a [`Lendable`].
pub(crate) struct Loan(Arc<Lendable>);

impl Loan {
    pub(super) fn pages(&self) -> &UmemBlocks {
        &self.0.pages
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.lent.store(false, Release);
    }
}
