// SPDX-License-Identifier: GPL-2.0

//! The extended, fixed-size entries of a kernel RC QP's send and key queues.

use super::{header, send_oob, word, Header, SendOob, OOB_32, SGE_SIZE};
use crate::wire::{
    low,
    memory::{rights, Right},
    PAGE_SIZE,
};
use kernel::{bitfield, num::casts::u32_as_usize, prelude::*};
use rdma::{
    access::Access,
    wr::{Ex, Remote},
};

const HEAD: u32 = 48;

/// The size of an entry of the key queue.
pub(crate) const KEY_WQE_SIZE: u32 = 64;

/// The most pages in a fast registration. With their descriptor, they fill one page.
pub(crate) const MAX_PAGES: u32 = 504;

/// `enum WQE_OPCODE_TYPES`
mod opcode {
    pub(super) const SEND: u8 = 2;
    pub(super) const SEND_IMM: u8 = 3;
    pub(super) const SEND_INV: u8 = 4;
    pub(super) const WRITE: u8 = 5;
    pub(super) const WRITE_IMM: u8 = 6;
    pub(super) const READ: u8 = 7;
    pub(super) const REG_MR: u8 = 10;
    pub(super) const LOCAL_INV: u8 = 12;
}

/// Returns the size of each entry of a send queue that takes up to `sges` SGEs.
pub(crate) fn wqe_size(sges: u32) -> u32 {
    (HEAD + sges.max(1) * SGE_SIZE).next_power_of_two()
}

/// The next value of each of a QP's sequence numbers. Only their low bits are sent.
#[derive(Clone, Copy)]
pub(crate) struct Sequence {
    /// Counts packets.
    pub(crate) psn: u64,
    /// Counts messages.
    pub(crate) ssn: u32,
    /// Counts reads.
    pub(crate) rsn: u16,
    /// Counts key operations.
    pub(crate) fsn: u64,
}

/// What a [`Transfer`] does.
#[derive(Clone, Copy)]
pub(crate) enum Verb {
    Send(Ex),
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
    /// Whether it waits for earlier key operations.
    pub(crate) after_keys: bool,
}

impl Transfer {
    /// Each transfer has the signalled bit, as the device may acknowledge no other, and a key
    /// operation completes only after the transfers before it.
    pub(crate) fn encode(&self, wqe_size: u32, mtu: u32, at: &Sequence) -> [u64; 6] {
        let remote = |to: Remote, last| {
            let [low, high]: [u32; 2] = zerocopy::transmute!(to.addr);
            [high, low, to.rkey, self.len, last]
        };
        let (opcode, arguments) = match self.verb {
            Verb::Send(Ex::None) => (opcode::SEND, [0; 5]),
            Verb::Send(Ex::ImmData(value)) => (opcode::SEND_IMM, [value, 0, 0, 0, 0]),
            Verb::Send(Ex::InvalidateRkey(key)) => (opcode::SEND_INV, [key, 0, 0, 0, 0]),
            Verb::Write(to, None) => (opcode::WRITE, remote(to, 0)),
            Verb::Write(to, Some(value)) => (opcode::WRITE_IMM, remote(to, value)),
            Verb::Read(from) => (opcode::READ, remote(from, at.rsn.into())),
        };
        let room = (wqe_size - HEAD) / SGE_SIZE;
        let header = header::<OOB_32>(room)
            .with_unused_sges(low::<5>(room.saturating_sub(self.sges)))
            .with_check_rsn(opcode == opcode::READ)
            .with_check_sequence(opcode != opcode::READ)
            .with_fence(self.fenced || self.after_keys)
            .with_extended_fence(self.fenced && self.after_keys)
            .with_mtu(low::<14>(mtu));
        let oob = send_oob(opcode, at.psn, at.ssn).with_fence(self.after_keys);
        let oob = oob.with_signaled(true).with_solicited(self.solicited);
        head(
            header,
            oob,
            arguments,
            if self.after_keys { at.fsn } else { 0 },
        )
    }
}

/// What a [`KeyRequest`] does.
#[derive(Clone, Copy)]
pub(crate) enum KeyOperation {
    /// The SGE is the page list. `as_oob` is whether the device takes that as out-of-band data.
    Register {
        as_oob: bool,
    },
    Invalidate,
}

/// An entry of the key queue. One SGE follows the head.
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
            KeyOperation::Register { as_oob } => (opcode::REG_MR, as_oob),
            KeyOperation::Invalidate => (opcode::LOCAL_INV, false),
        };
        let header = header::<OOB_32>(1).with_oob_in_sges(as_oob);
        let header = header
            .with_fence(self.fenced)
            .with_extended_fence(self.fenced);
        let oob = send_oob(opcode, at.fsn, at.ssn).with_signaled(self.signaled);
        head(header, oob, [self.key, 0, 0, 0, 0], at.psn)
    }
}

