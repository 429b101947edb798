// SPDX-License-Identifier: GPL-2.0

//! Making calls with the C driver, and keeping each with its verdict.

use super::intended::{Facts, INTENDED};
use super::{left_out::harms_c, request::Request};
use crate::fixtures::ADAPTER;
use crate::generator::operations::{Effect, Operation, destroyer};
use crate::generator::{Call, Client, Surroundings};
use nix::Result;
use selftests::machine::Function;

pub struct Step {
    pub operation: Operation,
    pub call: Call,
    pub verdict: Result<()>,
    /// Whether what the call made, if anything, was there for the next call.
    pub kept: bool,
}

/// The calls of one context. The core gives out the lowest free handle, so the same bytes name the
/// same objects for as long as both drivers have made and destroyed the same.
pub struct Episode {
    pub function: Function,
    pub steps: Vec<Step>,
}

pub struct Recorder<'a> {
    pub client: Client<'a>,
    episode: Episode,
    /// There is an object that could not be taken back, so no later call would be comparable.
    pub is_spent: bool,
}

/// Destroys the newest object. It fails if the call that made it asked for no reply with the handle.
pub fn take_back(client: &mut Client<'_>) -> Result<()> {
    let (kind, _) = client.objects().last().expect("there is an object");
    let call = client.valid(destroyer(kind));
    client.send(destroyer(kind), &call)
}

impl<'a> Recorder<'a> {
    pub fn open(function: Function, surroundings: &'a Surroundings) -> Result<Self> {
        Ok(Self {
            client: Client::open(ADAPTER, function, surroundings)?,
            episode: Episode {
                function,
                steps: Vec::new(),
            },
            is_spent: false,
        })
    }

    /// Makes a valid call of each operation, which C must accept.
    pub fn prepare(&mut self, operations: &[Operation]) {
        for &operation in operations {
            let call = self.client.valid(operation);
            assert_eq!(
                self.make(operation, call),
                Some(Ok(())),
                "{}",
                operation.name
            );
        }
    }

    /// Makes a call, unless it is left out. Keeps what it makes, unless we are to refuse that.
    pub fn make(&mut self, operation: Operation, call: Call) -> Option<Result<()>> {
        let facts = Facts {
            function: self.episode.function,
            request: Request::of(operation, &call),
            qp: None,
            vlan_gid: None,
        };
        let is_listed = INTENDED.iter().any(|entry| (entry.applies)(&facts));
        self.record(operation, call, !is_listed)
    }

    /// Makes a call, unless it is left out. Keeps nothing that it makes.
    pub fn try_out(&mut self, operation: Operation, call: Call) -> Option<Result<()>> {
        self.record(operation, call, false)
    }

    fn record(&mut self, operation: Operation, call: Call, keep: bool) -> Option<Result<()>> {
        if self.is_spent || harms_c(Request::of(operation, &call), &call) {
            return None;
        }
        let verdict = self.client.send(operation, &call);
        let has_made = verdict.is_ok() && matches!(operation.effect, Effect::Creates(..));
        self.is_spent = has_made && !keep && take_back(&mut self.client).is_err();
        let kept = has_made && keep;
        self.episode.steps.push(Step {
            operation,
            call,
            verdict,
            kept,
        });
        Some(verdict)
    }

    pub fn finish(self) -> Episode {
        self.episode
    }
}
