// SPDX-License-Identifier: GPL-2.0

//! The record of live objects and of what depends on what, and the pools of ids.

use crate::wire::{Outcome, Refusal, require};
use manasim::Counts;
use std::collections::HashMap;
use std::iter::StepBy;
use std::ops::Range;

/// Far from any id, so that a truncated handle or an id in its place is unknown.
const FIRST_HANDLE: u64 = 0x4d41_0000_0000_0000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Adapter,
    Cq,
    Device,
    Dm,
    Doorbell,
    Eq,
    Mr,
    Mw,
    Pd,
    Qp,
    Region,
    Wq,
}

const KINDS: usize = Kind::Wq as usize + 1;

struct Entry {
    kind: Kind,
    id: u32,
    bytes: u64,
    parents: Vec<u64>,
    children: u32,
    /// The device refused to destroy it or never named it, which is no fault of the client's.
    stranded: bool,
    stranded_children: u32,
}

/// Unless handles are reused, a spent one is always recognised.
#[derive(Default)]
pub struct Ledger {
    entries: HashMap<u64, Entry>,
    issued: u64,
    counts: [u64; KINDS],
    pub reuses_handles: bool,
    /// By kind, so that a repeated destroy hits the next such object.
    reusable: [Vec<u64>; KINDS],
    pub dma_bytes: u64,
    /// The handle that was last given out.
    pub newest: Option<u64>,
}

impl Ledger {
    /// Records an object that reaches `bytes` of guest memory, and returns its handle.
    pub fn add(&mut self, kind: Kind, id: u32, parents: &[u64], bytes: u64) -> u64 {
        let parents = parents.to_vec();
        self.update(&parents, |parent| parent.children += 1);
        let reused = self.reusable[kind as usize]
            .pop()
            .filter(|_| self.reuses_handles);
        self.issued += u64::from(reused.is_none());
        let handle = reused.unwrap_or(FIRST_HANDLE + self.issued);
        self.counts[kind as usize] += 1;
        self.dma_bytes += bytes;
        let entry = Entry {
            kind,
            id,
            bytes,
            parents,
            children: 0,
            stranded: false,
            stranded_children: 0,
        };
        self.entries.insert(handle, entry);
        self.newest = Some(handle);
        handle
    }

    /// Keeps a spent handle from being handed out again.
    pub fn withhold(&mut self, kind: Kind, handle: u64) {
        self.reusable[kind as usize].retain(|&spent| spent != handle);
    }

    pub fn kind(&self, handle: u64) -> Option<Kind> {
        self.entries.get(&handle).map(|entry| entry.kind)
    }

    /// The id of a live object of this kind.
    pub fn id(&self, kind: Kind, handle: u64) -> Outcome<u32> {
        let issued = (FIRST_HANDLE + 1..=FIRST_HANDLE + self.issued).contains(&handle);
        let flaw = match self.entries.get(&handle) {
            Some(entry) if entry.kind == kind => return Ok(entry.id),
            Some(entry) => format!("of a {:?}", entry.kind),
            None if issued => "spent".into(),
            None => "unknown".into(),
        };
        Err(Refusal::BadHandle(format!(
            "{kind:?} handle {handle:#x} is {flaw}"
        )))
    }

    pub fn depends_on(&self, handle: u64, parent: u64) -> bool {
        let entry = self.entries.get(&handle);
        entry.is_some_and(|entry| entry.parents.contains(&parent))
    }

    /// Strikes out an object on which nothing depends, and returns its id.
    pub fn remove(&mut self, kind: Kind, handle: u64) -> Outcome<u32> {
        let id = self.id(kind, handle)?;
        let entry = &self.entries[&handle];
        let children = entry.children - entry.stranded_children;
        require!(
            children == 0,
            "{kind:?} {handle:#x} still has {children} children"
        );
        if entry.children > 0 {
            self.strand(handle);
            return Err(Refusal::Declined);
        }
        let entry = self.entries.remove(&handle).expect("found above");
        self.update(&entry.parents, |parent| {
            parent.children -= 1;
            parent.stranded_children -= u32::from(entry.stranded);
        });
        self.counts[kind as usize] -= 1;
        self.dma_bytes -= entry.bytes;
        if self.reuses_handles {
            self.reusable[kind as usize].push(handle);
        }
        Ok(id)
    }

    /// Notes that the client cannot be blamed for leaving an object behind.
    pub fn strand(&mut self, handle: u64) {
        if let Some(entry) = self.entries.get_mut(&handle).filter(|e| !e.stranded) {
            entry.stranded = true;
            let parents = entry.parents.clone();
            self.update(&parents, |parent| parent.stranded_children += 1);
        }
    }

