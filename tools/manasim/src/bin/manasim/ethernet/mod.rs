// SPDX-License-Identifier: GPL-2.0

//! The Ethernet data path, for the netdev and for raw queues alike.

mod frame;
mod steering;

pub use frame::{Frame, UDP, checksum};

use crate::fields::{bit, bits};
use crate::function::{Core, Function};
use crate::keys::{LOCAL_READ, LOCAL_WRITE};
use crate::ledger::Kind;
use crate::notify::Origin;
use crate::ring::{WorkQueue, Wqe};
use frame::{HEADER_SIZE, Offloads};
use manasim::Side;
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};
use steering::Steering;

pub type Mac = [u8; 6];

pub const LARGEST_FRAME: u16 = 9216;
pub const LINK_MBPS: u32 = 200_000;
pub const TABLE_LENGTH: usize = 64;
/// How long senders wait for an empty receive queue, before its frames are discarded.
pub const PATIENCE: Duration = Duration::from_secs(2);
const LARGEST_TCP_SEND: u64 = 1 << 20;

/// Types of CQE, each with the client type above it.
const RECEIVED: u32 = 0x40 | 1;
const FENCED: u32 = 0x40 | 3;
const TRUNCATED: u32 = 0x40 | 4;
const SENT: u32 = 0x40 | 32;
const TOO_LONG: u32 = 0x40 | 34;
const BAD_DESCRIPTOR: u32 = 0x40 | 35;
const BAD_HEADERS: u32 = 0x40 | 37;
const WRONG_VPORT: u32 = 0x40 | 39;

/// Who a port's new queues belong to.
#[derive(Clone, Copy)]
pub struct Owner {
    pub pd: u32,
    pub doorbell: u32,
    /// Of those two, in the ledger.
    pub handles: [u64; 2],
}

pub struct Port {
    pub mac: Mac,
    pub speed_mbps: u32,
    pub owner: Option<Owner>,
    pub steering: Steering,
}

impl Port {
    /// What a send names its port by. It is not the index, so a client cannot guess it.
    pub fn offset(index: usize) -> u16 {
        8 + index as u16
    }
}

/// A send or receive queue, with its CQ.
pub struct Queue {
    pub handle: u64,
    pub ring: WorkQueue,
    /// The ring's id is from the pool that RoCE uses.
    pub shared_id: bool,
    pub cq: u32,
    pub port: usize,
    pd: u32,
    pub doorbell: u32,
    pub failed: bool,
    /// For a send queue: frames that have been fetched, but have not left.
    fetched: VecDeque<Frame>,
    /// For a receive queue: when a frame first found it empty.
    pub empty_since: Option<Instant>,
}

impl Queue {
    pub fn new(
        handle: u64,
        ring: WorkQueue,
        shared_id: bool,
        cq: u32,
        port: usize,
        owner: Owner,
    ) -> Self {
        Self {
            handle,
            ring,
            shared_id,
            cq,
            port,
            pd: owner.pd,
            doorbell: owner.doorbell,
            failed: false,
            fetched: VecDeque::new(),
            empty_since: None,
        }
    }

    pub fn fence(&self, core: &mut Core) {
        core.complete(self.cq, Origin::Receive(self.ring.id), &[FENCED]);
    }

    /// A malformed WQE stops the queue, since the next one cannot be found.
    fn pop(&mut self, core: &mut Core) -> Option<Wqe> {
        if self.failed {
            return None;
        }
        self.ring.pop(&core.memory).unwrap_or_else(|_| {
            core.violate(format!(
                "Ethernet queue {} has a malformed WQE",
                self.ring.id
            ));
            self.failed = true;
            None
        })
    }

    /// The frames of one send, or the type of CQE that rejects it.
    fn fetch(&self, core: &Core, wqe: &Wqe) -> Result<Vec<Frame>, u32> {
        let (options, route, tagging) = (wqe.word(8), wqe.word(12), wqe.word(16));
        if bits(options, 8, 24) != self.cq || bits(route, 10, 14) != bits(self.ring.id, 10, 14) {
            return Err(BAD_DESCRIPTOR);
        }
        if bits(route, 24, 8) != u32::from(Port::offset(self.port)) {
            return Err(WRONG_VPORT);
        }
        let offloads = Offloads {
            ip_checksum: bit(options, 4),
            transport_checksum: bit(options, 5) || bit(options, 6),
            segment_size: bit(wqe.word(4), 11).then_some(wqe.data_unit() as usize),
        };
        let longest = match offloads.segment_size {
            Some(_) => LARGEST_TCP_SEND,
            None => LARGEST_FRAME.into(),
        };
        if wqe.length() > longest {
            return Err(TOO_LONG);
        }
        let bytes = core.gather(self.pd, &wqe.sges, LOCAL_READ);
        let bytes = bytes.map_err(|_| BAD_DESCRIPTOR)?;
        let frames = (bytes.len() >= HEADER_SIZE)
            .then(|| offloads.apply(bytes))
            .flatten();
        let vlan = bit(tagging, 3).then(|| bits(tagging, 20, 12));
        let frame = |bytes| Frame {
            bytes,
            vlan,
            port: self.port,
        };
        Ok(frames.ok_or(BAD_HEADERS)?.into_iter().map(frame).collect())
    }

