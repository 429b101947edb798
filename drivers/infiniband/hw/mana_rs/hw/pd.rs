// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{channel::Channel, object::Object};
use crate::wire::{
    memory::{CreatePd, DestroyPd, PdFlags},
    Handle,
};
use kernel::{prelude::*, sync::Arc};

/// A set of QPs and MRs that may use each other.
pub(crate) struct Pd {
    object: Object<DestroyPd>,
    pub(super) handle: Handle,
    pub(crate) id: u32,
}

impl Pd {
    pub(crate) fn new(channel: &Arc<Channel>, flags: PdFlags) -> Result<Arc<Self>> {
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
