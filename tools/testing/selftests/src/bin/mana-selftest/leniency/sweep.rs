// SPDX-License-Identifier: GPL-2.0

//! Each word and each length of each operation at its edges, as a random flaw seldom hits a given one.

use super::record::{Episode, Recorder};
use crate::generator::operations::*;
use crate::generator::{Call, Surroundings};
use crate::stress::is_full;
use nix::Result;
use selftests::machine::Function::{self, Ethernet, Rdma};
use selftests::{Errno, PAGE};

/// Where the destination's IPv4 address is in a `modify_qp`.
const DESTINATION: usize = 12;

/// The last operation of each trial is the one to spoil. The others make what it needs.
type Trials = &'static [&'static [Operation]];

const ON_BOTH: Trials = &[
    &[GET_CONTEXT],
    &[QUERY_DEVICE],
    &[QUERY_PORT],
    &[ALLOC_PD],
    &[ALLOC_PD, DEALLOC_PD],
    &[REG_MR],
    &[REG_DMABUF_MR],
    &[REG_MR, DEREG_MR],
    &[CREATE_CQ],
    &[CREATE_CQ_METHOD],
    &[CREATE_CQ, DESTROY_CQ],
];

const ON_RDMA: Trials = &[
    &[CREATE_RC_QP],
    &[CREATE_RC_QP_METHOD],
    &[CREATE_UC_QP],
    &[CREATE_RC_QP, MODIFY_QP],
    &[CREATE_RC_QP, MODIFY_QP, MODIFY_QP],
    &[CREATE_RC_QP, MODIFY_QP, MODIFY_QP, MODIFY_QP],
    &[CREATE_RC_QP, MODIFY_QP, MODIFY_QP, MODIFY_QP, MODIFY_QP],
    &[CREATE_UC_QP, MODIFY_QP, MODIFY_QP],
    &[CREATE_RC_QP, DESTROY_QP],
    &[ALLOC_MW],
    &[ALLOC_MW, DEALLOC_MW],
    &[ALLOC_DM],
    &[ALLOC_DM, REG_DM_MR],
    &[ALLOC_DM, FREE_DM],
];

const ON_ETHERNET: Trials = &[
    &[CREATE_CQ, CREATE_RAW_QP],
    &[CREATE_CQ, CREATE_RAW_QP, DESTROY_QP],
    &[CREATE_WQ],
    &[CREATE_WQ, DESTROY_WQ],
    &[CREATE_WQ, CREATE_TABLE],
    &[CREATE_WQ, CREATE_TABLE, DESTROY_TABLE],
    &[CREATE_CQ, CREATE_WQ, CREATE_TABLE, CREATE_RSS_QP],
];

/// Records all trials.
pub fn record(surroundings: &Surroundings) -> Result<Vec<Episode>> {
    let mut episodes = Vec::new();
    for (function, own) in [(Rdma, ON_RDMA), (Ethernet, ON_ETHERNET)] {
        for operations in ON_BOTH.iter().chain(own) {
            let (&operation, needs) = operations.split_last().expect("a trial is not empty");
            let bench = Bench {
                function,
                surroundings,
                needs,
                operation,
                episodes: &mut episodes,
                open: None,
            };
            bench.sweep()?;
        }
        episodes.push(out_of_place(function, surroundings)?);
    }
    Ok(episodes)
}

/// Valid calls for what the device has no use for.
fn out_of_place(function: Function, surroundings: &Surroundings) -> Result<Episode> {
    let mut recorder = Recorder::open(function, surroundings)?;
    recorder.prepare(&[ALLOC_PD, CREATE_CQ]);
    let operations: &[_] = match function {
        Rdma => &[CREATE_WQ, CREATE_RAW_QP],
        Ethernet => &[
            CREATE_RC_QP,
            CREATE_UC_QP,
            ALLOC_MW,
            ALLOC_DM,
            CREATE_WQ,
            CREATE_LARGE_TABLE,
        ],
    };
    for &operation in operations {
        let call = recorder.client.valid(operation);
        recorder.make(operation, call);
    }
    Ok(recorder.finish())
}

/// Gives each call of one operation the same objects to work on.
struct Bench<'a> {
    function: Function,
    surroundings: &'a Surroundings,
    needs: &'a [Operation],
    operation: Operation,
    episodes: &'a mut Vec<Episode>,
    open: Option<Recorder<'a>>,
}

impl<'a> Bench<'a> {
    fn sweep(mut self) -> Result<()> {
        let operation = self.operation;
        let valid = self.recorder()?.client.valid(operation);
        assert!(self.is_accepted(valid.clone())?, "{}", operation.name);
        for call in valid.reshaped() {
            self.is_accepted(call)?;
        }
        for word in valid.words() {
            let refuses_some = !self.is_accepted(valid.with(word.set(u32::MAX)))?;
            // The core would wait a second for each neighbour that is not there.
            if operation.name == MODIFY_QP.name && word.offset == DESTINATION {
                continue;
            }
            let mut values = vec![0, word.value.wrapping_sub(1), word.value.wrapping_add(1)];
            // If C has a limit here, it may lie anywhere. If not, the extremes meet any of ours.
            if refuses_some || is_full() {
                values.extend((0..32).map(|bit| word.value ^ (1 << bit)));
                // A ring's size is a power of two, with perhaps a few bytes after it.
                let rest = word.value % PAGE as u32;
                values.extend((0..22).flat_map(|bit| [1 << bit, (1 << bit) + rest]));
            }
            values.sort();
            values.dedup();
            values.retain(|value| ![word.value, u32::MAX].contains(value));
            for value in values {
                self.is_accepted(valid.with(word.set(value)))?;
            }
        }
        self.episodes.extend(self.open.map(Recorder::finish));
        Ok(())
    }

    /// What outlasts a trial. A port is slow to claim, so a QP holds it for those that need it.
    fn base(&self) -> &'static [Operation] {
        let mut all = self.needs.iter().chain([&self.operation]);
        match self.function == Ethernet && all.any(|it| it.name.ends_with("qp")) {
            true => &[ALLOC_PD, CREATE_CQ, CREATE_RAW_QP],
            false => &[ALLOC_PD, CREATE_CQ],
        }
    }

    fn recorder(&mut self) -> Result<&mut Recorder<'a>> {
        let recorder = match self.open.take() {
            Some(recorder) => recorder,
            None => {
                let mut recorder = Recorder::open(self.function, self.surroundings)?;
                recorder.prepare(self.base());
                recorder.prepare(self.needs);
                recorder
            }
        };
        Ok(self.open.insert(recorder))
    }

    /// Tries `call`, and then puts the objects back as they were.
    fn is_accepted(&mut self, call: Call) -> Result<bool> {
        let (operation, needs, base) = (self.operation, self.needs, self.base().len());
        let recorder = self.recorder()?;
        let before: Vec<_> = recorder.client.objects().collect();
        let verdict = recorder.try_out(operation, call);
        // C's packet QPs use up their rings, even if they fail.
        let is_stale = matches!(verdict, Some(Ok(()) | Err(Errno::EFAULT)))
            || [CREATE_RAW_QP.name, CREATE_RSS_QP.name].contains(&operation.name);
        let now: Vec<_> = recorder.client.objects().collect();
        if recorder.is_spent || !now.starts_with(&before[..base]) {
            self.episodes.extend(self.open.take().map(Recorder::finish));
        } else if is_stale {
            for &(kind, _) in now[base..].iter().rev() {
                recorder.prepare(&[destroyer(kind)]);
            }
            recorder.prepare(needs);
        }
        Ok(verdict == Some(Ok(())))
    }
}
