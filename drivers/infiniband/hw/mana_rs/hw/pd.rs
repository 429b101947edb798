// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{channel::Channel, object::Object};
use crate::wire::{
    memory::{CreatePd, DestroyPd},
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
        let (object, reply) = Object::create(channel, (), (), || {
            let reply = channel.send(&CreatePd { flags, reserved: 0 })?;
            let pd = reply.handle.checked()?;
            Ok((DestroyPd { pd }, reply))
        })?;
        if reply.id == u32::MAX {
            return Err(EPROTO);
        }
        let (handle, id) = (reply.handle, reply.id);
        Ok(Arc::new(Self { object, handle, id }, GFP_KERNEL)?)
    }

    pub(super) fn channel(&self) -> &Arc<Channel> {
        self.object.channel()
    }
}