/// `wait_for` is the number in the other queue that a fence waits for.
fn head(header: Header, oob: SendOob, [a, b, c, d, e]: [u32; 5], wait_for: u64) -> [u64; 6] {
    let (header, last) = (
        header.with_is_extended(true),
        word(e, low::<24>(wait_for).into()),
    );
    [header.into(), oob.into(), word(a, b), word(c, d), last, 0]
}

bitfield! {
    /// An entry of a fast registration's page list, which is otherwise the page's address.
    pub(crate) struct PageEntry(u64) { 0:0 valid; }
}

bitfield! {
    /// The first word of a [`descriptor`].
    struct DescriptorFlags(u64) { 57:56 address_type; 55:48 rights; 44:40 page_order; }
}

/// The size of a [`descriptor`], which is aligned to that too.
const DESCRIPTOR_WORDS: usize = 8;

/// Returns the word at which the [`descriptor`] goes in a list of `pages` pages.
pub(crate) fn descriptor_index(pages: usize) -> usize {
    pages.next_multiple_of(DESCRIPTOR_WORDS)
}

/// Returns what ends a page list. Fails unless the page size is one that the device could have.
pub(crate) fn descriptor(
    page_size: u32,
    access: Access,
    iova: u64,
    len: u64,
) -> Result<[u64; DESCRIPTOR_WORDS]> {
    const VIRTUAL_ADDRESS: u64 = 2;

    let order = (u32_as_usize(page_size) / PAGE_SIZE).checked_ilog2();
    let order = order.filter(|_| page_size.is_power_of_two());
    let flags = DescriptorFlags::zeroed()
        .with_const_address_type::<VIRTUAL_ADDRESS>()
        .with_rights(u8::from(
            rights(access) | Right::Invalidate | Right::FastRegistered,
        ))
        .try_with_page_order(order.ok_or(EINVAL)?)?;
    Ok([flags.into(), 0, iova, len, 0, 0, 0, 0])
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
        addr: 0x1122_3344_5566_7788,
        rkey: 0xaabb,
    };
    const PLAIN: Transfer = Transfer {
        verb: Verb::Send(Ex::None),
        len: 300,
        sges: 2,
        solicited: false,
        fenced: false,
        after_keys: false,
    };

    /// The head as the 32-bit fields at offsets 0, 4, 8 and so on.
    fn fields(head: [u64; 6]) -> [u32; 12] {
        zerocopy::transmute!(head)
    }

    fn transfer(transfer: Transfer) -> [u32; 12] {
        fields(transfer.encode(128, 1024, &AT))
    }

    #[test]
    fn wqes_hold_1_5_13_or_29_sges() {
        let sizes = [0, 1, 2, 5, 6, 13, 14, 29].map(wqe_size);
        assert_eq!(sizes, [64, 64, 128, 128, 256, 256, 512, 512]);
    }

    #[test]
    fn sends() {
        let send = |ex| {
            transfer(Transfer {
                verb: Verb::Send(ex),
                ..PLAIN
            })
        };
        let expected =
            |operation, value| [0x23, 0x4400_0705, operation, 5, value, 0, 0, 0, 0, 0, 0, 0];
        assert_eq!(send(Ex::None), expected(0xabcd_ef42, 0));
        assert_eq!(
            send(Ex::ImmData(0x0102_0304)),
            expected(0xabcd_ef43, 0x0102_0304)
        );
        assert_eq!(
            send(Ex::InvalidateRkey(0x777)),
            expected(0xabcd_ef44, 0x777)
        );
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
        let fence = |fenced, after_keys| {
            let fields = transfer(Transfer {
                fenced,
                after_keys,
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
            [1, 8, 9, u32_as_usize(MAX_PAGES)].map(descriptor_index),
            [8, 8, 16, 512 - 8]
        );
        assert_eq!(PageEntry::from(0x7000).with_valid(true).into_raw(), 0x7001);
        use rdma::access::AccessFlag;
        let access = AccessFlag::LocalWrite | AccessFlag::RemoteWrite;
        assert_eq!(
            descriptor(0x1_0000, access, 0x7010, 99),
            Ok([0x02cb_0400_0000_0000, 0, 0x7010, 99, 0, 0, 0, 0])
        );
        assert_eq!(descriptor(2048, access, 0, 1), Err(EINVAL));
        assert_eq!(descriptor(0x3000, access, 0, 1), Err(EINVAL));
    }
}
