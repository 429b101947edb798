// SPDX-License-Identifier: GPL-2.0

//! Just enough of a data path for the queues that libmana cannot drive.

use super::{Cq, Plain, queues::CQE_SIZE};
use crate::{Pages, sys::ibv_sge, wait_for};

const SEND_DOORBELL: usize = 0;
const RECEIVE_DOORBELL: usize = 0x400;
const COMPLETION_DOORBELL: usize = 0x800;

/// A send or receive queue, for one lap.
pub struct WorkRing<'a> {
    doorbells: &'a Pages,
    ring: &'a Pages,
    id: u32,
    tail: usize,
}

impl<'a> WorkRing<'a> {
    /// The queue that the device knows as `id`.
    pub fn new(doorbells: &'a Pages, ring: &'a Pages, id: u32) -> Self {
        Self {
            doorbells,
            ring,
            id,
            tail: 0,
        }
    }

    /// Posts a buffer to receive into.
    pub fn receive(&mut self, buffer: ibv_sge) {
        self.post(RECEIVE_DOORBELL, 0, &[0; 8], buffer);
    }

    /// Posts a RoCE send request, with its six words of out-of-band data.
    pub fn send(&mut self, out_of_band: [u32; 6], mtu: u32, buffer: ibv_sge) {
        self.post(SEND_DOORBELL, mtu << 16, out_of_band.bytes(), buffer);
    }

    fn post(&mut self, doorbell: usize, flags: u32, out_of_band: &[u8], buffer: ibv_sge) {
        let sges = 1;
        let header = [0, sges | ((out_of_band.len() as u32 / 4) << 8) | flags];
        let key_and_length = [buffer.lkey, buffer.length];
        let wqe = [
            header.bytes(),
            out_of_band,
            buffer.addr.bytes(),
            key_and_length.bytes(),
        ]
        .concat();
        self.ring.write(self.tail, &wqe);
        self.tail += wqe.len().next_multiple_of(32);
        self.doorbells
            .store(doorbell, u64::from(self.id) | ((self.tail as u64) << 32));
    }
}

/// A CQE, as 32-bit words.
pub type Cqe = [u32; CQE_SIZE / 4];

/// A completion queue, for one lap.
pub struct CompletionRing<'a> {
    doorbells: &'a Pages,
    ring: &'a Pages,
    id: u32,
    head: usize,
}

impl<'a> CompletionRing<'a> {
    /// The ring of `cq`, which the device knows as `id`.
    pub fn new(doorbells: &'a Pages, cq: &'a Cq, id: u32) -> Self {
        Self {
            doorbells,
            ring: &cq.rings[0],
            id,
            head: 0,
        }
    }

    /// Takes one CQE, if there is one.
    pub fn poll(&mut self) -> Option<Cqe> {
        let read = || Cqe::parse(&self.ring.read(self.head * CQE_SIZE, CQE_SIZE));
        let lap = read()[15] >> 29;
        let cqe = (lap == 1).then(read)?;
        self.head += 1;
        Some(cqe)
    }

    /// Waits for the next CQE.
    #[track_caller]
    pub fn wait(&mut self) -> Cqe {
        wait_for("a CQE", || self.poll())
    }

    /// Asks for an interrupt at the next CQE.
    pub fn arm(&self) {
        let index = (self.ring.size() / CQE_SIZE + self.head) as u64;
        self.doorbells.store(
            COMPLETION_DOORBELL,
            u64::from(self.id) | (index << 32) | (1 << 63),
        );
    }
}
