// SPDX-License-Identifier: GPL-2.0

//! Pinned user memory.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use crate::mr::Access;
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{error::from_err_ptr, prelude::*};
use rdma_bindings as bindings;

/// User memory that is pinned and mapped for DMA.
///
/// # Invariants
///
/// `self` owns the umem, and a reference to each of its `devices`.
pub struct Umem(NonNull<bindings::ib_umem>);

// SAFETY: Any task may release a umem.
unsafe impl Send for Umem {}
// SAFETY: Nothing writes to the umem through a shared reference.
unsafe impl Sync for Umem {}

impl Umem {
    /// # Safety
    ///
    /// `device` is registered.
    #[inline]
    pub(crate) unsafe fn pin(
        device: *mut bindings::ib_device,
        address: u64,
        len: u64,
        access: Access,
    ) -> Result<Self> {
        let (address, len) = Self::range(address, len)?;
        // SAFETY: `device` is valid, and the result is an error or a new umem.
        unsafe { Self::adopt(bindings::ib_umem_get_va(device, address, len, access.raw())) }
    }

    /// # Safety
    ///
    /// `device` is registered.
    pub(crate) unsafe fn pin_dma_buf(
        device: *mut bindings::ib_device,
        fd: c_int,
        offset: u64,
        len: u64,
        access: Access,
    ) -> Result<Self> {
        let (offset, len) = Self::range(offset, len)?;
        // SAFETY: `device` is valid, and the result is an error or starts with a new umem.
        unsafe {
            let raw = bindings::ib_umem_dmabuf_get_pinned(device, offset, len, fd, access.raw());
            Self::adopt(raw.cast())
        }
    }

    #[inline]
    fn range(start: u64, len: u64) -> Result<(usize, usize)> {
        if len == 0 {
            return Err(EINVAL);
        }
        Ok((start.try_into()?, len.try_into()?))
    }

    /// # Safety
    ///
    /// `raw` is an error pointer, or a umem of a registered device that the caller gives up.
    unsafe fn adopt(raw: *mut bindings::ib_umem) -> Result<Self> {
        let this = Self(NonNull::new(from_err_ptr(raw)?).ok_or(EINVAL)?);
        for device in this.devices() {
            // SAFETY: A registered device and its DMA device are live.
            // INVARIANT: `drop` puts the reference.
            unsafe { kernel::bindings::get_device(device) };
        }
        Ok(this)
    }

    /// What releasing the umem uses. A driver may hold on to it beyond their removal.
    #[inline]
    fn devices(&self) -> [*mut kernel::bindings::device; 2] {
        // SAFETY: The umem and its device are live, and these fields never change.
        unsafe {
            let device = (*self.0.as_ptr()).ibdev;
            [
                (&raw mut (*device).__bindgen_anon_1).cast(),
                (*device).dma_device,
            ]
        }
    }

    /// Picks the best of the page sizes below 4 GiB in the bitmap `sizes`, for a device that will
    /// know the first byte as `iova`. Fails with `EINVAL` if none can map the memory.
    #[inline]
    pub fn into_pages(self, sizes: u64, iova: u64) -> Result<UserPages> {
        let (raw, sizes) = (self.0.as_ptr(), sizes as u32 as c_ulong);
        // SAFETY: The umem is live, and `self` has the only access to it.
        let page_size = unsafe { bindings::ib_umem_find_best_pgsz(raw, sizes, iova) } as u32;
        if page_size == 0 {
            return Err(EINVAL);
        }
        // INVARIANT: Found above.
        Ok(UserPages {
            umem: self,
            page_size,
            _niche: false,
        })
    }
}

impl Drop for Umem {
    fn drop(&mut self) {
        let devices = self.devices();
        let raw = self.0.as_ptr();
        // SAFETY: By the type invariant `self` owns the umem.
        unsafe {
            // The release counts system pages from `iova`, which `into_pages` may have moved to
            // another place in its page. They were charged from `address`.
            (*raw).iova = (*raw).address as u64;
            bindings::ib_umem_release(raw);
        }
        for device in devices {
            // SAFETY: By the type invariant `self` owns the reference.
            unsafe { kernel::bindings::put_device(device) };
        }
    }
}

/// Pinned user memory, cut into pages of one size.
///
/// # Invariants
///
/// `page_size` is what `ib_umem_find_best_pgsz` last returned for `umem`.
pub struct UserPages {
    umem: Umem,
    page_size: u32,
    /// An enum keeps its tag in the spare values. Packing would hide `umem` from kmemleak.
    _niche: bool,
}

impl UserPages {
    #[inline]
    fn raw(&self) -> *mut bindings::ib_umem {
        self.umem.0.as_ptr()
    }

    /// Returns the size of the memory in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        // SAFETY: The umem is live.
        unsafe { (*self.raw()).length }
    }

    /// Returns the size of a page, a power of two.
    #[inline]
    pub fn page_size(&self) -> u32 {
        self.page_size
    }

    /// Returns where the memory starts in its first page.
    #[inline]
    pub fn offset(&self) -> usize {
        // SAFETY: The umem is live, and is only read.
        unsafe { bindings::ib_umem_dma_offset(self.raw(), self.page_size as c_ulong) }
    }

    /// Returns the DMA address of each page.
    #[inline]
    pub fn addresses(&self) -> Addresses<'_> {
        let (raw, page_size) = (self.raw(), self.page_size as c_ulong);
        let mut cursor = bindings::ib_block_iter::default();
        // SAFETY: The umem is live, and is only read. The page size suits it by the type invariant.
        let remaining = unsafe {
            bindings::rdma_umem_block_iter_start(&mut cursor, raw, page_size);
            bindings::ib_umem_num_dma_blocks(raw, page_size)
        };
        // INVARIANT: Started above.
        Addresses {
            cursor,
            remaining,
            mask: !(page_size as u64 - 1),
            _pages: PhantomData,
        }
    }
}

/// The iterator of [`UserPages::addresses`].
///
/// # Invariants
///
/// `cursor` has been started on a umem that lives for `'a`.
pub struct Addresses<'a> {
    cursor: bindings::ib_block_iter,
    remaining: usize,
    mask: u64,
    _pages: PhantomData<&'a UserPages>,
}

impl Iterator for Addresses<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.remaining = self.remaining.checked_sub(1)?;
        // SAFETY: By the type invariant.
        let found = unsafe { bindings::__rdma_block_iter_next(&mut self.cursor) };
        found.then_some(self.cursor.__dma_addr & self.mask)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Addresses<'_> {}
