// SPDX-License-Identifier: GPL-2.0

//! Seeded sequences of uverbs calls, valid and spoilt.
//!
//! The judges are the kernel's checkers, the model, and the ledger and pinned pages once a context
//! has been closed.

mod call;
mod operations;

use super::{random, size};
use crate::fixtures::{become_nobody, dmabuf};
use call::ReplyArea;
use fastrand::Rng;
use nix::Result;
use operations::{Effect, Kind, Operation, QP, script};
use selftests::harness::{NOTE, Outcome, Test};
use selftests::machine::{ADDRESS, Adapter, Function, PEER_ADDRESS, pinned_pages};
use selftests::uverbs::Context;
use selftests::verbs::{self, Path};
use selftests::{Errno, PAGE, Pages, process::Fork, sys::*, test, wait_for};
use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

pub const TESTS: &[Test] = &[test!(generated_calls_do_no_harm)];

const CALLS_PER_CONTEXT: u64 = 500;
const MOST_OF_A_KIND: usize = 8;
const MEMORY_PAGES: usize = 256;
const QP_STATES: [ibv_qp_state; 5] = [
    IBV_QPS_INIT,
    IBV_QPS_RTR,
    IBV_QPS_RTS,
    IBV_QPS_ERR,
    IBV_QPS_RESET,
];

/// What calls may name, other than objects.
pub struct Surroundings {
    /// For all rings and regions. No doorbell is rung, so they may overlap.
    memory: Pages,
    dmabuf: OwnedFd,
    path: Path,
}

impl Surroundings {
    pub fn new(adapter: Adapter) -> Outcome<Self> {
        let context = verbs::Context::open(&adapter.rdma_device())?;
        let gid = wait_for("a GID", || {
            context
                .gid(1, ADDRESS)
                .or_else(|| context.gid(1, PEER_ADDRESS))
        });
        Ok(Self {
            memory: Pages::new(2 * MEMORY_PAGES * PAGE),
            dmabuf: dmabuf(4 * PAGE)?.0,
            path: Path::new(&gid, &gid, 4),
        })
    }
}

/// An object that a call has made.
struct Made {
    kind: Kind,
    handle: u32,
    by: &'static str,
    transitions: usize,
}

/// The choices that make an operation into a call.
pub struct Pick<'a> {
    surroundings: &'a Surroundings,
    made: &'a mut [Made],
    /// Without it, the newest object of a kind is chosen.
    random: Option<&'a mut Rng>,
}

impl Pick<'_> {
    /// A number below `limit`, which is mostly 0.
    fn small(&mut self, limit: usize) -> usize {
        let random = self.random.as_mut().filter(|_| limit > 0);
        random.map_or(0, |random| {
            usize::from(random.u8(..3) == 0) * random.usize(..limit)
        })
    }

    fn handle(&mut self, kind: Kind) -> u32 {
        let age = self.small(self.made.iter().filter(|made| made.kind == kind).count());
        let chosen = self
            .made
            .iter()
            .rev()
            .filter(|made| made.kind == kind)
            .nth(age);
        chosen.map_or(0, |made| made.handle)
    }

    fn memory(&mut self) -> u64 {
        self.surroundings.memory.address() + (self.small(MEMORY_PAGES) * PAGE) as u64
    }

    fn dmabuf(&self) -> u32 {
        self.surroundings.dmabuf.as_raw_fd() as u32
    }

    /// The attributes and the mask that take a QP round its states, if each call succeeds.
    fn transition(&mut self, handle: u32) -> (ibv_qp_attr, u32) {
        let qp = self
            .made
            .iter_mut()
            .find(|made| (made.kind, made.handle) == (QP, handle));
        let (kind, step) = qp.map_or((IBV_QPT_RC, 0), |qp| {
            qp.transitions += 1;
            let kind = if qp.by == "create_uc_qp" {
                IBV_QPT_UC
            } else {
                IBV_QPT_RC
            };
            (kind, (qp.transitions - 1) % QP_STATES.len())
        });
        self.surroundings.path.step(handle, kind, QP_STATES[step])
    }
}

/// A context, and the objects that calls have made in it.
pub struct Client<'a> {
    device: String,
    context: Context,
    surroundings: &'a Surroundings,
    replies: ReplyArea,
    made: Vec<Made>,
    script: Vec<Operation>,
    /// The scripts of both devices.
    everything: Vec<Operation>,
    position: usize,
    /// How often each operation has failed, and succeeded.
    tally: BTreeMap<&'static str, [u64; 2]>,
}

impl<'a> Client<'a> {
    pub fn open(
        adapter: Adapter,
        function: Function,
        surroundings: &'a Surroundings,
    ) -> Result<Self> {
        let device = adapter.device(function).ok_or(Errno::ENODEV)?;
        Ok(Self {
            context: Context::open(&device)?,
            device,
            surroundings,
            replies: ReplyArea::new(),
            made: Vec::new(),
            script: script(function),
            everything: Function::BOTH.map(script).concat(),
            position: 0,
            tally: BTreeMap::new(),
        })
    }

