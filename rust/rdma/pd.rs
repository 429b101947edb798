// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::{
    device::{driver, Device},
    object::{self, to_errno},
    udata::Udata,
};
use kernel::{error::to_result, prelude::*};
use rdma_bindings as bindings;

/// A driver's data for a protection domain.
pub trait Pd<D>: Sized + Send + Sync {
    /// Makes a PD, for the kernel if there is no `udata`.
    fn alloc(device: &D, udata: Option<&Udata<'_>>) -> Result<Self>;
}

pub(crate) type Object<D> = object::Object<bindings::ib_pd, <D as Device>::Pd>;

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = Object::<D>::SIZE;
    ops.alloc_pd = Some(alloc_pd::<D>);
    ops.dealloc_pd = Some(dealloc_pd::<D>);
}

/// Returns the driver's data for the device of `pd`, and for `pd`.
///
/// # Safety
///
/// `pd` is a PD of a `D` that is live for `'a`.
pub(crate) unsafe fn with_device<'a, D: Device>(pd: *mut bindings::ib_pd) -> (&'a D, &'a D::Pd) {
    // SAFETY: By the caller's promise. A device outlives its objects.
    unsafe { (driver((*pd).device), Object::<D>::data(pd)) }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn alloc_pd<D: Device>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe {
        let data = D::Pd::alloc(driver((*pd).device), Udata::new(udata).as_ref())?;
        Object::<D>::init(pd, data);
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn dealloc_pd<D: Device>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe {
        to_result(bindings::ib_no_udata_io(udata)).map(|()| Object::<D>::drop_data(pd))
    })
}
