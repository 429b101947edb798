// SPDX-License-Identifier: GPL-2.0

//! Coherent DMA memory in two shapes: rings of separate pages, and small blocks from a pool.
//!
//! # Examples
//!
//! ```no_run
//! use kernel::{io::io_read, prelude::*};
//! use kernel_ext::{device::BoundDevice, dma::Ring};
//!
//! #[derive(FromBytes, IntoBytes)]
//! #[repr(C)]
//! struct Entry {
//!     len: u32,
//!     status: u32,
//! }
//!
//! fn status(device: &BoundDevice, index: usize) -> Result<u32> {
//!     let ring = Ring::new(device, 1 << 20)?;
//!     Ok(io_read!(ring.at::<Entry>(index), .status))
//! }
//! ```

use crate::{
    bindings,
    device::{raw_device, BoundDevice, WhileBound},
};
use core::ptr::NonNull;
use kernel::{
    dma::{Coherent, CoherentView, DmaAddress},
    io::{io_project, Io},
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, ArcBorrow},
};

/// The least size of a [`Ring`], and the greatest of its entries.
const LEAST: usize = 4096;

/// Memory that is shared with a device, and whose indices wrap around its end.
///
/// It is made of single pages, so a large one needs no contiguous memory.
pub struct Ring {
    pages: WhileBound<KVVec<Coherent<[u8]>>>,
    size: usize,
}

impl Ring {
    /// Allocates `size` zeroed bytes. That must be a power of two, and at least 4 KiB.
    pub fn new(device: &BoundDevice, size: usize) -> Result<Self> {
        if !size.is_power_of_two() || size < LEAST {
            return Err(EINVAL);
        }
        let count = size.div_ceil(PAGE_SIZE);
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            let page = Coherent::zeroed_slice(device, size.min(PAGE_SIZE), GFP_KERNEL)?;
            pages.push(page, GFP_KERNEL)?;
        }
        let pages = device.attach(pages);
        Ok(Self { pages, size })
    }

    /// Returns the size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// Returns entry `index`, for a ring of `T`s. The size of a `T` must divide 4 KiB.
    #[inline]
    pub fn at<T: FromBytes + IntoBytes>(&self, index: usize) -> CoherentView<'_, T> {
        const_assert!(LEAST % size_of::<T>() == 0);
        let offset = index.wrapping_mul(size_of::<T>()) & (self.size - 1);
        let rest = io_project!(&self.pages[offset / PAGE_SIZE], [panic: offset % PAGE_SIZE..]);
        // PANIC: The entry's size divides both its offset and the size of its page.
        rest.try_cast().expect("an entry is aligned, and whole")
    }

    /// Moves all words round, so that word `index` comes first.
    pub fn rotate_left(&self, index: usize) {
        let end = self.size / size_of::<u64>();
        let first = index.checked_rem(end).unwrap_or(0);
        for mut words in [0..first, first..end, 0..end] {
            while let (Some(low), Some(high)) = (words.next(), words.next_back()) {
                let (low, high) = (self.at::<u64>(low), self.at::<u64>(high));
                let saved = low.read_val();
                low.write_val(high.read_val());
                high.write_val(saved);
            }
        }
    }
}

/// A source of DMA blocks of `N` bytes, aligned to `N`, that works in atomic context.
///
/// Dropping the pool itself may sleep.
///
/// # Invariants
///
/// `raw` is a live pool of `N`-byte blocks for `_device`.
pub struct Pool<const N: usize> {
    raw: NonNull<bindings::dma_pool>,
    _device: BoundDevice,
}

// SAFETY: A pool belongs to no thread.
unsafe impl<const N: usize> Send for Pool<N> {}
// SAFETY: The pool functions do their own locking.
unsafe impl<const N: usize> Sync for Pool<N> {}

impl<const N: usize> Pool<N> {
    /// Creates an empty pool. `N` must be a power of two.
    pub fn new(name: &CStr, device: &BoundDevice) -> Result<Arc<Self>> {
        const_assert!(N.is_power_of_two());
        // SAFETY: `name` is a C string, which the pool copies, and `device` is bound.
        let raw = unsafe { bindings::dma_pool_create(name.as_char_ptr(), raw_device(device), N) };
        let (raw, _device) = (NonNull::new(raw).ok_or(ENOMEM)?, device.clone());
        // INVARIANT: Created above.
        Ok(Arc::new(Self { raw, _device }, GFP_KERNEL)?)
    }

    /// Allocates a block that holds `contents`. Does not sleep.
    pub fn store(self: ArcBorrow<'_, Self>, contents: &[u8; N]) -> Result<Block<N>> {
        let (raw, mut address) = (self.raw.as_ptr(), 0);
        // SAFETY: The pool is live by the type invariant, and `address` is valid for writes.
        let memory = unsafe { bindings::dma_pool_alloc(raw, bindings::GFP_ATOMIC, &mut address) };
        let memory = NonNull::new(memory).ok_or(ENOMEM)?;
        // SAFETY: The block has `N` bytes, and nothing else knows of it yet.
        unsafe { memory.cast().write(*contents) };
        // INVARIANT: Allocated above.
        Ok(Block {
            pool: self.into(),
            memory,
            address,
        })
    }
}

impl<const N: usize> Drop for Pool<N> {
    fn drop(&mut self) {
        // SAFETY: The pool is live, and empty because each block holds a reference to it.
        unsafe { bindings::dma_pool_destroy(self.raw.as_ptr()) };
    }
}

/// Bytes for a device to read.
///
/// # Invariants
///
/// `memory` and `address` are those of one block of `pool`, which `self` owns.
pub struct Block<const N: usize> {
    pool: Arc<Pool<N>>,
    memory: NonNull<c_void>,
    address: DmaAddress,
}

// SAFETY: A block may be freed by any thread.
unsafe impl<const N: usize> Send for Block<N> {}
// SAFETY: A shared reference gives no access to the memory.
unsafe impl<const N: usize> Sync for Block<N> {}

impl<const N: usize> Block<N> {
    /// Returns the device's address for the block.
    #[inline]
    pub fn dma_address(&self) -> DmaAddress {
        self.address
    }
}

impl<const N: usize> Drop for Block<N> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant this is a block of the pool, and ours to free.
        unsafe {
            bindings::dma_pool_free(self.pool.raw.as_ptr(), self.memory.as_ptr(), self.address)
        };
    }
}
