// SPDX-License-Identifier: GPL-2.0

//! The sending half of a QP: from WQE to message, and from response to completion.

use super::codes::{self, SIGNALED, cqe, opcode};
use super::qp::Culprit;
use super::{
    Counter, Extra, LARGEST_MESSAGE, Operation, Packet, Qp, Response, Serial, State, Transport,
};
use crate::agenda::Work;
use crate::fields::bits;
use crate::function::Core;
use crate::keys::{LOCAL_READ, LOCAL_WRITE};
use crate::notify::Origin;
use crate::ring::{Sge, Wqe};
use std::collections::HashMap;
use std::net::Ipv6Addr;
use std::time::{Duration, Instant};

/// As a retry count for RNR, it means for ever.
const ENDLESS: u32 = 7;
/// The pace of endless retries, which keeps the model idle. A new receive ends the wait at once.
const SLOW_RETRY: Duration = Duration::from_millis(100);
/// A guest that shares its CPUs with the model needs more time than one on real hardware.
const SHORTEST_WAIT: Duration = Duration::from_millis(10);

/// The InfiniBand specification's RNR timer: 10 µs for code 1, and doubling every two codes.
fn rnr_wait(code: u32) -> Duration {
    let code = if code == 0 { 32 } else { code };
    Duration::from_micros(match code {
        1 => 10,
        _ if code % 2 == 0 => 10 << (code / 2),
        _ => 15 << (code / 2),
    })
}

impl Qp {
    pub(super) fn next_packet(
        &mut self,
        core: &mut Core,
        gids: &HashMap<Ipv6Addr, u64>,
    ) -> Option<Packet> {
        self.run_memory_operations(core);
        let waiting = self
            .progress
            .resume_at
            .is_some_and(|time| time > Instant::now());
        if self.state != State::ReadyToSend || waiting {
            return None;
        }
        let packet = self
            .prepare(core, gids)
            .inspect_err(|&code| self.fail(core, Culprit::Sends, code));
        packet.ok()?.inspect(|packet| match packet.operation {
            Operation::Read(_) => core.counters.sent(0, 1),
            _ => core.counters.sent(packet.payload.len(), packet.span),
        })
    }

    fn prepare(
        &mut self,
        core: &mut Core,
        gids: &HashMap<Ipv6Addr, u64>,
    ) -> Result<Option<Packet>, u32> {
        let Some(wqe) = self
            .sends
            .peek(&core.memory)
            .map_err(|_| codes::BAD_WQE_SIZE)?
        else {
            return Ok(None);
        };
        if wqe.length() > LARGEST_MESSAGE {
            return Err(codes::BAD_WQE_LENGTH);
        }
        if let Some(extended) = &self.extended {
            if extended.holds_back(&wqe) {
                return Ok(None);
            }
            extended
                .check_send(&core.memory, self, &wqe)
                .map_err(|why| self.blame(core, why))?;
        }
        let packet = match self.transport {
            Transport::Ud => self.datagram(core, &wqe)?,
            _ => self.connected(core, &wqe, gids)?,
        };
        self.progress.in_flight = Some(wqe);
        Ok(Some(packet))
    }

    pub(super) fn fetch(&self, core: &Core, sges: &[Sge]) -> Result<Vec<u8>, u32> {
        let data = core.gather(self.pd, sges, LOCAL_READ);
        data.map_err(codes::send_buffer)
    }

    fn connected(
        &self,
        core: &Core,
        wqe: &Wqe,
        gids: &HashMap<Ipv6Addr, u64>,
    ) -> Result<Packet, u32> {
        let target = Sge {
            address: (u64::from(wqe.word(16)) << 32) | u64::from(wqe.word(20)),
            key: wqe.word(24),
            length: wqe.word(28),
        };
        let reliable = self.transport == Transport::Rc;
        let operation = match bits(wqe.word(8), 0, 5) {
            opcode::SEND => Operation::Send(Extra::Nothing),
            opcode::SEND_IMMEDIATE => Operation::Send(Extra::Immediate(wqe.word(16))),
            opcode::SEND_INVALIDATE if reliable => Operation::Send(Extra::Invalidate(wqe.word(16))),
            opcode::WRITE => Operation::Write {
                target,
                immediate: None,
            },
            opcode::WRITE_IMMEDIATE => Operation::Write {
                target,
                immediate: Some(wqe.word(32)),
            },
            opcode::READ if reliable => Operation::Read(target),
            _ => return Err(codes::UNSUPPORTED_WQE),
        };
        let length = match operation {
            Operation::Read(_) if u64::from(target.length) <= LARGEST_MESSAGE => target.length,
            Operation::Write { .. } if wqe.length() == u64::from(target.length) => target.length,
            Operation::Send(_) => wqe.length() as u32,
            _ => return Err(codes::BAD_WQE_LENGTH),
        };
        if Serial::new(wqe.word(8) >> 8) != self.progress.send_psn {
            return Err(codes::BAD_WQE_FIELD);
        }
        let path = self
            .attributes
            .path
            .filter(|path| gids.contains_key(&path.source));
        Ok(Packet {
            path: path.ok_or(codes::BAD_SOURCE_GID)?,
            transport: self.transport,
            source_qp: self.number(),
            destination_qp: self.attributes.peer,
            psn: self.progress.send_psn,
            span: length.div_ceil(self.mtu_bytes()).max(1),
            operation,
            payload: self.fetch(core, &wqe.sges)?,
        })
    }

