// SPDX-License-Identifier: GPL-2.0

//! What the programs in the guest share.
//!
//! - [`verbs`] drives a device as applications do, through libibverbs and libmana.
//! - [`uverbs`] talks to the kernel directly, and can send what libmana would not.
//! - [`kverbs`] calls the verbs of the kernel, as its own consumers do.
//! - [`machine`] swaps drivers, sets up the network, and reaches the model and the kernel log.
//! - [`harness`] runs tests, and checks what each one leaves behind.
//!
//! A verb returns its [`Errno`], since tests expect many to fail. A helper that sets the scene
//! panics instead.

pub mod harness;
pub mod kverbs;
pub mod machine;
mod pages;
pub mod perftest;
pub mod process;
pub mod uverbs;
pub mod verbs;
mod wait;

pub use nix::errno::Errno;
pub use pages::{HUGE_PAGE, PAGE, Pages, pattern, system_page};
pub use wait::{PATIENCE, eventually, readable, wait_for, wait_until};

/// libibverbs and the uverbs ABI, as their headers declare them.
#[allow(clippy::all, missing_docs, nonstandard_style, unsafe_op_in_unsafe_fn)]
pub mod sys {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}
