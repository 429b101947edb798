// SPDX-License-Identifier: GPL-2.0

//! The memory that mana.ko writes replies to.

use core::{cell::UnsafeCell, mem::ManuallyDrop};
use kernel::prelude::*;

/// A late reply may be one to a command of mana.ko's own, of which the longest has 440 bytes.
const SIZE: usize = 512;

/// Room for one reply.
///
/// mana.ko keeps its pointer, and after a time-out it may copy a late reply there at any moment.
/// So this is never a caller's stack, and is not freed once it is at risk.
pub struct ReplyBuffer {
    bytes: ManuallyDrop<KBox<UnsafeCell<[u8; SIZE]>>>,
    pub(crate) at_risk: bool,
}

impl ReplyBuffer {
    /// Allocates a buffer.
    pub fn new() -> Result<Self> {
        Ok(Self {
            bytes: ManuallyDrop::new(KBox::new(UnsafeCell::new([0; SIZE]), GFP_KERNEL)?),
            at_risk: false,
        })
    }

    /// Runs `send` on a copy of `reply`, which then gets what `send` has left there.
    pub(crate) fn lend<T>(
        &mut self,
        reply: &mut [u8],
        send: impl FnOnce(*mut c_void) -> T,
    ) -> Result<T> {
        if reply.len() > SIZE {
            return Err(EINVAL);
        }
        let (ours, theirs) = (self.bytes.get().cast(), reply.as_mut_ptr().cast());
        // SAFETY: Both have room for `reply`. C's copy can only mix in the bytes of a late reply.
        unsafe { kernel::bindings::memcpy(ours, theirs, reply.len()) };
        let result = send(ours);
        // SAFETY: As above.
        unsafe { kernel::bindings::memcpy(theirs, ours, reply.len()) };
        Ok(result)
    }
}

impl Drop for ReplyBuffer {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let bytes = unsafe { ManuallyDrop::take(&mut self.bytes) };
        if self.at_risk {
            kernel_ext::memory::leak(bytes);
        }
    }
}
