// SPDX-License-Identifier: GPL-2.0

//! DMA regions, which tell the device where the pages of some memory are.

use super::{
    channel::Channel,
    memory::Memory,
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
