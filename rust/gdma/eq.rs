// SPDX-License-Identifier: GPL-2.0

//! Event queues. mana.ko reads them in its interrupt handler.

use crate::Device;
use core::ptr::NonNull;
use kernel::{
    error::{from_err_ptr, to_result},
    prelude::*,
    sync::Arc,
};
use rdma_bindings as bindings;

/// An entry of an event queue.
#[derive(Clone, Copy)]
pub struct Event {
    /// What has happened.
    pub kind: u8,
    /// The details, which depend on the kind.
    pub words: [u32; 3],
}

/// The receiver of the entries that mana.ko does not handle itself.
pub trait EventHandler: Send + Sync + 'static {
    /// Called in hard interrupt context.
    fn handle(&self, event: &Event);
}

/// A reference to an MSI-X vector, which other queues may share.
///
/// # Invariants
///
/// `self` owns a reference to the interrupt context of `index`.
struct Vector {
    device: Device,
    index: c_int,
}

impl Vector {
    fn get(device: &Device, mut index: c_int) -> Result<Self> {
        // SAFETY: The context is live by the invariant of `Device`, and `index` is writable.
        from_err_ptr(unsafe { bindings::mana_gd_get_gic(device.context(), false, &mut index) })?;
        // INVARIANT: Taken above.
        Ok(Self {
            device: device.clone(),
            index,
        })
    }
}

impl Drop for Vector {
    fn drop(&mut self) {
        // SAFETY: By the type invariant.
        unsafe { bindings::mana_gd_put_gic(self.device.context(), false, self.index) };
    }
}

/// An event queue. Making it takes three commands; dropping it, two and an RCU grace period.
///
/// # Invariants
///
/// `self` owns `queue`, which is on `vector`, and whose callback uses nothing but `_handler`.
pub struct Eq {
    queue: NonNull<bindings::gdma_queue>,
    _handler: Option<Arc<dyn EventHandler>>,
    vector: Vector,
}

// SAFETY: Any thread may destroy the queue.
unsafe impl Send for Eq {}
// SAFETY: A shared reference only reads the id, which never changes.
unsafe impl Sync for Eq {}

impl Eq {
    /// Makes a queue for errors, on the MSI-X vector that the command channel has too.
    pub fn for_errors<H: EventHandler>(device: &Device, handler: Arc<H>) -> Result<Self> {
        /// # Safety
        ///
        /// `context` is a live `H`, and `event` is readable.
        unsafe extern "C" fn callback<H: EventHandler>(
            context: *mut c_void,
            _: *mut bindings::gdma_queue,
            event: *mut bindings::gdma_event,
        ) {
            // SAFETY: By the caller's promise.
            let (handler, event) = unsafe { (&*context.cast::<H>(), *event) };
            handler.handle(&Event {
                kind: event.type_,
                words: event.details,
            });
        }

        let context = core::ptr::from_ref::<H>(&handler).cast_mut().cast();
        // SAFETY: `context` is `handler`, which `callback` expects.
        unsafe { Self::new(device, 0, Some(callback::<H>), context, Some(handler)) }
    }

    /// Makes a queue for the completions of one completion vector.
    pub fn for_completions(device: &Device, vector: u16) -> Result<Self> {
        // SAFETY: The context is live by the invariant of `Device`.
        let usable = unsafe { (*device.context()).num_msix_usable };
        // MSI-X vector 0 comes last, as it is busy with commands.
        let index = (u32::from(vector) + 1).checked_rem(usable).ok_or(ENODEV)?;
        // SAFETY: There is no callback.
        unsafe { Self::new(device, index.try_into()?, None, core::ptr::null_mut(), None) }
    }

    /// # Safety
    ///
    /// `callback` may be called with `context` in an interrupt for as long as `handler` lives.
    unsafe fn new(
        device: &Device,
        msix_index: c_int,
        callback: bindings::gdma_eq_callback,
        context: *mut c_void,
        handler: Option<Arc<dyn EventHandler>>,
    ) -> Result<Self> {
        let vector = Vector::get(device, msix_index)?;
        let mut spec = bindings::gdma_queue_spec {
            type_: bindings::GDMA_EQ,
            queue_size: bindings::EQ_SIZE,
            ..Default::default()
        };
        spec.__bindgen_anon_1.eq = bindings::gdma_queue_spec__bindgen_ty_1__bindgen_ty_1 {
            callback,
            context,
            log2_throttle_limit: bindings::LOG2_EQ_THROTTLE as c_ulong,
            msix_index: vector.index.try_into()?,
        };
        let mut queue = core::ptr::null_mut();
        // SAFETY: The device is live, and the vector is held. After a failure, mana.ko has waited
        // for any call of the callback.
        to_result(unsafe { bindings::mana_gd_create_mana_eq(device.raw(), &spec, &mut queue) })?;
        // INVARIANT: Created above.
        Ok(Self {
            queue: NonNull::new(queue).ok_or(EIO)?,
            _handler: handler,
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
        // SAFETY: `self` owns the queue. This waits for the callback, before its handler goes.
        unsafe {
            bindings::mana_gd_destroy_queue(self.vector.device.context(), self.queue.as_ptr())
        };
    }
}
