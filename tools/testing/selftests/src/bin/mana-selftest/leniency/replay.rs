// SPDX-License-Identifier: GPL-2.0

//! Making the recorded calls with the Rust driver, and comparing the verdicts.

use super::intended::{Facts, INTENDED};
use super::record::{Episode, Step, take_back};
use super::{Scene, request::Request, transitions::Qp};
use crate::fixtures::ADAPTER;
use crate::generator::Client;
use crate::generator::operations::{Effect, QP};
use nix::Result;
use selftests::{Errno, sys::IBV_QPS_RESET};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Findings {
    pub compared: usize,
    pub accepted_by_c: usize,
    /// How often each listed case came up.
    pub listed: BTreeMap<&'static str, usize>,
    /// The other calls that only C accepts, by operation.
    pub unlisted: BTreeMap<&'static str, Vec<String>>,
}

/// Tells whether a call has destroyed its object. The core writes the reply last.
fn has_destroyed(verdict: Result<()>) -> bool {
    matches!(verdict, Ok(()) | Err(Errno::EFAULT))
}

impl Findings {
    /// Replays `episode`, for as long as our context has the objects that C's had.
    pub fn replay(&mut self, episode: &Episode, scene: &Scene) -> Result<()> {
        let mut client = Client::open(ADAPTER, episode.function, &scene.surroundings)?;
        // The QPs whose state is what it was with C. No other is modified.
        let mut qps = BTreeMap::new();
        for step in &episode.steps {
            let request = Request::of(step.operation, &step.call);
            let qp = match request {
                Request::Modify(change) => match qps.remove(&change.handle) {
                    None => continue,
                    known => known,
                },
                _ => None,
            };
            let ours = client.send(step.operation, &step.call);
            let facts = Facts {
                function: episode.function,
                request,
                qp,
                vlan_gid: Some(scene.vlan.gid_index),
            };
            self.judge(step, &facts, ours);

            let is_in_step = match step.operation.effect {
                Effect::Creates(..) if step.kept => ours.is_ok(),
                Effect::Creates(..) => ours.is_err() || take_back(&mut client).is_ok(),
                Effect::Destroys(..) => has_destroyed(ours) == has_destroyed(step.verdict),
                Effect::OpensContext | Effect::Nothing => true,
            };
            if !is_in_step {
                break;
            }
            match (request, qp) {
                (Request::Qp { kind, .. }, _) if step.kept => {
                    let (_, handle) = client.objects().last().expect("it has just been made");
                    qps.insert(
                        handle,
                        Qp {
                            kind,
                            state: IBV_QPS_RESET,
                        },
                    );
                }
                (Request::Modify(change), Some(qp)) => {
                    let now = match (step.verdict, ours) {
                        (Ok(()), Ok(())) => Some(qp.after(change)),
                        // A reply can fail before the change, or after it.
                        (Err(Errno::EFAULT), _) | (_, Err(Errno::EFAULT)) => None,
                        (Err(_), Err(_)) => Some(qp),
                        _ => None,
                    };
                    qps.extend(now.map(|qp| (change.handle, qp)));
                }
                _ => qps.retain(|&handle, _| client.objects().any(|it| it == (QP, handle))),
            }
        }
        Ok(())
    }

    fn judge(&mut self, step: &Step, facts: &Facts, ours: Result<()>) {
        self.compared += 1;
        self.accepted_by_c += usize::from(step.verdict.is_ok());
        let (Ok(()), Err(errno)) = (step.verdict, ours) else {
            return;
        };
        let mut entries = INTENDED.iter();
        match entries.find(|entry| entry.errno == errno && (entry.applies)(facts)) {
            Some(entry) => *self.listed.entry(entry.case).or_default() += 1,
            None => {
                let calls = self.unlisted.entry(step.operation.name).or_default();
                calls.push(format!("{errno:?} on {:?}: {}", facts.function, step.call));
            }
        }
    }
}
