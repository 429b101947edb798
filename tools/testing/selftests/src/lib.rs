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
pub mod perftest;
pub mod process;
pub mod uverbs;
pub mod verbs;

pub use ::verbs::{HUGE_PAGE, PAGE, Pages, pattern, sys, system_page};
pub use ::verbs::{PATIENCE, eventually, readable, wait_for, wait_until};
pub use nix::errno::Errno;
