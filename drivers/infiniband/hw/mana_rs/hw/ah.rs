// SPDX-License-Identifier: GPL-2.0

//! Address handles. The device has no object for one: each send points to its address vector.

use crate::wire::address::AddressVector;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::dma::{Block, Pool};
use rdma::address::AhAttr;

const BLOCK_SIZE: usize = size_of::<AddressVector>().next_power_of_two();

/// The memory for a device's address vectors.
pub(crate) type AddressPool = Pool<BLOCK_SIZE>;

/// An address vector where the device can read it.
pub(crate) type Ah = Block<BLOCK_SIZE>;

/// Stores the vector for `attr`. Does not sleep.
pub(crate) fn store(pool: &Arc<AddressPool>, attr: &AhAttr) -> Result<Ah> {
    let mut contents = [0; BLOCK_SIZE];
    contents[..size_of::<AddressVector>()].copy_from_slice(AddressVector::new(attr).as_bytes());
    pool.as_arc_borrow().store(&contents)
}
