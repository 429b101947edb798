// SPDX-License-Identifier: GPL-2.0

//! Device memory.

use crate::{
    bindings,
    context::User,
    device::{Device, Operations, Registered},
    object::WithHeader,
    udata::Udata,
};
use kernel::prelude::*;

/// What a piece of device memory is asked to be: `struct ib_dm_alloc_attr`.
#[allow(missing_docs)]
pub struct DmAllocAttr {
    /// The core keeps 32 bits of it, and checks regions against those.
    pub length: u32,
    /// As a power of two.
    pub alignment: u32,
    pub flags: u32,
}

/// A driver's data for a piece of device memory.
pub trait Dm<D>: Sized {
    /// Allocates the memory.
    fn alloc(device: &D, attr: &DmAllocAttr, user: &User<'_, D>) -> Result<Self>;
}

pub(crate) type Object<D> = WithHeader<bindings::ib_dm, <D as Device>::Dm>;

impl<D: Device<Dm: Dm<D>>> Operations<D> {
    /// Adds device memory.
    pub fn with_dm(&mut self) -> &mut Self {
        self.0.alloc_dm = Some(Self::alloc_dm);
        self.0.dealloc_dm = Some(Self::dealloc_dm);
        self
    }

    /// The context is the one in the call's bundle.
    ///
    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn alloc_dm(
        device: *mut bindings::ib_device,
        _context: *mut bindings::ib_ucontext,
        attr: *mut bindings::ib_dm_alloc_attr,
        bundle: *mut bindings::uverbs_attr_bundle,
    ) -> *mut bindings::ib_dm {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::from_raw(device) };
        // SAFETY: By the core's contract.
        let attr = unsafe { *attr };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::of_bundle(bundle) };
        // SAFETY: The call makes an object.
        let user = unsafe { User::new(device, udata) };
        Object::<D>::allocate(|_| {
            let attr = DmAllocAttr {
                length: attr.length.try_into()?,
                alignment: attr.alignment,
                flags: attr.flags,
            };
            D::Dm::alloc(device, &attr, &user.ok_or(EINVAL)?)
        })
    }

    /// The method has no buffers for the driver.
    ///
    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn dealloc_dm(
        raw: *mut bindings::ib_dm,
        _bundle: *mut bindings::uverbs_attr_bundle,
    ) -> c_int {
        // SAFETY: By the core's contract. `alloc_dm` made the object.
        unsafe { Object::<D>::free(raw, core::ptr::null_mut()) }
    }
}
