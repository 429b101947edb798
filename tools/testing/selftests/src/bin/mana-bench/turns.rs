// SPDX-License-Identifier: GPL-2.0

//! Takes the readings, swapping the drivers within one boot.

use crate::ADAPTER;
use crate::plan::{Group, Setup, Workload};
use crate::reading::{Reading, wait_until_quiet};
use crate::summary::Line;
use selftests::harness::Outcome;
use selftests::machine::{Driver, KernelLog, settled_network};
use serde::{Deserialize, Serialize};
use std::time::Instant;

/// A place in a round.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Turn {
    C,
    /// Differs from the turn before it by noise alone.
    CAgain,
    Rust,
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub row: String,
    pub setup: Setup,
    pub turn: Turn,
    pub reading: Reading,
}

/// A workload in one configuration.
type Job<'a> = (Setup, &'a Workload);

/// Runs what `groups` have for a guest with `cpus`.
pub fn measure(groups: &[Group], cpus: usize) -> Outcome<Vec<Record>> {
    let (mut records, mut log) = (Vec::new(), KernelLog::from_now());
    settled_network();
    for group in groups {
        let setups = group.setups.iter().filter(|setup| setup.cpus == cpus);
        let jobs = setups.flat_map(|&setup| group.workloads.iter().map(move |it| (setup, it)));
        let mut jobs: Vec<Job> = jobs.collect();
        if jobs.is_empty() {
            continue;
        }
        let start = Instant::now();
        eprint!("bench: {cpus} CPUs: {} ", group.name);
        // One round can tell nothing about noise.
        if group.rounds == 1 {
            records.extend(run_rounds(1, &[Turn::C, Turn::Rust], &jobs)?);
        } else {
            let turns = [Turn::C, Turn::CAgain, Turn::Rust];
            records.extend(run_rounds(group.rounds, &turns, &jobs)?);
            jobs.retain(|&(setup, workload)| {
                let mut rows = workload.rows.iter();
                rows.any(|row| Line::new(row, setup, group.rounds, &records).is_in_doubt())
            });
            if !jobs.is_empty() {
                eprint!(" {} in doubt ", jobs.len());
                records.extend(run_rounds(2 * group.rounds, &turns, &jobs)?);
            }
        }
        eprintln!(" {:.0?}", start.elapsed());

        assert_eq!(ADAPTER.stats().violations, [""; 0]);
        let lines = log.lines();
        assert_eq!(KernelLog::first_alarm(&lines), None, "{}", lines.join("\n"));
    }
    Ok(records)
}

fn run_rounds(count: usize, turns: &[Turn], jobs: &[Job]) -> Outcome<Vec<Record>> {
    let mut records = Vec::new();
    for _ in 0..count {
        for &turn in turns {
            records.extend(take_turn(turn, jobs)?);
        }
        eprint!(".");
    }
    Ok(records)
}

fn take_turn(turn: Turn, jobs: &[Job]) -> Outcome<Vec<Record>> {
    let takes_part = |(_, workload): &&Job| workload.has_peer || turn == Turn::Rust;
    let jobs: Vec<_> = jobs.iter().filter(takes_part).collect();
    let mut records = Vec::new();
    if jobs.is_empty() {
        return Ok(records);
    }
    match turn {
        Turn::C | Turn::CAgain => Driver::C.load(),
        Turn::Rust => Driver::Rust.load(),
    }
    wait_until_quiet();
    for &(setup, workload) in jobs {
        ADAPTER.sim.delay(setup.delay)?;
        let readings = workload.rows.iter().zip((workload.run)()?);
        records.extend(readings.map(|(row, reading)| Record {
            row: row.name.clone(),
            setup,
            turn,
            reading,
        }));
    }
    ADAPTER.sim.delay(0)?;
    Ok(records)
}
