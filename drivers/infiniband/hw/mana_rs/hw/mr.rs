// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows, which the device makes with one command.

use super::{
    dm::Dm,
    dma_region::DmaRegion,
    fast_pages::FastPages,
    memory::{Held, Memory},
    object::{DmaRegions, Object},
    pd::Pd,
};
use crate::wire::{
    memory::{CreateMr, DestroyMr, MrType},
    PAGE_SIZE,
};
use core::ops::Range;
use kernel::{prelude::*, sync::Arc};
use rdma::{
    access::{Access, AccessFlag},
    mr::Keys,
    umem::UmemBlocks,
};

/// What an MR keeps in place.
pub(crate) enum Backing {
    Pages(Memory),
    Fast(FastPages),
    Nothing,
}

impl Held for Backing {
    fn size(&self) -> usize {
        match self {
            Self::Pages(memory) => memory.size(),
            Self::Fast(_) => PAGE_SIZE,
            Self::Nothing => 0,
        }
    }
}

/// The backing of an MR that is yet to be made.
enum Pending {
    DmaRegion(DmaRegion),
    Ready(Backing),
}

impl DmaRegions for Pending {
    type Memory = Backing;

    fn spend(self) -> Backing {
        match self {
            Self::DmaRegion(region) => Backing::Pages(region.spend()),
            Self::Ready(backing) => backing,
        }
    }
}

/// A memory region or window. Each constructor also returns the values of its keys.
pub(crate) struct Mr(Object<DestroyMr, Backing, Parents>);

type Parents = (Arc<Pd>, Option<Arc<Dm>>);

impl Mr {
    /// Makes one that has no memory of its own.
    pub(crate) fn new(pd: &Arc<Pd>, mr_type: MrType) -> Result<(Self, Keys)> {
        Self::create(pd, None, Pending::Ready(Backing::Nothing), mr_type)
    }

    pub(crate) fn for_umem(
        pd: &Arc<Pd>,
        umem: UmemBlocks,
        iova: u64,
        access: Access,
    ) -> Result<(Self, Keys)> {
        let region = DmaRegion::new(pd.channel(), Memory::User(umem))?;
        let mr_type = match access.contains(AccessFlag::ZeroBased) {
            true => MrType::Zbva(region.handle, access),
            false => MrType::Gva(region.handle, iova, access),
        };
        Self::create(pd, None, Pending::DmaRegion(region), mr_type)
    }

    pub(crate) fn for_dm(
        pd: &Arc<Pd>,
        dm: &Arc<Dm>,
        range: Range<u64>,
        access: Access,
    ) -> Result<(Self, Keys)> {
        let mr_type = MrType::Dm(dm.handle, range, access);
        Self::create(pd, Some(dm), Pending::Ready(Backing::Nothing), mr_type)
    }

    pub(crate) fn for_fast_registration(pd: &Arc<Pd>, pages: u32) -> Result<(Self, Keys)> {
        let list = Backing::Fast(FastPages::new(pd.channel().device.function(), pages)?);
        Self::create(pd, None, Pending::Ready(list), MrType::Fast(pages))
    }

    fn create(
        pd: &Arc<Pd>,
        dm: Option<&Arc<Dm>>,
        backing: Pending,
        mr_type: MrType,
    ) -> Result<(Self, Keys)> {
        let (channel, parents) = (pd.channel(), (pd.clone(), dm.cloned()));
        let (object, reply) = Object::create(channel, backing, parents, || {
            let reply = channel.send(&CreateMr::new(pd.handle, &mr_type))?;
            let mr = reply.handle.checked()?;
            Ok((DestroyMr { mr }, reply))
        })?;
        let (lkey, rkey) = (reply.local_key, reply.remote_key);
        // Only the key that this type is sure to have shows whether the reply was whole.
        let is_window = matches!(mr_type, MrType::Window(_));
        if u32::MAX == if is_window { rkey } else { lkey } {
            return Err(EPROTO);
        }
        Ok((Self(object), Keys { lkey, rkey }))
    }

    pub(crate) fn backing(&self) -> &Backing {
        self.0.live().map_or(&Backing::Nothing, |live| live.1)
    }

    /// Fails unless this is a region for fast registration.
    pub(crate) fn fast_pages(&self) -> Result<&FastPages> {
        match self.backing() {
            Backing::Fast(pages) => Ok(pages),
            _ => Err(EINVAL),
        }
    }

    /// Destroys the MR now. If the device refuses, it still works.
    pub(crate) fn destroy(&mut self) -> Result {
        self.0.destroy()
    }
}
