// SPDX-License-Identifier: GPL-2.0

//! All the functions, the switch between their ports, and the lock and clock that they share.

use crate::agenda::Work;
use crate::ethernet::{Frame, Mac, PATIENCE};
use crate::function::Function;
use crate::rdma::{Packet, Response};
use crate::settings::Settings;
use std::collections::BTreeSet;
use std::sync::{Condvar, Mutex};
use std::time::Instant;

pub struct Network {
    pub functions: Vec<Function>,
    /// Ethernet send queues that wait for a receiver, each with its adapter.
    stalled: BTreeSet<(usize, u32)>,
}

impl Network {
    /// Does all that is due, and whatever follows from it.
    fn settle(&mut self) {
        while let Some((adapter, work)) = (0..self.functions.len())
            .find_map(|adapter| Some((adapter, self.functions[adapter].core.agenda.due()?)))
        {
            match work {
                Work::Reply => self.functions[adapter].deliver_replies(),
                Work::Send(qpn) => self.send(adapter, qpn),
                Work::Prompt(mac, qpn) => {
                    if let Some(peer) = self.reach(adapter, mac) {
                        peer.prompt(qpn);
                    }
                }
                Work::Transmit(queue) => self.transmit(adapter, queue),
                Work::Unstall => std::mem::take(&mut self.stalled)
                    .into_iter()
                    .for_each(|(adapter, queue)| self.transmit(adapter, queue)),
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let agendas = self.functions.iter().map(|f| &f.core.agenda);
        agendas.filter_map(|agenda| agenda.deadline()).min()
    }

    fn linked(&self, from: usize, to: usize) -> bool {
        from == to
            || [from, to]
                .iter()
                .all(|&end| !self.functions[end].faults.link_down)
    }

    /// The function that takes RoCE traffic for this MAC address.
    fn reach(&mut self, from: usize, mac: Mac) -> Option<&mut Function> {
        let to = self
            .functions
            .iter()
            .position(|f| f.rnic.macs.contains_key(&mac))?;
        self.linked(from, to).then(|| &mut self.functions[to])
    }

    fn send(&mut self, adapter: usize, qpn: u32) {
        while let Some(packet) = self.functions[adapter].next_packet(qpn) {
            let response = self.carry(adapter, &packet);
            self.functions[adapter].conclude(&packet, response);
        }
    }

    fn carry(&mut self, from: usize, packet: &Packet) -> Response {
        self.reach(from, packet.path.mac)
            .map_or(Response::Lost, |peer| peer.respond(packet))
    }

    fn transmit(&mut self, adapter: usize, queue: u32) {
        while let Some(frame) = self.functions[adapter].next_frame(queue) {
            if !self.switch(adapter, &frame) {
                self.functions[adapter].put_back(queue, frame);
                self.stalled.insert((adapter, queue));
                let agenda = &mut self.functions[adapter].core.agenda;
                return agenda.at(Instant::now() + PATIENCE, Work::Unstall);
            }
        }
    }

    /// Returns false if the one port that the frame is for has no buffer yet.
    fn switch(&mut self, from: usize, frame: &Frame) -> bool {
        for to in 0..self.functions.len() {
            if !self.linked(from, to) {
                continue;
            }
            let function = &mut self.functions[to];
            for port in 0..function.ethernet.ports.len() {
                if function.ethernet.ports[port].mac == frame.destination() {
                    return function.receive_frame(port, frame);
                }
                if frame.is_multicast() && (to, port) != (from, frame.port) {
                    function.receive_frame(port, frame);
                }
            }
        }
        true
    }
}

pub struct Shared {
    network: Mutex<Network>,
    earlier_deadline: Condvar,
}

impl Shared {
    pub fn new(adapters: usize, profile: &Settings) -> Self {
        let functions = (0..adapters).map(|adapter| Function::new(adapter as u8, profile.clone()));
        Self {
            network: Mutex::new(Network {
                functions: functions.collect(),
                stalled: BTreeSet::new(),
            }),
            earlier_deadline: Condvar::new(),
        }
    }

    /// Acts on the model, and sees the consequences through.
    pub fn with<T>(&self, action: impl FnOnce(&mut Network) -> T) -> T {
        let mut network = self.network.lock().unwrap();
        let before = network.deadline();
        let result = action(&mut network);
        network.settle();
        let is_earlier = |after| before.is_none_or(|before| after < before);
        if network.deadline().is_some_and(is_earlier) {
            self.earlier_deadline.notify_one();
        }
        result
    }

    /// Runs the timers for ever, and sleeps while there are none.
    pub fn keep_time(&self) {
        let mut network = self.network.lock().unwrap();
        loop {
            network.settle();
            network = match network.deadline() {
                None => self.earlier_deadline.wait(network).unwrap(),
                Some(deadline) => {
                    let left = deadline.saturating_duration_since(Instant::now());
                    self.earlier_deadline.wait_timeout(network, left).unwrap().0
                }
            };
        }
    }
}
