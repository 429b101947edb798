// SPDX-License-Identifier: GPL-2.0

//! Memory regions for fast registration.

use crate::{
    bindings,
    records::{Mapping, Pieces},
    Owned, Qp,
};
use core::ptr::null_mut;
use kernel::{bindings::scatterlist, error::to_result, prelude::*, sync::atomic::Acquire};

const MAX_PIECES: u32 = 1 << 16;

/// An MR that maps nothing, or pages of its domain's buffer.
pub(crate) struct Region {
    pub(crate) mr: Owned<bindings::ib_mr>,
    /// The device may read its page list until this many registrations of the QP have completed.
    pub(crate) busy_until: u64,
}

impl Qp {
    /// Adds an MR with room for `pages`. Returns its index and its key.
    pub fn add_region(&self, pages: u32) -> Result<(u32, u32)> {
        let pd = self.send_cq.domain.pd.raw;
        // SAFETY: The PD outlives the MR, which is dropped before the QP's CQs.
        let (key, mr) = unsafe {
            let mr = bindings::ib_alloc_mr(pd, bindings::IB_MR_TYPE_MEM_REG, pages);
            let mr = Owned::new(mr, |mr| _ = bindings::ib_dereg_mr_user(mr, null_mut()))?;
            ((*mr.raw).rkey, mr)
        };
        let regions = &mut self.ledger.lock().regions;
        let index = regions.len().try_into()?;
        regions.push(Region { mr, busy_until: 0 }, GFP_KERNEL)?;
        Ok((index, key))
    }

    /// Maps as many of `pieces` as the MR takes, for the next registration.
    ///
    /// The device reads the list when it runs a registration. So once one has been posted, this
    /// fails with `EBUSY` until [`Cq::poll`](crate::Cq::poll) has seen it or a later one succeed, or
    /// the QP has been reset.
    pub fn map(&self, region: u32, pieces: Pieces, page_size: u32) -> Result<Mapping> {
        // A larger page could reach past the buffer.
        let fits = page_size.is_power_of_two() && page_size as usize <= crate::records::BUFFER_SIZE;
        if !fits || pieces.length == 0 || !(1..=MAX_PIECES).contains(&pieces.count) {
            return Err(EINVAL);
        }
        let mut list = KVVec::from_elem(scatterlist::default(), pieces.count as usize, GFP_KERNEL)?;
        // SAFETY: The list has this many entries.
        unsafe { bindings::sg_init_table(list.as_mut_ptr(), pieces.count) };
        for (entry, address) in list.iter_mut().zip(self.send_cq.domain.locate(pieces)) {
            // SAFETY: The entry is valid for writes.
            unsafe { bindings::sg_set_dma(entry, address?, pieces.length) };
        }
        let ledger = self.ledger.lock();
        let region = ledger.regions.get(region as usize).ok_or(ENOENT)?;
        if self.observer().registrations.load(Acquire) < region.busy_until {
            return Err(EBUSY);
        }
        let mr = region.mr.raw;
        let count = pieces.count.try_into()?;
        // SAFETY: The MR is live, the device is not reading its list, and the lock keeps other threads
        // away. The buffer is aligned to its size, so each page of the list is within it.
        unsafe {
            let mapped =
                bindings::ib_map_mr_sg(mr, list.as_mut_ptr(), count, null_mut(), page_size);
            to_result(mapped)?;
            // The core's length wraps around if the first piece is unaligned and does not fit.
            if (*mr).length > u64::from(pieces.count) * u64::from(pieces.length) {
                (*mr).length = 0;
                return Err(EINVAL);
            }
            Ok(Mapping {
                address: (*mr).iova,
                length: (*mr).length,
                pieces: mapped.try_into()?,
            })
        }
    }
}
