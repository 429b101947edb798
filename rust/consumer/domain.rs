// SPDX-License-Identifier: GPL-2.0

//! A device, a protection domain and the memory that its QPs may use.

use crate::{
    bindings,
    records::{Pieces, BUFFER_SIZE},
    Owned, OWNER,
};
use core::ptr::null_mut;
use kernel::{
    bindings::{_copy_from_user, _copy_to_user},
    device::Device,
    dma::Coherent,
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};

/// A PD with a buffer. Removing its device waits until it is dropped.
#[pin_data]
pub struct Domain {
    // Field order is teardown order.
    buffer: Coherent<[u8]>,
    pub(crate) pd: Owned<bindings::ib_pd>,
    pub(crate) device: Owned<bindings::ib_device>,
    /// Held from a poll until the QPs of its completions have been read, and to destroy a QP.
    #[pin]
    pub(crate) naming: Mutex<()>,
}

extern "C" fn ignore(_: *mut bindings::rdma_cm_id, _: *mut bindings::rdma_cm_event) -> c_int {
    0
}

/// Asks the connection manager for the device that has an IPv4 address.
fn find_device(address: [u8; 4]) -> Result<Owned<bindings::ib_device>> {
    let mut socket = bindings::sockaddr_in {
        sin_family: bindings::AF_INET as u16,
        sin_addr: bindings::in_addr {
            s_addr: u32::from_ne_bytes(address),
        },
        ..Default::default()
    };
    // SAFETY: The handler is static, and the family tells how long the address is. A bound id keeps
    // its device registered, and so does the reference that is taken before the id goes.
    unsafe {
        let id = Owned::new(bindings::rdma_create_id(Some(ignore)), |id| {
            bindings::rdma_destroy_id(id)
        })?;
        to_result(bindings::rdma_bind_addr(id.raw, (&raw mut socket).cast()))?;
        let device = (*id.raw).device;
        if device.is_null() || !bindings::ib_device_try_get(device) {
            return Err(ENODEV);
        }
        Owned::new(device, |device| bindings::ib_device_put(device))
    }
}

impl Domain {
    /// Makes a domain on the device that has an IPv4 address.
    pub fn new(address: [u8; 4]) -> Result<Arc<Self>> {
        let device = find_device(address)?;
        // SAFETY: The device is registered until after the PD and the buffer have gone, so the
        // driver of its DMA device is bound. Each child of the PD holds the domain.
        let (pd, dma_device) = unsafe {
            let pd = bindings::__ib_alloc_pd(device.raw, 0, OWNER.as_char_ptr());
            let pd = Owned::new(pd, |pd| _ = bindings::ib_dealloc_pd_user(pd, null_mut()))?;
            let dma_device = bindings::ib_dma_device(device.raw);
            if dma_device.is_null() {
                return Err(EOPNOTSUPP);
            }
            (pd, <Device>::from_raw(dma_device).as_bound())
        };
        let buffer = Coherent::zeroed_slice(dma_device, BUFFER_SIZE, GFP_KERNEL)?;
        let domain = pin_init!(Self { buffer, pd, device, naming <- new_mutex!(()) });
        Arc::pin_init(domain, GFP_KERNEL)
    }

    /// Returns how many pages the device says that a fast registration can have.
    pub fn max_fast_pages(&self) -> u32 {
        // SAFETY: The device is live.
        unsafe { bindings::ib_max_fast_reg_pages(self.device.raw) }
    }

    /// Copies between the buffer and user space, in the direction that `fill` gives.
    pub fn copy(&self, offset: u32, length: u32, user: UserPtr, fill: bool) -> Result {
        let start = Self::check(offset.into(), length)? as usize;
        let ours = self.buffer.as_mut_ptr().wrapping_byte_add(start).cast();
        // SAFETY: The range is within the buffer, to which no reference exists. The functions
        // check the user's address.
        let left = unsafe {
            match fill {
                true => _copy_from_user(ours, user.as_const_ptr(), length as usize),
                false => _copy_to_user(user.as_mut_ptr(), ours, length as usize),
            }
        };
        (left == 0).then_some(()).ok_or(EFAULT)
    }

    /// Returns the device's address of each piece, or an error for one outside the buffer.
    pub(crate) fn locate(&self, pieces: Pieces) -> impl Iterator<Item = Result<u64>> + '_ {
        (0..u64::from(pieces.count)).map(move |n| {
            let offset = u64::from(pieces.offset) + n * u64::from(pieces.stride);
            Ok(self.buffer.dma_address() + Self::check(offset, pieces.length)?)
        })
    }

    pub(crate) fn dma_key(&self) -> u32 {
        // SAFETY: The PD is live, and its key never changes.
        unsafe { (*self.pd.raw).local_dma_lkey }
    }

    fn check(offset: u64, length: u32) -> Result<u64> {
        let fits = offset + u64::from(length) <= BUFFER_SIZE as u64;
        fits.then_some(offset).ok_or(ERANGE)
    }
}