    /// Makes one call, which is spoilt `percent` times in a hundred. Most follow the script, since
    /// few calls can succeed without those before them.
    pub fn step(&mut self, random: &mut Rng, percent: u8) -> Result<()> {
        loop {
            let operation = match random.u8(..8) {
                0 => self.everything[random.usize(..self.everything.len())],
                1 | 2 => self.script[random.usize(..self.script.len())],
                _ => {
                    self.position += 1;
                    self.script[(self.position - 1) % self.script.len()]
                }
            };
            let is_full =
                |kind| self.made.iter().filter(|it| it.kind == kind).count() >= MOST_OF_A_KIND;
            if !matches!(operation.effect, Effect::Creates(kind, _) if is_full(kind)) {
                let flaws = if random.u8(..100) < percent {
                    [1, 1, 1, 2, 3][random.usize(..5)]
                } else {
                    0
                };
                return self.perform(operation, Some(random), flaws);
            }
        }
    }

    fn perform(
        &mut self,
        operation: Operation,
        mut random: Option<&mut Rng>,
        flaws: u8,
    ) -> Result<()> {
        let mut call = (operation.build)(&mut Pick {
            surroundings: self.surroundings,
            made: &mut self.made,
            random: random.as_deref_mut(),
        });
        if let Some(random) = random {
            (0..flaws).for_each(|_| call.spoil(random));
        }
        let result = match operation.effect {
            Effect::OpensContext => {
                Context::open_file(&self.device).and_then(|file| call.send(&file, &self.replies))
            }
            _ => call.send(&self.context, &self.replies),
        };
        self.tally.entry(operation.name).or_default()[usize::from(result.is_ok())] += 1;
        let reply = result?;
        match operation.effect {
            Effect::Creates(kind, word) => {
                self.made.push(Made {
                    kind,
                    handle: reply[word],
                    by: operation.name,
                    transitions: 0,
                });
            }
            Effect::Destroys(kind, word) => {
                self.made.retain(|made| {
                    (made.kind, Some(made.handle)) != (kind, call.named_handle(word))
                });
            }
            Effect::OpensContext => nix::unistd::close(reply[0] as i32)?,
            Effect::Nothing => {}
        }
        Ok(())
    }
}

/// Makes `calls` calls on the devices of `adapter`, in one context after another.
fn generate(adapter: Adapter, stream: u64, calls: u64, is_root: bool) -> Outcome {
    let (surroundings, mut random) = (Surroundings::new(adapter)?, random(stream));
    if !is_root {
        become_nobody();
    }
    let (before, mut tally) = (adapter.objects(), BTreeMap::<_, [u64; 2]>::new());
    for turn in 0..calls / CALLS_PER_CONTEXT {
        let function = Function::BOTH[turn as usize % 2];
        // Only root may have packet QPs.
        let may_have_qps = is_root || function == Function::Rdma;
        let mut client = Client::open(adapter, function, &surroundings)?;
        let script = script(function);
        for operation in &script {
            let result = client.perform(*operation, None, 0);
            let expected = may_have_qps || !operation.name.ends_with("qp");
            assert_eq!(
                result.is_ok(),
                expected,
                "{} gave {result:?}",
                operation.name
            );
        }
        for index in script.len() as u64..CALLS_PER_CONTEXT {
            let result = client.step(&mut random, 50);
            assert_ne!(result, Err(Errno::EIO), "call {index} of context {turn}");
            assert!(may_have_qps || client.made.iter().all(|made| made.kind != QP));
        }
        for (name, [failed, succeeded]) in std::mem::take(&mut client.tally) {
            let total = tally.entry(name).or_default();
            *total = [total[0] + failed, total[1] + succeeded];
        }
        drop(client);
        assert_eq!(
            (&adapter.objects(), pinned_pages()),
            (&before, 0),
            "after context {turn}"
        );
    }
    println!("failures and successes: {tally:?}");
    assert!(
        tally.values().all(|[failed, _]| *failed > 0),
        "an operation never failed"
    );
    let [failed, succeeded] = [0, 1].map(|index| tally.values().map(|it| it[index]).sum::<u64>());
    let user = if is_root { "root" } else { "an ordinary user" };
    println!(
        "{NOTE}as {user}: {succeeded} calls succeeded and {failed} failed, of {} operations",
        tally.len()
    );
    Ok(())
}

fn generated_calls_do_no_harm() -> Outcome {
    let each = size(6_000, 200_000) / 2;
    // One adapter for each, so that a ledger has one user.
    let processes =
        [(Adapter::first(), true), (Adapter::second(), false)].map(|(adapter, is_root)| {
            Fork::start(|| generate(adapter, is_root.into(), each, is_root).unwrap())
        });
    // The harness has the time limit.
    assert_eq!(
        processes.map(|process| process.wait(Duration::MAX)),
        [Some(true); 2]
    );
    Ok(())
}
