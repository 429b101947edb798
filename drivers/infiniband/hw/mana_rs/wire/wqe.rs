// SPDX-License-Identifier: GPL-2.0

//! Work queue entries. Each is a head, which is built here as 64-bit words, and then its SGEs.

use super::MASK_24;
use kernel::prelude::*;
use rdma::wr::Sge;

pub(crate) mod extended;

/// The size of an entry is a multiple of this.
pub(crate) const UNIT: u32 = 32;

pub(crate) const MAX_SEND_SIZE: u32 = 512;
pub(crate) const MAX_RECEIVE_SIZE: u32 = 256;

pub(crate) const RECEIVE_HEAD: u32 = 16;
pub(crate) const DATAGRAM_HEAD: u32 = 32;
pub(crate) const SGE_SIZE: u32 = 16;

/// Stands in for an empty list of SGEs, which the device does not take.
const PLACEHOLDER: Sge = Sge {
    address: 1,
    key: 0,
    len: 0,
};

/// Bits of the second half of a header. Its low byte is the number of SGEs.
mod header {
    pub(super) const OOB_8: u32 = 2 << 8;
    pub(super) const OOB_24: u32 = 6 << 8;
    pub(super) const OOB_32: u32 = 7 << 8;
    pub(super) const OOB_IN_SGES: u32 = 1 << 11;
    pub(super) const CHECK_RSN: u32 = 1 << 12;
    pub(super) const FENCE: u32 = 1 << 13;
    pub(super) const EXTENDED_FENCE: u32 = 1 << 14;
    pub(super) const MTU_SHIFT: u32 = 16;
    pub(super) const CHECK_SEQUENCE: u32 = 1 << 30;
}

fn word(low: u32, high: u32) -> u64 {
    u64::from(low) | (u64::from(high) << 32)
}

fn flag(set: bool, bits: u32) -> u32 {
    u32::from(set) * bits
}

/// Returns the first field of a send's out-of-band data.
fn operation(opcode: u32, fence: bool, signaled: bool, solicited: bool, sequence: u32) -> u32 {
    opcode
        | flag(fence, 1 << 5)
        | flag(signaled, 1 << 6)
        | flag(solicited, 1 << 7)
        | (sequence << 8)
}

/// Returns the size of an entry with a head of `head` bytes. It has at least one SGE.
pub(crate) fn size(head: u32, sges: u32) -> u32 {
    (head + sges.max(1) * SGE_SIZE).next_multiple_of(UNIT)
}

/// Returns the SGEs to write for `sges`, and their number. `EINVAL` if that is above `limit`.
#[inline]
pub(crate) fn sge_list(sges: &[Sge], limit: u32) -> Result<(&[Sge], u32)> {
    match u32::try_from(sges.len())? {
        0 => Ok((&[PLACEHOLDER], 1)),
        count if count <= limit => Ok((sges, count)),
        _ => Err(EINVAL),
    }
}

pub(crate) fn sge(sge: &Sge) -> [u64; 2] {
    [sge.address, word(sge.key, sge.len)]
}

/// Returns the head of a receive.
pub(crate) fn receive(sges: u32) -> [u64; 2] {
    [word(0, sges | header::OOB_8), 0]
}

/// Returns the head of the entry that has the local buffers of a read.
pub(crate) fn read_buffers(sges: u32, psn: u32, ssn: u32) -> [u64; 2] {
    let header = word(0, sges | header::OOB_8 | header::CHECK_SEQUENCE);
    [header, word(psn & MASK_24, ssn & MASK_24)]
}

/// A send on a UD or GSI QP.
pub(crate) struct Datagram {
    pub(crate) address_vector: Sge,
    /// The number of SGEs with data.
    pub(crate) sges: u32,
    pub(crate) mtu: u32,
    pub(crate) psn: u32,
    pub(crate) remote_qp: u32,
    pub(crate) qkey: u32,
    pub(crate) fenced: bool,
    pub(crate) solicited: bool,
}

impl Datagram {
    /// Returns the head and the first SGE. Each send asks for a CQE, as nothing else frees its
    /// place in the ring.
    pub(crate) fn encode(&self) -> [u64; 6] {
        let flags = header::OOB_24 | header::OOB_IN_SGES | (self.mtu << header::MTU_SHIFT);
        let operation = operation(0, self.fenced, true, self.solicited, self.psn);
        let [address, key_and_len] = sge(&self.address_vector);
        [
            word(0, flags | (self.sges + 1)),
            word(operation, self.remote_qp & MASK_24),
            word(self.qkey, 0),
            0,
            address,
            key_and_len,
        ]
    }
}

#[kunit_tests(mana_rs_wire_wqe)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_whole_units_with_at_least_one_sge() {
        assert_eq!(
            [0, 1, 2, 15].map(|sges| size(RECEIVE_HEAD, sges)),
            [32, 32, 64, 256]
        );
        assert_eq!(
            [2, 3, 30].map(|sges| size(DATAGRAM_HEAD, sges)),
            [64, 96, 512]
        );
    }

    #[test]
    fn an_empty_list_gets_the_placeholder() -> Result {
        let (list, count) = sge_list(&[], 0)?;
        assert_eq!((count, sge(&list[0])), (1, [1, 0]));
        assert!(sge_list(&[PLACEHOLDER; 3], 2).is_err());
        Ok(())
    }

    #[test]
    fn receive_heads() {
        assert_eq!(receive(3), [0x0000_0203_0000_0000, 0]);
        assert_eq!(
            read_buffers(2, 0x1ab_cdef, 5),
            [0x4000_0202_0000_0000, 0x5_00ab_cdef]
        );
    }

    #[test]
    fn a_datagram_starts_with_its_address_vector() {
        let datagram = Datagram {
            address_vector: Sge {
                address: 0x1040,
                len: 48,
                key: 0x99,
            },
            sges: 2,
            mtu: 1024,
            psn: 0x1ab_cdef,
            remote_qp: 1,
            qkey: 0x8001_0000,
            fenced: false,
            solicited: true,
        };
        assert_eq!(
            datagram.encode(),
            [
                0x0400_0e03_0000_0000,
                0x1_abcd_efc0,
                0x8001_0000,
                0,
                0x1040,
                0x30_0000_0099
            ]
        );
    }
}
