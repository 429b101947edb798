// SPDX-License-Identifier: GPL-2.0

//! Address handles of kernel consumers.

use crate::{
    address::Path,
    device::{driver, Device},
    object::{self, to_errno},
};
use kernel::prelude::*;
use rdma_bindings as bindings;

/// A driver's data for an address handle. Neither making nor dropping it may sleep.
pub trait Ah<D>: Sized + Send + Sync {
    /// Makes a handle for `path`.
    fn create(device: &D, path: &Path) -> Result<Self>;
}

pub(crate) type Object<D> = object::Object<bindings::ib_ah, <D as Device>::Ah>;

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = Object::<D>::SIZE;
    ops.create_ah = Some(create_ah::<D>);
    ops.destroy_ah = Some(destroy_ah::<D>);
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn create_ah<D: Device>(
    ah: *mut bindings::ib_ah,
    attributes: *mut bindings::rdma_ah_init_attr,
    _: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe {
        let path = Path::from_raw(&*(*attributes).ah_attr)?;
        Object::<D>::init(ah, D::Ah::create(driver((*ah).device), &path)?);
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn destroy_ah<D: Device>(ah: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { Object::<D>::drop_data(ah) };
    0
}
