// SPDX-License-Identifier: GPL-2.0

//! Memory that the device can reach, and the DMA regions that tell it where that is.

use super::{
    channel::Channel,
    object::{Held, Object, Regions},
};
use crate::wire::{
    region::{device_pages, AddPages, CreateRegion, DestroyRegion, Messages, Shape},
    Handle, PAGE_SIZE,
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Release},
        Arc, ArcBorrow,
    },
};
use kernel_ext::dma::Ring;
use rdma::umem::UserPages;

/// Memory that stays in place for as long as this value lives.
pub(crate) enum Memory {
    User(UserPages),
    Lent(Loan),
    Kernel(Arc<Ring>),
}

impl Held for Memory {
    fn is_host_memory(&self) -> bool {
        true
    }
}

/// A process's ring that serves one device object at a time, and can outlive it.
pub(crate) struct Lendable {
    pages: UserPages,
    lent: AtomicFlag,
}

impl Lendable {
    pub(crate) fn new(pages: UserPages) -> Result<Arc<Self>> {
        Ok(Arc::new(
            Self {
                pages,
                lent: AtomicFlag::new(false),
            },
            GFP_KERNEL,
        )?)
    }

    /// Fails with `EBUSY` while the last loan lasts.
    pub(crate) fn lend(self: ArcBorrow<'_, Self>) -> Result<Memory> {
        if self.lent.xchg(true, Acquire) {
            return Err(EBUSY);
        }
        Ok(Memory::Lent(Loan(self.into())))
    }
}

pub(crate) struct Loan(Arc<Lendable>);

impl Drop for Loan {
    fn drop(&mut self) {
        self.0.lent.store(false, Release);
    }
}

/// Memory that the device knows by a handle. One create command can spend it.
pub(crate) struct Region {
    // The device touches memory only through an object, so this need not hold it.
    object: Object<DestroyRegion>,
    memory: Memory,
    pub(super) handle: Handle,
    pub(super) len: usize,
}

impl Region {
    pub(super) fn new(channel: &Arc<Channel>, memory: Memory) -> Result<Self> {
        let user = |pages: &UserPages| {
            let (len, offset, page_size) =
                (pages.size(), pages.offset(), pages.page_size() as usize);
            describe(
                channel,
                Shape {
                    len,
                    offset,
                    page_size,
                },
                pages.addresses(),
            )
        };
        let (object, handle, len) = match &memory {
            Memory::User(pages) => user(pages),
            Memory::Lent(loan) => user(&loan.0.pages),
            Memory::Kernel(ring) => {
                let shape = Shape {
                    len: ring.size(),
                    offset: 0,
                    page_size: PAGE_SIZE,
                };
                describe(
                    channel,
                    shape,
                    device_pages(shape.len, |at| ring.dma_address(at)),
                )
            }
        }?;
        Ok(Self {
            object,
            memory,
            handle,
            len,
        })
    }
}

/// Sends the page list of a new region.
fn describe(
    channel: &Arc<Channel>,
    shape: Shape,
    pages: impl ExactSizeIterator<Item = u64>,
) -> Result<(Object<DestroyRegion>, Handle, usize)> {
    let mut messages = Messages::new(pages, channel.device.max_request())?;
    let first = messages.first(shape)?;
    let (object, region) = Object::create(channel, (), (), |()| {
        match channel
            .exchange::<CreateRegion>(first.bytes, first.status)?
            .handle
            .checked()?
        {
            Handle::NONE => Err(EIO),
            region => Ok((DestroyRegion { region }, region)),
        }
    })?;
    while let Some(message) = messages.next(region)? {
        channel.exchange::<AddPages>(message.bytes, message.status)?;
    }
    Ok((object, region, shape.len))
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
