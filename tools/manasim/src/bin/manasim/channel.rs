// SPDX-License-Identifier: GPL-2.0

//! The command channel (HWC), and its set-up through the mailbox.

use crate::agenda::Work;
use crate::commands::{Device, Response};
use crate::fields::{bits, quad, word};
use crate::function::Function;
use crate::keys::{LOCAL_READ, LOCAL_WRITE, Mr};
use crate::memory::{PAGE_SIZE, Region};
use crate::notify::{Cq, Eq, Origin, VECTORS};
use crate::ring::WorkQueue;
use crate::settings::CQ_IDS;
use manasim::Event;
use std::collections::VecDeque;
use std::time::{Duration, Instant};

/// The id of the channel's EQ, and of its CQ.
pub const CHANNEL: u32 = 0;
/// The id of both its work queues, from the range that no QP gets.
const QUEUE: u32 = 2;
const LARGEST_MESSAGE: u32 = 4096;

const ESTABLISH: u32 = 1;
const DESTROY: u32 = 2;
const RESPONSE: u32 = 1 << 7;
const FAILED: u32 = 1 << 8;

/// Types of the events that go to the channel's EQ, from the first to the last.
pub const INIT_EQ: u8 = 129;
const INIT_DATA: u8 = 130;
const INIT_DONE: u8 = 131;
pub const FPGA_RECONFIGURED: u8 = 132;
pub const NEW_SETTING: u8 = 133;
pub const RESET_REQUEST: u8 = 135;

pub struct Channel {
    requests: WorkQueue,
    buffers: WorkQueue,
    replies: VecDeque<(Instant, Vec<u8>)>,
    /// What the last request has left for the next one.
    leftover: Response,
    /// A reset request is on its way to mana.ko.
    pub resetting: bool,
}

impl Function {
    pub fn answer_mailbox(&mut self) {
        let message = self.mailbox;
        let kind = bits(word(&message, 28), 0, 3);
        let vector = bits(word(&message, 24), 16, 16);
        let status = match kind {
            ESTABLISH if vector < VECTORS => {
                self.reset();
                self.establish(&message, vector);
                0
            }
            DESTROY => {
                self.reset();
                0
            }
            _ => FAILED,
        };
        self.mailbox[28..].copy_from_slice(&(kind | RESPONSE | status).to_le_bytes());
    }

    fn establish(&mut self, message: &[u8; 32], vector: u32) {
        // Each page frame has 48 bits in turn, and 4 more after all of those.
        let [eq, cq, rq, sq] = [0, 1, 2, 3].map(|n| {
            let low = quad(message, 6 * n) & 0xffff_ffff_ffff;
            let high = u64::from(bits(word(message, 24), 4 * n as u32, 4));
            Region::page((low | (high << 48)) * PAGE_SIZE)
        });
        let device = Device::Channel;
        let mut cq = Cq::new(cq, Some(CHANNEL), device.doorbell());
        cq.armed = true;
        self.core.cqs.insert(CHANNEL, cq);
        self.core
            .eqs
            .insert(CHANNEL, Eq::new(eq, vector, device.doorbell()));
        self.core
            .keys
            .insert(Mr::physical(device.key(), device.pd()));
        self.channel = Some(Channel {
            requests: WorkQueue::new(QUEUE, sq),
            buffers: WorkQueue::new(QUEUE, rq),
            replies: VecDeque::new(),
            leftover: Response::None,
            resetting: false,
        });

        let data = [
            CHANNEL,
            QUEUE,
            QUEUE,
            1, // the queue depth
            LARGEST_MESSAGE,
            LARGEST_MESSAGE,
            CQ_IDS,
            device.pd(),
            device.key(),
        ];
        let mut events = vec![Event(INIT_EQ, [CHANNEL | (device.doorbell() << 16), 0, 0])];
        events.extend(
            (1..)
                .zip(data)
                .map(|(n, value)| Event(INIT_DATA, [(n << 24) | value, 0, 0])),
        );
        events.push(Event(INIT_DONE, [0; 3]));
        self.core.raise(CHANNEL, events);
    }

    pub fn take_requests(&mut self, position: u32) -> Result<(), String> {
        let channel = self.channel.as_mut().ok_or("no channel")?;
        channel.requests.ring(position)?;
        let wqe = channel.requests.pop(&self.core.memory).ok().flatten();
        let wqe = wqe.filter(|wqe| wqe.length() <= LARGEST_MESSAGE.into());
        let sges = wqe.ok_or("a malformed WQE")?.sges;
        let request = self.core.gather(Device::Channel.pd(), &sges, LOCAL_READ);
        let request = request.map_err(|denied| format!("a bad buffer: {denied:?}"))?;

        match std::mem::replace(&mut channel.leftover, Response::None) {
            Response::Withheld(reply) => self.follow(Response::After(Duration::ZERO, reply)),
            Response::Unread => {
                let first = self.execute(&request);
                self.follow(first);
            }
            _ => {}
        }
        let response = self.execute(&request);
        self.follow(response);
        Ok(())
    }

    fn follow(&mut self, response: Response) {
        let Some(channel) = &mut self.channel else {
            return;
        };
        if let Response::After(delay, reply) = response {
            let due = Instant::now() + delay;
            channel.replies.push_back((due, reply));
            self.core.agenda.at(due, Work::Reply);
        } else {
            channel.leftover = response;
        }
    }

    pub fn take_buffers(&mut self, position: u32) -> Result<(), String> {
        self.core.agenda.now(Work::Reply);
        self.channel
            .as_mut()
            .ok_or("no channel")?
            .buffers
            .ring(position)
    }

    pub fn deliver_replies(&mut self) {
        let (Some(channel), core) = (&mut self.channel, &mut self.core) else {
            return;
        };
        while let Some((due, reply)) = channel.replies.front() {
            if *due > Instant::now() {
                return;
            }
            let Ok(Some(wqe)) = channel.buffers.pop(&core.memory) else {
                return;
            };
            let pd = Device::Channel.pd();
            match core.scatter(pd, &wqe.sges, LOCAL_WRITE, reply) {
                Ok(()) => {
                    let words = [0, 0, 0, wqe.position, 0, 0, reply.len() as u32];
                    core.complete(CHANNEL, Origin::Receive(QUEUE), &words);
                }
                Err(denied) => core.violate(format!("a bad reply buffer: {denied:?}")),
            }
            channel.replies.pop_front();
        }
    }

    /// Once mana.ko has seen a reset request it waits for no reply, and frees memory regardless.
    /// From then on the device must neither answer nor write.
    pub fn reset_if_requested(&mut self) {
        let requested = self.channel.as_ref().is_some_and(|c| c.resetting);
        if requested && self.core.eqs[&CHANNEL].pending() == 0 {
            self.reset();
        }
    }
}
