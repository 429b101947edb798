// SPDX-License-Identifier: GPL-2.0

//! Memory windows.

use crate::{
    bindings,
    device::{Device, Operations},
    object::WithHeader,
    pd,
    udata::Udata,
};
use kernel::prelude::*;

c_enum! {
    /// How a memory window is bound.
    MwType {
        One = IB_MW_TYPE_1,
        Two = IB_MW_TYPE_2,
    }
}

/// A driver's data for a memory window.
pub trait Mw<D: Device>: Sized {
    /// Makes an unbound window, and returns its `rkey` too.
    fn alloc(
        device: &D,
        pd: &D::Pd,
        mw_type: MwType,
        udata: Option<&Udata<'_>>,
    ) -> Result<(Self, u32)>;
}

type Object<D> = WithHeader<bindings::ib_mw, <D as Device>::Mw>;

impl<D: Device<Mw: Mw<D>>> Operations<D> {
    /// Adds memory windows.
    pub fn with_mw(&mut self) -> &mut Self {
        self.0.size_ib_mw = Object::<D>::SIZE;
        self.0.alloc_mw = Some(Self::alloc_mw);
        self.0.dealloc_mw = Some(Self::dealloc_mw);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn alloc_mw(
        raw: *mut bindings::ib_mw,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: The window is new, so nothing else uses it.
        let mw = unsafe { &mut *raw };
        // SAFETY: The core has set the window's PD.
        let (device, pd) = unsafe { pd::with_device::<D>(mw.pd) };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) };
        let made =
            (mw.type_.try_into()).and_then(|it| D::Mw::alloc(device, pd, it, udata.as_ref()));
        let data = made.inspect(|made| mw.rkey = made.1).map(|made| made.0);
        // SAFETY: The core has allocated the window, with the size that was set.
        unsafe { Object::<D>::init(raw, data) }
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn dealloc_mw(raw: *mut bindings::ib_mw) -> c_int {
        // SAFETY: By the core's contract.
        unsafe { Object::<D>::destroy(raw, core::ptr::null_mut()) }
    }
}
