// SPDX-License-Identifier: GPL-2.0

//! The system's memory.

use crate::bindings;
use core::mem::ManuallyDrop;
use kernel::{page::PAGE_SIZE, prelude::*};

/// Returns how many bytes of RAM the kernel manages.
pub fn total() -> usize {
    // SAFETY: The function has no requirements.
    unsafe { bindings::totalram_pages() }.saturating_mul(PAGE_SIZE)
}

/// Runs `action`, whose allocations then wait for no swap or write-back.
pub fn without_io<T>(action: impl FnOnce() -> T) -> T {
    // SAFETY: The function only sets a flag of the current task.
    let before = unsafe { bindings::memalloc_noio_save() };
    let result = action();
    // SAFETY: The function only restores that flag.
    unsafe { bindings::memalloc_noio_restore(before) };
    result
}

/// Keeps `value` for ever, and tells kmemleak that this is meant.
pub fn leak<T>(value: T) {
    if let Ok(kept) = KBox::new(ManuallyDrop::new(value), GFP_NOWAIT) {
        // SAFETY: The function only looks the pointer up.
        unsafe { bindings::kmemleak_not_leak(KBox::into_raw(kept).cast()) };
    }
}
