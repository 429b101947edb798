// SPDX-License-Identifier: GPL-2.0

//! The keys of memory regions and windows.

use super::{
    dm::Dm,
    fast_pages::FastPages,
    memory::{Held, Memory},
    object::{Object, Regions},
    pd::Pd,
    region::Region,
};
use crate::wire::{
    memory::{CreateMr, DestroyMr, KeyTarget},
    PAGE_SIZE,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    mr::{Access, Keys},
    umem::UserPages,
};

/// What a key keeps in place.
pub(crate) enum Backing {
    Pages(Memory),
    Fast(KBox<FastPages>),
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

/// The backing of a key that is yet to be made.
enum Pending {
    Region(Region),
    Ready(Backing),
}

impl Regions for Pending {
    type Memory = Backing;

    fn spend(self) -> Backing {
        match self {
            Self::Region(region) => Backing::Pages(region.spend()),
            Self::Ready(backing) => backing,
        }
    }
}

/// A memory region or window. Each constructor also returns the values of its keys.
pub(crate) struct Key(Object<DestroyMr, Backing, Parents>);

type Parents = (Arc<Pd>, Option<Arc<Dm>>);

impl Key {
    /// Makes a key that has no memory of its own.
    pub(crate) fn new(pd: &Arc<Pd>, target: KeyTarget) -> Result<(Self, Keys)> {
        Self::create(pd, None, Pending::Ready(Backing::Nothing), target)
    }

    pub(crate) fn for_pages(
        pd: &Arc<Pd>,
        pages: UserPages,
        iova: u64,
        access: Access,
    ) -> Result<(Self, Keys)> {
        let memory = Region::new(pd.channel(), Memory::User(pages))?;
        let region = memory.handle;
        let target = if access.contains(Access::ZERO_BASED) {
            KeyTarget::ZeroBased { region, access }
        } else {
            KeyTarget::Virtual {
                region,
                iova,
                access,
            }
        };
        Self::create(pd, None, Pending::Region(memory), target)
    }

    pub(crate) fn for_dm(
        pd: &Arc<Pd>,
        dm: &Arc<Dm>,
        offset: u64,
        len: u64,
        access: Access,
    ) -> Result<(Self, Keys)> {
        let target = KeyTarget::DeviceMemory {
            dm: dm.handle,
            offset,
            len,
            access,
        };
        Self::create(pd, Some(dm), Pending::Ready(Backing::Nothing), target)
    }

    pub(crate) fn for_fast_registration(pd: &Arc<Pd>, pages: u32) -> Result<(Self, Keys)> {
        let list = FastPages::new(pd.channel().device.function(), pages)?;
        Self::create(
            pd,
            None,
            Pending::Ready(Backing::Fast(list)),
            KeyTarget::FastRegistration { pages },
        )
    }

    fn create(
        pd: &Arc<Pd>,
        dm: Option<&Arc<Dm>>,
        backing: Pending,
        target: KeyTarget,
    ) -> Result<(Self, Keys)> {
        let channel = pd.channel();
        let parents = (pd.clone(), dm.cloned());
        let (object, reply) = Object::create(channel, backing, parents, || {
            let reply = channel.send(&CreateMr::new(pd.handle, target))?;
            let mr = reply.handle.checked()?;
            Ok((DestroyMr { mr }, reply))
        })?;
        let keys = Keys {
            local: reply.local_key,
            remote: reply.remote_key,
        };
        // Only the key that this kind is sure to have shows whether the reply was whole.
        let needed = match target {
            KeyTarget::Window(_) => keys.remote,
            _ => keys.local,
        };
        if needed == u32::MAX {
            return Err(EPROTO);
        }
        Ok((Self(object), keys))
    }

    pub(crate) fn backing(&self) -> &Backing {
        self.0
            .live()
            .map_or(&Backing::Nothing, |(_, backing)| backing)
    }

    /// Destroys the key now. If the device refuses, the key still works.
    pub(crate) fn revoke(&mut self) -> Result {
        self.0.destroy()
    }
}
