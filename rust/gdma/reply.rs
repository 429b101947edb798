// SPDX-License-Identifier: GPL-2.0

//! The memory that mana.ko writes replies to.
//!
//! After a timeout mana.ko keeps its pointer, and a reply that comes at the wrong moment is still
//! copied there. So that memory is never a caller's stack, and is not freed once it is at risk.

use core::mem::ManuallyDrop;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{AtomicFlag, Relaxed},
        Mutex,
    },
    types::Opaque,
};

const SIZE: usize = 384;

/// Callers queue in mana.ko. With one buffer they would queue twice, and wake each other twice.
const COUNT: usize = 16;

type Buffer = Mutex<Opaque<[u8; SIZE]>>;

pub(crate) struct ReplyBuffers {
    buffers: ManuallyDrop<Pin<KBox<[Buffer; COUNT]>>>,
    at_risk: AtomicFlag,
}

impl ReplyBuffers {
    pub(crate) fn new() -> Result<Self> {
        let buffers = pin_init::pin_init_array_from_fn(|_| new_mutex!(Opaque::zeroed()));
        Ok(Self {
            buffers: ManuallyDrop::new(KBox::pin_init(buffers, GFP_KERNEL)?),
            at_risk: AtomicFlag::new(false),
        })
    }

    /// Runs `send` on a copy of `reply`, which then gets what `send` has left there.
    #[inline]
    pub(crate) fn lend(
        &self,
        reply: &mut [u8],
        send: impl FnOnce(*mut c_void) -> Result,
    ) -> Result {
        if reply.len() > SIZE {
            return Err(EINVAL);
        }
        // The threads of a process tend to have consecutive ids.
        let buffer = self.buffers[current!().pid() as usize % COUNT].lock();
        let (ours, theirs) = (buffer.get().cast(), reply.as_mut_ptr().cast());
        // SAFETY: Both have room for `reply`. C's copy can only mix in the bytes of a late reply.
        unsafe { kernel::bindings::memcpy(ours, theirs, reply.len()) };
        let result = send(ours);
        if result == Err(ETIMEDOUT) {
            self.at_risk.store(true, Relaxed);
        }
        // SAFETY: As above.
        unsafe { kernel::bindings::memcpy(theirs, ours, reply.len()) };
        result
    }
}

impl Drop for ReplyBuffers {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let buffers = unsafe { ManuallyDrop::take(&mut self.buffers) };
        if self.at_risk.load(Relaxed) {
            kernel_ext::leak(buffers);
        }
    }
}
