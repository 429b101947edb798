// SPDX-License-Identifier: GPL-2.0

//! The page list of a fast registration, which the device reads when the work request runs.

use crate::wire::{
    wqe::extended::{self, PageEntry},
    PAGE_SIZE,
};
use kernel::{
    io::Io,
    num::casts::u32_as_usize,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use kernel_ext::{device::BoundDevice, dma::Ring};
use rdma::wr::{RegWr, Sge};

/// Room for one list. Its consumer uses a region from one thread at a time, so nothing is locked.
pub(crate) struct FastPages {
    memory: Ring,
    len: Atomic<u32>,
    capacity: u32,
}

impl FastPages {
    pub(super) fn new(device: &BoundDevice, capacity: u32) -> Result<Self> {
        if !(1..=extended::MAX_PAGES).contains(&capacity) {
            return Err(EINVAL);
        }
        let (memory, len) = (Ring::new(device, PAGE_SIZE)?, Atomic::new(0));
        Ok(Self {
            memory,
            len,
            capacity,
        })
    }

    pub(crate) fn clear(&self) {
        self.len.store(0, Relaxed);
    }

    pub(crate) fn push(&self, address: u64) -> Result {
        let (index, entry) = (self.len.load(Relaxed), PageEntry::from(address));
        if index >= self.capacity {
            return Err(ENOMEM);
        }
        let place = self.memory.at(u32_as_usize(index));
        place.write_val(entry.with_valid(true).into_raw());
        self.len.store(index + 1, Relaxed);
        Ok(())
    }

    /// Ends the list, and returns the SGE by which the device reads it with the DMA key `lkey`.
    pub(crate) fn seal<M>(&self, wr: &RegWr<'_, M>, lkey: u32) -> Result<Sge> {
        let mut end = match self.len.load(Relaxed) {
            0 => return Err(EINVAL),
            pages => extended::descriptor_index(u32_as_usize(pages)),
        };
        for word in extended::descriptor(wr.page_size, wr.access, wr.iova, wr.length)? {
            self.memory.at(end).write_val(word);
            end += 1;
        }
        let addr = self.memory.at::<u64>(0).dma_address();
        let length = (end * size_of::<u64>()).try_into()?;
        Ok(Sge { addr, length, lkey })
    }
}
