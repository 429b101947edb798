// SPDX-License-Identifier: GPL-2.0

//! The driver-specific part of a call from user space.
//!
//! Every constructor that is given a [`Udata`] must call [`Udata::request`] and
//! [`Udata::respond`], with `()` where the ABI has nothing. That is what lets user space extend a
//! structure and find out whether the kernel understood.

use crate::{context, device::Device, umem::Umem};
use core::{marker::PhantomData, ops::Deref};
use kernel::{error::to_result, prelude::*};
use rdma_bindings as bindings;
use zerocopy::Immutable;

/// The buffers of one call.
///
/// # Invariants
///
/// `raw` is the `driver_udata` of a uverbs call that the current task is in for `'a`.
pub struct Udata<'a> {
    raw: *mut bindings::ib_udata,
    _call: PhantomData<&'a ()>,
}

impl Udata<'_> {
    /// # Safety
    ///
    /// `raw` is null, for a kernel caller, or meets the type invariant.
    #[inline]
    pub(crate) unsafe fn new(raw: *mut bindings::ib_udata) -> Option<Self> {
        (!raw.is_null()).then_some(Self {
            raw,
            _call: PhantomData,
        })
    }

    /// Reads the request, of which user space must send at least `required` bytes.
    ///
    /// What it leaves out is zero. Extra bytes that are not zero give `EOPNOTSUPP`.
    pub fn request<T: FromBytes + IntoBytes>(&self, required: usize) -> Result<T> {
        let mut request = T::new_zeroed();
        let bytes = request.as_mut_bytes();
        // SAFETY: `raw` is valid by the type invariant, and `bytes` is valid for its length.
        to_result(unsafe {
            bindings::_ib_copy_validate_udata_in(
                self.raw,
                bytes.as_mut_ptr().cast(),
                bytes.len(),
                required,
            )
        })?;
        Ok(request)
    }

    /// Reads a request that user space must send whole.
    pub fn whole_request<T: FromBytes + IntoBytes>(&self) -> Result<T> {
        self.request(size_of::<T>())
    }

    /// Tells whether user space sent any request.
    #[inline]
    pub fn has_request(&self) -> bool {
        // SAFETY: `raw` is valid by the type invariant.
        unsafe { (*self.raw).inlen != 0 }
    }

    /// Writes as much of `reply` as fits, and clears the rest of the buffer.
    pub fn respond<T: IntoBytes + Immutable>(&self, reply: &T) -> Result {
        let bytes = reply.as_bytes();
        // SAFETY: `raw` is valid by the type invariant, and `bytes` is valid for its length.
        to_result(unsafe {
            bindings::_ib_respond_udata(self.raw, bytes.as_ptr().cast(), bytes.len())
        })
    }

    /// Tells a system call from the clean-up of a closed file, which cannot be told of a failure.
    #[inline]
    pub(crate) fn is_system_call(&self) -> bool {
        // SAFETY: By the type invariant `raw` is within the call's bundle.
        unsafe {
            let bundle = bindings::rdma_udata_to_bundle_hdr(self.raw);
            !(*bundle).method_elm.is_null() || !(*bundle).ucore.inbuf.is_null()
        }
    }
}

/// A call from a process that has a context on the device.
///
/// # Invariants
///
/// `context` is a live context of a `D` for `'a`.
pub struct User<'a, D> {
    udata: Udata<'a>,
    context: *mut bindings::ib_ucontext,
    _device: PhantomData<&'a D>,
}

impl<'a, D: Device> User<'a, D> {
    /// # Safety
    ///
    /// As for [`Udata::new`], and the call is one that makes an object in a context of a `D`.
    #[inline]
    pub(crate) unsafe fn new(raw: *mut bindings::ib_udata) -> Option<Self> {
        Some(Self {
            // SAFETY: By the caller's promise.
            udata: unsafe { Udata::new(raw) }?,
            // SAFETY: `raw` is within the call's bundle, where the core has put the context.
            context: unsafe { (*bindings::rdma_udata_to_bundle_hdr(raw)).context },
            _device: PhantomData,
        })
    }

    /// Returns the driver's data for the caller's context.
    pub fn context(&self) -> &'a D::Context {
        // SAFETY: By the type invariant.
        unsafe { context::Object::<D>::data(self.context) }
    }

    /// Pins a buffer of the caller for the device to read and write.
    pub fn pin(&self, address: u64, len: u64) -> Result<Umem> {
        // SAFETY: By the type invariant the context is live, so its device is registered.
        unsafe {
            Umem::pin(
                (*self.context).device,
                address,
                len,
                crate::mr::Access::LOCAL_WRITE,
            )
        }
    }
}

impl<'a, D> Deref for User<'a, D> {
    type Target = Udata<'a>;

    fn deref(&self) -> &Udata<'a> {
        &self.udata
    }
}
