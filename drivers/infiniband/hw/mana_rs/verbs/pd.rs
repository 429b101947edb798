// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::check_flags;
use crate::{device::Mana, hw, wire::memory::pd_flag};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::udata::Udata;

pub(crate) struct Pd(pub(super) Arc<hw::pd::Pd>);

fn user_flags(udata: &Udata<'_>) -> Result<u32> {
    if !udata.has_request() {
        return Ok(0);
    }
    let flags = udata.whole_request::<abi::mana_ib_alloc_pd>()?.comp_mask;
    check_flags(flags, abi::MANA_IB_PD_SHORT_PDN)?;
    Ok(if flags == 0 { 0 } else { pd_flag::SHORT_NUMBER })
}

impl rdma::pd::Pd<Mana> for Pd {
    fn alloc(device: &Mana, udata: Option<&Udata<'_>>) -> Result<Self> {
        let flags = match udata {
            Some(udata) => user_flags(udata)?,
            None if device.caps.has_kernel_rc() => pd_flag::DMA_KEYS | pd_flag::FAST_REGISTRATION,
            None => pd_flag::DMA_KEYS,
        };
        let pd = hw::pd::Pd::new(&device.channel, flags)?;
        if let Some(udata) = udata {
            udata.respond(&abi::mana_ib_alloc_pd_resp {
                pdn: pd.id,
                reserved: 0,
            })?;
        }
        Ok(Self(pd))
    }
}
