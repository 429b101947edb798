// SPDX-License-Identifier: GPL-2.0

//! The RDMA data path. A whole message crosses the link at once, and is answered at once.

mod codes;
mod datagram;
mod extended;
mod modify;
mod qp;
mod registration;
mod requester;
mod responder;

pub use extended::Extended;
pub use qp::{Qp, State, Transport};

use crate::agenda::Work;
use crate::ethernet::Mac;
use crate::function::Function;
use crate::ring::Sge;
use manasim::Side;
use std::collections::{HashMap, HashSet};
use std::net::Ipv6Addr;

pub const GSI_QPN: u32 = 1;
pub const LARGEST_MESSAGE: u64 = 16 << 20;

/// Commands carry addresses with their bytes reversed.
pub fn ip_address(reversed: [u8; 16]) -> Ipv6Addr {
    u128::from_le_bytes(reversed).into()
}

pub fn mac_address(mut reversed: Mac) -> Mac {
    reversed.reverse();
    reversed
}

pub fn gid_type(ip: Ipv6Addr) -> u8 {
    match ip.to_ipv4_mapped() {
        Some(_) => 1,
        None => 2,
    }
}

/// A PSN, message number or fence number: 24 bits that wrap.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Serial(u32);

impl Serial {
    fn new(word: u32) -> Self {
        Self(word & 0xff_ffff)
    }

    fn plus(self, steps: u32) -> Self {
        Self::new(self.0.wrapping_add(steps))
    }

    fn previous(self) -> Self {
        self.plus(u32::MAX)
    }

    fn has_reached(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0) & (1 << 23) == 0
    }
}

#[derive(Clone, Copy)]
pub struct Path {
    source: Ipv6Addr,
    destination: Ipv6Addr,
    pub mac: Mac,
    hop_limit: u8,
    dscp: u8,
}

/// What a send brings besides its data.
#[derive(Clone, Copy)]
enum Extra {
    Nothing,
    Immediate(u32),
    Invalidate(u32),
}

#[derive(Clone, Copy)]
enum Operation {
    Datagram { qkey: u32, immediate: Option<u32> },
    Send(Extra),
    Write { target: Sge, immediate: Option<u32> },
    Read(Sge),
}

/// One message.
pub struct Packet {
    pub path: Path,
    transport: Transport,
    source_qp: u32,
    destination_qp: u32,
    psn: Serial,
    /// How many PSNs it takes.
    span: u32,
    operation: Operation,
    payload: Vec<u8>,
}

pub enum Response {
    /// With the data, if it was a read.
    Ack(Vec<u8>),
    /// With the responder's RNR timer code.
    NotReady(u32),
    /// With the vendor code that the requester reports.
    Nak(u32),
    Lost,
}

/// The counters that count, by their place in the reply to the query.
#[derive(Clone, Copy)]
enum Counter {
    RequesterTimeout = 0,
    RequesterRnrNak = 2,
    ResponderRnrNak = 3,
    ResponderOutOfSequence = 4,
    NakInvalidRequest = 8,
    NakAccess = 9,
    NakOperation = 10,
    ResponderLength = 12,
    RequesterProtection = 13,
    ResponderAccess = 14,
    ResponderMalformedWqe = 16,
    RnrRetriesExceeded = 18,
    RetriesExceeded = 19,
    Fatal = 20,
    TxBytes = 27,
    RxBytes = 28,
    RxSends = 29,
    RxWrites = 30,
    RxReads = 31,
    TxPackets = 32,
    RxPackets = 33,
}

pub struct Counters(pub [u64; 34]);

impl Default for Counters {
    fn default() -> Self {
        Self([0; 34])
    }
}

impl Counters {
    fn add(&mut self, counter: Counter, amount: u64) {
        self.0[counter as usize] += amount;
    }

    fn sent(&mut self, bytes: usize, packets: u32) {
        self.add(Counter::TxBytes, bytes as u64);
        self.add(Counter::TxPackets, packets.into());
    }

    fn received(&mut self, bytes: usize, packets: u32) {
        self.add(Counter::RxBytes, bytes as u64);
        self.add(Counter::RxPackets, packets.into());
    }
}

#[derive(Clone, Copy)]
pub struct Adapter {
    pub handle: u64,
    pub fatal_eq: u32,
    pub error_cqes: bool,
}

/// The RDMA half of a function.
#[derive(Default)]
pub struct Rnic {
    /// The feature bits that the driver was last told.
    pub features: u64,
    pub adapter: Option<Adapter>,
    pub gids: HashMap<Ipv6Addr, u64>,
    pub macs: HashMap<Mac, u64>,
    pub cqs: HashSet<u32>,
    pub qps: HashMap<u32, Qp>,
    qpn_by_send_queue: HashMap<u32, u32>,
}

impl Rnic {
    pub fn replace_adapter(&mut self, adapter: Option<Adapter>) {
        self.adapter = adapter;
        self.gids.clear();
        self.macs.clear();
    }

    pub fn insert(&mut self, qp: Qp) {
        self.qpn_by_send_queue.insert(qp.sends.id, qp.number());
        self.qps.insert(qp.number(), qp);
    }

    pub fn remove(&mut self, qpn: u32) -> Qp {
        let qp = self.qps.remove(&qpn).expect("in the ledger");
        self.qpn_by_send_queue.remove(&qp.sends.id);
        qp
    }

    pub fn by_queue(&mut self, side: Side, id: u32) -> Option<&mut Qp> {
        self.qps.get_mut(&match side {
            Side::Send => *self.qpn_by_send_queue.get(&(id & !3))?,
            Side::Receive if id == GSI_QPN => id,
            Side::Receive => id & !3,
        })
    }
}

impl Function {
    /// The QP's next message, which stays in its queue until `conclude`.
    pub fn next_packet(&mut self, qpn: u32) -> Option<Packet> {
        let qp = self.rnic.qps.get_mut(&qpn)?;
        let packet = (!self.faults.hold).then(|| qp.next_packet(&mut self.core, &self.rnic.gids));
        packet.flatten().or_else(|| {
            qp.report_progress(&mut self.core);
            None
        })
    }

    pub fn respond(&mut self, packet: &Packet) -> Response {
        match self.rnic.qps.get_mut(&packet.destination_qp) {
            Some(qp) if self.rnic.gids.contains_key(&packet.path.destination) => {
                qp.respond(&mut self.core, packet)
            }
            _ => Response::Lost,
        }
    }

    pub fn conclude(&mut self, packet: &Packet, response: Response) {
        if let Some(qp) = self.rnic.qps.get_mut(&packet.source_qp) {
            qp.conclude(&mut self.core, packet, response);
        }
    }

    /// Cuts short a QP's wait for its peer's receives.
    pub fn prompt(&mut self, qpn: u32) {
        if let Some(qp) = self.rnic.qps.get_mut(&qpn) {
            qp.progress.resume_at = None;
            self.core.agenda.now(Work::Send(qpn));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Serial;

    #[test]
    fn serial_numbers_compare_across_the_wrap() {
        let last = Serial::new(0xff_ffff);
        assert_eq!((last.plus(3), Serial(0).previous()), (Serial(2), last));
        assert!(Serial(2).has_reached(last) && last.has_reached(last));
        assert!(!last.has_reached(Serial(2)));
    }
}
