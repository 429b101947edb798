// SPDX-License-Identifier: GPL-2.0

//! Doorbell pages. A queue can be rung only through the page that it was made with.

use super::{channel::Channel, object::Object};
use crate::wire::memory::{FreeResources, DOORBELL_PAGE};
use kernel::{prelude::*, sync::Arc};

/// The doorbell page of a process. Its queues keep it from passing to another process.
pub(crate) struct DoorbellPage {
    _object: Object<FreeResources>,
    pub(crate) granted: gdma::UserDoorbell,
}

impl DoorbellPage {
    /// Fails with `EPROTO` if the device gives a page that no process may have.
    pub(crate) fn new(channel: &Arc<Channel>) -> Result<Arc<Self>> {
        let (_object, granted) = Object::create(channel, (), (), || {
            let granted = channel.allocate_doorbell()?;
            let first = Some(granted.index())
                .filter(|&it| it != u32::MAX)
                .ok_or(EIO)?;
            let (kind, count) = (DOORBELL_PAGE, 1);
            Ok((FreeResources { kind, count, first }, granted))
        })?;
        granted.page()?;
        Ok(Arc::new(Self { _object, granted }, GFP_KERNEL)?)
    }
}

/// The page that a queue belongs to.
#[derive(Clone)]
pub(crate) enum Doorbell {
    Kernel(u32),
    User(Arc<DoorbellPage>),
}

impl Doorbell {
    pub(crate) fn index(&self) -> u32 {
        match self {
            Self::Kernel(index) => *index,
            Self::User(page) => page.granted.index(),
        }
    }
}
