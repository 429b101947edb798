// SPDX-License-Identifier: GPL-2.0

//! One PCI function: its state, and its registers.

use crate::agenda::Agenda;
use crate::channel::Channel;
use crate::commands::Objects;
use crate::ethernet::Ethernet;
use crate::faults::Faults;
use crate::fields::quad;
use crate::keys::Keys;
use crate::ledger::Ledger;
use crate::memory::{Memory, PAGE_SIZE};
use crate::notify::{Cq, Eq};
use crate::rdma::{Counters, Rnic};
use crate::settings::Settings;
use manasim::{Counts, Stats, Traced};
use std::collections::HashMap;
use std::fs::File;
use std::mem::take;

pub const BAR0_SIZE: u64 = 8 << 20;
const MAILBOX: u64 = 0x100;
const MAILBOX_END: u64 = MAILBOX + 32;
const DOORBELLS: u64 = 0x1_0000;
pub const DOORBELL_PAGES: u32 = ((BAR0_SIZE - DOORBELLS) / PAGE_SIZE) as u32;
const VIOLATIONS_KEPT: usize = 100;

pub fn count(counts: &mut Counts, name: &str) {
    *counts.entry(name.into()).or_default() += 1;
}

/// What every queue needs in order to run.
#[derive(Default)]
pub struct Core {
    pub memory: Memory,
    pub settings: Settings,
    /// The eventfds of the enabled MSI-X vectors.
    pub vectors: HashMap<u32, File>,
    pub keys: Keys,
    pub cqs: HashMap<u32, Cq>,
    pub eqs: HashMap<u32, Eq>,
    pub agenda: Agenda,
    pub counters: Counters,
    /// The parts that accumulate. Those about live objects are filled in on request.
    pub stats: Stats,
}

impl Core {
    pub fn violate(&mut self, text: String) {
        if self.stats.violations.len() < VIOLATIONS_KEPT {
            eprintln!("manasim: violation: {text}");
            self.stats.violations.push(text);
        }
    }
}

pub struct Function {
    adapter: u8,
    /// The shared-memory channel, through which the command channel is set up.
    pub mailbox: [u8; 32],
    pub channel: Option<Channel>,
    pub core: Core,
    pub ledger: Ledger,
    pub objects: Objects,
    pub ethernet: Ethernet,
    pub rnic: Rnic,
    /// The settings that it was booted with.
    pub profile: Settings,
    pub faults: Faults,
    pub trace: Option<Vec<Traced>>,
}

impl Function {
    pub fn new(adapter: u8, profile: Settings) -> Self {
        Self {
            adapter,
            mailbox: [0; 32],
            channel: None,
            core: Core {
                settings: profile.clone(),
                ..Core::default()
            },
            ledger: Ledger::default(),
            objects: Objects::default(),
            ethernet: Ethernet::new(adapter, profile.ports as u8),
            rnic: Rnic::default(),
            profile,
            faults: Faults::default(),
            trace: None,
        }
    }

    /// Forgets all that the guest's drivers have set up.
    pub fn reset(&mut self) {
        *self = Self {
            core: Core {
                memory: take(&mut self.core.memory),
                settings: take(&mut self.core.settings),
                vectors: take(&mut self.core.vectors),
                stats: take(&mut self.core.stats),
                ..Core::default()
            },
            faults: take(&mut self.faults),
            trace: take(&mut self.trace),
            ..Self::new(self.adapter, take(&mut self.profile))
        }
    }

    pub fn read_bar(&self, offset: u64, data: &mut [u8]) {
        for (at, byte) in (offset..).zip(data) {
            let part = |register: u64| register.to_le_bytes()[at as usize % 8];
            *byte = match at {
                0x08..0x10 => part(DOORBELLS),
                0x10..0x18 => part(PAGE_SIZE),
                0x18..0x20 => part(MAILBOX),
                MAILBOX..MAILBOX_END => self.mailbox[(at - MAILBOX) as usize],
                _ => 0,
            };
        }
    }

    pub fn write_bar(&mut self, offset: u64, data: &[u8]) {
        let end = offset + data.len() as u64;
        if offset >= DOORBELLS && data.len() == 8 {
            let page = (offset - DOORBELLS) / PAGE_SIZE;
            self.ring(page as u32, offset % PAGE_SIZE, quad(data, 0));
        } else if offset >= MAILBOX && end <= MAILBOX_END {
            self.mailbox[(offset - MAILBOX) as usize..][..data.len()].copy_from_slice(data);
            if end == MAILBOX_END {
                self.answer_mailbox();
            }
        } else {
            let text = format!("a write of {} bytes at {offset:#x} in BAR0", data.len());
            self.core.violate(text);
        }
    }
}
