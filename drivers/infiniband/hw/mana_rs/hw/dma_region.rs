// SPDX-License-Identifier: GPL-2.0

//! DMA regions, which tell the device where the pages of some memory are.

use super::{
    channel::Channel,
    memory::{Held, Memory},
    object::{DmaRegions, Object},
    page_list::{device_pages, Messages, Shape},
};
use crate::wire::{
    dma_region::{AddPages, CreateRegion, DestroyRegion},
    Handle, PAGE_SIZE,
};
use kernel::{
    num::casts::{u32_as_usize, usize_as_u64},
    prelude::*,
    sizes::SZ_1M,
    sync::{atomic::Relaxed, Arc},
};
use rdma::umem::UmemBlocks;

/// Memory that the device knows by a handle. One create command can spend it.
pub(crate) struct DmaRegion {
    // The device touches memory only through an object, so this need not hold it.
    object: Object<DestroyRegion>,
    memory: Memory,
    pub(super) handle: Handle,
}

impl DmaRegion {
    pub(super) fn new(channel: &Arc<Channel>, memory: Memory) -> Result<Self> {
        if !matches!(memory, Memory::Kernel(_)) {
            check_budget(channel)?;
        }
        let shape = |offset, page_size| Shape {
            len: memory.size(),
            offset,
            page_size,
        };
        let user = |pages: &UmemBlocks| {
            let shape = shape(pages.offset(), u32_as_usize(pages.page_size()));
            describe(channel, shape, pages.addresses())
        };
        let (object, handle) = match &memory {
            Memory::User(pages) => user(pages),
            Memory::Lent(loan) => user(loan.pages()),
            Memory::Kernel(ring) => {
                let pages = device_pages(ring.size(), |at| ring.at::<u8>(at).dma_address());
                describe(channel, shape(0, PAGE_SIZE), pages)
            }
        }?;
        Ok(Self {
            object,
            memory,
            handle,
        })
    }
}

/// Refuses to pin more for processes once a failing device has cost a sixteenth of the RAM.
fn check_budget(channel: &Channel) -> Result {
    let kept = channel.function.bytes_kept.load(Relaxed);
    if kept <= usize_as_u64(kernel_ext::memory::total() / 16) {
        return Ok(());
    }
    channel.warn(fmt!(
        "{} MiB stay pinned for objects that the device may still have, so no more is pinned. \
         Reload mana_rs to go on, or restart the VM to get them back",
        kept / usize_as_u64(SZ_1M)
    ));
    Err(ENOMEM)
}

/// Sends the page list of a new region.
fn describe(
    channel: &Arc<Channel>,
    shape: Shape,
    pages: impl ExactSizeIterator<Item: Into<Option<u64>>>,
) -> Result<(Object<DestroyRegion>, Handle)> {
    let mut messages = Messages::new(pages, channel.device.max_request())?;
    let first = messages.first(shape)?;
    let (object, region) = Object::create(channel, (), (), || {
        let reply = channel.send_framed::<CreateRegion>(first.bytes, first.status)?;
        match reply.handle.checked()? {
            Handle::NONE => Err(EIO),
            region => Ok((DestroyRegion { region }, region)),
        }
    })?;
    while let Some(message) = messages.next(region)? {
        channel.send_framed::<AddPages>(message.bytes, message.status)?;
    }
    Ok((object, region))
}

impl DmaRegions for DmaRegion {
    type Memory = Memory;

    fn spend(self) -> Memory {
        self.object.disown();
        self.memory
    }
}

impl<R: DmaRegions> DmaRegions for Option<R> {
    type Memory = Option<R::Memory>;

    fn spend(self) -> Self::Memory {
        self.map(R::spend)
    }
}

impl<R: DmaRegions, const N: usize> DmaRegions for [R; N] {
    type Memory = [R::Memory; N];

    fn spend(self) -> Self::Memory {
        self.map(R::spend)
    }
}
