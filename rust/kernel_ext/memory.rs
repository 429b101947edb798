// SPDX-License-Identifier: GPL-2.0

//! The system's memory, and work that reclaiming it may wait for.

use core::ptr::NonNull;
use kernel::{bindings::workqueue_struct, page::PAGE_SIZE, prelude::*};
use rdma_bindings as bindings;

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

/// A workqueue with a thread in reserve, so that its work runs when no memory is left.
///
/// # Invariants
///
/// `self` owns the workqueue.
pub struct ReclaimQueue(NonNull<workqueue_struct>);

// SAFETY: Any thread may destroy a workqueue.
unsafe impl Send for ReclaimQueue {}
// SAFETY: The workqueue functions do their own locking.
unsafe impl Sync for ReclaimQueue {}

impl ReclaimQueue {
    /// Makes a queue that is bound to no CPU.
    pub fn new(name: &CStr) -> Result<Self> {
        // SAFETY: `name` is a C string, which the workqueue copies.
        let raw = unsafe { bindings::alloc_reclaim_workqueue(name.as_char_ptr()) };
        // INVARIANT: Allocated above.
        NonNull::new(raw).map(Self).ok_or(ENOMEM)
    }

    /// Returns the C structure.
    pub fn as_raw(&self) -> *mut workqueue_struct {
        self.0.as_ptr()
    }
}

impl Drop for ReclaimQueue {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { kernel::bindings::destroy_workqueue(self.as_raw()) };
    }
}
