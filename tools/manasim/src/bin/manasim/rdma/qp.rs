// SPDX-License-Identifier: GPL-2.0

//! A QP: its state, its doorbells, and how it fails.

use super::codes::{self, cqe};
use super::{Adapter, Counter, Extended, Path, Serial};
use crate::agenda::Work;
use crate::function::Core;
use crate::notify::Origin;
use crate::ring::{WorkQueue, Wqe};
use manasim::{Event, Side};
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Transport {
    Rc,
    Uc,
    Ud,
}

/// With the values of `enum ib_qp_state`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    Reset = 0,
    Init = 1,
    ReadyToReceive = 2,
    ReadyToSend = 3,
    Drained = 4,
    Error = 6,
}

/// What the driver has set.
#[derive(Default)]
pub struct Attributes {
    pub(super) path: Option<Path>,
    pub(super) peer: u32,
    /// As `enum ib_mtu`.
    pub(super) mtu: u32,
    pub(super) qkey: u32,
    /// As `enum ib_access_flags`.
    pub(super) access: u32,
    pub(super) ack_timeout: u32,
    pub(super) retries: u32,
    pub(super) rnr_retries: u32,
    pub(super) rnr_timer: u32,
}

/// How far the QP has got.
#[derive(Default)]
pub struct Progress {
    /// Of the next message to send.
    pub(super) send_psn: Serial,
    pub(super) messages_sent: Serial,
    /// The next two lag behind those while transfers wait for a later one's acknowledgement.
    pub(super) unacknowledged_psn: Serial,
    messages_acknowledged: Serial,
    pub(super) armed_psn: Option<Serial>,
    /// The WQE whose message is under way.
    pub(super) in_flight: Option<Wqe>,
    pub(super) timeouts: u32,
    pub(super) rnr_naks: u32,
    pub(super) resume_at: Option<Instant>,
    pub(super) expected_psn: Serial,
    /// The peer has been told that there is no receive.
    pub(super) peer_waits: bool,
    /// The next two tell whether that side has had its error CQE.
    sends_ended: bool,
    receives_ended: bool,
}

impl Progress {
    pub(super) fn acknowledge_all(&mut self) {
        self.unacknowledged_psn = self.send_psn;
        self.messages_acknowledged = self.messages_sent;
    }
}

/// The queue that an error is reported on.
#[derive(Clone, Copy)]
pub(super) enum Culprit {
    Sends,
    Reads,
    MemoryOperation(Serial),
    Receives,
}

pub struct Qp {
    pub transport: Transport,
    pub adapter: Adapter,
    pub pd: u32,
    pub doorbell: u32,
    pub send_cq: u32,
    pub receive_cq: u32,
    pub sends: WorkQueue,
    pub receives: WorkQueue,
    /// The destinations of reads.
    pub reads: Option<WorkQueue>,
    pub memory_operations: Option<WorkQueue>,
    /// Kernel RC QPs have it.
    pub extended: Option<Extended>,
    pub state: State,
    pub attributes: Attributes,
    pub progress: Progress,
}

fn with_id<'a>(
    id: u32,
    main: &'a mut WorkQueue,
    other: &'a mut Option<WorkQueue>,
) -> Result<&'a mut WorkQueue, String> {
    let mut queues = std::iter::once(main).chain(other);
    queues
        .find(|queue| queue.id == id)
        .ok_or("no such queue".into())
}

impl Qp {
    pub fn number(&self) -> u32 {
        self.receives.id
    }

    pub(super) fn mtu_bytes(&self) -> u32 {
        128 << self.attributes.mtu
    }

    fn ignores_doorbells(&self) -> bool {
        matches!(self.state, State::Reset | State::Error)
    }

    pub fn ring_send(&mut self, core: &mut Core, id: u32, position: u32) -> Result<(), String> {
        if self.ignores_doorbells() {
            return Ok(());
        }
        core.agenda.now(Work::Send(self.number()));
        with_id(id, &mut self.sends, &mut self.memory_operations)?.ring(position)
    }

    pub fn ring_receive(
        &mut self,
        core: &mut Core,
        id: u32,
        count: u32,
        position: u32,
    ) -> Result<(), String> {
        if self.ignores_doorbells() {
            return Ok(());
        }
        let before = self.receives.producer;
        with_id(id, &mut self.receives, &mut self.reads)?.ring(position)?;
        if id != self.number() {
            return Ok(());
        }
        if let (true, Some(path)) = (
            std::mem::take(&mut self.progress.peer_waits),
            self.attributes.path,
        ) {
            core.agenda
                .now(Work::Prompt(path.mac, self.attributes.peer));
        }
        match self.extended {
            Some(_) => Extended::check_receives(&core.memory, &self.receives, before, count),
            None => Ok(()),
        }
    }

