// SPDX-License-Identifier: GPL-2.0

//! The memory that mana.ko writes replies to.
//!
//! After a timeout mana.ko keeps its pointer, and a reply that comes at the wrong moment is still
//! copied there. So that memory is never a caller's stack, and is not freed once it is at risk.

use core::{cell::UnsafeCell, mem::ManuallyDrop};
use kernel::prelude::*;

const SIZE: usize = 512;

pub(crate) struct ReplyBuffer {
    bytes: ManuallyDrop<KBox<UnsafeCell<[u8; SIZE]>>>,
    at_risk: bool,
}

impl ReplyBuffer {
    pub(crate) fn new() -> Result<Self> {
        let bytes = ManuallyDrop::new(KBox::new(UnsafeCell::new([0; SIZE]), GFP_KERNEL)?);
        Ok(Self {
            bytes,
            at_risk: false,
        })
    }

    /// Runs `send` on a copy of `reply`, which then gets what `send` has left there.
    pub(crate) fn lend(
        &mut self,
        reply: &mut [u8],
        send: impl FnOnce(*mut c_void) -> Result,
    ) -> Result {
        if reply.len() > SIZE {
            return Err(EINVAL);
        }
        let (ours, theirs) = (self.bytes.get().cast(), reply.as_mut_ptr().cast());
        // SAFETY: Both have room for `reply`. C's copy can only mix in the bytes of a late reply.
        unsafe { kernel::bindings::memcpy(ours, theirs, reply.len()) };
        let result = send(ours);
        self.at_risk |= result == Err(ETIMEDOUT);
        // SAFETY: As above.
        unsafe { kernel::bindings::memcpy(theirs, ours, reply.len()) };
        result
    }
}

impl Drop for ReplyBuffer {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let bytes = unsafe { ManuallyDrop::take(&mut self.bytes) };
        if self.at_risk {
            kernel_ext::leak(bytes);
        }
    }
}
