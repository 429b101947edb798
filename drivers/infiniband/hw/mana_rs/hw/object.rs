// SPDX-License-Identifier: GPL-2.0

//! The ownership of an object in the device.

use super::{channel::Channel, channel_state::is_in_doubt, memory::Held};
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

/// The DMA regions that a create command names. The new object takes them over.
pub(crate) trait DmaRegions {
    type Memory: Held;

    /// Gives up the regions without destroying them, and keeps their memory.
    fn spend(self) -> Self::Memory;
}

impl DmaRegions for () {
    type Memory = ();

    fn spend(self) {}
}

/// An object that `D` destroys, that may access memory `M`, and that is a child of `P`.
///
/// Dropping it destroys the object, and then drops `M` and `P`. If the device does not confirm
/// that the object is gone, both are [kept](Channel::keep) instead.
pub(crate) struct Object<D: Destroy, M: Held = (), P: Send + 'static = ()> {
    live: Option<(D, M, P)>,
    channel: Arc<Channel>,
}

impl<D: Destroy, M: Held, P: Send + 'static> Object<D, M, P> {
    /// Runs `create`, which sends the command and returns the way to undo it, and the reply.
    ///
    /// Check the rest of the reply afterwards, so that a bad one destroys the object.
    pub(super) fn create<R: DmaRegions<Memory = M>, T>(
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
            Err(error) if is_in_doubt(error) => {
                channel.keep(regions.spend(), parents);
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    pub(super) fn channel(&self) -> &Arc<Channel> {
        &self.channel
    }

    /// Returns the way to destroy the object and its memory, unless it has been destroyed.
    #[inline]
    pub(super) fn live(&self) -> Option<(&D, &M)> {
        self.live.as_ref().map(|live| (&live.0, &live.1))
    }

    /// Destroys the object now. If the device refuses, the object stays as it was.
    pub(super) fn destroy(&mut self) -> Result {
        let Some((destroy, ..)) = &self.live else {
            return Ok(());
        };
        match destroy.destroy(&self.channel) {
            Ok(()) | Err(ENODEV) => self.live = None,
            // The handle may be another object's by now, so it is never sent again.
            Err(error) if is_in_doubt(error) => return self.keep(error),
            Err(refusal) => return Err(refusal),
        }
        Ok(())
    }

    /// Destroys the object, or else keeps what it needs. A refusal gets a second try.
    pub(super) fn finish(&mut self) -> Result {
        let result = match self.destroy() {
            Err(_) if self.live.is_some() => self.destroy(),
            result => result,
        };
        if self.live.is_some() {
            let device = &self.channel.device;
            dev_warn!(
                device,
                "the device will not destroy an object: see bytes_kept\n"
            );
        }
        result.or_else(|error| self.keep(error))
    }

    /// Forgets the object, which another has taken over.
    pub(super) fn disown(mut self) {
        self.live = None;
    }

    fn keep(&mut self, error: Error) -> Result {
        if let Some((_, memory, parents)) = self.live.take() {
            self.channel.keep(memory, parents);
        }
        Err(error)
    }
}

impl<D: Destroy, M: Held, P: Send + 'static> Drop for Object<D, M, P> {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}
