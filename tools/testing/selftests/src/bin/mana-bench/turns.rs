// SPDX-License-Identifier: GPL-2.0

//! Takes the readings, swapping the drivers within one boot.

use crate::ADAPTER;
use crate::plan::{Group, Setup, Workload};
use crate::reading::{Reading, wait_until_quiet};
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

/// Runs what `groups` have for a guest with `cpus`.
pub fn measure(groups: &[Group], cpus: usize) -> Outcome<Vec<Record>> {
    let (mut records, mut log) = (Vec::new(), KernelLog::from_now());
    settled_network();
    for group in groups {
        let setups = group.setups.iter().filter(|setup| setup.cpus == cpus);
        let setups: Vec<Setup> = setups.copied().collect();
        if setups.is_empty() {
            continue;
        }
        // One round can tell nothing about noise.
        let round = match group.rounds {
            1 => &[Turn::C, Turn::Rust][..],
            _ => &[Turn::C, Turn::CAgain, Turn::Rust],
        };
        let start = Instant::now();
        eprint!("bench: {cpus} CPUs: {} ", group.name);
        for _ in 0..group.rounds {
            for &turn in round {
                records.extend(take_turn(turn, &group.workloads, &setups)?);
            }
            eprint!(".");
        }
        eprintln!(" {:.0?}", start.elapsed());

        assert_eq!(ADAPTER.stats().violations, [""; 0]);
        let lines = log.lines();
        assert_eq!(KernelLog::first_alarm(&lines), None, "{}", lines.join("\n"));
    }
    Ok(records)
}

fn take_turn(turn: Turn, workloads: &[Workload], setups: &[Setup]) -> Outcome<Vec<Record>> {
    let takes_part = |workload: &&Workload| workload.has_peer || turn == Turn::Rust;
    let workloads: Vec<_> = workloads.iter().filter(takes_part).collect();
    let mut records = Vec::new();
    if workloads.is_empty() {
        return Ok(records);
    }
    match turn {
        Turn::C | Turn::CAgain => Driver::C.load(),
        Turn::Rust => Driver::Rust.load(),
    }
    wait_until_quiet();
    for &setup in setups {
        ADAPTER.sim.delay(setup.delay)?;
        for workload in &workloads {
            let readings = workload.rows.iter().zip((workload.run)()?);
            records.extend(readings.map(|(row, reading)| Record {
                row: row.name.clone(),
                setup,
                turn,
                reading,
            }));
        }
    }
    ADAPTER.sim.delay(0)?;
    Ok(records)
}
