// SPDX-License-Identifier: GPL-2.0

//! A bound GDMA device, and its command channel.

use crate::ReplyBuffer;
use kernel::{
    container_of,
    device::Bound,
    error::to_result,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Completion,
    },
    time::Msecs,
};
use kernel_ext::BoundDevice;
use rdma_bindings as bindings;

/// Which of a function's two devices this is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `mana.eth`, for raw packet queues on the Ethernet ports.
    Ethernet,
    /// `mana.rdma`, for RoCE.
    Rdma,
}

/// A counted reference to a GDMA device that mana.ko has registered.
///
/// The device stays bound while there is one: unbinding waits for the last to go.
///
/// # Invariants
///
/// The auxiliary device is bound. So its `gdma_dev`, the `gdma_context`, the command channel, the
/// BAR and the Ethernet ports are live, and the fields that this crate reads do not change.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    auxiliary: *mut bindings::mana_adev,
    released: Arc<Completion>,
}

// SAFETY: mana.ko's functions may be called by any thread.
unsafe impl Send for Inner {}
// SAFETY: Those functions do their own locking.
unsafe impl Sync for Inner {}

impl Drop for Inner {
    fn drop(&mut self) {
        self.released.complete_all();
    }
}

/// Dropping this waits until a [`Device`] has no references.
pub(crate) struct Unbind(Arc<Completion>);

impl Drop for Unbind {
    fn drop(&mut self) {
        self.0.wait_for_completion();
    }
}

