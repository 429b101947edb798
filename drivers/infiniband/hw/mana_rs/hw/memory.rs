// SPDX-License-Identifier: GPL-2.0

//! Protection domains, device memory, and the keys of regions and windows.

use super::{
    channel::Channel,
    object::Object,
    region::{Memory, Region},
};
use crate::wire::{
    memory::{AllocateDm, CreateMr, CreatePd, DestroyMr, DestroyPd, FreeDm, KeyTarget},
    Handle,
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    mr::{Access, Keys},
    umem::UserPages,
};

pub(crate) struct Pd {
    object: Object<DestroyPd>,
    pub(super) handle: Handle,
    pub(crate) id: u32,
}

impl Pd {
    pub(crate) fn new(channel: &Arc<Channel>, flags: u32) -> Result<Arc<Self>> {
        let (object, reply) = Object::create(channel, (), (), |()| {
            let reply = channel.send(&CreatePd { flags, reserved: 0 })?;
            Ok((
                DestroyPd {
                    pd: reply.handle.checked()?,
                },
                reply,
            ))
        })?;
        if reply.id == u32::MAX {
            return Err(EPROTO);
        }
        Ok(Arc::new(
            Self {
                object,
                handle: reply.handle,
                id: reply.id,
            },
            GFP_KERNEL,
        )?)
    }
}

pub(crate) struct Dm {
    _object: Object<FreeDm>,
    handle: Handle,
}

impl Dm {
    pub(crate) fn new(channel: &Arc<Channel>, len: u32, log_alignment: u32) -> Result<Arc<Self>> {
        let command = AllocateDm {
            len: len.into(),
            log_alignment,
            flags: 0,
        };
        let (object, handle) = Object::create(channel, (), (), |()| {
            let dm = channel.send(&command)?.handle.checked()?;
            Ok((FreeDm { dm }, dm))
        })?;
        Ok(Arc::new(
            Self {
                _object: object,
                handle,
            },
            GFP_KERNEL,
        )?)
    }
}

type KeyParents = (Arc<Pd>, Option<Arc<Dm>>);

/// A memory region or window.
pub(crate) struct Key {
    object: Object<DestroyMr, Option<Memory>, KeyParents>,
    pub(crate) keys: Keys,
}

impl Key {
    /// Makes a key that has no memory of its own.
    pub(crate) fn new(pd: &Arc<Pd>, target: KeyTarget) -> Result<Self> {
        Self::create(pd, None, None, target)
    }

    pub(crate) fn for_pages(
        pd: &Arc<Pd>,
        pages: UserPages,
        iova: u64,
        access: Access,
    ) -> Result<Self> {
        let memory = Region::new(pd.object.channel(), Memory::User(pages))?;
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
        Self::create(pd, Some(memory), None, target)
    }

    pub(crate) fn for_dm(
        pd: &Arc<Pd>,
        dm: &Arc<Dm>,
        offset: u64,
        len: u64,
        access: Access,
    ) -> Result<Self> {
        let target = KeyTarget::DeviceMemory {
            dm: dm.handle,
            offset,
            len,
            access,
        };
        Self::create(pd, None, Some(dm.clone()), target)
    }

    fn create(
        pd: &Arc<Pd>,
        region: Option<Region>,
        dm: Option<Arc<Dm>>,
        target: KeyTarget,
    ) -> Result<Self> {
        let channel = pd.object.channel();
        let (object, reply) = Object::create(channel, region, (pd.clone(), dm), |_| {
            let reply = channel.send(&CreateMr::new(pd.handle, target))?;
            Ok((
                DestroyMr {
                    mr: reply.handle.checked()?,
                },
                reply,
            ))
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
        Ok(Self { object, keys })
    }

    /// Destroys the key now. If the device refuses, the key still works.
    pub(crate) fn revoke(&mut self) -> Result {
        self.object.destroy()
    }
}