    pub(super) fn conclude(&mut self, core: &mut Core, packet: &Packet, response: Response) {
        let wqe = self.progress.in_flight.take().expect("it made the packet");
        let signaled = wqe.word(8) & SIGNALED != 0;
        let prompt = signaled
            || core.settings.acks_unsignalled
            || matches!(packet.operation, Operation::Read(_));
        match response {
            _ if self.transport != Transport::Rc => {
                if signaled || self.transport == Transport::Ud || core.settings.uc_unsignalled_cqes
                {
                    // The position is in basic units, above five bits of SGE index.
                    let words = [cqe::DATAGRAM, wqe.position];
                    core.complete(self.send_cq, Origin::Send(self.sends.id), &words);
                }
                self.retire(&wqe, packet, true);
            }
            Response::Ack(data) => match self.land(core, packet, &data) {
                Ok(()) => self.retire(&wqe, packet, prompt),
                Err(code) => self.fail(core, Culprit::Reads, code),
            },
            Response::Nak(code) => self.fail(core, Culprit::Sends, code),
            Response::NotReady(timer) => {
                core.counters.add(Counter::RequesterRnrNak, 1);
                self.progress.rnr_naks = self.progress.rnr_naks.saturating_add(1);
                match self.attributes.rnr_retries {
                    ENDLESS => self.wait(core, SLOW_RETRY),
                    most if self.progress.rnr_naks <= most => self.wait(core, rnr_wait(timer)),
                    _ => self.fail(core, Culprit::Sends, codes::RNR_RETRIES_EXCEEDED),
                }
            }
            Response::Lost if self.attributes.ack_timeout == 0 => self.wait(core, SLOW_RETRY),
            Response::Lost => {
                core.counters.add(Counter::RequesterTimeout, 1);
                self.progress.timeouts += 1;
                if self.progress.timeouts <= self.attributes.retries {
                    self.wait(
                        core,
                        Duration::from_nanos(4096 << self.attributes.ack_timeout),
                    );
                } else {
                    self.fail(core, Culprit::Sends, codes::RETRIES_EXCEEDED);
                }
            }
        }
    }

    /// Puts the data of a read where its WQE on the requester's receive queue says.
    fn land(&mut self, core: &mut Core, packet: &Packet, data: &[u8]) -> Result<(), u32> {
        let (Operation::Read(_), Some(reads)) = (packet.operation, &mut self.reads) else {
            return Ok(());
        };
        core.counters.received(data.len(), packet.span);
        let wqe = reads
            .pop(&core.memory)
            .map_err(|_| codes::MALFORMED_RECEIVE)?;
        let wqe = wqe.ok_or(codes::NO_RECEIVE_WQE)?;
        if Serial::new(wqe.word(8)) != packet.psn {
            return Err(codes::MALFORMED_RECEIVE);
        }
        if wqe.length() != data.len() as u64 {
            return Err(codes::WRONG_READ_LENGTH);
        }
        let landed = core.scatter(self.pd, &wqe.sges, LOCAL_WRITE, data);
        landed.map_err(codes::receive_buffer)
    }

    fn retire(&mut self, wqe: &Wqe, packet: &Packet, acknowledged: bool) {
        self.sends.consume(wqe);
        let progress = &mut self.progress;
        progress.send_psn = packet.psn.plus(packet.span);
        progress.messages_sent = progress.messages_sent.plus(1);
        if acknowledged {
            progress.acknowledge_all();
        }
        (progress.timeouts, progress.rnr_naks, progress.resume_at) = (0, 0, None);
        if let Some(extended) = &mut self.extended {
            extended.sent(wqe);
        }
    }

    fn wait(&mut self, core: &mut Core, time: Duration) {
        let until = Instant::now() + time.max(SHORTEST_WAIT);
        self.progress.resume_at = Some(until);
        core.agenda.at(until, Work::Send(self.number()));
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rnr_timer_codes_are_those_of_the_specification() {
        let micros = [1, 2, 3, 12, 13, 31, 0].map(|code| super::rnr_wait(code).as_micros());
        assert_eq!(micros, [10, 20, 30, 640, 960, 491_520, 655_360]);
    }
}
