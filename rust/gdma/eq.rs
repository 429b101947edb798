// SPDX-License-Identifier: GPL-2.0

//! Event queues. mana.ko reads them in its interrupt handler.

use crate::{
    bindings,
    device::Device,
    interrupt::{deliver, EventHandler, Receiver, Vector},
};
use core::ptr::NonNull;
use kernel::{error::to_result, num::casts::u32_as_usize, prelude::*, sync::Arc};

/// An event queue. Making it takes three commands; dropping it, two and an RCU grace period.
///
/// # Invariants
///
/// `self` owns `queue`, which is on `vector`, and whose context is `_receiver`.
pub struct Eq {
    queue: NonNull<bindings::gdma_queue>,
    _receiver: Pin<KBox<Receiver>>,
    vector: Vector,
}

// SAFETY: Any thread may destroy the queue.
unsafe impl Send for Eq {}
// SAFETY: A shared reference only reads the id, which never changes.
unsafe impl Sync for Eq {}

impl Eq {
    /// Makes a queue for errors, on the MSI-X vector that the command channel has too.
    pub fn for_errors(device: &Device, handler: Arc<impl EventHandler>) -> Result<Self> {
        Self::new(device, 0, handler)
    }

    /// Makes a queue for the completions of one completion vector.
    pub fn for_completions(
        device: &Device,
        vector: u16,
        handler: Arc<impl EventHandler>,
    ) -> Result<Self> {
        // SAFETY: The context is live by the invariant of `Device`.
        let usable = unsafe { (*device.context()).num_msix_usable };
        // MSI-X vector 0 comes last, as it is busy with commands.
        let index = (u32::from(vector) + 1).checked_rem(usable).ok_or(ENODEV)?;
        Self::new(device, index.try_into()?, handler)
    }

    fn new(device: &Device, msix_index: c_int, receiver: Receiver) -> Result<Self> {
        let receiver = KBox::pin(receiver, GFP_KERNEL)?;
        let vector = Vector::get(device, msix_index)?;
        let mut spec = bindings::gdma_queue_spec {
            type_: bindings::GDMA_EQ,
            queue_size: bindings::EQ_SIZE,
            ..Default::default()
        };
        spec.__bindgen_anon_1.eq = bindings::gdma_queue_spec__bindgen_ty_1__bindgen_ty_1 {
            callback: Some(deliver),
            context: core::ptr::from_ref::<Receiver>(&receiver).cast_mut().cast(),
            log2_throttle_limit: u32_as_usize(bindings::LOG2_EQ_THROTTLE),
            msix_index: vector.index.try_into()?,
        };
        let (mut queue, wrapped) = (core::ptr::null_mut(), vector.wrap());
        // SAFETY: The device is live, the vector is held, and the context is what `deliver` needs.
        // After a failure, mana.ko has waited for any interrupt that could use it.
        to_result(unsafe { bindings::mana_gd_create_mana_eq(device.raw(), &spec, &mut queue) })?;
        drop(wrapped);
        // INVARIANT: Created above.
        Ok(Self {
            queue: NonNull::new(queue).ok_or(EIO)?,
            _receiver: receiver,
            vector,
        })
    }

    /// Returns the id by which commands name the queue.
    pub fn id(&self) -> u32 {
        // SAFETY: The queue is live by the type invariant.
        unsafe { (*self.queue.as_ptr()).id }
    }
}

impl Drop for Eq {
    fn drop(&mut self) {
        let context = self.vector.device.context();
        // SAFETY: `self` owns the queue. This waits for its interrupts, before the receiver goes.
        unsafe { bindings::mana_gd_destroy_queue(context, self.queue.as_ptr()) };
    }
}