impl Device {
    /// # Safety
    ///
    /// `auxiliary` is a device of mana.ko, and stays bound until the [`Unbind`] has been dropped.
    pub(crate) unsafe fn new(
        auxiliary: *mut kernel::bindings::auxiliary_device,
    ) -> Result<(Self, Unbind)> {
        let released = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        // SAFETY: mana.ko embeds each of its auxiliary devices in a `mana_adev`.
        let auxiliary = unsafe { container_of!(auxiliary, bindings::mana_adev, adev) };
        let awaited = released.clone();
        let inner = Inner {
            auxiliary,
            released,
        };
        // INVARIANT: By the caller's promise.
        Ok((Self(Arc::new(inner, GFP_KERNEL)?), Unbind(awaited)))
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut bindings::gdma_dev {
        // SAFETY: By the type invariant.
        unsafe { (*self.0.auxiliary).mdev }
    }

    #[inline]
    pub(crate) fn context(&self) -> *mut bindings::gdma_context {
        // SAFETY: By the type invariant.
        unsafe { (*self.raw()).gdma_context }
    }

    #[inline]
    fn channel(&self) -> *mut bindings::hw_channel_context {
        // SAFETY: By the type invariant.
        unsafe { (*self.context()).hwc.driver_data.cast() }
    }

    /// Returns the id by which commands address the device: its type, then its instance.
    #[inline]
    pub fn id(&self) -> u32 {
        // SAFETY: By the type invariant. Both members of the union are plain bits.
        unsafe { (*self.raw()).dev_id.__bindgen_anon_1.as_uint32 }
    }

    /// Returns the [`Device::id`] of the function's Ethernet device, which outlasts both.
    pub fn ethernet_id(&self) -> u32 {
        // SAFETY: As in `id`.
        unsafe { (*self.context()).mana.dev_id.__bindgen_anon_1.as_uint32 }
    }

    /// Returns the device's type, which is the low half of its id.
    pub fn type_id(&self) -> u32 {
        self.id() & 0xffff
    }

    /// Tells which device of the function this is.
    pub fn kind(&self) -> Kind {
        match self.type_id() {
            bindings::GDMA_DEVICE_MANA_IB => Kind::Rdma,
            _ => Kind::Ethernet,
        }
    }

    /// Returns the PCI function, which does the DMA.
    pub fn function(&self) -> &kernel::device::Device<Bound> {
        // SAFETY: By the type invariant. The parent of a bound auxiliary device is bound.
        unsafe { kernel::device::Device::from_raw((*self.context()).dev) }
    }

    /// Returns how many interrupts for completions the function has.
    pub fn completion_vectors(&self) -> u16 {
        // SAFETY: By the type invariant.
        unsafe { (*self.context()).max_num_queues }
            .try_into()
            .unwrap_or(u16::MAX)
    }

    /// Tells whether DMA regions may have pages of 4 MiB, 1 GiB and 2 GiB.
    pub fn has_large_pages(&self) -> bool {
        // SAFETY: By the type invariant.
        let flags = unsafe { (*self.context()).pf_cap_flags1 };
        flags & bindings::GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB != 0
    }

    /// Returns the size of the longest request.
    #[inline]
    pub fn max_request(&self) -> usize {
        // SAFETY: By the type invariant.
        unsafe { (*self.channel()).max_req_msg_size as usize }
    }

    fn timeout_field(&self) -> &Atomic<Msecs> {
        // SAFETY: By the type invariant. mana.ko accesses the field as a whole word.
        unsafe { Atomic::from_ptr(&raw mut (*self.channel()).hwc_timeout) }
    }

    /// Returns how long mana.ko waits for a reply, unless it has given up waiting: it cuts that to
    /// 1 ms after anyone's time-out, and to nothing when it starts to reset the function.
    pub fn timeout(&self) -> Option<Msecs> {
        Some(self.timeout_field().load(Relaxed)).filter(|&timeout| timeout > 1)
    }

    /// Sets that time. Fails with `ENODEV` if mana.ko is resetting the function.
    pub fn set_timeout(&self, timeout: Msecs) -> Result {
        let mut old = 1;
        while old != 0 {
            match self.timeout_field().cmpxchg(old, timeout, Relaxed) {
                Ok(_) => return Ok(()),
                Err(found) => old = found,
            }
        }
        Err(ENODEV)
    }

    /// Forgets the wake-up of a reply that was one too many. Each later caller would otherwise
    /// return before its own reply.
    pub fn forget_replies(&self) {
        let channel = self.channel();
        // SAFETY: By the type invariant the channel is set up, with one caller's context. Nobody
        // waits on that without the semaphore.
        unsafe {
            bindings::down(&raw mut (*channel).sema);
            bindings::reinit_completion(&raw mut (*(*channel).caller_ctx).comp_event);
            bindings::up(&raw mut (*channel).sema);
        }
    }

    /// Returns the id of the command channel's own CQ.
    #[inline]
    pub(crate) fn channel_cq(&self) -> u32 {
        // SAFETY: By the type invariant the channel is set up.
        unsafe { (*(*(*self.channel()).cq).gdma_cq).id }
    }

    /// Sends a request and waits for the reply, which may be shorter than its buffer.
    ///
    /// If the device reports a failure, `reply` has its header.
    #[inline]
    pub fn send(&self, request: &[u8], reply: &mut [u8], buffer: &mut ReplyBuffer) -> Result {
        let (request_len, reply_len) = (request.len().try_into()?, reply.len().try_into()?);
        // SAFETY: By the type invariant. `request` is only read during the call, and `bytes` stays
        // valid for `reply_len` bytes until the call returns, which is all that mana.ko asks. As it
        // can write later all the same, `bytes` is kept for good after a time-out.
        let result = buffer.lend(reply, |bytes| unsafe {
            let request = request.as_ptr().cast();
            to_result(bindings::mana_gd_send_request(
                self.context(),
                request_len,
                request,
                reply_len,
                bytes,
            ))
        });
        buffer.at_risk |= result == Err(ETIMEDOUT) || self.timeout().is_none();
        result
    }
}

// SAFETY: The parent of a bound auxiliary device is bound, and this always returns the same one.
unsafe impl BoundDevice for Device {
    fn bound(&self) -> &kernel::device::Device<Bound> {
        self.function()
    }
}

/// The auxiliary device, which names the driver in log messages.
impl AsRef<kernel::device::Device> for Device {
    #[inline]
    fn as_ref(&self) -> &kernel::device::Device {
        // SAFETY: By the type invariant.
        unsafe { kernel::device::Device::from_raw(&raw mut (*self.0.auxiliary).adev.dev) }
    }
}
