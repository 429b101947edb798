// SPDX-License-Identifier: GPL-2.0

//! The writer of a work queue's ring.

use crate::wire::{doorbell, wqe, QueueId};
use gdma::KernelDoorbell;
use kernel::{io::Io, num::casts::u32_as_usize, sync::Arc};
use kernel_ext::dma::Ring;
use rdma::wr::Sge;

/// How the device is told of new entries.
#[derive(Clone, Copy)]
pub(super) enum Bell {
    Send,
    Receive,
    /// The device also wants their number, for the credits that it gives the peer.
    CountedReceive,
}

/// The ring of a work queue. It has room for all that its QP can have outstanding, so it is never full.
pub(super) struct WorkRing {
    memory: Arc<Ring>,
    pub(super) id: QueueId,
    bell: Bell,
    /// How many bytes have been posted since the device started the ring, modulo 2^32.
    position: u32,
    /// How many had been finished with before that, if it started over with [`WorkRing::replay`].
    origin: u32,
    /// How many entries no doorbell has told the device of.
    unannounced: u32,
    /// While this is set, none does.
    pub(super) held: bool,
}

fn word_at(position: u32) -> usize {
    u32_as_usize(position) / size_of::<u64>()
}

impl WorkRing {
    pub(super) fn new(memory: Arc<Ring>, id: QueueId, bell: Bell) -> Self {
        Self {
            memory,
            id,
            bell,
            position: 0,
            origin: 0,
            unannounced: 0,
            held: false,
        }
    }

    /// Writes an entry that takes `size` bytes, and returns how many bytes came before it.
    #[inline]
    pub(super) fn push(&mut self, head: &[u64], sges: &[Sge], size: u32) -> u32 {
        let start = self.position;
        let words = Iterator::chain(head.iter().copied(), sges.iter().flat_map(wqe::sge));
        words.fold(word_at(start), |index, word| {
            self.memory.at(index).write_val(word);
            index + 1
        });
        self.position = start.wrapping_add(size);
        self.unannounced += 1;
        start.wrapping_add(self.origin)
    }

    /// Tells whether one more entry would be too many for a doorbell to count.
    pub(super) fn must_ring(&self) -> bool {
        matches!(self.bell, Bell::CountedReceive) && self.unannounced == u8::MAX.into()
    }

    /// Tells the device of the new entries, if there are any.
    #[inline]
    pub(super) fn ring(&mut self, doorbell: &KernelDoorbell) {
        if self.held {
            return;
        }
        let count = core::mem::take(&mut self.unannounced);
        let value = |count| doorbell::work(self.id, self.position, count);
        match self.bell {
            _ if count == 0 => {}
            Bell::Send => doorbell.ring::<{ doorbell::SEND }>(value(0)),
            Bell::Receive => doorbell.ring::<{ doorbell::RECEIVE }>(value(0)),
            Bell::CountedReceive => {
                doorbell.ring::<{ doorbell::RECEIVE }>(value(count.try_into().unwrap_or(u8::MAX)))
            }
        }
    }

    /// Starts over, as the device does when its QP is reset.
    pub(super) fn rewind(&mut self) {
        (self.position, self.origin) = (0, 0);
        (self.unannounced, self.held) = (0, false);
    }

    /// Ends the time for which the ring was held.
    pub(super) fn release(&mut self, doorbell: &KernelDoorbell) {
        self.held = false;
        self.ring(doorbell);
    }

    /// Starts over with the entry that [`WorkRing::push`] put at `first`, and those after it.
    pub(super) fn replay(&mut self, first: Option<u32>, doorbell: &KernelDoorbell) {
        let finished = first.map_or(self.position, |first| first.wrapping_sub(self.origin));
        self.memory.rotate_left(word_at(finished));
        self.origin = self.origin.wrapping_add(finished);
        self.position = self.position.wrapping_sub(finished);
        self.unannounced = first.is_some().into();
        self.release(doorbell);
    }
}
