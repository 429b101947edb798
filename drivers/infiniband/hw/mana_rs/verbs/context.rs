// SPDX-License-Identifier: GPL-2.0

//! User contexts. Each has a doorbell page of its own.

use super::device::Mana;
use crate::hw::doorbell::DoorbellPage;
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::{
    context::{Context, Mmap},
    udata::Udata,
};

impl Context<Mana> for Arc<DoorbellPage> {
    fn alloc(device: &Mana, udata: &Udata<'_>) -> Result<Self> {
        udata.whole_request::<()>()?;
        let page = DoorbellPage::new(&device.channel)?;
        let comp_mask = abi::MANA_IB_UCNTX_ALLOC_PDN_SUPPORT.into();
        udata.respond(&abi::mana_ib_alloc_ucontext_resp { comp_mask })?;
        Ok(page)
    }

    fn mmap(&self, pgoff: usize) -> Result<Mmap<'_>> {
        (pgoff == 0).then_some(()).ok_or(EINVAL)?;
        self.granted.page().map(Mmap::WriteCombined)
    }
}
