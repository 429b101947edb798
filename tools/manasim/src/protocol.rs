// SPDX-License-Identifier: GPL-2.0

//! The messages of the control line. Each is one line of JSON.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A request on the line.
#[derive(Debug, Serialize, Deserialize)]
pub struct Call {
    /// Comes back in the answer, which tells it from the answer to a caller that died.
    pub tag: u64,
    pub adapter: usize,
    pub request: Request,
}

/// The answer to a [`Call`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub tag: u64,
    pub result: Result<serde_json::Value, String>,
}

/// What the model can be asked. The methods of [`Sim`](crate::Sim) explain each.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Stats,
    ClearViolations,
    Ids,
    Qp(u32),
    Read { key: u32, address: u64, length: u32 },
    Trace(bool),
    Inject(Injection),
    Forge(Id, u32),
    Delay(u64),
    Settings,
    Set(String, u64),
    Defaults,
    Events { events: Vec<Event>, repeat: u32 },
    FailQp(u32),
    ErrorCqe { qpn: u32, side: Side, code: u16 },
    Overrun(u32),
    Hold(bool),
    Link(bool),
}

/// Counts by name.
pub type Counts = BTreeMap<String, u64>;

/// What an adapter has seen. The periodic statistics queries of mana.ko are left out.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stats {
    /// Commands received, whatever became of them.
    pub total: u64,
    /// The same by name, such as `create_pd`. Every command is listed, with 0 if it never came.
    pub commands: Counts,
    /// Objects by kind: `adapter`, `cq`, `dm`, `doorbell`, `eq`, `gid`, `mr`, `mw`, `pd`, `qp`,
    /// `region` and `wq`. A region that an object has taken over no longer counts.
    pub live: Counts,
    /// The first hundred things that the client did wrong.
    pub violations: Vec<String>,
    /// Doorbells by kind: `send`, `receive`, `psn` and `cq` for RDMA queues, `ethernet` and `eq`.
    pub doorbells: Counts,
    /// Bytes of memory that the device may reach through regions, taken over or not.
    pub dma_bytes: u64,
    /// Events that the guest has yet to take from their EQ.
    pub pending_events: u64,
    /// Commands that an [`Injection`] has hit.
    pub injected: u64,
    /// Completion events that a nearly full EQ has replaced with a throttle event.
    pub throttled: u64,
    /// Function-level resets through the configuration space.
    pub function_resets: u64,
}

/// The ids of the live queues, in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ids {
    pub qps: Vec<u32>,
    pub cqs: Vec<u32>,
    /// Of raw packet QPs and of the netdev.
    pub ethernet_sqs: Vec<u32>,
    /// Of RSS QPs and of the netdev.
    pub ethernet_rqs: Vec<u32>,
    /// The ports, counted from 1, whose steering is on.
    pub steering: Vec<u32>,
}

/// The device's view of a QP.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QpInfo {
    /// As `enum ibv_qp_state`.
    pub state: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub doorbell: u32,
}

/// One traced command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Traced {
    /// As in [`Stats::commands`].
    pub command: String,
    /// Every field of the request. The header gives `request_version`, `request_size`,
    /// `reply_version`, `reply_size` and `device`.
    pub request: Vec<Field>,
    /// The reply's status, if there was a reply.
    pub status: Option<u32>,
    pub reply: Vec<Field>,
}

impl Traced {
    /// The elements of a field of the request, or else of the reply.
    pub fn field(&self, name: &str) -> Option<&[u64]> {
        let mut fields = self.request.iter().chain(&self.reply);
        fields.find(|f| f.name == name).map(|f| &f.values[..])
    }
}

/// A field of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub kind: FieldKind,
    /// One number, or the elements of an array.
    pub values: Vec<u64>,
}

/// Whether a field is the same each time that the same verbs run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum FieldKind {
    Value,
    /// Must be zero.
    Reserved,
    /// A handle, id, index or key that the device chose, or a value derived from one.
    Handle,
    /// An address in memory.
    Address,
}

/// Makes commands go wrong. It replaces the injection before it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Injection {
    /// Counts and hits only this command, named as in [`Stats::commands`] or by its opcode.
    /// mana.ko's periodic `query_gf_stat` is hit only if it is named.
    pub command: Option<String>,
    /// The first to hit, counted from now and from 1. 0 cancels.
    pub nth: u64,
    /// How many to hit from there on.
    pub count: u64,
    pub fault: Fault,
}

/// What becomes of a command that is hit. It is not carried out, unless its variant says so.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Fault {
    /// The reply has an error status.
    Refuse,
    /// No reply comes. See [`Event::command_timeout`].
    Silence,
    /// The same, and quickly: once the next command is to be hit, the device cuts mana.ko's
    /// time-out to 100 ms, and ignores the periodic query too.
    TimeOut,
    /// It is carried out, and no reply comes.
    Lost,
    /// It is carried out, and its reply comes just before that of the next command.
    Late,
    /// The device reads it only when the next command has taken its place in mana.ko's one buffer,
    /// and so carries that one out twice.
    Doubled,
    /// The reply reports success, but has only this many bytes.
    Short(u32),
}

/// An id in a reply.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "programs", derive(clap::ValueEnum))]
pub enum Id {
    /// Of a new CQ, or of the CQ of a new Ethernet queue.
    Cq,
    /// Of a new doorbell page.
    Doorbell,
    /// Of every work queue of a new QP, or of a new Ethernet queue.
    Queue,
}

/// A half of a QP.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "programs", derive(clap::ValueEnum))]
pub enum Side {
    Send,
    Receive,
}

/// An EQE. A completion or throttle event goes to the EQ of the CQ in word 0, types 129 to 135 to
/// the command channel's EQ, and all others to the adapter's fatal-error EQ.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event(pub u8, pub [u32; 3]);

impl Event {
    pub const COMPLETION: u8 = 3;
    pub const THROTTLE: u8 = 4;
    /// mana.ko removes the RDMA device.
    pub const SUSPEND: Self = Self(134, [1 << 28, 0, 0]);
    /// mana.ko adds the RDMA device again.
    pub const RESUME: Self = Self(134, [2 << 28, 0, 0]);
    /// The device forgets every object and falls silent. mana.ko probes it again after 10 s.
    pub const RESET_REQUEST: Self = Self(135, [0; 3]);

    pub const fn completion(cq: u32) -> Self {
        Self(Self::COMPLETION, [cq, 0, 0])
    }

    /// `cq` only chooses the EQ: the guest sees an event that names no CQ.
    pub const fn throttle(cq: u32) -> Self {
        Self(Self::THROTTLE, [cq, 0, 0])
    }

    pub const fn qp_fatal(receive_queue: u32) -> Self {
        Self(176, [receive_queue, 0, 0])
    }

    /// Sets how long mana.ko waits for a reply. It starts with `command_timeout_ms`, and cuts
    /// that to 1 ms after a time-out, so send this again after each.
    pub const fn command_timeout(milliseconds: u32) -> Self {
        Self(133, [(1 << 24) | (milliseconds & 0xff_ffff), 0, 0])
    }
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
pub fn parse_number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}
