// SPDX-License-Identifier: GPL-2.0

//! DMA regions, which tell the device where the pages of some memory are.

use super::{
    channel::Channel,
    memory::{Held, Memory},
    object::{Object, Regions},
};
use crate::wire::{
    region::{device_pages, AddPages, CreateRegion, DestroyRegion, Messages, Shape},
    Handle, PAGE_SIZE,
};
use kernel::{prelude::*, sync::Arc};
use rdma::umem::UserPages;

/// Memory that the device knows by a handle. One create command can spend it.
pub(crate) struct Region {
    // The device touches memory only through an object, so this need not hold it.
    object: Object<DestroyRegion>,
    memory: Memory,
    pub(super) handle: Handle,
}

impl Region {
    pub(super) fn new(channel: &Arc<Channel>, memory: Memory) -> Result<Self> {
        if !matches!(memory, Memory::Kernel(_)) {
            check_budget(channel)?;
        }
        let shape = |offset, page_size| Shape {
            len: memory.size(),
            offset,
            page_size,
        };
        let user = |pages: &UserPages| {
            let shape = shape(pages.offset(), pages.page_size() as usize);
            describe(channel, shape, pages.addresses())
        };
        let (object, handle) = match &memory {
            Memory::User(pages) => user(pages),
            Memory::Lent(loan) => user(loan.pages()),
            Memory::Kernel(ring) => {
                let pages = device_pages(ring.size(), |at| ring.dma_address(at));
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
    let (function, budget) = (&channel.function, kernel_ext::memory::total() as u64 / 16);
    let kept = function.bytes_kept.get();
    if kept <= budget {
        return Ok(());
    }
    if function.failure_log.allows(c"mana_rs: refused pins") {
        dev_warn!(
            channel.device,
            "{} MiB stay pinned for objects that the device may still have, so no more is pinned. \
             Reload mana_rs to go on, or restart the VM to get them back\n",
            kept >> 20
        );
    }
    Err(ENOMEM)
}

/// Sends the page list of a new region.
fn describe(
    channel: &Arc<Channel>,
    shape: Shape,
    pages: impl ExactSizeIterator<Item = u64>,
) -> Result<(Object<DestroyRegion>, Handle)> {
    let mut messages = Messages::new(pages, channel.device.max_request())?;
    let first = messages.first(shape)?;
    let (object, region) = Object::create(channel, (), (), || {
        let reply = channel.exchange::<CreateRegion>(first.bytes, first.status)?;
        match reply.handle.checked()? {
            Handle::NONE => Err(EIO),
            region => Ok((DestroyRegion { region }, region)),
        }
    })?;
    while let Some(message) = messages.next(region)? {
        channel.exchange::<AddPages>(message.bytes, message.status)?;
    }
    Ok((object, region))
}

impl Regions for Region {
    type Memory = Memory;

    fn spend(self) -> Memory {
        self.object.disown();
        self.memory
    }
}

impl<R: Regions> Regions for Option<R> {
    type Memory = Option<R::Memory>;

    fn spend(self) -> Self::Memory {
        self.map(R::spend)
    }
}

impl<R: Regions, const N: usize> Regions for [R; N] {
    type Memory = [R::Memory; N];

    fn spend(self) -> Self::Memory {
        self.map(R::spend)
    }
}
