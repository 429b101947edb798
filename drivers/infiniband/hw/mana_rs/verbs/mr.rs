// SPDX-License-Identifier: GPL-2.0

//! Memory regions, memory windows and device memory.

use super::pd::Pd;
use crate::{
    datapath::fast_pages::FastPages,
    device::Mana,
    hw::{self, memory::Key},
    wire::memory::KeyTarget,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    details::Details,
    mr::{Access, Keys, MwType, Source},
};

pub(crate) struct Mr {
    key: Key,
    backing: Backing,
}

enum Backing {
    Pages { size: u32 },
    Fast(KBox<FastPages>),
    Other,
}

impl Mr {
    /// Fails unless this is a region for fast registration.
    pub(crate) fn fast_pages(&self) -> Result<&FastPages> {
        match &self.backing {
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
    ) -> Result<Self> {
        let (key, backing) = match source {
            Source::User { memory, iova } => {
                let pages = memory.into_pages(device.caps.attributes.page_size_cap, iova)?;
                let size = pages.page_size().try_into()?;
                (
                    Key::for_pages(pd, pages, iova, access)?,
                    Backing::Pages { size },
                )
            }
            // The device gives a key for all memory no remote rights.
            Source::Dma if !Access::LOCAL_WRITE.contains(access) => return Err(EINVAL),
            Source::Dma => (Key::new(pd, KeyTarget::Dma)?, Backing::Other),
            Source::DeviceMemory { len: 0, .. } => return Err(EINVAL),
            Source::DeviceMemory { dm, offset, len } => {
                (Key::for_dm(pd, &dm.0, offset, len, access)?, Backing::Other)
            }
            Source::FastRegistration { .. } if !device.caps.has_kernel_rc() => {
                return Err(EOPNOTSUPP)
            }
            Source::FastRegistration { pages } => {
                let list = FastPages::new(device.channel.device.function(), pages)?;
                (
                    Key::new(pd, KeyTarget::FastRegistration { pages })?,
                    Backing::Fast(list),
                )
            }
        };
        Ok(Self { key, backing })
    }

    fn keys(&self) -> Keys {
        self.key.keys
    }

    fn set_page(&self, index: u32, address: u64) -> Result {
        self.fast_pages()?.set(index, address)
    }

    fn revoke(&mut self) -> Result {
        self.key.revoke()
    }

    fn describe(&self, details: &mut Details) -> Result {
        match self.backing {
            Backing::Pages { size } => details.add(c"page_size", size),
            _ => Ok(()),
        }
    }
}

pub(crate) struct Mw(Key);

impl rdma::mr::Mw<Mana> for Mw {
    fn alloc(device: &Mana, Pd(pd): &Pd, kind: MwType) -> Result<Self> {
        device.roce()?;
        Key::new(pd, KeyTarget::Window(kind)).map(Self)
    }

    fn rkey(&self) -> u32 {
        self.0.keys.remote
    }
}

pub(crate) struct Dm(Arc<hw::memory::Dm>);

impl rdma::mr::Dm<Mana> for Dm {
    fn alloc(device: &Mana, len: u32, log_alignment: u32) -> Result<Self> {
        device.roce()?;
        hw::memory::Dm::new(&device.channel, len, log_alignment).map(Self)
    }
}
