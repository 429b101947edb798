// SPDX-License-Identifier: GPL-2.0

//! Doorbell pages. The device names them by an index, which is checked against the BAR here.

use crate::Device;
use kernel::{page::PAGE_SIZE, prelude::*, sizes::SZ_4K};
use rdma::context::IoPage;

impl Device {
    /// Returns where in the BAR page `index` starts, if `len` bytes from there are within it.
    fn doorbell_offset(&self, index: u32, len: usize) -> Result<usize> {
        let context = self.context();
        // SAFETY: The context is live by the invariant of `Device`.
        let (first, stride, bar) = unsafe {
            (
                (*context).db_page_off,
                (*context).db_page_size,
                (*context).bar0_size,
            )
        };
        let offset = stride
            .checked_mul(index.into())
            .and_then(|n| n.checked_add(first));
        match offset {
            Some(offset) if offset.saturating_add(len as u64) <= bar && offset % 8 == 0 => {
                Ok(offset.try_into()?)
            }
            _ => Err(EPROTO),
        }
    }
}

/// The doorbell page that the device has for the kernel's own queues.
///
/// # Invariants
///
/// `page` is aligned, and maps 4 KiB of the BAR of `_device`.
#[derive(Clone)]
pub struct Doorbell {
    page: *mut c_void,
    index: u32,
    _device: Device,
}

// SAFETY: Any thread may write to a register.
unsafe impl Send for Doorbell {}
// SAFETY: Each write is a single access.
unsafe impl Sync for Doorbell {}

impl Doorbell {
    /// Finds the page of `device`.
    pub fn new(device: &Device) -> Result<Self> {
        // SAFETY: By the invariant of `Device`.
        let (index, bar) = unsafe { ((*device.raw()).doorbell, (*device.context()).bar0_va) };
        // INVARIANT: mana.ko maps the whole BAR, and the offset is checked.
        Ok(Self {
            page: bar.wrapping_byte_add(device.doorbell_offset(index, SZ_4K)?),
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
    pub fn ring<const OFFSET: usize>(&self, value: u64) {
        const { assert!(OFFSET < SZ_4K && OFFSET % 8 == 0) };
        // SAFETY: By the type invariant and the assertion, the register is mapped and aligned.
        unsafe { kernel::bindings::writeq(value, self.page.byte_add(OFFSET)) };
    }
}

/// A doorbell page that a process may map.
///
/// # Invariants
///
/// `frame` is within the doorbells of `_device`, and has none of the kernel's.
pub struct UserDoorbell {
    frame: usize,
    _device: Device,
}

impl UserDoorbell {
    /// Checks page `index`, which the device has allocated. Fails with `EPROTO` unless it starts a
    /// system page that holds nothing of the kernel's. That it is no other process's page is for
    /// the device to ensure.
    pub fn new(device: &Device, index: u32) -> Result<Self> {
        let context = device.context();
        // SAFETY: The context is live by the invariant of `Device`.
        let (bar, channel, kernel_pages) = unsafe {
            (
                (*context).bar0_pa,
                (*context)
                    .shm_base
                    .addr()
                    .wrapping_sub((*context).bar0_va.addr()),
                [
                    (*context).hwc.doorbell,
                    (*context).mana.doorbell,
                    match (*context).mana_ib.gdma_context.is_null() {
                        true => u32::MAX,
                        false => (*context).mana_ib.doorbell,
                    },
                ],
            )
        };
        let offset = device.doorbell_offset(index, PAGE_SIZE)?;
        let address = usize::try_from(bar)?.checked_add(offset).ok_or(EPROTO)?;
        let within = |other| (offset..offset + PAGE_SIZE).contains(&other);
        let has_doorbell = |page| device.doorbell_offset(page, 0).is_ok_and(within);
        let shared = within(channel) || kernel_pages.into_iter().any(has_doorbell);
        if shared || address % PAGE_SIZE != 0 {
            return Err(EPROTO);
        }
        // INVARIANT: Checked above.
        Ok(Self {
            frame: address / PAGE_SIZE,
            _device: device.clone(),
        })
    }

    /// Returns the permission to map the page.
    pub fn page(&self) -> IoPage<'_> {
        // SAFETY: By the type invariant. The device lets a doorbell page reach only the queues that
        // were made with it.
        unsafe { IoPage::new(self.frame) }
    }
}
