// SPDX-License-Identifier: GPL-2.0

//! Host memory that the device can reach.

use super::object::Held;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, ArcBorrow,
    },
};
use kernel_ext::dma::Ring;
use rdma::umem::UserPages;

/// Memory that stays in place for as long as this value lives.
pub(crate) enum Memory {
    User(UserPages),
    Lent(Loan),
    Kernel(Arc<Ring>),
}

impl Memory {
    /// Returns the size in bytes.
    pub(super) fn size(&self) -> usize {
        match self {
            Self::User(pages) => pages.size(),
            Self::Lent(loan) => loan.pages().size(),
            Self::Kernel(ring) => ring.size(),
        }
    }
}

impl Held for Memory {
    fn is_host_memory(&self) -> bool {
        true
    }
}

/// A process's ring that serves one device object at a time, and can outlive it.
pub(crate) struct Lendable {
    pages: UserPages,
    lent: AtomicFlag,
}

impl Lendable {
    pub(crate) fn new(pages: UserPages) -> Result<Arc<Self>> {
        Ok(Arc::new(
            Self {
                pages,
                lent: AtomicFlag::new(false),
            },
            GFP_KERNEL,
        )?)
    }

    /// Fails with `EBUSY` while the last loan lasts.
    pub(crate) fn lend(self: ArcBorrow<'_, Self>) -> Result<Memory> {
        if self.lent.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        Ok(Memory::Lent(Loan(self.into())))
    }
}

pub(crate) struct Loan(Arc<Lendable>);

impl Loan {
    pub(super) fn pages(&self) -> &UserPages {
        &self.0.pages
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.lent.store(false, Release);
    }
}
