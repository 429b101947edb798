// SPDX-License-Identifier: GPL-2.0

//! The writer of a work queue's ring.

use crate::wire::{doorbell, wqe};
use gdma::Doorbell;
use kernel::sync::Arc;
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

/// The ring has room for as many entries as its QP can have outstanding, so it is never full.
pub(super) struct WorkRing {
    memory: Arc<Ring>,
    pub(super) id: u32,
    bell: Bell,
    /// How many bytes have been posted since the device started the ring, modulo 2^32.
    position: u32,
    /// How many had been finished with before that, if it started over with [`WorkRing::replay`].
    origin: u32,
    unannounced: u32,
    pub(super) held: bool,
}

impl WorkRing {
    pub(super) fn new(memory: Arc<Ring>, id: u32, bell: Bell) -> Self {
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
    #[inline(always)]
    pub(super) fn push(&mut self, head: &[u64], sges: &[Sge], size: u32) -> u32 {
        let start = self.position;
        let mut offset = start as usize;
        let mut write = |words: &[u64]| {
            for &word in words {
                self.memory.write(offset, word);
                offset += size_of::<u64>();
            }
        };
        write(head);
        for sge in sges {
            write(&wqe::sge(sge));
        }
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
    pub(super) fn ring(&mut self, page: &Doorbell) {
        if self.held {
            return;
        }
        let count = core::mem::take(&mut self.unannounced);
        let value = |count| doorbell::work(self.id, self.position, count);
        match self.bell {
            _ if count == 0 => {}
            Bell::Send => page.ring::<{ doorbell::SEND }>(value(0)),
            Bell::Receive => page.ring::<{ doorbell::RECEIVE }>(value(0)),
            Bell::CountedReceive => {
                page.ring::<{ doorbell::RECEIVE }>(value(count.try_into().unwrap_or(u8::MAX)))
            }
        }
    }

    /// Starts over, as the device does when its QP is reset.
    pub(super) fn rewind(&mut self) {
        (self.position, self.origin) = (0, 0);
        (self.unannounced, self.held) = (0, false);
    }

    /// Tells the device of no entry until the ring is released or starts over.
    pub(super) fn hold(&mut self) {
        self.held = true;
    }

    pub(super) fn release(&mut self, page: &Doorbell) {
        self.held = false;
        self.ring(page);
    }

    /// Starts over with the entry that [`WorkRing::push`] put at `first`, and those after it.
    pub(super) fn replay(&mut self, first: Option<u32>, page: &Doorbell) {
        let finished = first.map_or(self.position, |first| first.wrapping_sub(self.origin));
        self.memory.rotate_left(finished as usize);
        self.origin = self.origin.wrapping_add(finished);
        self.position = self.position.wrapping_sub(finished);
        self.unannounced = first.is_some().into();
        self.release(page);
    }
}
