// SPDX-License-Identifier: GPL-2.0

//! Doorbell pages. A queue can be rung only through the page that it was made with.

use super::{channel::Channel, object::Object};
use crate::wire::{
    self,
    memory::{AllocateResources, FreeResources, DOORBELL_PAGE},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::context::IoPage;

/// The doorbell page of a process. Its queues keep it from passing to another process.
pub(crate) struct UserPage {
    _object: Object<FreeResources>,
    mapping: gdma::UserDoorbell,
    index: u32,
}

impl UserPage {
    pub(crate) fn new(channel: &Arc<Channel>) -> Result<Arc<Self>> {
        let (kind, count) = (DOORBELL_PAGE, 1);
        let command = AllocateResources {
            kind,
            count,
            // A process maps a whole system page, which no other may be in.
            alignment: (PAGE_SIZE / wire::PAGE_SIZE) as u32,
            search_from: 0,
        };
        let (object, index) =
            Object::create(channel, (), (), || match channel.send(&command)? {
                u32::MAX => Err(EIO),
                first => Ok((FreeResources { kind, count, first }, first)),
            })?;
        let page = Self {
            _object: object,
            mapping: gdma::UserDoorbell::new(&channel.device, index)?,
            index,
        };
        Ok(Arc::new(page, GFP_KERNEL)?)
    }

    pub(crate) fn mapping(&self) -> IoPage<'_> {
        self.mapping.page()
    }
}

/// The page that a queue belongs to.
#[derive(Clone)]
pub(crate) enum Page {
    Kernel(u32),
    User(Arc<UserPage>),
}

impl Page {
    pub(crate) fn index(&self) -> u32 {
        match self {
            Self::Kernel(index) => *index,
            Self::User(page) => page.index,
        }
    }
}
