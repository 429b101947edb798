// SPDX-License-Identifier: GPL-2.0

//! Memory that is shared with the device.

use nix::sys::mman::{self, MapFlags, MmapAdvise, ProtFlags};
use nix::unistd::{SysconfVar, sysconf};
use std::ffi::c_void;
use std::os::fd::AsFd;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering, fence};

/// The size of the device's pages, whatever the size of the kernel's.
pub const PAGE: usize = 4096;
/// A size of huge page that every kernel offers, though it may not be its default.
pub const HUGE_PAGE: usize = 2 << 20;

/// The size of the kernel's pages: the unit of mapping, protecting and pinning.
pub fn system_page() -> usize {
    let size = sysconf(SysconfVar::PAGE_SIZE).ok().flatten();
    size.expect("sysconf") as usize
}

const READ_WRITE: ProtFlags = ProtFlags::PROT_READ.union(ProtFlags::PROT_WRITE);

/// A mapping. The device may write to it at any time, so bytes are copied and never borrowed.
pub struct Pages {
    start: NonNull<c_void>,
    size: usize,
}

// SAFETY: A mapping belongs to the process, not to a thread.
unsafe impl Send for Pages {}
// SAFETY: No reference into the mapping is ever handed out.
unsafe impl Sync for Pages {}

impl Pages {
    /// Maps `size` bytes of zeroes, in small pages.
    pub fn new(size: usize) -> Self {
        let pages = Self::anonymous(size, MapFlags::empty());
        // SAFETY: The range is our mapping, and this advice keeps its contents.
        unsafe { mman::madvise(pages.start, size, MmapAdvise::MADV_NOHUGEPAGE) }.expect("madvise");
        pages
    }

    /// Like [`Pages::new`], but neighbouring system pages are not neighbours in physical memory.
    pub fn scattered(size: usize) -> Self {
        let (pages, page) = (Self::new(size), system_page());
        for first in [page, 0] {
            for offset in (first..size).step_by(2 * page) {
                pages.write(offset, &[0]);
            }
        }
        pages
    }

    /// Maps `size` bytes in huge pages.
    pub fn huge(size: usize) -> Self {
        let pool = format!("/sys/kernel/mm/hugepages/hugepages-{}kB", HUGE_PAGE >> 10);
        std::fs::write(pool + "/nr_overcommit_hugepages", "1024").expect("the pool may grow");
        let flags = MapFlags::MAP_HUGETLB | MapFlags::MAP_HUGE_2MB;
        Self::anonymous(size.next_multiple_of(HUGE_PAGE), flags)
    }

    /// Maps `size` bytes of a file, shared.
    pub fn of_file(file: impl AsFd, offset: i64, size: usize) -> nix::Result<Self> {
        let length = size.try_into().expect("a mapping is not empty");
        // SAFETY: The kernel picks the address, so no existing mapping changes.
        let start =
            unsafe { mman::mmap(None, length, READ_WRITE, MapFlags::MAP_SHARED, file, offset) }?;
        Ok(Self { start, size })
    }

    fn anonymous(size: usize, flags: MapFlags) -> Self {
        let length = size.try_into().expect("a mapping is not empty");
        // SAFETY: The kernel picks the address, so no existing mapping changes.
        let start = unsafe {
            mman::mmap_anonymous(None, length, READ_WRITE, flags | MapFlags::MAP_PRIVATE)
        };
        Self {
            start: start.expect("mmap"),
            size,
        }
    }

    /// The address of the first byte.
    pub fn address(&self) -> u64 {
        self.start.as_ptr() as u64
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Copies `bytes` in.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        let target = self.at(offset, bytes.len());
        // SAFETY: `at` checked the range, and `bytes` cannot point into the mapping.
        unsafe { target.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        fence(Ordering::SeqCst);
    }

    /// Copies `length` bytes out.
    pub fn read(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fence(Ordering::SeqCst);
        // SAFETY: `at` checked the range, and `bytes` is as long.
        unsafe {
            self.at(offset, length)
                .copy_to_nonoverlapping(bytes.as_mut_ptr(), length)
        };
        bytes
    }

    /// Stores `value` in one access, as a doorbell needs.
    pub fn store(&self, offset: usize, value: u64) {
        assert_eq!(offset % 8, 0);
        // SAFETY: `at` checked the range, and the address is aligned.
        unsafe { self.at(offset, 8).cast::<u64>().write_volatile(value) };
        fence(Ordering::SeqCst);
    }

    /// Makes the system pages from `offset` on read-only.
    pub fn protect_from(&self, offset: usize) {
        let length = self.size - offset;
        let start = NonNull::new(self.at(offset, length).cast()).expect("the mapping is not at 0");
        // SAFETY: The range lies in our mapping, to which no reference exists.
        unsafe { mman::mprotect(start, length, ProtFlags::PROT_READ) }.expect("mprotect");
    }

    fn at(&self, offset: usize, length: usize) -> *mut u8 {
        assert!(offset + length <= self.size, "the range leaves the mapping");
        self.start.as_ptr().cast::<u8>().wrapping_add(offset)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: The mapping is ours, and no reference into it exists.
        unsafe { mman::munmap(self.start, self.size) }.expect("munmap");
    }
}

/// Bytes that are never 0 and have no short period, so that a misplaced page shows.
pub fn pattern(seed: u32, length: usize) -> Vec<u8> {
    let mut state = seed;
    let next = || {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        state.to_be_bytes()[0].max(1)
    };
    std::iter::repeat_with(next).take(length).collect()
}
