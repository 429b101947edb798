// SPDX-License-Identifier: GPL-2.0

//! The receiving half of a QP.

use super::codes::{self, cqe};
use super::qp::Culprit;
use super::{Counter, Extra, Operation, Packet, Qp, Response, State, Transport, registration};
use crate::function::Core;
use crate::keys::{Denied, LOCAL_WRITE, REMOTE_READ, REMOTE_WRITE};
use crate::notify::Origin;
use crate::ring::Wqe;

/// Bits of `enum ib_access_flags`.
const MAY_WRITE: u32 = 1 << 1;
const MAY_READ: u32 = 1 << 2;

impl Qp {
    pub(super) fn respond(&mut self, core: &mut Core, packet: &Packet) -> Response {
        if !self.is_for_us(packet) {
            return Response::Lost;
        }
        if self.transport == Transport::Rc && packet.psn != self.progress.expected_psn {
            core.counters.add(Counter::ResponderOutOfSequence, 1);
            return Response::Lost;
        }
        match self.serve(core, packet) {
            Ok(Some(data)) => {
                self.progress.expected_psn = packet.psn.plus(packet.span);
                count(core, packet, &data);
                Response::Ack(data)
            }
            Ok(None) if self.transport == Transport::Rc => {
                core.counters.add(Counter::ResponderRnrNak, 1);
                self.progress.peer_waits = true;
                Response::NotReady(self.attributes.rnr_timer)
            }
            Ok(None) => Response::Lost,
            Err(code) => {
                self.fail(core, Culprit::Receives, code);
                Response::Nak(codes::nak_for(code))
            }
        }
    }

    fn is_for_us(&self, packet: &Packet) -> bool {
        let listening = matches!(
            self.state,
            State::ReadyToReceive | State::ReadyToSend | State::Drained
        );
        let expected = match (packet.operation, self.attributes.path) {
            (Operation::Datagram { qkey, .. }, _) => qkey == self.attributes.qkey,
            (_, Some(path)) => {
                (path.destination, self.attributes.peer) == (packet.path.source, packet.source_qp)
            }
            (_, None) => false,
        };
        listening && expected && packet.transport == self.transport
    }

    /// Returns the data to answer with, or nothing if a receive is needed and none is posted.
    fn serve(&mut self, core: &mut Core, packet: &Packet) -> Result<Option<Vec<u8>>, u32> {
        let permitted = |flag| {
            (self.attributes.access & flag != 0)
                .then_some(())
                .ok_or(codes::BAD_REQUEST)
        };
        let receive = match packet.operation {
            Operation::Read(source) => {
                permitted(MAY_READ)?;
                let data = core.gather(self.pd, &[source], REMOTE_READ);
                return data.map(Some).map_err(codes::remote_key);
            }
            Operation::Write { target, immediate } => {
                permitted(MAY_WRITE)?;
                let receive = self.oldest_receive(core)?;
                if immediate.is_some() && receive.is_none() {
                    return Ok(None);
                }
                let mut data = std::borrow::Cow::from(&packet.payload[..]);
                if core.settings.corrupts_writes && !data.is_empty() {
                    data.to_mut()[0] ^= 0xff;
                }
                let written = core.scatter(self.pd, &[target], REMOTE_WRITE, &data);
                written.map_err(codes::remote_key)?;
                if let (Some(wqe), Some(immediate)) = (receive, immediate) {
                    self.complete(
                        core,
                        &wqe,
                        [cqe::WRITE_IMMEDIATE, target.length, packet.psn.0, immediate],
                    );
                }
                return Ok(Some(Vec::new()));
            }
            _ => self.oldest_receive(core)?,
        };
        let delivered = receive.map(|wqe| self.deliver(core, &wqe, packet));
        Ok(delivered.transpose()?.map(|()| Vec::new()))
    }

    fn oldest_receive(&self, core: &Core) -> Result<Option<Wqe>, u32> {
        self.receives
            .peek(&core.memory)
            .map_err(|_| codes::MALFORMED_RECEIVE)
    }

    /// Puts a send into a receive.
    fn deliver(&mut self, core: &mut Core, wqe: &Wqe, packet: &Packet) -> Result<(), u32> {
        let with_header;
        let (data, origin) = match self.transport {
            Transport::Ud => {
                with_header = [&packet.routing_header()[..], &packet.payload].concat();
                (&with_header, packet.source_qp)
            }
            _ => (&packet.payload, packet.psn.0),
        };
        if data.len() as u64 > wqe.length() {
            return Err(codes::MESSAGE_TOO_LONG);
        }
        let written = core.scatter(self.pd, &wqe.sges, LOCAL_WRITE, data);
        written.map_err(codes::receive_buffer)?;
        let (kind, extra) = match packet.operation {
            Operation::Datagram {
                immediate: None, ..
            } => (cqe::DATAGRAM, 0),
            Operation::Datagram {
                immediate: Some(value),
                ..
            } => (cqe::DATAGRAM_IMMEDIATE, value),
            Operation::Send(Extra::Immediate(value)) => (cqe::SEND_IMMEDIATE, value),
            Operation::Send(Extra::Invalidate(key)) => {
                let invalidated = registration::invalidate(&mut core.keys, self.pd, key);
                invalidated.map_err(|_| codes::remote_key(Denied::Key))?;
                (cqe::SEND_INVALIDATE, key)
            }
            _ => (cqe::SEND, 0),
        };
        let length = match core.settings.ud_length_has_grh {
            true => data.len(),
            false => packet.payload.len(),
        };
        self.complete(core, wqe, [kind, length as u32, origin, extra]);
        Ok(())
    }

    fn complete(&mut self, core: &mut Core, wqe: &Wqe, [kind, length, origin, extra]: [u32; 4]) {
        self.receives.consume(wqe);
        let words = [kind, length, origin, extra, wqe.position];
        core.complete(self.receive_cq, Origin::Receive(self.number()), &words);
    }
}

fn count(core: &mut Core, packet: &Packet, answer: &[u8]) {
    let (counter, packets) = match packet.operation {
        Operation::Read(_) => {
            core.counters.sent(answer.len(), packet.span);
            (Counter::RxReads, 1)
        }
        Operation::Write { .. } => (Counter::RxWrites, packet.span),
        _ => (Counter::RxSends, packet.span),
    };
    core.counters.add(counter, 1);
    core.counters.received(packet.payload.len(), packets);
}
