// SPDX-License-Identifier: GPL-2.0

//! The driver-specific part of a call from user space.
//!
//! An operation reads its request and writes its reply even where the ABI has none. That is what
//! lets user space extend a structure, and find out whether the kernel understood.

use crate::bindings;
use core::marker::PhantomData;
use kernel::{error::to_result, prelude::*};
use zerocopy::Immutable;

/// The buffers of one call: `struct ib_udata`.
///
/// # Invariants
///
/// The pointer is the `driver_udata` of a uverbs call that the current task is in for `'a`.
pub struct Udata<'a>(*mut bindings::ib_udata, PhantomData<&'a ()>);

impl Udata<'_> {
    /// # Safety
    ///
    /// `raw` is null, for a kernel caller, or meets the type invariant.
    pub(crate) unsafe fn new(raw: *mut bindings::ib_udata) -> Option<Self> {
        (!raw.is_null()).then_some(Self(raw, PhantomData))
    }

    /// # Safety
    ///
    /// `bundle` is null, for a kernel caller, or that of the current call.
    pub(crate) unsafe fn of_bundle(bundle: *mut bindings::uverbs_attr_bundle) -> Option<Self> {
        // SAFETY: By the caller's promise.
        let raw = unsafe { bindings::uverbs_driver_udata(bundle) };
        // SAFETY: By the caller's promise.
        unsafe { Self::new(raw) }
    }

    /// Reads the request, of which user space must send at least `required` bytes.
    ///
    /// What it leaves out is zero. Extra bytes that are not zero give `EOPNOTSUPP`.
    pub fn request<T: FromBytes + IntoBytes>(&self, required: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let (place, len) = (request.as_mut_bytes().as_mut_ptr().cast(), size_of::<T>());
        // SAFETY: By the type invariant, and `place` is valid for `len` bytes of any value.
        to_result(unsafe { bindings::_ib_copy_validate_udata_in(self.0, place, len, required) })?;
        Ok(request)
    }

    /// Reads a request that user space must send whole.
    pub fn whole_request<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        self.request(size_of::<T>())
    }

    /// Tells whether user space sent any request.
    pub fn has_request(&self) -> bool {
        // SAFETY: By the type invariant.
        unsafe { (*self.0).inlen != 0 }
    }

    /// Writes as much of `reply` as fits, and clears the rest of the buffer.
    pub fn respond<T: IntoBytes + Immutable>(&self, reply: &T) -> Result {
        let bytes = reply.as_bytes();
        // SAFETY: By the type invariant, and `bytes` is valid for its length.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.0, bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// Serves a call that has neither a request nor a reply.
    pub fn expect_empty(&self) -> Result {
        // SAFETY: By the type invariant.
        to_result(unsafe { bindings::ib_no_udata_io(self.0) })
    }

    /// Returns the caller's context, which a call that makes an object has.
    pub(crate) fn context(&self) -> *mut bindings::ib_ucontext {
        // SAFETY: By the type invariant the buffers are within the call's bundle.
        unsafe { bindings::rdma_udata_to_context(self.0) }
    }

    /// Tells a system call from the core's own clean-up, which has a bundle too.
    pub(crate) fn is_system_call(&self) -> bool {
        // SAFETY: By the type invariant the buffers are within the call's bundle.
        unsafe { bindings::rdma_udata_is_system_call(self.0) }
    }
}
