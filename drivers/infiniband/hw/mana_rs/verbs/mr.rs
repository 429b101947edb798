// SPDX-License-Identifier: GPL-2.0

//! Memory regions, memory windows and device memory.

use super::{
    device::{Mana, User},
    expect_empty,
};
use crate::{
    hw::{
        dm::Dm,
        fast_pages::FastPages,
        memory::Memory,
        mr::{Backing, Mr},
        pd::Pd,
    },
    wire::memory::MrType,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    access::{Access, AccessFlag},
    dm::DmAllocAttr,
    mr::{Keys, Source},
    mw::MwType,
    restrack::ResEntry,
    udata::Udata,
};

impl rdma::mr::Mr<Mana> for Mr {
    fn reg(
        device: &Mana,
        pd: &Arc<Pd>,
        source: Source<'_, Mana>,
        access: Access,
        udata: Option<&Udata<'_>>,
    ) -> Result<(Self, Keys)> {
        // The other methods have no buffers for a driver.
        expect_empty(udata.filter(|_| matches!(source, Source::User { .. })))?;
        let caps = &device.caps;
        match source {
            Source::User { umem, iova } | Source::DmaBuf { umem, iova } => Self::for_umem(
                pd,
                umem.into_blocks(caps.attr.page_size_cap, iova)?,
                iova,
                access,
            ),
            // The device gives a key for all memory no remote rights.
            Source::Dma if !Access::from(AccessFlag::LocalWrite).contains_all(access) => {
                Err(EINVAL)
            }
            Source::Dma => Self::new(pd, MrType::Gpa),
            Source::Dm(_, range) if range.is_empty() => Err(EINVAL),
            Source::Dm(dm, range) => Self::for_dm(pd, dm, range, access),
            Source::MemReg(pages) if caps.has_kernel_rc() => Self::for_fast_registration(pd, pages),
            Source::MemReg(_) | Source::SgGaps(_) => Err(EOPNOTSUPP),
        }
    }

    fn clear_pages(&self) -> Result {
        self.fast_pages().map(FastPages::clear)
    }

    fn set_page(&self, address: u64) -> Result {
        self.fast_pages()?.push(address)
    }

    fn dereg(&mut self, udata: &Udata<'_>) -> Result {
        udata.expect_empty()?;
        self.destroy()
    }

    fn fill_res_entry(&self, entry: &ResEntry) -> Result {
        match self.backing() {
            Backing::Pages(Memory::User(umem)) => entry.put(c"page_size", umem.page_size()),
            _ => Ok(()),
        }
    }
}

impl rdma::mw::Mw<Mana> for Mr {
    fn alloc(
        device: &Mana,
        pd: &Arc<Pd>,
        mw_type: MwType,
        udata: Option<&Udata<'_>>,
    ) -> Result<(Self, u32)> {
        expect_empty(udata).and(device.roce())?;
        Self::new(pd, MrType::Window(mw_type)).map(|(window, keys)| (window, keys.rkey))
    }
}

impl rdma::dm::Dm<Mana> for Arc<Dm> {
    fn alloc(device: &Mana, attr: &DmAllocAttr, _user: &User<'_>) -> Result<Self> {
        if attr.length == 0 {
            return Err(EINVAL);
        }
        device.roce()?;
        Dm::new(&device.channel, attr.length, attr.alignment)
    }
}
