// SPDX-License-Identifier: GPL-2.0

//! Doorbell pages. Only the device names them, by an index that is checked against the BAR here.

use crate::{bindings, device::Device, reply::ReplyBuffer};
use core::mem::offset_of;
use kernel::{num::casts::usize_as_u64, page::PAGE_SIZE, prelude::*, sizes::SZ_4K};
use kernel_ext::device::IoPage;

/// Returns where in the BAR page `index` starts, if `len` bytes from there are within it.
fn offset(device: &Device, index: u32, len: usize) -> Result<usize> {
    // SAFETY: By the invariant of `Device`.
    let first = unsafe { (*device.context()).db_page_off };
    // SAFETY: As above.
    let stride = unsafe { (*device.context()).db_page_size };
    // SAFETY: As above.
    let bar = unsafe { (*device.context()).bar0_size };
    let offset = stride.saturating_mul(index.into()).saturating_add(first);
    if offset.saturating_add(usize_as_u64(len)) > bar || offset % 8 != 0 {
        return Err(EPROTO);
    }
    Ok(offset.try_into()?)
}

/// The doorbell page that the device has for the kernel's own queues.
///
/// # Invariants
///
/// `page` is aligned, and maps 4 KiB of the BAR of `_device`.
#[derive(Clone)]
pub struct KernelDoorbell {
    page: *mut c_void,
    index: u32,
    _device: Device,
}

// SAFETY: Any thread may write to a register.
unsafe impl Send for KernelDoorbell {}
// SAFETY: Each write is a single access.
unsafe impl Sync for KernelDoorbell {}

impl KernelDoorbell {
    /// Finds the page of `device`.
    pub fn new(device: &Device) -> Result<Self> {
        // SAFETY: By the invariant of `Device`.
        let index = unsafe { (*device.raw()).doorbell };
        // SAFETY: As above.
        let bar = unsafe { (*device.context()).bar0_va };
        // INVARIANT: mana.ko maps the whole BAR, and the offset is checked.
        Ok(Self {
            page: bar.wrapping_byte_add(offset(device, index, SZ_4K)?),
            index,
            _device: device.clone(),
        })
    }

    /// Returns the index by which commands name the page.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Writes the register at `OFFSET`, after all earlier writes to memory.
    #[inline]
    pub fn ring<const OFFSET: usize>(&self, value: impl Into<u64>) {
        const_assert!(OFFSET < SZ_4K && OFFSET % 8 == 0);
        let (value, register) = (value.into(), self.page.wrapping_byte_add(OFFSET));
        // SAFETY: By the type invariant and the assertion, the register is mapped and aligned.
        unsafe { kernel::bindings::writeq(value, register) };
    }
}

/// A doorbell page for a process. The driver frees it with a command of its own.
///
/// # Invariants
///
/// `index` is what `device` answered to a request for such a page, or `u32::MAX`.
pub struct UserDoorbell {
    index: u32,
    device: Device,
}

impl UserDoorbell {
    /// The code of the command that [`UserDoorbell::allocate`] sends.
    pub const CODE: u32 = bindings::GDMA_ALLOCATE_RESOURCE_RANGE;

    /// Asks the device for a page, as [`Device::send`] would. `header` is that of the reply.
    ///
    /// If the reply has no index, that is `u32::MAX`, which has no [page](UserDoorbell::page).
    pub fn allocate(device: &Device, header: &mut [u8], buffer: &mut ReplyBuffer) -> Result<Self> {
        type Request = bindings::gdma_allocate_resource_range_req;
        let mut reply = [u8::MAX; size_of::<bindings::gdma_allocate_resource_range_resp>()];
        let mut request = Request {
            resource_type: bindings::GDMA_RESOURCE_DOORBELL_PAGE,
            num_resources: 1,
            // A process maps a whole system page, which no other may be in.
            alignment: bindings::MANA_PAGES_PER_PAGE,
            ..Default::default()
        };
        let (len, room) = (size_of::<Request>(), reply.len());
        // SAFETY: The function only writes to the header.
        unsafe { bindings::mana_gd_init_req_hdr(&mut request.hdr, Self::CODE, len, room) };
        // SAFETY: The request is made of integers, with no padding.
        let request: [u8; size_of::<Request>()] = unsafe { core::mem::transmute(request) };
        let at = size_of::<bindings::gdma_resp_hdr>();
        let header = header.get_mut(..at).ok_or(EINVAL)?;
        reply[..at].copy_from_slice(header);
        let sent = device.send(&request, &mut reply, buffer);
        header.copy_from_slice(&reply[..at]);
        let index = sent.map(|()| u32::read_from_bytes(&reply[at..]).ok())?;
        // INVARIANT: The device has overwritten the index, or it is `u32::MAX`.
        Ok(Self {
            index: index.ok_or(EIO)?,
            device: device.clone(),
        })
    }

    /// Returns the index by which commands name the page.
    pub fn index(&self) -> u32 {
        self.index
    }

    /// Returns the permission to map the page. Fails with `EPROTO` unless it starts a system page
    /// that holds nothing of the kernel's.
    pub fn page(&self) -> Result<IoPage<'_>> {
        let (device, context) = (&self.device, self.device.context());
        // SAFETY: By the invariant of `Device`.
        let bar = usize::try_from(unsafe { (*context).bar0_pa })?;
        // SAFETY: As above.
        let mailbox = unsafe { (*context).shm_base }.addr();
        // SAFETY: As above.
        let mailbox = mailbox.wrapping_sub(unsafe { (*context).bar0_va }.addr());
        let start = offset(device, self.index, PAGE_SIZE)?;
        let within = |other| (start..start + PAGE_SIZE).contains(&other);
        let has_doorbell = |at| {
            let other: *const bindings::gdma_dev = context.wrapping_byte_add(at).cast();
            // SAFETY: This is a GDMA device within the context. The others come and go.
            let other = unsafe { other.read_volatile() };
            !other.gdma_context.is_null() && offset(device, other.doorbell, 0).is_ok_and(within)
        };
        let devices = [
            offset_of!(bindings::gdma_context, hwc),
            offset_of!(bindings::gdma_context, mana),
            offset_of!(bindings::gdma_context, mana_ib),
        ];
        let address = bar.checked_add(start).ok_or(EPROTO)?;
        let is_kernels = within(mailbox) || devices.into_iter().any(has_doorbell);
        if self.index == u32::MAX || is_kernels || address % PAGE_SIZE != 0 {
            return Err(EPROTO);
        }
        // SAFETY: By the type invariant the device has this page for a process, and lets it reach
        // only the queues that were made with it.
        Ok(unsafe { IoPage::new(device.function(), address / PAGE_SIZE) })
    }
}
