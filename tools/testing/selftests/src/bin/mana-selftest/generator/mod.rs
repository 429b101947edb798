// SPDX-License-Identifier: GPL-2.0

//! Seeded sequences of uverbs calls, valid and spoilt.

mod call;
pub mod operations;

pub use call::Call;

use crate::fixtures::dmabuf;
use call::ReplyArea;
use fastrand::Rng;
use nix::Result;
use nix::sys::mman::{MapFlags, ProtFlags, mmap_anonymous};
use operations::{Effect, Kind, Operation, QP, script};
use selftests::harness::Outcome;
use selftests::machine::{ADDRESS, Adapter, Function, PEER_ADDRESS};
use selftests::uverbs::Context;
use selftests::verbs::{self, Path};
use selftests::{Errno, PAGE, sys::*, wait_for};
use std::collections::BTreeMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Once;

const MOST_OF_A_KIND: usize = 8;
/// Where all rings and regions are. No doorbell is rung, so they may overlap. Nothing else is mapped
/// nearby, so a spoilt address or length means the same in every run.
const MEMORY: usize = 0x30_0000_0000;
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
    dmabuf: OwnedFd,
    pub path: Path,
}

impl Surroundings {
    pub fn new(adapter: Adapter) -> Outcome<Self> {
        let context = verbs::Context::open(&adapter.rdma_device())?;
        let gid = wait_for("a GID", || {
            context
                .gid(1, ADDRESS)
                .or_else(|| context.gid(1, PEER_ADDRESS))
        });
        static MAPPED: Once = Once::new();
        MAPPED.call_once(map_memory);
        Ok(Self {
            dmabuf: dmabuf(4 * PAGE)?.0,
            path: Path::new(&gid, &gid, 4),
        })
    }
}

fn map_memory() {
    let length = (2 * MEMORY_PAGES * PAGE).try_into().expect("it is not 0");
    let rights = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
    let flags = MapFlags::MAP_PRIVATE | MapFlags::MAP_FIXED_NOREPLACE;
    // SAFETY: With these flags no existing mapping changes.
    unsafe { mmap_anonymous(MEMORY.try_into().ok(), length, rights, flags) }.expect("mmap");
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
        (MEMORY + self.small(MEMORY_PAGES) * PAGE) as u64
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
    pub tally: BTreeMap<&'static str, [u64; 2]>,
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

    /// The kind and the handle of each object, oldest first.
    pub fn objects(&self) -> impl Iterator<Item = (Kind, u32)> {
        self.made.iter().map(|made| (made.kind, made.handle))
    }

    /// Draws one call, and makes it.
    pub fn step(&mut self, random: &mut Rng, percent: u8) -> Result<()> {
        let (operation, call) = self.draw(random, percent);
        self.send(operation, &call)
    }

    /// The next call, which is spoilt `percent` times in a hundred. Most follow the script, since
    /// few calls can succeed without those before them.
    pub fn draw(&mut self, random: &mut Rng, percent: u8) -> (Operation, Call) {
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
                let mut call = self.build(operation, Some(random));
                (0..flaws).for_each(|_| call.spoil(random));
                return (operation, call);
            }
        }
    }

    /// A valid call, on the newest objects.
    pub fn valid(&mut self, operation: Operation) -> Call {
        self.build(operation, None)
    }

    fn build(&mut self, operation: Operation, random: Option<&mut Rng>) -> Call {
        (operation.build)(&mut Pick {
            surroundings: self.surroundings,
            made: &mut self.made,
            random,
        })
    }

    /// Makes a call of `operation`, and notes what it has made or destroyed.
    pub fn send(&mut self, operation: Operation, call: &Call) -> Result<()> {
        let result = match operation.effect {
            Effect::OpensContext => {
                Context::open_file(&self.device).and_then(|file| call.send(&file, &self.replies))
            }
            _ => call.send(&self.context, &self.replies),
        };
        self.tally.entry(operation.name).or_default()[usize::from(result.is_ok())] += 1;
        // The core destroys an object before it writes the reply.
        if let (Effect::Destroys(kind, word), Ok(_) | Err(Errno::EFAULT)) =
            (operation.effect, result)
        {
            let gone = (kind, call.named_handle(word));
            self.made
                .retain(|made| (made.kind, Some(made.handle)) != gone);
        }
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
            Effect::OpensContext => nix::unistd::close(reply[0] as i32)?,
            Effect::Destroys(..) | Effect::Nothing => {}
        }
        Ok(())
    }
}
