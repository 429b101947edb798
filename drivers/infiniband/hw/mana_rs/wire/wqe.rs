// SPDX-License-Identifier: GPL-2.0

//! Work queue entries. Each is a head, which is built here as 64-bit words, and then its SGEs.

use super::low;
use kernel::{bitfield, prelude::*};
use rdma::wr::{SendFlag, SendFlags, Sge};

pub(crate) mod extended;

/// The size of an entry is a multiple of this.
pub(crate) const UNIT: u32 = 32;

pub(crate) const MAX_SEND_SIZE: u32 = 512;
pub(crate) const MAX_RECEIVE_SIZE: u32 = 256;

pub(crate) const RECEIVE_HEAD: u32 = 16;
pub(crate) const DATAGRAM_HEAD: u32 = 32;
const SGE_SIZE: u32 = 16;

/// Stands in for an empty list of SGEs, which the device does not take.
const PLACEHOLDER: Sge = Sge {
    addr: 1,
    lkey: 0,
    length: 0,
};

/// The values of `oob_size`, for 8, 24 and 32 bytes.
const OOB_8: u64 = 2;
const OOB_24: u64 = 6;
const OOB_32: u64 = 7;

/// The opcode of a datagram: `WQE_TYPE_UD_SEND`.
const UD_SEND: u8 = 0;

bitfield! {
    /// The first word of an entry: `struct gdma_wqe`. Out-of-band data (OOB) follows it.
    struct Header(u64) {
        62:62 check_sequence;
        61:48 mtu;
        46:46 extended_fence;
        45:45 fence;
        44:44 check_rsn;
        43:43 oob_in_sges;
        42:40 oob_size;
        39:32 sges;
        5:5 is_extended;
        4:0 unused_sges;
    }
}

bitfield! {
    /// The first word of a send's OOB: `struct rdma_send_oob`.
    struct SendOob(u64) {
        55:32 ssn_or_qpn;
        31:8 sequence;
        7:7 solicited;
        6:6 signaled;
        5:5 fence;
        4:0 opcode;
    }
}

fn header<const OOB: u64>(sges: u32) -> Header {
    Header::zeroed()
        .with_const_oob_size::<OOB>()
        .with_sges(low::<8>(sges))
}

fn send_oob(opcode: u8, sequence: u64, ssn_or_qpn: u32) -> SendOob {
    let oob = SendOob::zeroed().with_opcode(low::<5>(opcode));
    oob.with_sequence(low::<24>(sequence))
        .with_ssn_or_qpn(low::<24>(ssn_or_qpn))
}

fn word(first: u32, second: u32) -> u64 {
    zerocopy::transmute!([first, second])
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

/// Returns an SGE as the device has it: `struct gdma_sge`.
pub(crate) fn sge(sge: &Sge) -> [u64; 2] {
    [sge.addr, word(sge.lkey, sge.length)]
}

/// Returns the head of a receive.
pub(crate) fn receive(sges: u32) -> [u64; 2] {
    [header::<OOB_8>(sges).into(), 0]
}

/// Returns the head of the entry that has the local buffers of a read.
pub(crate) fn read_buffers(sges: u32, psn: u64, ssn: u32) -> [u64; 2] {
    let header = header::<OOB_8>(sges).with_check_sequence(true);
    [
        header.into(),
        word(low::<24>(psn).into(), low::<24>(ssn).into()),
    ]
}

/// A send on a UD or GSI QP.
pub(crate) struct Datagram {
    pub(crate) address_vector: Sge,
    /// The number of SGEs with data.
    pub(crate) sges: u32,
    pub(crate) mtu: u32,
    pub(crate) psn: u64,
    pub(crate) remote_qp: u32,
    pub(crate) qkey: u32,
    pub(crate) flags: SendFlags,
}

impl Datagram {
    /// Returns the head and the first SGE. Each send asks for a CQE, as nothing else frees its
    /// place in the ring.
    pub(crate) fn encode(&self) -> [u64; 6] {
        let header = header::<OOB_24>(self.sges + 1).with_mtu(low::<14>(self.mtu));
        let oob = send_oob(UD_SEND, self.psn, self.remote_qp)
            .with_fence(self.flags.contains(SendFlag::Fence))
            .with_solicited(self.flags.contains(SendFlag::Solicited));
        let (header, oob) = (header.with_oob_in_sges(true), oob.with_signaled(true));
        let [addr, rest] = sge(&self.address_vector);
        [header.into(), oob.into(), self.qkey.into(), 0, addr, rest]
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
                addr: 0x1040,
                length: 48,
                lkey: 0x99,
            },
            sges: 2,
            mtu: 1024,
            psn: 0x1ab_cdef,
            remote_qp: 1,
            qkey: 0x8001_0000,
            flags: SendFlag::Solicited.into(),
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