    pub fn arm(&mut self, core: &mut Core, psn: u32) {
        if !self.ignores_doorbells() {
            self.progress.armed_psn = Some(Serial::new(psn));
            self.report_progress(core);
        }
    }

    /// Writes the CQE for the armed PSN, if that has been acknowledged.
    pub(super) fn report_progress(&mut self, core: &mut Core) {
        let Progress {
            unacknowledged_psn,
            messages_acknowledged,
            armed_psn,
            ..
        } = &mut self.progress;
        let acknowledged = unacknowledged_psn.previous();
        if armed_psn
            .take_if(|armed| acknowledged.has_reached(*armed))
            .is_some()
        {
            let words = [cqe::ACKNOWLEDGED, messages_acknowledged.0, acknowledged.0];
            core.complete(self.send_cq, Origin::Receive(self.number() | 1), &words);
        }
    }

    /// Enters the error state without a word.
    pub fn halt(&mut self) {
        self.state = State::Error;
        self.progress.armed_psn = None;
    }

    /// Enters the error state on request. libmana flushes receives only after an error CQE, and
    /// programs such as rping wait for that flush.
    pub(super) fn disable(&mut self, core: &mut Core) {
        self.report_progress(core);
        self.halt();
        if !self.adapter.error_cqes || self.transport == Transport::Ud {
            return;
        }
        let progress = &self.progress;
        let outstanding =
            !self.sends.is_empty() || progress.unacknowledged_psn != progress.send_psn;
        if core.settings.send_flush_cqe && outstanding && !progress.sends_ended {
            self.write_error(core, Culprit::Sends, codes::DISABLED_WHILE_NOT_EMPTY);
        }
        if !self.receives.is_empty() && !self.progress.receives_ended {
            self.write_error(core, Culprit::Receives, codes::DISABLED_WHILE_NOT_EMPTY);
        }
    }

    /// Fails as if the oldest unfinished work on that side had.
    pub fn fail_side(&mut self, core: &mut Core, side: Side, code: u32) {
        let culprit = match side {
            Side::Send => Culprit::Sends,
            Side::Receive => Culprit::Receives,
        };
        self.fail(core, culprit, code);
    }

    /// Gives an error CQE if the driver asked for those, or else an event. The QP enters the error
    /// state, unless it can shrug the error off.
    pub(super) fn fail(&mut self, core: &mut Core, culprit: Culprit, code: u32) {
        if !self.shrug_off(core, culprit) {
            self.report_progress(core);
            self.halt();
            core.counters.add(Counter::Fatal, 1);
        }
        if let Some(counter) = codes::counter_for(code) {
            core.counters.add(counter, 1);
        }
        match self.adapter.error_cqes {
            true => self.write_error(core, culprit, code),
            false => core.raise(self.adapter.fatal_eq, [Event::qp_fatal(self.number())]),
        }
    }

    /// Drops the oldest WQE of a UD QP that survives errors, and tells whether the QP goes on.
    fn shrug_off(&mut self, core: &mut Core, culprit: Culprit) -> bool {
        let survives = core.settings.ud_survives_errors && self.adapter.error_cqes;
        if !survives || self.transport != Transport::Ud {
            return false;
        }
        core.agenda.now(Work::Send(self.number()));
        let queue = match culprit {
            Culprit::Receives => &mut self.receives,
            _ => &mut self.sends,
        };
        // After a malformed WQE, the next one cannot be found.
        queue.pop(&core.memory).is_ok()
    }

    fn write_error(&mut self, core: &mut Core, culprit: Culprit, code: u32) {
        match culprit {
            Culprit::Receives => self.progress.receives_ended = true,
            _ => self.progress.sends_ended = true,
        }
        let Progress {
            unacknowledged_psn: psn,
            messages_acknowledged,
            expected_psn,
            ..
        } = self.progress;
        let (cq, origin, serial) = match culprit {
            Culprit::Sends => (self.send_cq, Origin::Send(self.sends.id), psn),
            Culprit::Reads => (self.send_cq, Origin::Receive(self.number() | 1), psn),
            Culprit::MemoryOperation(fsn) => (self.send_cq, Origin::Send(self.sends.id | 2), fsn),
            Culprit::Receives => (
                self.receive_cq,
                Origin::Receive(self.number()),
                expected_psn,
            ),
        };
        let words = [
            cqe::ERROR | (code << 8),
            messages_acknowledged.0,
            serial.0,
            0,
            expected_psn.0,
        ];
        core.complete(cq, origin, &words);
    }

    /// Records that the kernel wrote a WQE wrongly, and returns the code to fail it with.
    pub(super) fn blame(&self, core: &mut Core, reason: String) -> u32 {
        core.violate(format!("a WQE of QP {}: {reason}", self.number()));
        codes::BAD_WQE_FIELD
    }
}
