// SPDX-License-Identifier: GPL-2.0

//! Making each command, or each allocation, of an action go wrong in turn.

use crate::faults::{allocator::Allocator, time_outs::impatiently};
use crate::fixtures::{ADAPTER, holdings};
use manasim::{Fault, Injection};
use nix::Result;
use selftests::{Errno, PATIENCE, eventually, harness::Outcome};
use std::{cell::OnceCell, fmt};

/// What goes wrong.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    Command(Fault),
    /// The allocator must have been selected.
    Allocation(Allocator),
}

impl Trouble {
    /// Whether the driver is left unsure of what the device has, and so must keep things.
    pub fn is_ambiguous(self) -> bool {
        matches!(self, Self::Command(Fault::TimeOut | Fault::Short(_)))
    }

    /// Runs `attempt` with the trouble at its first step, then its second, until it is no longer
    /// hit. After each hit, the objects and the pinned pages must return to what they were, unless
    /// the trouble is ambiguous. Returns what was hit each time.
    #[track_caller]
    pub fn sweep(self, what: &str, mut attempt: impl FnMut(&Strike) -> Outcome) -> Vec<String> {
        let (before, mut victims) = (holdings(), Vec::new());
        loop {
            let strike = Strike::new(what, self, victims.len() as u64 + 1);
            attempt(&strike).unwrap_or_else(|error| panic!("{strike}: {error:?}"));
            let Some(victim) = strike.victim() else {
                return victims;
            };
            // The core ends some objects in the background.
            let restored = || (holdings() == before).then_some(());
            if !self.is_ambiguous() && eventually(PATIENCE / 3, restored).is_none() {
                assert_eq!(holdings(), before, "{strike}");
            }
            victims.push(victim.into());
        }
    }
}

/// One turn of a sweep.
pub struct Strike {
    what: String,
    pub trouble: Trouble,
    nth: u64,
    victim: OnceCell<String>,
}

impl fmt::Display for Strike {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let victim = self.victim().unwrap_or("no hit");
        write!(out, "{}, with {:?} ", self.what, self.trouble)?;
        write!(out, "number {} ({victim})", self.nth)
    }
}

impl Strike {
    /// `nth` counts from 1.
    pub fn new(what: &str, trouble: Trouble, nth: u64) -> Self {
        Self {
            what: what.into(),
            trouble,
            nth,
            victim: OnceCell::new(),
        }
    }

    /// The name of the command, or of the allocator, once it has been hit.
    pub fn victim(&self) -> Option<&str> {
        self.victim.get().map(String::as_str)
    }

    /// Runs `action` with the trouble in wait for it.
    pub fn during<T>(&self, action: impl FnOnce() -> T) -> T {
        let (result, victim) = match self.trouble {
            Trouble::Command(fault) => {
                let (result, commands) = ADAPTER.trace(|| self.spoil_command(fault, action));
                let victim = commands.into_iter().nth(self.nth as usize - 1);
                (result, victim.map(|traced| traced.command))
            }
            Trouble::Allocation(allocator) => {
                let (result, hit) = allocator.fail(self.nth, action);
                (result, hit.then(|| format!("{allocator:?}")))
            }
        };
        if let Some(victim) = victim {
            self.victim.set(victim).expect("a strike is used once");
        }
        result
    }

    /// Like [`Strike::during`], and checks that `verb` fails as it should, and only if it is hit.
    #[track_caller]
    pub fn fails<T>(&self, verb: impl FnOnce() -> Result<T>) -> Option<T> {
        let result = self.during(verb);
        let errno = result.as_ref().err().copied();
        match self.victim().map(|_| self.trouble) {
            None => assert_eq!(errno, None, "{self}"),
            Some(Trouble::Command(Fault::TimeOut)) => {
                assert_eq!(errno, Some(Errno::ETIMEDOUT), "{self}")
            }
            Some(Trouble::Command(_)) => assert_ne!(errno, None, "{self}"),
            // The kernel can do without some allocations.
            Some(Trouble::Allocation(_)) => {}
        }
        result.ok()
    }

    fn spoil_command<T>(&self, fault: Fault, action: impl FnOnce() -> T) -> T {
        let injection = Injection {
            command: None,
            nth: self.nth,
            count: 1,
            fault,
        };
        if let Fault::TimeOut = fault {
            return impatiently(ADAPTER, injection, action);
        }
        ADAPTER.sim.inject(injection).expect("the model answers");
        let result = action();
        ADAPTER.sim.fail(0).expect("the model answers");
        result
    }
}
