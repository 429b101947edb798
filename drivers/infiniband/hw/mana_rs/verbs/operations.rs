// SPDX-License-Identifier: GPL-2.0

//! Which objects the devices have, and their registration with the RDMA core.

use super::{
    counters,
    cq::Cq,
    device::{guid, Mana},
    expect_empty,
    qp::Qp,
    wq::Wq,
};
use crate::hw::{ah::Ah, dm::Dm, doorbell::DoorbellPage, mr::Mr, pd::Pd};
use kernel::{prelude::*, sync::Arc, ModuleMetadata};
use rdma::{
    device::{Device, DeviceAttr},
    registration::{Config, Registration},
    udata::Udata,
};

impl Device for Mana {
    const DRIVER_ID: u32 = mana_abi::RDMA_DRIVER_MANA;
    const ABI_VERSION: u32 = mana_abi::MANA_IB_UVERBS_ABI_VERSION;

    type Context = Arc<DoorbellPage>;
    type Pd = Arc<Pd>;
    type Mr = Mr;
    type Mw = Mr;
    type Dm = Arc<Dm>;
    type Cq = Cq;
    type Qp = Qp;
    type Wq = Wq;
    type Ah = Ah;

    fn query_device(&self, udata: Option<&Udata<'_>>) -> Result<DeviceAttr> {
        expect_empty(udata).map(|()| self.caps.attr)
    }
}

/// Registers `mana` for module `M`.
pub(crate) fn register<M: ModuleMetadata>(mana: Mana) -> Result<Registration<Mana>> {
    let (device, is_roce) = (mana.channel.device.clone(), mana.roce().is_ok());
    let config = Config {
        name: if is_roce { "mana" } else { "manae" },
        node_guid: guid(&device, device.kind())?,
        num_comp_vectors: device.completion_vectors(),
        ports: mana.port_count.try_into()?,
        counters: counters::names(&mana),
    };
    Registration::new::<M>(device.function(), config, mana, |ops| {
        // The core finds only one RDMA device for a netdev, and that must be the RoCE one.
        let ops = if is_roce { ops } else { ops.with_get_netdev() };
        let ops = ops.with_robust_udata().with_hw_stats().with_context();
        let ops = ops.with_pd().with_mr().with_mw().with_dm();
        ops.with_cq().with_qp().with_wq().with_ah()
    })
}
