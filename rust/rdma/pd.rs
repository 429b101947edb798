// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::{
    bindings,
    device::{Device, Operations, Registered},
    object::WithHeader,
    udata::Udata,
};
use kernel::prelude::*;

/// A driver's data for a protection domain.
pub trait Pd<D>: Sized {
    /// Makes a PD, for the kernel if there is no `udata`.
    fn alloc(device: &D, udata: Option<&Udata<'_>>) -> Result<Self>;
}

type Object<D> = WithHeader<bindings::ib_pd, <D as Device>::Pd>;

/// Returns the device of `pd`, and the driver's data for `pd`.
///
/// # Safety
///
/// `pd` is a PD of a `D` that is live for `'a`.
pub(crate) unsafe fn with_device<'a, D: Device>(
    pd: *mut bindings::ib_pd,
) -> (&'a Registered<D>, &'a D::Pd) {
    // SAFETY: By the caller's promise. A device outlives its objects.
    let device = unsafe { Registered::of(pd) };
    // SAFETY: By the caller's promise.
    (device, unsafe { Object::<D>::data(pd) })
}

impl<D: Device<Pd: Pd<D>>> Operations<D> {
    /// Adds protection domains.
    pub fn with_pd(&mut self) -> &mut Self {
        self.0.size_ib_pd = Object::<D>::SIZE;
        self.0.alloc_pd = Some(Self::alloc_pd);
        self.0.dealloc_pd = Some(Object::<D>::destroy);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn alloc_pd(
        raw: *mut bindings::ib_pd,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::of(raw) };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) };
        let data = D::Pd::alloc(device, udata.as_ref());
        // SAFETY: The core has allocated the PD, with the size that was set.
        unsafe { Object::<D>::init(raw, data) }
    }
}
