// SPDX-License-Identifier: GPL-2.0

//! Memory regions, memory windows and device memory.

use super::pd::Pd;
use crate::{
    device::Mana,
    hw::{
        self,
        fast_pages::FastPages,
        key::{Backing, Key},
        memory::Memory,
    },
    wire::memory::KeyTarget,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    details::Details,
    mr::{Access, Keys, MwType, Source},
};

pub(crate) struct Mr(Key);

impl Mr {
    /// Fails unless this is a region for fast registration.
    pub(crate) fn fast_pages(&self) -> Result<&FastPages> {
        match self.0.backing() {
            Backing::Fast(pages) => Ok(pages),
            _ => Err(EINVAL),
        }
    }
}

impl rdma::mr::Mr<Mana> for Mr {
    fn register(
        device: &Mana,
        Pd(pd): &Pd,
        source: Source<'_, Mana>,
        access: Access,
    ) -> Result<(Self, Keys)> {
        let caps = &device.caps;
        let (key, keys) = match source {
            Source::User { memory, iova } => {
                let pages = memory.into_pages(caps.attributes.page_size_cap, iova)?;
                Key::for_pages(pd, pages, iova, access)
            }
            // The device gives a key for all memory no remote rights.
            Source::Dma if !Access::LOCAL_WRITE.contains(access) => Err(EINVAL),
            Source::Dma => Key::new(pd, KeyTarget::Dma),
            Source::DeviceMemory { len: 0, .. } => Err(EINVAL),
            Source::DeviceMemory { dm, offset, len } => Key::for_dm(pd, &dm.0, offset, len, access),
            Source::FastRegistration { .. } if !caps.has_kernel_rc() => Err(EOPNOTSUPP),
            Source::FastRegistration { pages } => Key::for_fast_registration(pd, pages),
        }?;
        Ok((Self(key), keys))
    }

    fn clear_pages(&self) -> Result {
        self.fast_pages().map(FastPages::clear)
    }

    fn add_page(&self, address: u64) -> Result {
        self.fast_pages()?.push(address)
    }

    fn revoke(&mut self) -> Result {
        self.0.revoke()
    }

    fn describe(&self, details: &mut Details) -> Result {
        match self.0.backing() {
            Backing::Pages(Memory::User(pages)) => details.add(c"page_size", pages.page_size()),
            _ => Ok(()),
        }
    }
}

pub(crate) struct Mw {
    _key: Key,
}

impl rdma::mr::Mw<Mana> for Mw {
    fn alloc(device: &Mana, Pd(pd): &Pd, kind: MwType) -> Result<(Self, u32)> {
        device.roce()?;
        let (key, keys) = Key::new(pd, KeyTarget::Window(kind))?;
        Ok((Self { _key: key }, keys.remote))
    }
}

pub(crate) struct Dm(Arc<hw::dm::Dm>);

impl rdma::mr::Dm<Mana> for Dm {
    fn alloc(device: &Mana, len: u32, log_alignment: u32) -> Result<Self> {
        device.roce()?;
        hw::dm::Dm::new(&device.channel, len, log_alignment).map(Self)
    }
}
