// SPDX-License-Identifier: GPL-2.0

//! A bound GDMA device, and its command channel.

use crate::{bindings, function, reply::ReplyBuffer};
use kernel::{
    auxiliary, container_of,
    device::Bound,
    devres,
    error::to_result,
    num::casts::u32_as_usize,
    prelude::*,
    sync::{
        atomic::{Atomic, AtomicFlag, Relaxed},
        Arc,
    },
    time::Msecs,
};
use kernel_ext::device::{Binding, BoundDevice};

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
/// The device stays bound while there is one: a failed probe and an unbind wait for the last to go.
///
/// # Invariants
///
/// The auxiliary device is bound. So `raw`, `context`, `channel`, the BAR and the Ethernet ports
/// are live. mana.ko set up what this crate reads of them before it added the device, and changes
/// only the fields that are read as volatile or atomic. Its table of CQs has `cq_slots` slots.
#[derive(Clone)]
pub struct Device(Arc<Inner>);

struct Inner {
    raw: *mut bindings::gdma_dev,
    context: *mut bindings::gdma_context,
    channel: *mut bindings::hw_channel_context,
    cq_slots: u32,
    was_late: Arc<AtomicFlag>,
    function: BoundDevice,
    auxiliary: BoundDevice,
}

// SAFETY: mana.ko's functions may be called by any thread.
unsafe impl Send for Inner {}
// SAFETY: Those functions do their own locking.
unsafe impl Sync for Inner {}

/// The low half of a device's id is its type.
const TYPE_BITS: u32 = 0xffff;

