// SPDX-License-Identifier: GPL-2.0

//! The ownership of an object in the device.

use super::{
    backlog::Remains,
    channel::{had_no_effect, Channel},
};
use crate::wire::Command;
use kernel::{prelude::*, sync::Arc};

/// The way to destroy one object.
pub(crate) trait Destroy: Send + Sync + 'static {
    fn destroy(&self, channel: &Channel) -> Result;
}

impl<C: Command> Destroy for C {
    fn destroy(&self, channel: &Channel) -> Result {
        channel.send(self).map(drop)
    }
}

/// What an object keeps in place for the device to access.
pub(crate) trait Held: Send + Sync + 'static {
    /// Tells whether releasing this too early would let the device corrupt memory.
    fn is_host_memory(&self) -> bool;
}

impl Held for () {
    fn is_host_memory(&self) -> bool {
        false
    }
}

impl<M: Held> Held for Option<M> {
    fn is_host_memory(&self) -> bool {
        self.as_ref().is_some_and(M::is_host_memory)
    }
}

impl<M: Held, const N: usize> Held for [M; N] {
    fn is_host_memory(&self) -> bool {
        self.iter().any(M::is_host_memory)
    }
}

/// The DMA regions that a create command names. The new object takes them over.
pub(crate) trait Regions {
    type Memory: Held;

    /// Gives up the regions without destroying them, and keeps their memory.
    fn spend(self) -> Self::Memory;
}

impl Regions for () {
    type Memory = ();

    fn spend(self) {}
}

/// An object that `D` destroys, that may access memory `M`, and that is a child of `P`.
///
/// Dropping it destroys the object, and then drops `M` and `P`. If the device does not confirm
/// that the object is gone, both go to the channel's backlog instead.
pub(crate) struct Object<D: Destroy, M: Held = (), P: Send + 'static = ()> {
    live: Option<(D, M, P)>,
    channel: Arc<Channel>,
}

impl<D: Destroy, M: Held, P: Send + 'static> Object<D, M, P> {
    /// Runs `create`, which sends the command and returns the way to undo it, and the reply.
    ///
    /// Check the rest of the reply afterwards, so that a bad one destroys the object.
    pub(super) fn create<R: Regions<Memory = M>, T>(
        channel: &Arc<Channel>,
        regions: R,
        parents: P,
        create: impl FnOnce() -> Result<(D, T)>,
    ) -> Result<(Self, T)> {
        match create() {
            Ok((destroy, reply)) => {
                let live = Some((destroy, regions.spend(), parents));
                let channel = channel.clone();
                Ok((Self { live, channel }, reply))
            }
            Err(error) if had_no_effect(error) => Err(error),
            Err(error) => {
                Remains::<D, _, _>::keep(channel, None, regions.spend(), parents);
                Err(error)
            }
        }
    }

    pub(super) fn channel(&self) -> &Arc<Channel> {
        &self.channel
    }

    /// Returns the way to destroy the object and its memory, unless it has been destroyed.
    #[inline]
    pub(super) fn live(&self) -> Option<(&D, &M)> {
        self.live
            .as_ref()
            .map(|(destroy, memory, _)| (destroy, memory))
    }

    /// Destroys the object now. If the device refuses, the object stays as it was.
    pub(super) fn destroy(&mut self) -> Result {
        let Some((destroy, ..)) = &self.live else {
            return Ok(());
        };
        let result = destroy.destroy(&self.channel);
        match result {
            Ok(()) => self.live = None,
            Err(error) if had_no_effect(error) => {}
            // The handle may be another object's by now, so it must not be sent again.
            Err(_) => self.postpone(false),
        }
        result
    }

    /// Forgets the object, which another has taken over.
    pub(super) fn disown(mut self) {
        self.live = None;
    }

    fn postpone(&mut self, retry: bool) {
        if let Some((destroy, memory, parents)) = self.live.take() {
            Remains::keep(&self.channel, retry.then_some(destroy), memory, parents);
        }
    }
}

impl<D: Destroy, M: Held, P: Send + 'static> Drop for Object<D, M, P> {
    fn drop(&mut self) {
        if self.destroy().is_err() {
            self.postpone(true);
        }
    }
}
