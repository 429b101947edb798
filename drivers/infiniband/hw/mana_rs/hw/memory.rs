// SPDX-License-Identifier: GPL-2.0

//! Protection domains and device memory.

use super::{channel::Channel, object::Object};
use crate::wire::{
    memory::{AllocateDm, CreatePd, DestroyPd, FreeDm},
    Handle,
};
use kernel::{prelude::*, sync::Arc};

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

    pub(super) fn channel(&self) -> &Arc<Channel> {
        self.object.channel()
    }
}

pub(crate) struct Dm {
    _object: Object<FreeDm>,
    pub(super) handle: Handle,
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
