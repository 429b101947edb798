// SPDX-License-Identifier: GPL-2.0

//! Address handles, which only the kernel's datagram QPs have.

use super::device::Mana;
use crate::hw::{
    ah::{self, Ah},
    pd::Pd,
};
use kernel::{prelude::*, sync::Arc};
use rdma::address::AhAttr;

impl rdma::ah::Ah<Mana> for Ah {
    fn create(device: &Mana, _pd: &Arc<Pd>, attr: &AhAttr, _sleepable: bool) -> Result<Self> {
        device.check_untagged(attr)?;
        ah::store(&device.roce()?.addresses, attr)
    }
}
