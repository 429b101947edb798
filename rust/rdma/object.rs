// SPDX-License-Identifier: GPL-2.0

//! The layout that every verbs object has: the core's structure, then the driver's data.

use kernel::{prelude::*, types::Opaque};

/// The core writes to `header` at any time, so no reference to an `Object` is ever made.
#[repr(C)]
pub(crate) struct Object<C, T> {
    header: Opaque<C>,
    data: T,
}

impl<C, T> Object<C, T> {
    /// The size for the core to allocate, zeroed, with `kmalloc`'s minimum alignment.
    pub(crate) const SIZE: usize = {
        assert!(align_of::<T>() <= align_of::<u64>());
        size_of::<Self>()
    };

    pub(crate) fn slot(header: *mut C) -> *mut T {
        header
            .wrapping_byte_add(core::mem::offset_of!(Self, data))
            .cast()
    }

    /// # Safety
    ///
    /// `header` starts an allocation of [`Self::SIZE`] bytes that does not move, and whose data is
    /// not initialised.
    pub(crate) unsafe fn init(header: *mut C, data: impl PinInit<T>) {
        // SAFETY: By the caller's promise the slot is valid and stays in place.
        unsafe { pin_init::raw_init(Self::slot(header), data) }
    }

    /// # Safety
    ///
    /// `header` starts an `Object<C, T>` whose data is initialised for `'a`.
    #[inline]
    pub(crate) unsafe fn data<'a>(header: *mut C) -> &'a T {
        // SAFETY: By the caller's promise.
        unsafe { &*Self::slot(header) }
    }

    /// # Safety
    ///
    /// `header` starts an `Object<C, T>` whose data is initialised, and is not used again.
    pub(crate) unsafe fn drop_data(header: *mut C) {
        // SAFETY: By the caller's promise.
        unsafe { Self::slot(header).drop_in_place() }
    }

    /// Makes an object of a kind that the driver allocates. The header is zeroed.
    pub(crate) fn allocate<I: PinInit<T>>(make: impl FnOnce() -> Result<I>) -> Result<*mut C> {
        // Allocate first, so that a shortage of memory has nothing to undo.
        let memory = KBox::<Self>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        let data = make()?;
        let header = KBox::into_raw(memory).cast();
        // SAFETY: Allocated above, and only `free` gives it back.
        unsafe { Self::init(header, data) };
        Ok(header)
    }

    /// # Safety
    ///
    /// `header` came from [`Self::allocate`], and is not used again.
    pub(crate) unsafe fn free(header: *mut C) {
        // SAFETY: By the caller's promise this is an initialised box.
        drop(unsafe { KBox::from_raw(header.cast::<Self>()) });
    }
}

/// Turns a result into a pointer or an `ERR_PTR`.
pub(crate) fn to_err_ptr<C>(make: impl FnOnce() -> Result<*mut C>) -> *mut C {
    make().unwrap_or_else(Error::to_ptr)
}

/// Turns a result into zero or a negative errno.
#[inline]
pub(crate) fn to_errno(run: impl FnOnce() -> Result) -> c_int {
    run().map_or_else(Error::to_errno, |()| 0)
}
