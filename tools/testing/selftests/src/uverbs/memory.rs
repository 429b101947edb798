// SPDX-License-Identifier: GPL-2.0

//! Protection domains, memory regions and windows, and device memory.

use super::{Command::Classic, Context, Created, Object, Request};
use crate::{Pages, sys::*};
use nix::Result;
use std::ops::Range;

/// A protection domain.
pub type Pd = Created<ib_uverbs_alloc_pd_resp, mana_ib_alloc_pd_resp>;
/// A memory region.
pub type Mr = Created<ib_uverbs_reg_mr_resp, ()>;

impl<Core, Driver> Request<Core, Driver> {
    fn without_rings(core: Core, driver: Driver) -> Self {
        Self {
            core,
            driver,
            rings: Vec::new(),
        }
    }
}

impl Context {
    /// Allocates a protection domain.
    pub fn alloc_pd(&self) -> Result<Pd> {
        self.alloc_pd_with(0)
    }

    /// Allocates a protection domain with `MANA_IB_PD_*` flags.
    pub fn alloc_pd_with(&self, comp_mask: u32) -> Result<Pd> {
        let request = Request::without_rings(
            0u64,
            mana_ib_alloc_pd {
                comp_mask,
                reserved: 0,
            },
        );
        let command = Classic(IB_USER_VERBS_CMD_ALLOC_PD);
        self.create(command, request, UVERBS_OBJECT_PD, |reply| reply.pd_handle)
    }

    /// Registers all of `pages` at their own address.
    pub fn reg_mr(&self, pd: &Pd, pages: &Pages, access: u32) -> Result<Mr> {
        self.reg_mr_at(
            pd,
            pages.address(),
            pages.size() as u64,
            pages.address(),
            access,
        )
    }

    /// Registers any range of addresses.
    pub fn reg_mr_at(
        &self,
        pd: &Pd,
        start: u64,
        length: u64,
        iova: u64,
        access: u32,
    ) -> Result<Mr> {
        let core = ib_uverbs_reg_mr {
            start,
            length,
            hca_va: iova,
            pd_handle: pd.handle,
            access_flags: access,
            ..Default::default()
        };
        let (command, request) = (
            Classic(IB_USER_VERBS_CMD_REG_MR),
            Request::without_rings(core, ()),
        );
        self.create(command, request, UVERBS_OBJECT_MR, |reply| reply.mr_handle)
    }

    /// Allocates a memory window.
    pub fn alloc_mw(&self, pd: &Pd, mw_type: u8) -> Result<Created<ib_uverbs_alloc_mw_resp, ()>> {
        let core = ib_uverbs_alloc_mw {
            pd_handle: pd.handle,
            mw_type,
            ..Default::default()
        };
        let (command, request) = (
            Classic(IB_USER_VERBS_CMD_ALLOC_MW),
            Request::without_rings(core, ()),
        );
        self.create(command, request, UVERBS_OBJECT_MW, |reply| reply.mw_handle)
    }

    /// Allocates memory on the device.
    pub fn alloc_dm(&self, length: u64, log_alignment: u32) -> Result<Object> {
        let attributes = [
            (UVERBS_ATTR_ALLOC_DM_HANDLE, 0, 0),
            (UVERBS_ATTR_ALLOC_DM_LENGTH, 8, length),
            (UVERBS_ATTR_ALLOC_DM_ALIGNMENT, 4, log_alignment.into()),
        ];
        // SAFETY: There is no output attribute.
        let values = unsafe { self.method(UVERBS_OBJECT_DM, UVERBS_METHOD_DM_ALLOC, &attributes) }?;
        Ok(self.own(UVERBS_OBJECT_DM, values[0] as u32))
    }

    /// Registers a range of device memory.
    pub fn reg_dm_mr(&self, pd: &Pd, dm: &Object, range: Range<u64>, access: u32) -> Result<Mr> {
        let mut core = ib_uverbs_reg_mr_resp::default();
        let attributes = [
            (UVERBS_ATTR_REG_DM_MR_HANDLE, 0, 0),
            (UVERBS_ATTR_REG_DM_MR_OFFSET, 8, range.start),
            (
                UVERBS_ATTR_REG_DM_MR_LENGTH,
                8,
                range.end.wrapping_sub(range.start),
            ),
            (UVERBS_ATTR_REG_DM_MR_PD_HANDLE, 0, pd.handle.into()),
            (
                UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS,
                4,
                (access | IBV_ACCESS_ZERO_BASED).into(),
            ),
            (UVERBS_ATTR_REG_DM_MR_DM_HANDLE, 0, dm.handle.into()),
            (
                UVERBS_ATTR_REG_DM_MR_RESP_LKEY,
                4,
                &raw mut core.lkey as u64,
            ),
            (
                UVERBS_ATTR_REG_DM_MR_RESP_RKEY,
                4,
                &raw mut core.rkey as u64,
            ),
        ];
        // SAFETY: The outputs are the two keys, of 4 bytes each.
        let values =
            unsafe { self.method(UVERBS_OBJECT_MR, UVERBS_METHOD_DM_MR_REG, &attributes) }?;
        core.mr_handle = values[0] as u32;
        let object = self.own(UVERBS_OBJECT_MR, core.mr_handle);
        Ok(Created {
            object,
            core,
            driver: (),
            rings: Vec::new(),
        })
    }
}
