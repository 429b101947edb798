// SPDX-License-Identifier: GPL-2.0

//! The memory that mana.ko writes replies to.
//!
//! After a timeout mana.ko keeps its pointer, and a reply that comes at the wrong moment is still
//! copied there. So that memory is never a caller's stack, and is not freed once it is at risk.

use core::{cell::UnsafeCell, mem::ManuallyDrop};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Mutex, MutexGuard},
};

/// A late reply may be one to a command of mana.ko's own, of which the longest has 440 bytes.
const SIZE: usize = 512;

/// Callers queue in mana.ko. With one buffer they would queue twice, and wake each other twice.
const COUNT: usize = 16;

#[pin_data]
struct Slot {
    #[pin]
    buffer: Mutex<ReplyBuffer>,
}

#[pin_data]
pub(crate) struct ReplyBuffers {
    #[pin]
    slots: [Slot; COUNT],
}

impl ReplyBuffers {
    pub(crate) fn new() -> impl PinInit<Self, Error> {
        let slot = |_| try_pin_init!(Slot { buffer <- new_mutex!(ReplyBuffer::new()?) });
        try_pin_init!(Self { slots <- pin_init::pin_init_array_from_fn(slot) })
    }

    /// Takes the current thread's buffer. The threads of a process tend to have consecutive ids.
    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, ReplyBuffer> {
        self.slots[current!().pid() as usize % COUNT].buffer.lock()
    }
}

pub(crate) struct ReplyBuffer {
    bytes: ManuallyDrop<KBox<UnsafeCell<[u8; SIZE]>>>,
    at_risk: bool,
}

impl ReplyBuffer {
    fn new() -> Result<Self> {
        let bytes = ManuallyDrop::new(KBox::new(UnsafeCell::new([0; SIZE]), GFP_KERNEL)?);
        Ok(Self {
            bytes,
            at_risk: false,
        })
    }

    /// Runs `send` on a copy of `reply`, which then gets what `send` has left there.
    #[inline]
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

        // SAFETY: As above.
        unsafe { kernel::bindings::memcpy(theirs, ours, reply.len()) };
        result
    }

    /// Notes that a reply may still come, at any time.
    #[inline]
    pub(crate) fn put_at_risk(&mut self) {
        self.at_risk = true;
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
