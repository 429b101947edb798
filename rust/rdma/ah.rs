// SPDX-License-Identifier: GPL-2.0

//! Address handles of kernel consumers.

use crate::{
    address::AhAttr,
    bindings,
    device::{Device, Operations},
    object::WithHeader,
    pd,
};
use kernel::prelude::*;

/// A driver's data for an address handle. Dropping it may not sleep.
pub trait Ah<D: Device>: Sized {
    /// Makes a handle. It may sleep only if `sleepable`.
    fn create(device: &D, pd: &D::Pd, attr: &AhAttr, sleepable: bool) -> Result<Self>;
}

type Object<D> = WithHeader<bindings::ib_ah, <D as Device>::Ah>;

impl<D: Device<Ah: Ah<D>>> Operations<D> {
    /// Adds address handles for the kernel.
    pub fn with_ah(&mut self) -> &mut Self {
        self.0.size_ib_ah = Object::<D>::SIZE;
        self.0.create_ah = Some(Self::create_ah);
        self.0.destroy_ah = Some(Self::destroy_ah);
        self
    }

    /// A process would come through `create_user_ah`, so there is no `udata`.
    ///
    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn create_ah(
        raw: *mut bindings::ib_ah,
        init: *mut bindings::rdma_ah_init_attr,
        _udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: The core has set the handle's PD.
        let pd = unsafe { (*raw).pd };
        // SAFETY: By the core's contract.
        let (device, pd) = unsafe { pd::with_device::<D>(pd) };
        // SAFETY: By the core's contract.
        let init = unsafe { &*init };
        // SAFETY: By the core's contract.
        let attr = unsafe { &*init.ah_attr };
        let sleepable = init.flags & bindings::RDMA_CREATE_AH_SLEEPABLE != 0;
        // SAFETY: The core has filled in the attributes, and holds their GID.
        let attr = unsafe { AhAttr::from_raw(attr) };
        let data = attr.and_then(|attr| D::Ah::create(device, pd, &attr, sleepable));
        // SAFETY: The core has allocated the handle, with the size that was set.
        unsafe { Object::<D>::init(raw, data) }
    }

    /// The only flag allows sleeping, which a `Drop` could not be told of.
    ///
    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn destroy_ah(raw: *mut bindings::ib_ah, _flags: u32) -> c_int {
        // SAFETY: By the core's contract.
        unsafe { Object::<D>::destroy(raw, core::ptr::null_mut()) }
    }
}
