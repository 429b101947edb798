// SPDX-License-Identifier: GPL-2.0

//! Address handles. The device has no object for one: each send points to its address vector.

use super::check_untagged;
use crate::{device::Mana, wire::address::AddressVector};
use kernel::prelude::*;
use kernel_ext::dma::{Block, Pool};
use rdma::address::Path;

const BLOCK_SIZE: usize = size_of::<AddressVector>().next_power_of_two();

pub(crate) type AddressPool = Pool<BLOCK_SIZE>;

pub(crate) struct Ah(Block<BLOCK_SIZE>);

impl Ah {
    pub(crate) fn dma_address(&self) -> u64 {
        self.0.dma_address()
    }
}

impl rdma::ah::Ah<Mana> for Ah {
    fn create(device: &Mana, path: &Path) -> Result<Self> {
        check_untagged(device, path)?;
        let mut contents = [0; BLOCK_SIZE];
        contents[..size_of::<AddressVector>()].copy_from_slice(AddressVector::new(path).as_bytes());
        device
            .roce()?
            .addresses
            .as_arc_borrow()
            .store(&contents)
            .map(Self)
    }
}
