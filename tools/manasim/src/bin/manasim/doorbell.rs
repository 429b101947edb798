// SPDX-License-Identifier: GPL-2.0

//! Doorbells: which queue each is for, and whether its page may ring it.

use crate::agenda::Work;
use crate::commands::Device;
use crate::fields::{bit, bits};
use crate::function::{Function, count};
use manasim::Side;

const SEND: u64 = 0x000;
const RECEIVE: u64 = 0x400;
const ARM_PSN: u64 = 0x408;
const CQ: u64 = 0x800;
const EQ: u64 = 0xff8;

struct Doorbell {
    page: u32,
    id: u32,
    count: u32,
    value: u32,
}

impl Doorbell {
    /// Checks that the queue exists and belongs to the page that was written.
    fn claim<T>(&self, queue: Option<T>, page_of: impl Fn(&T) -> u32) -> Result<T, String> {
        let queue = queue.ok_or("no such queue")?;
        match page_of(&queue) {
            page if page == self.page => Ok(queue),
            page => Err(format!("the queue belongs to page {page}")),
        }
    }
}

impl Function {
    pub fn ring(&mut self, page: u32, offset: u64, value: u64) {
        if self.channel.is_none() {
            return;
        }
        let bell = Doorbell {
            page,
            id: bits(value as u32, 0, 24),
            count: bits(value as u32, 24, 8),
            value: (value >> 32) as u32,
        };
        let result = match offset {
            SEND | CQ | EQ if bell.count != 0 => Err("reserved bits are set".into()),
            SEND => self.ring_send(&bell),
            RECEIVE => self.ring_receive(&bell),
            ARM_PSN => self.ring_psn(&bell),
            CQ => self.ring_cq(&bell),
            EQ => self.ring_eq(&bell),
            _ => Err("no such register".into()),
        };
        if let Err(reason) = result {
            let id = bell.id;
            let text = format!("doorbell {offset:#x} of page {page}, for queue {id}: {reason}");
            self.core.violate(text);
        }
    }

    /// Where Ethernet and RoCE both have a queue with the id, the page tells them apart.
    fn is_for_ethernet(&mut self, side: Side, bell: &Doorbell) -> bool {
        let queue = self.ethernet.queues(side).get(&bell.id);
        queue.is_some_and(|queue| {
            queue.doorbell == bell.page || self.rnic.by_queue(side, bell.id).is_none()
        })
    }

    fn ring_send(&mut self, bell: &Doorbell) -> Result<(), String> {
        if bell.page == Device::Channel.doorbell() {
            return self.take_requests(bell.value);
        }
        if self.is_for_ethernet(Side::Send, bell) {
            count(&mut self.core.stats.doorbells, "ethernet");
            self.core.agenda.now(Work::Transmit(bell.id));
            return bell
                .claim(self.ethernet.senders.get_mut(&bell.id), |q| q.doorbell)?
                .ring
                .ring(bell.value);
        }
        count(&mut self.core.stats.doorbells, "send");
        let qp = bell.claim(self.rnic.by_queue(Side::Send, bell.id), |qp| qp.doorbell)?;
        qp.ring_send(&mut self.core, bell.id, bell.value)
    }

    fn ring_receive(&mut self, bell: &Doorbell) -> Result<(), String> {
        if bell.page == Device::Channel.doorbell() {
            return self.take_buffers(bell.value);
        }
        if self.is_for_ethernet(Side::Receive, bell) {
            count(&mut self.core.stats.doorbells, "ethernet");
            let queue = bell.claim(self.ethernet.receivers.get_mut(&bell.id), |q| q.doorbell)?;
            if queue.empty_since.take().is_some() {
                self.core.agenda.now(Work::Unstall);
            }
            return queue.ring.ring(bell.value);
        }
        count(&mut self.core.stats.doorbells, "receive");
        let qp = bell.claim(self.rnic.by_queue(Side::Receive, bell.id), |qp| qp.doorbell)?;
        qp.ring_receive(&mut self.core, bell.id, bell.count, bell.value)
    }

    fn ring_psn(&mut self, bell: &Doorbell) -> Result<(), String> {
        count(&mut self.core.stats.doorbells, "psn");
        let qp = bell.claim(self.rnic.by_queue(Side::Receive, bell.id), |qp| qp.doorbell)?;
        if bell.count != 1 || qp.reads.as_ref().is_none_or(|queue| queue.id != bell.id) {
            return Err("only the requester's receive queue arms a PSN, with a 1".into());
        }
        qp.arm(&mut self.core, bell.value);
        Ok(())
    }

    fn ring_cq(&mut self, bell: &Doorbell) -> Result<(), String> {
        bell.claim(self.core.cqs.get(&bell.id), |cq| cq.doorbell)?;
        if self.rnic.cqs.contains(&bell.id) {
            count(&mut self.core.stats.doorbells, "cq");
        } else if bell.page != Device::Channel.doorbell() {
            count(&mut self.core.stats.doorbells, "ethernet");
        }
        if bit(bell.value, 31) {
            self.core.arm_cq(bell.id, bits(bell.value, 0, 31));
        }
        Ok(())
    }

    fn ring_eq(&mut self, bell: &Doorbell) -> Result<(), String> {
        bell.claim(self.core.eqs.get(&bell.id), |eq| eq.doorbell)?;
        if bell.page != Device::Channel.doorbell() {
            count(&mut self.core.stats.doorbells, "eq");
        }
        let (index, arm) = (bits(bell.value, 0, 31), bit(bell.value, 31));
        self.core.acknowledge(bell.id, index, arm);
        self.reset_if_requested();
        Ok(())
    }
}
