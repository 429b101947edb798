// SPDX-License-Identifier: GPL-2.0

//! The extended, fixed-size entries of a kernel RC QP's send and memory queues.

use super::{flag, header, operation, word, MASK_24, SGE_SIZE};
use crate::wire::{memory::rights, PAGE_SIZE};
use kernel::prelude::*;
use rdma::{completion::Extra, mr::Access, wr::Remote};

const HEAD: u32 = 48;

/// The size of an entry of the memory queue.
pub(crate) const MEMORY_SIZE: u32 = 64;

/// The most pages in a fast registration. With their descriptor, they fill one page.
pub(crate) const MAX_PAGES: u32 = 504;

const GENERATION_1: u32 = 1 << 5;

/// Returns the size of each entry of a send queue that takes up to `sges` SGEs.
pub(crate) fn slot_size(sges: u32) -> u32 {
    (HEAD + sges.max(1) * SGE_SIZE).next_power_of_two()
}

/// The next value of each of a QP's counters. Only their low bits are sent.
#[derive(Clone, Copy)]
pub(crate) struct Sequence {
    /// Counts packets.
    pub(crate) psn: u32,
    /// Counts messages.
    pub(crate) ssn: u32,
    /// Counts reads.
    pub(crate) rsn: u16,
    /// Counts memory operations.
    pub(crate) fsn: u32,
}

#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Send(Extra),
    Write(Remote, Option<u32>),
    Read(Remote),
}

/// An entry of the send queue.
pub(crate) struct Transfer {
    pub(crate) verb: Verb,
    pub(crate) len: u32,
    /// The number of SGEs that follow the head.
    pub(crate) sges: u32,
    pub(crate) solicited: bool,
    /// Whether it waits for earlier reads.
    pub(crate) fenced: bool,
    /// Whether it waits for earlier memory operations.
    pub(crate) after_memory: bool,
}

impl Transfer {
    /// Each transfer has the signalled bit, as the device may acknowledge no other, and a key
    /// operation completes only after the transfers before it.
    pub(crate) fn encode(&self, slot_size: u32, mtu: u32, at: &Sequence) -> [u64; 6] {
        let remote = |to: Remote, last| {
            [
                (to.address >> 32) as u32,
                to.address as u32,
                to.key,
                self.len,
                last,
            ]
        };
        let (opcode, arguments) = match self.verb {
            Verb::Send(Extra::None) => (2, [0; 5]),
            Verb::Send(Extra::Immediate(value)) => (3, [value, 0, 0, 0, 0]),
            Verb::Send(Extra::Invalidate(key)) => (4, [key, 0, 0, 0, 0]),
            Verb::Write(to, None) => (5, remote(to, 0)),
            Verb::Write(to, Some(value)) => (6, remote(to, value)),
            Verb::Read(from) => (7, remote(from, at.rsn.into())),
        };
        let check = match self.verb {
            Verb::Read(_) => header::CHECK_RSN,
            _ => header::CHECK_SEQUENCE,
        };
        let slots = (slot_size - HEAD) / SGE_SIZE;
        let flags = check
            | flag(self.fenced || self.after_memory, header::FENCE)
            | flag(self.fenced && self.after_memory, header::EXTENDED_FENCE)
            | (mtu << header::MTU_SHIFT);
        head(
            word(
                slots.saturating_sub(self.sges) | GENERATION_1,
                slots | header::OOB_32 | flags,
            ),
            operation(opcode, self.after_memory, true, self.solicited, at.psn),
            at.ssn,
            arguments,
            if self.after_memory { at.fsn } else { 0 },
        )
    }
}

#[derive(Clone, Copy)]
pub(crate) enum KeyOperation {
    /// The SGE is the page list. `as_oob` is whether the device takes that as out-of-band data.
    Register {
        as_oob: bool,
    },
    Invalidate,
}

/// An entry of the memory queue. One SGE follows the head.
pub(crate) struct KeyRequest {
    pub(crate) operation: KeyOperation,
    pub(crate) key: u32,
    pub(crate) signaled: bool,
    /// Whether it waits until every earlier packet has been acknowledged.
    pub(crate) fenced: bool,
}

impl KeyRequest {
    pub(crate) fn encode(&self, at: &Sequence) -> [u64; 6] {
        let (opcode, as_oob) = match self.operation {
            KeyOperation::Register { as_oob } => (10, as_oob),
            KeyOperation::Invalidate => (12, false),
        };
        let flags = flag(as_oob, header::OOB_IN_SGES)
            | flag(self.fenced, header::FENCE | header::EXTENDED_FENCE);
        head(
            word(GENERATION_1, 1 | header::OOB_32 | flags),
            operation(opcode, false, self.signaled, false, at.fsn),
            at.ssn,
            [self.key, 0, 0, 0, 0],
            at.psn,
        )
    }
}

fn head(header: u64, operation: u32, ssn: u32, arguments: [u32; 5], wait_for: u32) -> [u64; 6] {
    let [a, b, c, d, e] = arguments;
    let (ssn, wait_for) = (ssn & MASK_24, wait_for & MASK_24);
    [
        header,
        word(operation, ssn),
        word(a, b),
        word(c, d),
        word(e, wait_for),
        0,
    ]
}

/// Returns the entry of a fast registration's page list for the page at `address`.
pub(crate) fn page_entry(address: u64) -> u64 {
    address | 1
}

/// Returns where the [`descriptor`] goes in a list of `pages` pages.
pub(crate) fn descriptor_offset(pages: u32) -> usize {
    (pages as usize * size_of::<u64>()).next_multiple_of(64)
}