    pub fn is_stranded(&self, handle: u64) -> bool {
        self.entries.get(&handle).is_some_and(|e| e.stranded)
    }

    /// Declines if there is no room for another object of this kind.
    pub fn admit(&self, kind: Kind, limit: u64) -> Outcome<()> {
        Refusal::unless(self.counts[kind as usize] < limit)
    }

    pub fn live(&self) -> Counts {
        use Kind::*;
        [Adapter, Cq, Dm, Doorbell, Eq, Mr, Mw, Pd, Qp, Region, Wq]
            .map(|kind| {
                (
                    format!("{kind:?}").to_lowercase(),
                    self.counts[kind as usize],
                )
            })
            .into()
    }

    fn update(&mut self, handles: &[u64], change: impl Fn(&mut Entry)) {
        for handle in handles {
            change(self.entries.get_mut(handle).expect("a live parent"));
        }
    }
}

/// Hands out the id that was freed last, which is the hardest case for a driver.
/// The limits in the settings keep a pool from running dry.
pub struct Pool {
    fresh: StepBy<Range<u32>>,
    freed: Vec<u32>,
}

impl Pool {
    pub fn starting_at(first: u32) -> Self {
        Self::stepping(first, 1)
    }

    pub fn stepping(first: u32, step: usize) -> Self {
        Self {
            fresh: (first..u32::MAX).step_by(step),
            freed: Vec::new(),
        }
    }

    pub fn take(&mut self) -> u32 {
        self.take_suitable(|_| true)
    }

    /// The fresh ids that this skips are never handed out.
    pub fn take_suitable(&mut self, suits: impl Fn(&u32) -> bool) -> u32 {
        match self.freed.iter().rposition(&suits) {
            Some(index) => self.freed.remove(index),
            None => self.fresh.find(suits).expect("fewer objects than ids"),
        }
    }

    pub fn give_back(&mut self, id: u32) {
        self.freed.push(id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pd_with_mr() -> (Ledger, u64, u64) {
        let mut ledger = Ledger::default();
        let pd = ledger.add(Kind::Pd, 5, &[], 0);
        let mr = ledger.add(Kind::Mr, 6, &[pd], 4096);
        (ledger, pd, mr)
    }

    fn complaint(outcome: Outcome<u32>) -> String {
        match outcome {
            Err(Refusal::Violation(text) | Refusal::BadHandle(text)) => text,
            other => panic!("{other:?} is no violation"),
        }
    }

    #[test]
    fn a_parent_outlives_its_children() {
        let (mut ledger, pd, mr) = pd_with_mr();
        assert!(complaint(ledger.remove(Kind::Pd, pd)).contains("1 children"));
        assert_eq!((ledger.live()["pd"], ledger.dma_bytes), (1, 4096));
        assert_eq!(ledger.remove(Kind::Mr, mr), Ok(6));
        assert_eq!(ledger.remove(Kind::Pd, pd), Ok(5));
        assert_eq!(
            (ledger.live(), ledger.dma_bytes),
            (Ledger::default().live(), 0)
        );
    }

    #[test]
    fn bad_handles_are_violations() {
        let (mut ledger, pd, mr) = pd_with_mr();
        ledger.remove(Kind::Mr, mr).unwrap();
        assert!(complaint(ledger.remove(Kind::Mr, mr)).contains("spent"));
        assert!(complaint(ledger.id(Kind::Pd, pd & 0xffff_ffff)).contains("unknown"));
        assert!(complaint(ledger.id(Kind::Cq, pd)).contains("of a Pd"));
    }

    #[test]
    fn a_refused_destroy_is_not_held_against_the_client() {
        let (mut ledger, pd, mr) = pd_with_mr();
        ledger.strand(mr);
        assert_eq!(ledger.remove(Kind::Pd, pd), Err(Refusal::Declined));
        assert_eq!(ledger.remove(Kind::Mr, mr), Ok(6));
        assert_eq!(ledger.remove(Kind::Pd, pd), Ok(5));
    }

    #[test]
    fn ids_are_reused_at_once() {
        let mut pool = Pool::starting_at(3);
        assert_eq!([pool.take(), pool.take()], [3, 4]);
        pool.give_back(3);
        assert_eq!([pool.take(), pool.take()], [3, 5]);
    }

    #[test]
    fn an_aligned_id_passes_over_the_others() {
        let mut pool = Pool::starting_at(4);
        let (first, aligned) = (pool.take(), pool.take_suitable(|id| id % 16 == 0));
        pool.give_back(aligned);
        pool.give_back(first);
        assert_eq!(
            [16, 16, 1].map(|step| pool.take_suitable(|id| id % step == 0)),
            [16, 32, 4]
        );
    }
}
