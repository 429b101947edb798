// SPDX-License-Identifier: GPL-2.0

//! User contexts. Each has a doorbell page of its own.

use crate::{
    device::Mana,
    hw::doorbell::{Page, UserPage},
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::{context::IoPage, udata::Udata};

pub(crate) struct Context(Arc<UserPage>);

impl Context {
    pub(crate) fn doorbell(&self) -> Page {
        Page::User(self.0.clone())
    }
}

impl rdma::context::Context<Mana> for Context {
    fn open(device: &Mana, udata: &Udata<'_>) -> Result<Self> {
        udata.whole_request::<()>()?;
        let page = UserPage::new(&device.channel)?;
        let comp_mask = abi::MANA_IB_UCNTX_ALLOC_PDN_SUPPORT.into();
        udata.respond(&abi::mana_ib_alloc_ucontext_resp { comp_mask })?;
        Ok(Self(page))
    }

    fn page(&self, index: usize) -> Option<IoPage<'_>> {
        (index == 0).then(|| self.0.mapping())
    }
}
