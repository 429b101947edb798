// SPDX-License-Identifier: GPL-2.0

//! Runs mana_rs beside the C driver. `scripts/bench` calls each [`Step`] in turn.

mod chart;
mod plan;
mod reading;
mod summary;
mod table;
mod turns;
mod workloads;

use clap::{CommandFactory, Parser, ValueEnum, error::ErrorKind};
use plan::{Group, Selection};
use selftests::harness::Outcome;
use selftests::machine::Adapter;
use std::{collections::BTreeSet, fs, process::ExitCode};
use summary::Section;

const ADAPTER: Adapter = Adapter::first();

/// Compares mana_rs with the C driver, and writes tables and a chart to build/bench.
/// Without arguments it also updates Documentation/performance.{rst,svg}.
#[derive(Parser)]
#[command(override_usage = "scripts/bench [OPTIONS] [ROWS]...")]
struct Arguments {
    #[arg(long, hide = true)]
    step: Step,
    /// Name the selected rows and their configurations, and run nothing
    #[arg(long)]
    list: bool,
    #[command(flatten)]
    selection: Selection,
}

/// Each step trades files with the next in the current directory.
#[derive(Clone, ValueEnum)]
enum Step {
    /// On the host: writes the CPU count of each guest that is needed to `guests`.
    Plan,
    /// In each guest: writes its readings.
    Measure,
    /// On the host: prints the tables, and writes them and the chart.
    Report,
}

fn list(groups: &[Group]) {
    for group in groups {
        let setups: Vec<_> = group.setups.iter().map(ToString::to_string).collect();
        println!("{} ({})", group.name, setups.join("; "));
        group.rows().for_each(|row| println!("  {}", row.name));
    }
}

fn cpu_counts(groups: &[Group]) -> BTreeSet<usize> {
    let setups = groups.iter().flat_map(|group| &group.setups);
    setups.map(|setup| setup.cpus).collect()
}

fn readings_file(cpus: usize) -> String {
    format!("readings-{cpus}.json")
}

fn report(groups: &[Group]) -> Outcome<ExitCode> {
    let mut records = Vec::new();
    for cpus in cpu_counts(groups) {
        let file = fs::read(readings_file(cpus))?;
        records.extend(serde_json::from_slice::<Vec<turns::Record>>(&file)?);
    }
    let sections: Vec<_> = groups.iter().map(|it| Section::new(it, &records)).collect();
    let tables = table::render(&sections);
    print!("{tables}");
    fs::write("tables.rst", tables)?;
    fs::write("performance.svg", chart::render(&sections))?;

    let mut status = ExitCode::SUCCESS;
    let lines = sections.iter().flat_map(|section| &section.lines);
    for line in lines.filter(|line| line.sends_too_many_commands()) {
        let (name, setup) = (&line.row.name, line.setup);
        eprintln!("bench: mana_rs sends more commands than C: {name} ({setup})");
        status = ExitCode::FAILURE;
    }
    Ok(status)
}

fn main() -> Outcome<ExitCode> {
    let arguments = Arguments::parse();
    let groups = arguments.selection.apply(workloads::groups());
    let groups = groups.unwrap_or_else(|complaint| {
        let mut command = Arguments::command();
        command.error(ErrorKind::InvalidValue, complaint).exit()
    });
    match arguments.step {
        _ if arguments.list => list(&groups),
        Step::Plan => {
            let counts: Vec<_> = cpu_counts(&groups).iter().map(usize::to_string).collect();
            fs::write("guests", counts.join(" ") + "\n")?;
        }
        Step::Measure => {
            let cpus = std::thread::available_parallelism()?.get();
            let records = turns::measure(&groups, cpus)?;
            fs::write(readings_file(cpus), serde_json::to_vec(&records)?)?;
        }
        Step::Report => return report(&groups),
    }
    Ok(ExitCode::SUCCESS)
}
