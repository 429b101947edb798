// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{check_flags, device::Mana};
use crate::{
    hw::pd::Pd,
    wire::memory::{PdFlag, PdFlags},
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::udata::Udata;

fn user_flags(udata: &Udata<'_>) -> Result<PdFlags> {
    if !udata.has_request() {
        return Ok(PdFlags::empty());
    }
    let flags = udata.whole_request::<abi::mana_ib_alloc_pd>()?.comp_mask;
    check_flags(flags, abi::MANA_IB_PD_SHORT_PDN)?;
    Ok(if flags == 0 {
        PdFlags::empty()
    } else {
        PdFlag::ShortNumber.into()
    })
}

impl rdma::pd::Pd<Mana> for Arc<Pd> {
    fn alloc(device: &Mana, udata: Option<&Udata<'_>>) -> Result<Self> {
        let flags = match udata {
            Some(udata) => user_flags(udata)?,
            None if device.caps.has_kernel_rc() => PdFlag::DmaKeys | PdFlag::FastRegistration,
            None => PdFlag::DmaKeys.into(),
        };
        let pd = Pd::new(&device.channel, flags)?;
        if let Some(udata) = udata {
            udata.respond(&abi::mana_ib_alloc_pd_resp {
                pdn: pd.id,
                reserved: 0,
            })?;
        }
        Ok(pd)
    }
}
