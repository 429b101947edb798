// SPDX-License-Identifier: GPL-2.0

//! Rate limits for log messages.
//!
//! C header: [`include/linux/ratelimit.h`](srctree/include/linux/ratelimit.h)

use crate::bindings;
use kernel::{prelude::*, types::Opaque};

/// The kernel's default limit: ten messages in five seconds.
///
/// # Invariants
///
/// `state` is initialised.
#[pin_data]
pub struct RateLimit {
    #[pin]
    state: Opaque<bindings::ratelimit_state>,
}

// SAFETY: The state belongs to no thread.
unsafe impl Send for RateLimit {}
// SAFETY: `___ratelimit` does its own locking.
unsafe impl Sync for RateLimit {}

impl RateLimit {
    /// Creates a limit with nothing used.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            state <- Opaque::ffi_init(|slot| unsafe { bindings::ratelimit_default_init(slot) }),
        })
    }

    /// Tells whether one more message may be logged. `topic` names those that were held back.
    pub fn allows(&self, topic: &'static CStr) -> bool {
        // SAFETY: The state is initialised by the type invariant, and `topic` is a C string.
        unsafe { bindings::___ratelimit(self.state.get(), topic.as_char_ptr()) != 0 }
    }
}
