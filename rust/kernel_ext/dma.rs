// SPDX-License-Identifier: GPL-2.0

//! Coherent DMA memory in two shapes: rings of separate pages, and small blocks from a pool.

use crate::{raw_device, BoundDevice};
use core::ptr::NonNull;
use kernel::{
    bindings,
    device::{Bound, Device},
    dma::{Coherent, DmaAddress},
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, ArcBorrow},
};

const WORD: usize = size_of::<u64>();

/// Memory that is shared with a device, and whose offsets wrap around its end.
///
/// It is made of single pages, so a large one needs no contiguous memory.
///
/// # Invariants
///
/// `len` is a power of two of at least one word, and `pages` holds that many bytes in pieces of
/// `min(len, PAGE_SIZE)`.
pub struct Ring {
    pages: KVVec<Coherent<[u64]>>,
    len: usize,
}

impl Ring {
    /// Allocates `len` zeroed bytes. `len` must be a power of two.
    pub fn new(device: &Device<Bound>, len: usize) -> Result<Self> {
        if !len.is_power_of_two() || len < WORD {
            return Err(EINVAL);
        }
        let count = len.div_ceil(PAGE_SIZE);
        let mut pages = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            let page = Coherent::zeroed_slice(device, len.min(PAGE_SIZE) / WORD, GFP_KERNEL)?;
            pages.push(page, GFP_KERNEL)?;
        }
        // INVARIANT: Checked and allocated above.
        Ok(Self { pages, len })
    }

    /// Returns the size in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Returns the device's address for the byte at `offset`.
    pub fn dma_address(&self, offset: usize) -> DmaAddress {
        let (page, within) = self.locate(offset);
        page.dma_address() + within as DmaAddress
    }

    /// Reads the word that holds the byte at `offset`.
    #[inline]
    pub fn read(&self, offset: usize) -> u64 {
        // SAFETY: The word is valid, and is only ever accessed as I/O memory is.
        unsafe { self.word(offset).read_volatile() }
    }

    /// Writes the word that holds the byte at `offset`.
    #[inline]
    pub fn write(&self, offset: usize, value: u64) {
        // SAFETY: The word is valid, and is only ever accessed as I/O memory is.
        unsafe { self.word(offset).write_volatile(value) }
    }

    /// Moves all words round, so that the one that holds the byte at `offset` comes first.
    pub fn rotate_left(&self, offset: usize) {
        let (middle, end) = ((offset & (self.len - 1)) / WORD, self.len / WORD);
        for mut words in [0..middle, middle..end, 0..end] {
            while let (Some(low), Some(high)) = (words.next(), words.next_back()) {
                let saved = self.read(low * WORD);
                self.write(low * WORD, self.read(high * WORD));
                self.write(high * WORD, saved);
            }
        }
    }

    #[inline]
    fn locate(&self, offset: usize) -> (&Coherent<[u64]>, usize) {
        let offset = offset & (self.len - 1);
        (&self.pages[offset / PAGE_SIZE], offset % PAGE_SIZE)
    }

    /// Returns a valid, aligned pointer: by the type invariant the offset is within its page.
    #[inline]
    fn word(&self, offset: usize) -> *mut u64 {
        let (page, within) = self.locate(offset);
        page.as_mut_ptr().cast::<u64>().wrapping_add(within / WORD)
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
    _device: KBox<dyn BoundDevice>,
}

// SAFETY: A pool belongs to no thread.
unsafe impl<const N: usize> Send for Pool<N> {}
// SAFETY: The pool functions do their own locking.
unsafe impl<const N: usize> Sync for Pool<N> {}

impl<const N: usize> Pool<N> {
    /// Creates an empty pool. `N` must be a power of two.
    pub fn new(name: &CStr, device: impl BoundDevice) -> Result<Arc<Self>> {
        const { assert!(N.is_power_of_two()) };
        let device = KBox::new(device, GFP_KERNEL)?;
        // SAFETY: `name` is a C string, which the pool copies, and `device` is valid.
        let raw = unsafe {
            rdma_bindings::dma_pool_create(name.as_char_ptr(), raw_device(device.bound()), N)
        };
        // INVARIANT: Created above.
        let pool = Self {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            _device: device,
        };
        Ok(Arc::new(pool, GFP_KERNEL)?)
    }

    /// Allocates a block that holds `contents`. Does not sleep.
    pub fn store(self: ArcBorrow<'_, Self>, contents: &[u8; N]) -> Result<Block<N>> {
        let mut address = 0;
        // SAFETY: The pool is live by the type invariant, and `address` is valid for writes.
        let memory = unsafe {
            bindings::dma_pool_alloc(self.raw.as_ptr(), bindings::GFP_ATOMIC, &mut address)
        };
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