    fn next_frame(&mut self, core: &mut Core) -> Option<Frame> {
        while self.fetched.is_empty() {
            let wqe = self.pop(core)?;
            let result = self
                .fetch(core, &wqe)
                .map(|frames| self.fetched.extend(frames));
            let suppressed = bit(wqe.word(8), 7);
            if result.is_err() || !suppressed {
                let words = [result.err().unwrap_or(SENT), 0, wqe.position];
                core.complete(self.cq, Origin::Send(self.ring.id), &words);
            }
        }
        self.fetched.pop_front()
    }

    fn deliver(&self, core: &mut Core, wqe: &Wqe, frame: &Frame, (hash_type, hash): (u32, u32)) {
        let fits = frame.bytes.len() as u64 <= wqe.length();
        let written = core.scatter(self.pd, &wqe.sges, LOCAL_WRITE, &frame.bytes);
        let mut words = [0; 15];
        words[0] = if fits && written.is_ok() {
            RECEIVED
        } else {
            TRUNCATED
        };
        words[1] = frame.vlan.map_or(0, |id| id | (1 << 12)) | (hash_type << 16);
        (words[2], words[4], words[14]) = (frame.bytes.len() as u32, hash, wqe.position);
        core.complete(self.cq, Origin::Receive(self.ring.id), &words);
    }
}

/// The Ethernet half of a function.
pub struct Ethernet {
    pub ports: Vec<Port>,
    pub senders: HashMap<u32, Queue>,
    pub receivers: HashMap<u32, Queue>,
    /// Frames that found their receive queue empty.
    pub discards: u64,
}

impl Ethernet {
    pub fn new(adapter: u8, ports: u8) -> Self {
        let port = |index| Port {
            mac: [0x02, 0x4d, 0x41, 0x4e, 0xa0 + adapter, 1 + index],
            speed_mbps: LINK_MBPS,
            owner: None,
            steering: Steering::default(),
        };
        Self {
            ports: (0..ports).map(port).collect(),
            senders: HashMap::new(),
            receivers: HashMap::new(),
            discards: 0,
        }
    }

    pub fn queues(&mut self, side: Side) -> &mut HashMap<u32, Queue> {
        match side {
            Side::Send => &mut self.senders,
            Side::Receive => &mut self.receivers,
        }
    }

    /// Takes the ports from a PD, doorbell page or device that is gone.
    pub fn disown(&mut self, handle: u64) {
        for port in &mut self.ports {
            port.owner.take_if(|owner| owner.handles.contains(&handle));
        }
    }
}

impl Function {
    pub fn next_frame(&mut self, id: u32) -> Option<Frame> {
        self.ethernet
            .senders
            .get_mut(&id)?
            .next_frame(&mut self.core)
    }

    pub fn put_back(&mut self, id: u32, frame: Frame) {
        if let Some(queue) = self.ethernet.senders.get_mut(&id) {
            queue.fetched.push_front(frame);
        }
    }

    /// Returns false if the frame should be offered again, when its queue has a buffer.
    pub fn receive_frame(&mut self, port: usize, frame: &Frame) -> bool {
        let steered = self.ethernet.ports[port].steering.steer(&frame.bytes);
        let queue = steered.and_then(|(handle, _)| {
            let id = self.ledger.id(Kind::Wq, handle).ok()?;
            self.ethernet.receivers.get_mut(&id)
        });
        let (Some(queue @ Queue { failed: false, .. }), Some((_, hash))) = (queue, steered) else {
            return true;
        };
        if let Some(wqe) = queue.pop(&mut self.core) {
            queue.deliver(&mut self.core, &wqe, frame, hash);
            return true;
        }
        let waited = queue.empty_since.get_or_insert_with(Instant::now).elapsed();
        let discard = waited >= PATIENCE || frame.is_multicast();
        self.ethernet.discards += u64::from(discard);
        discard
    }
}
