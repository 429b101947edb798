// SPDX-License-Identifier: GPL-2.0

//! Pinned user memory.
//!
//! C header: [`include/rdma/ib_umem.h`](srctree/include/rdma/ib_umem.h)

use crate::{access::Access, bindings};
use core::ptr::NonNull;
use kernel::{
    device::Device,
    error::from_err_ptr,
    num::casts::{u32_as_usize, usize_as_u64},
    prelude::*,
    sync::aref::ARef,
};
use kernel_ext::device::{BoundDevice, WhileBound};

/// User memory that is pinned and mapped for DMA.
///
/// It may outlive its RDMA device. If it outlives the binding of the device that does the DMA too,
/// it stays pinned for good.
pub struct Umem(WhileBound<Pinned>);

/// # Invariants
///
/// `self` owns `raw`, whose `ib_device` is `_device`.
struct Pinned {
    raw: NonNull<bindings::ib_umem>,
    _device: ARef<Device>,
}

// SAFETY: Any task may release a umem.
unsafe impl Send for Pinned {}
// SAFETY: Nothing writes to the umem through a shared reference.
unsafe impl Sync for Pinned {}

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        let umem = unsafe { self.raw.as_mut() };
        // The release counts system pages from `iova`, which `into_blocks` may have moved to
        // another place in its page. They were charged from `address`.
        umem.iova = usize_as_u64(umem.address);
        // SAFETY: By the type invariant. `WhileBound` drops this only while DMA can be unmapped.
        unsafe { bindings::ib_umem_release(self.raw.as_ptr()) };
    }
}

impl Umem {
    /// Pins `len` bytes from `start`, in the caller's address space or in the dma-buf `fd`.
    ///
    /// # Safety
    ///
    /// `device` is registered, and `parent` does its DMA.
    pub(crate) unsafe fn get(
        (device, parent): (*mut bindings::ib_device, &BoundDevice),
        fd: Option<c_int>,
        start: u64,
        len: u64,
        access: Access,
    ) -> Result<Self> {
        let (start, access) = (start.try_into()?, u32::from(access).try_into()?);
        let raw = match (fd, len.try_into()?) {
            (_, 0) => return Err(EINVAL),
            // SAFETY: By the caller's promise.
            (None, len) => unsafe { bindings::ib_umem_get_va(device, start, len, access) },
            // SAFETY: By the caller's promise. The result starts with a umem.
            (Some(fd), len) => unsafe {
                bindings::ib_umem_dmabuf_get_pinned(device, start, len, fd, access).cast()
            },
        };
        let raw = NonNull::new(from_err_ptr(raw)?).ok_or(EINVAL)?;
        // SAFETY: The device is live.
        let embedded = unsafe { &raw mut (*device).__bindgen_anon_1 };
        // SAFETY: The union holds its `struct device`.
        let _device = unsafe { Device::get_device(embedded.cast()) };
        // INVARIANT: Made above.
        Ok(Self(parent.attach(Pinned { raw, _device })))
    }

    /// Picks the best of the page sizes below 4 GiB in the bitmap `sizes`, for a device that will
    /// know the first byte as `iova`. Fails with `EINVAL` if none can map the memory.
    pub fn into_blocks(self, sizes: u64, iova: u64) -> Result<UmemBlocks> {
        let sizes = usize::try_from(sizes & u64::from(u32::MAX))?;
        // SAFETY: The umem is live, and `self` has the only access to it.
        match unsafe { bindings::ib_umem_find_best_pgsz(self.0.raw.as_ptr(), sizes, iova) } {
            0 => Err(EINVAL),
            // INVARIANT: Found above.
            page_size => Ok(UmemBlocks(self.0, page_size.try_into()?)),
        }
    }
}

/// Pinned user memory, cut into blocks of one size, which are a device's pages.
///
/// # Invariants
///
/// The size is what `ib_umem_find_best_pgsz` last returned for the umem.
pub struct UmemBlocks(WhileBound<Pinned>, u32);

impl UmemBlocks {
    /// Returns the size of the memory in bytes.
    pub fn size(&self) -> usize {
        // SAFETY: The umem is live, and its length never changes.
        unsafe { (*self.0.raw.as_ptr()).length }
    }

    /// Returns the size of a block, a power of two.
    pub fn page_size(&self) -> u32 {
        self.1
    }

    /// Returns where the memory starts in its first block.
    pub fn offset(&self) -> usize {
        // SAFETY: The umem is live, and is only read.
        unsafe { bindings::ib_umem_dma_offset(self.0.raw.as_ptr(), u32_as_usize(self.1)) }
    }

    /// Returns the DMA address of each block, or nothing for one that the core has not mapped.
    pub fn addresses(&self) -> impl ExactSizeIterator<Item = Option<u64>> + '_ {
        let (raw, size) = (self.0.raw.as_ptr(), u32_as_usize(self.1));
        let mut cursor = bindings::ib_block_iter::default();
        // SAFETY: The umem is live, and is only read. The size suits it by the type invariant.
        unsafe { bindings::rdma_umem_block_iter_start(&mut cursor, raw, size) };
        // SAFETY: As above.
        (0..unsafe { bindings::ib_umem_num_dma_blocks(raw, size) }).map(move |_| {
            // SAFETY: The cursor has been started on the umem, which `self` keeps.
            let is_mapped = unsafe { bindings::__rdma_block_iter_next(&mut cursor) };
            is_mapped.then(|| cursor.__dma_addr & !u64::from(self.1 - 1))
        })
    }
}