impl Device {
    /// Takes up `auxiliary`, or fails with `ENODEV` if mana.ko has not made it.
    ///
    /// Also returns the driver's data for the PCI function. `make` is called for the first of its
    /// devices, and the result is dropped with the last, while the function is still bound.
    pub fn new<T: Clone + Send + Sync + 'static>(
        auxiliary: &auxiliary::Device<Bound>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<(Self, T)> {
        let bound: &kernel::device::Device<Bound> = auxiliary.as_ref();
        // CAST: `auxiliary::Device` is a transparent wrapper of the C structure.
        let raw: *mut kernel::bindings::auxiliary_device =
            core::ptr::from_ref(auxiliary).cast_mut().cast();
        // SAFETY: The device is live, and this field is set before it is added.
        let is_from_c = unsafe { (*raw).registration_data_rust }.is_null();
        // C code puts the name of its module first. Safe code can choose any name.
        if !is_from_c || !bound.name().to_bytes().starts_with(b"mana.") {
            return Err(ENODEV);
        }
        #[expect(clippy::multiple_unsafe_ops_per_block, reason = "the macro has two")]
        // SAFETY: mana.ko embeds each of its auxiliary devices in a `mana_adev`.
        let raw = unsafe { container_of!(raw, bindings::mana_adev, adev) };
        // SAFETY: That is live, and its GDMA device is set before it is added.
        let raw = unsafe { (*raw).mdev };
        // SAFETY: The GDMA device is live while the auxiliary device is bound.
        let context = unsafe { (*raw).gdma_context };
        // SAFETY: So is its context.
        let channel = unsafe { (*context).hwc.driver_data }.cast();
        // SAFETY: As above.
        let cq_slots = unsafe { &raw const (*context).max_num_cqs };
        // SAFETY: As above. An event can change this, but mana.ko never resizes its table.
        let cq_slots = unsafe { cq_slots.read_volatile() };

        // SAFETY: The entry is dropped here or by devres, so before the auxiliary device is unbound.
        // Its parent is bound until then.
        let entry = unsafe { function::Entry::new(auxiliary.parent(), make) }?;
        // SAFETY: So is the binding.
        let held = Arc::new((unsafe { Binding::new(bound) }?, entry), GFP_KERNEL)?;
        devres::register(bound, held.clone(), GFP_KERNEL)?;
        let (binding, function::Entry(function)) = &*held;
        let data = function.data.downcast_ref().cloned().ok_or(EINVAL)?;
        // INVARIANT: Checked and read above.
        let inner = Inner {
            raw,
            context,
            channel,
            cq_slots,
            was_late: function.was_late.clone(),
            function: function.pci.proof().clone(),
            auxiliary: binding.proof().clone(),
        };
        Ok((Self(Arc::new(inner, GFP_KERNEL)?), data))
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut bindings::gdma_dev {
        self.0.raw
    }

    #[inline]
    pub(crate) fn context(&self) -> *mut bindings::gdma_context {
        self.0.context
    }

    /// Returns the id by which commands address the device: its type, then its instance.
    #[inline]
    pub fn id(&self) -> u32 {
        // SAFETY: By the type invariant.
        bits(unsafe { (*self.raw()).dev_id })
    }

    /// Returns the [`Device::id`] of the function's Ethernet device, which outlasts both.
    pub fn ethernet_id(&self) -> u32 {
        // SAFETY: By the type invariant.
        bits(unsafe { (*self.context()).mana.dev_id })
    }

    /// Returns the device's type.
    pub fn type_id(&self) -> u32 {
        self.id() & TYPE_BITS
    }

    /// Tells which device of the function this is.
    pub fn kind(&self) -> Kind {
        match self.type_id() {
            bindings::GDMA_DEVICE_MANA_IB => Kind::Rdma,
            _ => Kind::Ethernet,
        }
    }

    /// Returns the PCI function, which does the DMA. It counts as bound while either device is.
    pub fn function(&self) -> &BoundDevice {
        &self.0.function
    }

    /// Returns how many interrupts for completions the function has.
    pub fn completion_vectors(&self) -> u16 {
        // SAFETY: By the type invariant.
        u16::try_from(unsafe { (*self.context()).max_num_queues }).unwrap_or(u16::MAX)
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
        u32_as_usize(unsafe { (*self.0.channel).max_req_msg_size })
    }

    fn timeout_field(&self) -> &Atomic<Msecs> {
        // SAFETY: By the type invariant.
        let field = unsafe { &raw mut (*self.0.channel).hwc_timeout };
        // SAFETY: The field lives as long as `self`, and mana.ko accesses it as a whole word.
        unsafe { Atomic::from_ptr(field) }
    }

    /// Returns how long mana.ko waits for a reply, unless it has given up waiting: it cuts that to
    /// 1 ms after anyone's time-out, and to nothing when it starts to reset the function.
    pub fn timeout(&self) -> Option<Msecs> {
        Some(self.timeout_field().load(Relaxed)).filter(|&timeout| timeout > 1)
    }

    /// Sets that time. Fails with `ENODEV` if mana.ko is resetting the function.
    pub fn set_timeout(&self, timeout: Msecs) -> Result {
        self.0.was_late.store(true, Relaxed);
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
        // SAFETY: By the type invariant.
        let turn = unsafe { &raw mut (*self.0.channel).sema };
        // SAFETY: By the type invariant. The channel has the context of one caller.
        let caller = unsafe { (*self.0.channel).caller_ctx };
        // SAFETY: That is live as long as the channel.
        let replied = unsafe { &raw mut (*caller).comp_event };
        // SAFETY: The semaphore is live.
        unsafe { bindings::down(turn) };
        // SAFETY: Nobody waits on the completion without the semaphore.
        unsafe { bindings::reinit_completion(replied) };
        // SAFETY: It was taken above.
        unsafe { bindings::up(turn) };
    }

    /// Returns the slot of CQ `id` in mana.ko's table, unless it has none or is the channel's.
    pub(crate) fn cq_slot(&self, id: u32) -> Option<&Atomic<*mut bindings::gdma_queue>> {
        // SAFETY: By the type invariant.
        let cq = unsafe { (*self.0.channel).cq };
        // SAFETY: The channel's CQ is live as long as the channel.
        let cq = unsafe { (*cq).gdma_cq };
        // SAFETY: So is its queue.
        if id >= self.0.cq_slots || id == unsafe { (*cq).id } {
            return None;
        }
        // SAFETY: By the type invariant.
        let slot = unsafe { (*self.context()).cq_table }.wrapping_add(u32_as_usize(id));
        // SAFETY: The slot is within the table, and mana.ko accesses it as a whole word.
        Some(unsafe { Atomic::from_ptr(slot) })
    }

    /// Sends a request and waits for the reply, which may be shorter than its buffer.
    ///
    /// If the device reports a failure, `reply` has its header.
    #[inline]
    pub fn send(&self, request: &[u8], reply: &mut [u8], buffer: &mut ReplyBuffer) -> Result {
        let (len, room) = (request.len().try_into()?, reply.len().try_into()?);
        let (context, request) = (self.context(), request.as_ptr().cast());
        let send = |bytes| {
            // SAFETY: By the type invariant. `request` is only read during the call, and `bytes` stays
            // valid for `room` bytes until the call returns, which is all that mana.ko asks. As it can
            // write later all the same, `bytes` is kept for good after a time-out.
            unsafe { bindings::mana_gd_send_request(context, len, request, room, bytes) }
        };
        let result = buffer.lend(reply, send).and_then(to_result);
        let was_late = self.timeout().is_none() || self.0.was_late.load(Relaxed);
        buffer.at_risk |= was_late || result == Err(ETIMEDOUT);
        result
    }
}

fn bits(id: bindings::gdma_dev_id) -> u32 {
    // SAFETY: Both members of the union are plain bits.
    unsafe { id.__bindgen_anon_1.as_uint32 }
}

/// The auxiliary device, which names the driver in log messages.
impl AsRef<kernel::device::Device> for Device {
    #[inline]
    fn as_ref(&self) -> &kernel::device::Device {
        &self.0.auxiliary
    }
}
