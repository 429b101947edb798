// SPDX-License-Identifier: GPL-2.0

//! Device memory.

use super::{channel::Channel, object::Object};
use crate::wire::{
    memory::{AllocateDm, FreeDm},
    Handle,
};
use kernel::{prelude::*, sync::Arc};

/// A piece of the memory that the device has of its own.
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
        let (_object, handle) = Object::create(channel, (), (), || {
            let dm = channel.send(&command)?.handle.checked()?;
            Ok((FreeDm { dm }, dm))
        })?;
        Ok(Arc::new(Self { _object, handle }, GFP_KERNEL)?)
    }
}
