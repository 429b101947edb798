// SPDX-License-Identifier: GPL-2.0

//! The layout that every verbs object has: the core's structure, then the driver's data.

use crate::bindings;
use core::mem::offset_of;
use kernel::{error::to_result, prelude::*, types::Opaque};

/// The core's structure `C`, which it may write to at any time, and the driver's `T`.
#[repr(C)]
pub(crate) struct WithHeader<C, T> {
    header: Opaque<C>,
    data: T,
}

impl<C, T> WithHeader<C, T> {
    /// The size for the core to allocate, zeroed, with `kmalloc`'s minimum alignment.
    pub(crate) const SIZE: usize = {
        assert!(align_of::<T>() <= align_of::<u64>());
        size_of::<Self>()
    };

    pub(crate) fn slot(header: *mut C) -> *mut T {
        header.wrapping_byte_add(offset_of!(Self, data)).cast()
    }

    /// Stores what a constructor has returned, and gives the result for the core.
    ///
    /// # Safety
    ///
    /// `header` starts an allocation of [`Self::SIZE`] bytes that does not move, and whose data is
    /// not initialised.
    pub(crate) unsafe fn init(header: *mut C, data: Result<impl PinInit<T>>) -> c_int {
        // SAFETY: By the caller's promise the slot is valid and stays in place.
        to_errno(data.map(|data| unsafe { pin_init::raw_init(Self::slot(header), data) }))
    }

    /// # Safety
    ///
    /// `header` starts a `Self` whose data is initialised for `'a`.
    #[inline]
    pub(crate) unsafe fn data<'a>(header: *mut C) -> &'a T {
        // SAFETY: By the caller's promise.
        unsafe { &*Self::slot(header) }
    }

    /// The operation that destroys an object that the core allocates. The driver's `Drop` takes no
    /// arguments, so a process that sends any is refused.
    ///
    /// # Safety
    ///
    /// `header` starts a `Self` whose data is initialised, and is not used after a success. `udata`
    /// is null or that of the current call.
    pub(crate) unsafe extern "C" fn destroy(
        header: *mut C,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the caller's promise.
        let checked = to_result(unsafe { bindings::ib_no_udata_io(udata) });
        // SAFETY: By the caller's promise.
        to_errno(checked.map(|()| unsafe { Self::slot(header).drop_in_place() }))
    }

    /// Makes an object of a kind that the driver allocates, or an `ERR_PTR`.
    pub(crate) fn allocate(make: impl FnOnce(&mut C) -> Result<T>) -> *mut C
    where
        C: Default,
    {
        let allocated = || {
            // Allocate first, so that a shortage of memory has nothing to undo.
            let (memory, mut header) = (KBox::new_uninit(GFP_KERNEL)?, C::default());
            let (data, header) = (make(&mut header)?, Opaque::new(header));
            Ok(KBox::into_raw(KBox::write(memory, Self { header, data })).cast())
        };
        allocated().unwrap_or_else(Error::to_ptr)
    }

    /// As [`Self::destroy`], for what [`Self::allocate`] has made.
    ///
    /// # Safety
    ///
    /// As for [`Self::destroy`], and `header` came from [`Self::allocate`].
    pub(crate) unsafe extern "C" fn free(header: *mut C, udata: *mut bindings::ib_udata) -> c_int {
        // SAFETY: By the caller's promise.
        let checked = to_result(unsafe { bindings::ib_no_udata_io(udata) });
        // SAFETY: By the caller's promise this is an initialised box.
        let object = checked.map(|()| unsafe { KBox::from_raw(header.cast::<Self>()) });
        to_errno(object.map(drop))
    }
}

/// Turns a result into zero or a negative errno.
#[inline]
pub(crate) fn to_errno(result: Result) -> c_int {
    result.map_or_else(Error::to_errno, |()| 0)
}

/// A structure of the core that points to its device.
///
/// # Safety
///
/// The pointer is at offset `DEVICE`.
pub(crate) unsafe trait OnDevice {
    const DEVICE: usize;
}

macro_rules! on_device {
    ($($header:ident)*) => {$(
        // SAFETY: This is the offset of the pointer.
        unsafe impl OnDevice for bindings::$header {
            const DEVICE: usize = offset_of!(bindings::$header, device);
        }
    )*};
}

on_device!(ib_ah ib_cq ib_gid_attr ib_mw ib_pd ib_qp ib_rwq_ind_table ib_ucontext ib_mr);

/// # Safety
///
/// `header` is live, and the core has set its device.
#[inline]
pub(crate) unsafe fn device_of<C: OnDevice>(header: *const C) -> *mut bindings::ib_device {
    // SAFETY: By the caller's promise and that of `OnDevice`. The field never changes.
    unsafe { *header.wrapping_byte_add(C::DEVICE).cast() }
}
