// SPDX-License-Identifier: GPL-2.0

//! A client of the kernel's uverbs interface, without libibverbs.
//!
//! A `*_request` method returns a valid request with public fields, which a test may change
//! before it sends it. An object is destroyed when dropped, and does not keep its parents alive.

mod ethernet;
mod memory;
mod qp;
mod queues;
mod rings;
mod transport;

pub use ethernet::{HASH_KEY, Port, RawQp, RawQpRequest, ReceiveQueues, RssQp, RssQpRequest};
pub use memory::{Mr, Pd};
pub use qp::{Qp, QpRequest, RcQp, RcQpRequest, UcQp, UcQpRequest, core_request, modify_request};
pub use queues::{Cq, CqRequest, Wq, WqRequest};
pub use rings::{CompletionRing, Cqe, WorkRing};
pub use transport::{Command, Context, Damage, Event, Object, Plain};

use crate::Pages;

/// A request: the part for the RDMA core, the part for the driver, and the rings that it names.
pub struct Request<Core, Driver> {
    pub core: Core,
    pub driver: Driver,
    pub rings: Vec<Pages>,
}

/// An object, with both parts of the reply that created it, and its rings.
pub struct Created<Core, Driver> {
    pub object: Object,
    pub core: Core,
    pub driver: Driver,
    pub rings: Vec<Pages>,
}

impl<Core, Driver> std::ops::Deref for Created<Core, Driver> {
    type Target = Object;

    fn deref(&self) -> &Object {
        &self.object
    }
}