/// Returns what ends a page list. Fails unless the page size is one that the device could have.
pub(crate) fn descriptor(page_size: u32, access: Access, iova: u64, len: u64) -> Result<[u64; 8]> {
    const INVALIDATABLE_AND_FAST: u64 = 0b11 << 6;
    const VIRTUAL_ADDRESS: u64 = 2;

    let order = (page_size / PAGE_SIZE as u32).checked_ilog2();
    let order = order
        .filter(|_| page_size.is_power_of_two())
        .ok_or(EINVAL)?;
    let rights = rights(access) | INVALIDATABLE_AND_FAST;
    let flags = (u64::from(order) << 8) | (rights << 16) | (VIRTUAL_ADDRESS << 24);
    Ok([flags << 32, 0, iova, len, 0, 0, 0, 0])
}

#[kunit_tests(mana_rs_wire_extended_wqe)]
mod tests {
    use super::*;

    const AT: Sequence = Sequence {
        psn: 0x1ab_cdef,
        ssn: 0x100_0005,
        rsn: 0x1234,
        fsn: 9,
    };
    const PEER: Remote = Remote {
        address: 0x1122_3344_5566_7788,
        key: 0xaabb,
    };
    const PLAIN: Transfer = Transfer {
        verb: Verb::Send(Extra::None),
        len: 300,
        sges: 2,
        solicited: false,
        fenced: false,
        after_memory: false,
    };

    /// The head as the 32-bit fields at offsets 0, 4, 8 and so on.
    fn fields(head: [u64; 6]) -> [u32; 12] {
        zerocopy::transmute!(head)
    }

    fn transfer(transfer: Transfer) -> [u32; 12] {
        fields(transfer.encode(128, 1024, &AT))
    }

    #[test]
    fn slots_hold_1_5_13_or_29_sges() {
        let sizes = [0, 1, 2, 5, 6, 13, 14, 29].map(slot_size);
        assert_eq!(sizes, [64, 64, 128, 128, 256, 256, 512, 512]);
    }

    #[test]
    fn sends() {
        let send = |extra| {
            transfer(Transfer {
                verb: Verb::Send(extra),
                ..PLAIN
            })
        };
        let expected =
            |operation, value| [0x23, 0x4400_0705, operation, 5, value, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(send(Extra::None), expected(0xabcd_ef42, 0));
        assert_eq!(
            send(Extra::Immediate(0x0102_0304)),
            expected(0xabcd_ef43, 0x0102_0304)
        );
        assert_eq!(send(Extra::Invalidate(0x777)), expected(0xabcd_ef44, 0x777));
        assert_eq!(
            transfer(Transfer {
                solicited: true,
                ..PLAIN
            })[2],
            0xabcd_efc2
        );
    }

    #[test]
    fn writes_and_reads() {
        let expected = |unused, flags, operation, last| {
            [
                unused,
                flags,
                operation,
                5,
                0x1122_3344,
                0x5566_7788,
                0xaabb,
                300,
                last,
                0,
                0,
                0,
            ]
        };
        assert_eq!(
            transfer(Transfer {
                verb: Verb::Write(PEER, None),
                ..PLAIN
            }),
            expected(0x23, 0x4400_0705, 0xabcd_ef45, 0)
        );
        assert_eq!(
            transfer(Transfer {
                verb: Verb::Write(PEER, Some(0x42)),
                ..PLAIN
            }),
            expected(0x23, 0x4400_0705, 0xabcd_ef46, 0x42)
        );
        assert_eq!(
            transfer(Transfer {
                verb: Verb::Read(PEER),
                sges: 1,
                ..PLAIN
            }),
            expected(0x24, 0x0400_1705, 0xabcd_ef47, 0x1234)
        );
    }

    #[test]
    fn fences() {
        let fence = |fenced, after_memory| {
            let fields = transfer(Transfer {
                fenced,
                after_memory,
                ..PLAIN
            });
            (fields[1] & 0x6000, fields[2] & 0x20, fields[9])
        };
        assert_eq!(fence(false, false), (0, 0, 0));
        assert_eq!(fence(true, false), (0x2000, 0, 0));
        assert_eq!(fence(false, true), (0x2000, 0x20, 9));
        assert_eq!(fence(true, true), (0x6000, 0x20, 9));
    }

    #[test]
    fn key_operations() {
        let request = |operation, signaled, fenced| {
            fields(
                KeyRequest {
                    operation,
                    key: 0x4401,
                    signaled,
                    fenced,
                }
                .encode(&AT),
            )
        };
        let expected = |flags, operation| {
            [
                0x20, flags, operation, 5, 0x4401, 0, 0, 0, 0, 0xab_cdef, 0, 0,
            ]
        };
        let register = |as_oob| KeyOperation::Register { as_oob };
        assert_eq!(
            request(register(false), false, false),
            expected(0x0701, 0x90a)
        );
        assert_eq!(
            request(register(true), true, false),
            expected(0x0f01, 0x94a)
        );
        assert_eq!(
            request(KeyOperation::Invalidate, true, true),
            expected(0x6701, 0x94c)
        );
    }

    #[test]
    fn a_page_list_ends_in_its_descriptor() {
        assert_eq!(
            [1, 8, 9, MAX_PAGES].map(descriptor_offset),
            [64, 64, 128, 4096 - 64]
        );
        assert_eq!(page_entry(0x7000), 0x7001);
        let access = Access::LOCAL_WRITE | Access::REMOTE_WRITE;
        assert_eq!(
            descriptor(0x1_0000, access, 0x7010, 99),
            Ok([0x02cb_0400_0000_0000, 0, 0x7010, 99, 0, 0, 0, 0])
        );
        assert_eq!(descriptor(2048, access, 0, 1), Err(EINVAL));
        assert_eq!(descriptor(0x3000, access, 0, 1), Err(EINVAL));
    }
}
