// SPDX-License-Identifier: GPL-2.0

//! What there is to measure, and the user's choice among it.

use crate::reading::Reading;
use clap::builder::RangedU64ValueParser;
use selftests::harness::Outcome;
use serde::{Deserialize, Serialize};
use std::{collections::BTreeSet, fmt};

/// A configuration of the guest and of the device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Setup {
    pub cpus: usize,
    /// Microseconds for which the device holds back each reply.
    pub delay: u64,
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} CPUs, {} µs", self.cpus, self.delay)
    }
}

/// What a row should show. A ratio is C's figure over ours.
#[derive(Clone, Copy, PartialEq)]
pub enum Target {
    /// None, though ours may not send more commands.
    Report,
    /// None. C has sent these commands already, at probe.
    Deferred,
    Ratio(f64),
    /// With 8 CPUs, a ratio to aim for and the least that will do. With fewer, parity.
    WithEightCpus {
        aim: f64,
        least: f64,
    },
    /// A bound on our own figure.
    AtMost(f64),
}

impl Target {
    pub const PARITY: Self = Self::Ratio(1.0);

    pub fn on(self, setup: Setup) -> Self {
        match self {
            Self::WithEightCpus { .. } if setup.cpus < 8 => Self::PARITY,
            Self::WithEightCpus { aim, least } if aim == least => Self::Ratio(aim),
            other => other,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Seconds,
    Bytes,
    Factor,
}

/// One figure. No two rows have the same name.
pub struct Row {
    pub name: String,
    pub target: Target,
    pub unit: Unit,
    /// Whether the chart shows it.
    pub headline: bool,
}

impl Row {
    /// A row of times.
    pub fn new(name: impl Into<String>, target: Target) -> Self {
        Self {
            name: name.into(),
            target,
            unit: Unit::Seconds,
            headline: false,
        }
    }

    pub fn unit(self, unit: Unit) -> Self {
        Self { unit, ..self }
    }

    pub fn headline(self, headline: bool) -> Self {
        Self { headline, ..self }
    }
}

/// One turn's work for some rows, with whichever driver is loaded.
pub struct Workload {
    pub rows: Vec<Row>,
    pub run: Box<dyn Fn() -> Outcome<Vec<Reading>>>,
    /// Whether the C driver can do it too.
    pub has_peer: bool,
}

impl Workload {
    pub fn new<const N: usize>(
        rows: [Row; N],
        run: impl Fn() -> Outcome<[Reading; N]> + 'static,
    ) -> Self {
        Self {
            rows: rows.into(),
            run: Box::new(move || run().map(Vec::from)),
            has_peer: true,
        }
    }

    pub fn single(row: Row, run: impl Fn() -> Outcome<Reading> + 'static) -> Self {
        Self::new([row], move || Ok([run()?]))
    }

    pub fn without_peer(self) -> Self {
        Self {
            has_peer: false,
            ..self
        }
    }
}

/// Workloads that share their turns, and a table.
pub struct Group {
    pub name: &'static str,
    pub setups: BTreeSet<Setup>,
    pub rounds: usize,
    pub workloads: Vec<Workload>,
}

impl Group {
    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.workloads.iter().flat_map(|workload| &workload.rows)
    }
}

/// The part of the command line that picks rows and configurations.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Selection {
    /// Run the rows whose "GROUP: NAME" contains any of these, in either case
    rows: Vec<String>,
    /// Use these numbers of virtual CPUs, such as 2,8
    #[arg(long, value_delimiter = ',', value_parser = RangedU64ValueParser::<usize>::new().range(2..=8))]
    cpus: Vec<usize>,
    /// Have the device answer after these numbers of microseconds, such as 0,200
    #[arg(long, value_delimiter = ',', value_parser = clap::value_parser!(u64).range(..=10_000))]
    delay: Vec<u64>,
    /// Run this many rounds, and twice as many again for a row in doubt
    #[arg(long, value_parser = RangedU64ValueParser::<usize>::new().range(1..=1000))]
    rounds: Option<usize>,
}

impl Selection {
    /// Narrows `groups` to what was asked for. Rows that are measured together stay together.
    pub fn apply(&self, mut groups: Vec<Group>) -> Result<Vec<Group>, String> {
        let matches = |pattern: &str, group: &str, row: &Row| {
            let name = format!("{group}: {}", row.name).to_lowercase();
            name.contains(&pattern.to_lowercase())
        };
        for pattern in &self.rows {
            let is_in = |group: &Group| group.rows().any(|row| matches(pattern, group.name, row));
            if !groups.iter().any(is_in) {
                return Err(format!("no row matches '{pattern}'. --list names them"));
            }
        }
        for group in &mut groups {
            let name = group.name;
            let wanted = |row: &Row| {
                self.rows.is_empty() || self.rows.iter().any(|it| matches(it, name, row))
            };
            group.workloads.retain(|it| it.rows.iter().any(wanted));
            group.setups = group.setups.iter().flat_map(|it| self.vary(it)).collect();
            group.rounds = self.rounds.unwrap_or(group.rounds);
        }
        groups.retain(|group| !group.workloads.is_empty());
        Ok(groups)
    }

    fn vary(&self, usual: &Setup) -> Vec<Setup> {
        fn or<T: Copy>(chosen: &[T], usual: T) -> Vec<T> {
            match chosen {
                [] => vec![usual],
                _ => chosen.to_vec(),
            }
        }
        let delays = or(&self.delay, usual.delay);
        let with_delays = |cpus| delays.iter().map(move |&delay| Setup { cpus, delay });
        let cpus = or(&self.cpus, usual.cpus);
        cpus.into_iter().flat_map(with_delays).collect()
    }
}
