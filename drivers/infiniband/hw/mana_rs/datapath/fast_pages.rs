// SPDX-License-Identifier: GPL-2.0

//! The page list of a fast registration, which the device reads when the work request runs.

use crate::wire::{wqe::extended, PAGE_SIZE};
use kernel::{
    device::{Bound, Device},
    prelude::*,
};
use kernel_ext::dma::Ring;
use rdma::{
    mr::{Access, FastRegion},
    wr::Sge,
};

pub(crate) struct FastPages {
    memory: Ring,
    capacity: u32,
}

impl FastPages {
    pub(crate) fn new(device: &Device<Bound>, capacity: u32) -> Result<KBox<Self>> {
        if !(1..=extended::MAX_PAGES).contains(&capacity) {
            return Err(EINVAL);
        }
        Ok(KBox::new(
            Self {
                memory: Ring::new(device, PAGE_SIZE)?,
                capacity,
            },
            GFP_KERNEL,
        )?)
    }

    pub(crate) fn set(&self, index: u32, address: u64) -> Result {
        if index >= self.capacity {
            return Err(ENOMEM);
        }
        self.memory.write(
            index as usize * size_of::<u64>(),
            extended::page_entry(address),
        );
        Ok(())
    }

    /// Ends the list, and returns the SGE by which the device reads it.
    pub(super) fn seal(
        &self,
        region: &FastRegion<'_, crate::device::Mana>,
        access: Access,
        key: u32,
    ) -> Result<Sge> {
        if !(1..=self.capacity).contains(&region.pages) {
            return Err(EINVAL);
        }
        let mut end = extended::descriptor_offset(region.pages);
        for word in extended::descriptor(region.page_size, access, region.iova, region.len)? {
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
