// SPDX-License-Identifier: GPL-2.0

//! Work queues, and the framing that all their entries share.

use crate::fields::{bits, quad, word};
use crate::memory::{Memory, Region};

/// WQEs come in units of this many bytes.
pub const BASIC_UNIT: u32 = 32;
const LARGEST_WQE: usize = 512;
const LONGEST_HEAD: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sge {
    pub address: u64,
    pub key: u32,
    pub length: u32,
}

/// A WQE whose header makes no sense.
#[derive(Debug, PartialEq)]
pub struct Malformed;

#[derive(Debug, PartialEq)]
pub struct Wqe {
    /// Bytes posted before it, modulo 2^32.
    pub position: u32,
    pub size: u32,
    /// The header and the out-of-band data, then zeros.
    head: [u8; LONGEST_HEAD],
    /// Without the padding.
    pub sges: Vec<Sge>,
}

impl Wqe {
    /// The word at this offset from the WQE's start, short of its SGEs.
    pub fn word(&self, offset: usize) -> u32 {
        word(&self.head, offset)
    }

    pub fn length(&self) -> u64 {
        self.sges.iter().map(|sge| u64::from(sge.length)).sum()
    }

    /// The MTU of an RDMA send, or the segment size of a TCP send.
    pub fn data_unit(&self) -> u32 {
        bits(self.word(4), 16, 14)
    }
}

/// A send or receive queue. Positions count bytes, modulo 2^32.
pub struct WorkQueue {
    pub id: u32,
    region: Region,
    size: u32,
    pub producer: u32,
    consumer: u32,
}

impl WorkQueue {
    /// The ring is the largest power of two that fits in `region`.
    pub fn new(id: u32, region: Region) -> Self {
        Self {
            id,
            size: 1 << region.length.ilog2(),
            region,
            producer: 0,
            consumer: 0,
        }
    }

    /// Takes a doorbell's position.
    pub fn ring(&mut self, position: u32) -> Result<(), String> {
        let room = self.size - self.producer.wrapping_sub(self.consumer);
        if !position.is_multiple_of(BASIC_UNIT) || position.wrapping_sub(self.producer) > room {
            let from = self.producer;
            return Err(format!(
                "position {position} follows {from}, with {room} bytes free"
            ));
        }
        self.producer = position;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.producer == self.consumer
    }

    pub fn rewind(&mut self) {
        (self.producer, self.consumer) = (0, 0);
    }

    /// The oldest WQE, which stays in the queue.
    pub fn peek(&self, memory: &Memory) -> Result<Option<Wqe>, Malformed> {
        self.wqe_at(memory, self.consumer)
    }

    pub fn consume(&mut self, wqe: &Wqe) {
        self.consumer = wqe.position.wrapping_add(wqe.size);
    }

    pub fn pop(&mut self, memory: &Memory) -> Result<Option<Wqe>, Malformed> {
        Ok(self.peek(memory)?.inspect(|wqe| self.consume(wqe)))
    }

    pub fn wqe_at(&self, memory: &Memory, position: u32) -> Result<Option<Wqe>, Malformed> {
        let posted = self.producer.wrapping_sub(position) as usize;
        if posted == 0 {
            return Ok(None);
        }
        let mut bytes = [0; LARGEST_WQE];
        self.read(memory, position, &mut bytes[..8]);
        let padding = bits(word(&bytes, 0), 0, 5) as usize;
        let slots = bits(word(&bytes, 4), 0, 8) as usize;
        let head_size = match bits(word(&bytes, 4), 8, 3) {
            2 => 16,
            6 => 32,
            7 => LONGEST_HEAD,
            _ => return Err(Malformed),
        };
        let size = (head_size + 16 * slots).next_multiple_of(BASIC_UNIT as usize);
        if padding >= slots || size > posted.min(LARGEST_WQE) {
            return Err(Malformed);
        }
        self.read(memory, position, &mut bytes[..size]);
        let mut head = [0; LONGEST_HEAD];
        head[..head_size].copy_from_slice(&bytes[..head_size]);
        let sges = bytes[head_size..].chunks(16).take(slots - padding);
        let sges = sges.map(|sge| Sge {
            address: quad(sge, 0),
            key: word(sge, 8),
            length: word(sge, 12),
        });
        Ok(Some(Wqe {
            position,
            size: size as u32,
            head,
            sges: sges.collect(),
        }))
    }

    fn read(&self, memory: &Memory, position: u32, data: &mut [u8]) {
        let start = position % self.size;
        let (tail, wrapped) = data.split_at_mut(data.len().min((self.size - start) as usize));
        self.region.read(memory, start.into(), tail);
        self.region.read(memory, 0, wrapped);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue_at(position: u32) -> WorkQueue {
        WorkQueue {
            producer: position,
            consumer: position,
            ..WorkQueue::new(4, Region::page(0x1000))
        }
    }

    #[test]
    fn a_wqe_wraps_round_the_ring_and_the_counter() {
        let (memory, mut queue) = (Memory::anonymous(), queue_at(0xffff_ffe0));
        // Two slots, of which one is padding, after 24 bytes of out-of-band data.
        memory.write(0x1fe0, &[1, 0, 0, 0, 2, 6, 0, 0, 0x77]);
        memory.write(0x1000, &[5, 0, 0, 0, 0, 0, 0, 0, 6, 0, 0, 0, 7]);
        queue.ring(0x20).unwrap();
        let wqe = queue.pop(&memory).unwrap().unwrap();
        let sge = Sge {
            address: 5,
            key: 6,
            length: 7,
        };
        assert_eq!(
            (wqe.position, wqe.size, wqe.word(8)),
            (0xffff_ffe0, 64, 0x77)
        );
        assert_eq!(wqe.sges, [sge]);
        assert_eq!(queue.pop(&memory), Ok(None));
    }

    #[test]
    fn a_doorbell_cannot_overfill_go_back_or_split_a_unit() {
        let mut queue = queue_at(64);
        for position in [64 + 4096 + 32, 32, 80] {
            assert!(queue.ring(position).is_err(), "{position}");
        }
        assert_eq!(queue.ring(64 + 4096), Ok(()));
    }

    #[test]
    fn a_wqe_cannot_reach_past_the_doorbell() {
        let (memory, mut queue) = (Memory::anonymous(), queue_at(0));
        memory.write(0x1004, &[2, 2]);
        queue.ring(32).unwrap();
        assert_eq!(queue.peek(&memory), Err(Malformed));
    }
}
