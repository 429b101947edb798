// SPDX-License-Identifier: GPL-2.0

//! The page list of a fast registration, which the device reads when the work request runs.

use crate::wire::{wqe::extended, PAGE_SIZE};
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use kernel_ext::dma::Ring;
use rdma::{
    mr::{Access, Mapping},
    wr::Sge,
};

/// Its consumer uses a region from one thread at a time, so nothing here is locked.
pub(crate) struct FastPages {
    memory: Ring,
    len: Atomic<u32>,
    capacity: u32,
}

impl FastPages {
    pub(super) fn new(device: &Device<Bound>, capacity: u32) -> Result<KBox<Self>> {
        if !(1..=extended::MAX_PAGES).contains(&capacity) {
            return Err(EINVAL);
        }
        let (memory, len) = (Ring::new(device, PAGE_SIZE)?, Atomic::new(0));
        Ok(KBox::new(
            Self {
                memory,
                len,
                capacity,
            },
            GFP_KERNEL,
        )?)
    }

    pub(crate) fn clear(&self) {
        self.len.store(0, Relaxed);
    }

    pub(crate) fn push(&self, address: u64) -> Result {
        let index = self.len.load(Relaxed);
        if index >= self.capacity {
            return Err(ENOMEM);
        }
        self.memory.write(
            index as usize * size_of::<u64>(),
            extended::page_entry(address),
        );
        self.len.store(index + 1, Relaxed);
        Ok(())
    }

    /// Ends the list, and returns the SGE by which the device reads it with DMA key `key`.
    pub(crate) fn seal(&self, mapping: &Mapping, access: Access, key: u32) -> Result<Sge> {
        let mut end = match self.len.load(Relaxed) {
            0 => return Err(EINVAL),
            pages => extended::descriptor_offset(pages),
        };
        for word in extended::descriptor(mapping.page_size, access, mapping.iova, mapping.len)? {
            self.memory.write(end, word);
            end += size_of::<u64>();
        }
        Ok(Sge {
            address: self.memory.dma_address(0),
            len: end.try_into()?,
            key,
        })
    }
}
