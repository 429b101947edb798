// SPDX-License-Identifier: GPL-2.0

//! Making each command, or each allocation, of an action go wrong in turn.

use super::{Adapter, list, pinned_pages, write};
use crate::{PATIENCE, eventually};
use manasim::{Fault, Injection};
use nix::Result;
use std::{cell::Cell, fmt, fs::File, os::unix::fs::FileExt};

/// What goes wrong. The allocators can fail only on the debug kernel.
#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    Command(Fault),
    Kmalloc,
    PageAllocation,
}

impl Trouble {
    /// Whether the driver is left unsure of what the device has, and so must keep things.
    pub fn is_ambiguous(self) -> bool {
        matches!(self, Self::Command(Fault::Silence | Fault::Short(_)))
    }

    /// Makes `fail-nth` count the allocations in question, and print no stack trace.
    fn prepare(self) {
        let kmalloc = match self {
            Self::Command(_) => return,
            Self::Kmalloc => true,
            Self::PageAllocation => false,
        };
        for (knob, value) in [
            ("failslab/verbose", "0"),
            ("failslab/ignore-gfp-wait", "N"),
            ("failslab/cache-filter", "Y"),
            ("fail_page_alloc/verbose", "0"),
            ("fail_page_alloc/ignore-gfp-wait", "N"),
            ("fail_page_alloc/ignore-gfp-highmem", "N"),
            (
                "fail_page_alloc/min-order",
                if kmalloc { "99" } else { "0" },
            ),
        ] {
            write(format!("/sys/kernel/debug/{knob}"), value);
        }
        for cache in list("/sys/kernel/slab") {
            if cache.starts_with("kmalloc-") {
                let value = if kmalloc { "1" } else { "0" };
                write(format!("/sys/kernel/slab/{cache}/failslab"), value);
            }
        }
    }
}

/// One turn of a sweep.
pub struct Strike<'a> {
    what: &'a str,
    adapter: Adapter,
    trouble: Trouble,
    nth: u64,
    hit: Cell<bool>,
}

impl fmt::Display for Strike<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "{}, with {:?} number {}",
            self.what, self.trouble, self.nth
        )
    }
}

impl Strike<'_> {
    /// Runs `action` with the trouble in wait for it.
    pub fn during<T>(&self, action: impl FnOnce() -> T) -> T {
        let (result, hit) = match self.trouble {
            Trouble::Command(fault) => self.spoil_command(fault, action),
            Trouble::Kmalloc | Trouble::PageAllocation => self.fail_allocation(action),
        };
        self.hit.set(hit);
        result
    }

    /// Like [`Strike::during`], and checks that `verb` fails if and only if it is hit. The kernel
    /// can do without some allocations.
    #[track_caller]
    pub fn fails<T>(&self, verb: impl FnOnce() -> Result<T>) -> Result<T> {
        let result = self.during(verb);
        match (&result, self.hit.get(), self.trouble) {
            (Err(errno), false, _) => panic!("{self}: {errno}, though nothing was hit"),
            (Ok(_), true, Trouble::Command(_)) => panic!("{self}: it succeeded"),
            _ => result,
        }
    }

    fn spoil_command<T>(&self, fault: Fault, action: impl FnOnce() -> T) -> (T, bool) {
        let (sim, before) = (self.adapter.sim, self.adapter.stats().injected);
        let injection = Injection {
            command: None,
            nth: self.nth,
            count: 1,
            fault,
        };
        sim.inject(injection).expect("the model answers");
        let result = action();
        sim.fail(0).expect("the model answers");
        (result, self.adapter.stats().injected > before)
    }

    fn fail_allocation<T>(&self, action: impl FnOnce() -> T) -> (T, bool) {
        let file = File::options()
            .read(true)
            .write(true)
            .open("/proc/thread-self/fail-nth");
        let (file, mut left) = (file.expect("this is the debug kernel"), [0]);
        let set = |count: &str| file.write_all_at(count.as_bytes(), 0).expect("fail-nth");
        set(&self.nth.to_string());
        let result = action();
        file.read_exact_at(&mut left, 0).expect("fail-nth");
        set("0");
        (result, left == *b"0")
    }
}

impl Adapter {
    /// Runs `attempt` with `trouble` at each of `turns`, counted from 1, until a turn no longer
    /// hits. After each hit, the ledger and the pinned pages must return to what they were, unless
    /// the trouble is ambiguous. Returns the result of the last attempt, and the number of hits.
    #[track_caller]
    pub fn sweep<T>(
        &self,
        what: &str,
        trouble: Trouble,
        turns: impl IntoIterator<Item = u64>,
        mut attempt: impl FnMut(&Strike<'_>) -> T,
    ) -> (T, usize) {
        trouble.prepare();
        let state = || (self.objects(), pinned_pages());
        let before = state();
        for (hits, nth) in turns.into_iter().enumerate() {
            let strike = Strike {
                what,
                adapter: *self,
                trouble,
                nth,
                hit: Cell::new(false),
            };
            let result = attempt(&strike);
            if !strike.hit.get() {
                return (result, hits);
            }
            drop(result);
            // A refused destroy is tried again in the background.
            if !trouble.is_ambiguous()
                && eventually(PATIENCE / 3, || (state() == before).then_some(())).is_none()
            {
                assert_eq!(state(), before, "{strike}");
            }
        }
        panic!("{what}: even the last turn hit");
    }
}
