// SPDX-License-Identifier: GPL-2.0

//! Kernel verbs from the consumer's side, for the test module. The driver does not use this crate.
//!
//! A work request can name only the buffer of its [`Domain`], which outlives every QP. That is what
//! makes posting safe. No code of the caller runs under a lock of this crate.

mod bindings {
    #![allow(
        clippy::all,
        clippy::cast_lossless,
        clippy::ptr_as_ptr,
        clippy::ref_as_ptr,
        clippy::undocumented_unsafe_blocks,
        dead_code,
        improper_ctypes,
        non_camel_case_types,
        non_snake_case,
        non_upper_case_globals,
        unreachable_pub,
        unsafe_op_in_unsafe_fn
    )]

    use kernel::bindings::{device, scatterlist};

    include!(concat!(env!("GENERATED"), "/bindings.rs"));
}

mod cq;
mod domain;
mod drain;
mod observer;
mod post;
mod qp;
pub mod records;
mod region;

pub use cq::Cq;
pub use domain::Domain;
pub use observer::Observer;
pub use post::Chain;
pub use qp::Qp;

use kernel::{
    error::from_err_ptr,
    prelude::*,
    time::{Instant, Monotonic},
};

/// Who `rdma resource` says owns the objects.
const OWNER: &CStr = c"kverbs_test";

/// An object of the RDMA core, and the function that destroys it.
///
/// # Invariants
///
/// `raw` is live, and `destroy` may be called on it once, in a context that may sleep.
struct Owned<T> {
    raw: *mut T,
    destroy: unsafe fn(*mut T),
}

// SAFETY: The core's objects belong to no thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: A shared reference gives only a raw pointer.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    ///
    /// `result` is an error pointer, or meets the type invariant until the value is dropped.
    unsafe fn new(result: *mut T, destroy: unsafe fn(*mut T)) -> Result<Self> {
        from_err_ptr(result).map(|raw| Self { raw, destroy })
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { (self.destroy)(self.raw) }
    }
}

/// Returns the result of `verb`, and the nanoseconds that it took.
#[inline]
fn timed<R>(verb: impl FnOnce() -> R) -> (R, u64) {
    let start = Instant::<Monotonic>::now();
    let result = verb();
    (result, start.elapsed().as_nanos().unsigned_abs())
}
