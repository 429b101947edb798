// SPDX-License-Identifier: GPL-2.0

//! The same verbs go through both drivers, and the commands that the device gets are compared.

mod compare;
mod intended;
mod scenario;

use crate::fixtures::assert_every_command;
use intended::INTENDED;
use selftests::harness::{Kernels, NOTE, Outcome, Test};
use selftests::{machine::Driver, test};
use std::collections::BTreeSet;

pub const TESTS: &[Test] = &[test!(both_drivers_send_the_same_commands).on(Kernels::Stock)];

fn both_drivers_send_the_same_commands() -> Outcome {
    let theirs = compare::describe(scenario::run(Driver::C)?);
    let ours = compare::describe(scenario::run(Driver::Rust)?);

    let found = compare::differences(&theirs, &ours);
    let listed = INTENDED
        .iter()
        .flat_map(|entry| entry.differences.iter().map(|it| it.to_string()));
    let listed: BTreeSet<_> = listed.collect();
    let unexplained: Vec<_> = found.difference(&listed).collect();
    let stale: Vec<_> = listed.difference(&found).collect();
    assert!(
        unexplained.is_empty() && stale.is_empty(),
        "unexplained: {unexplained:#?}\nstale: {stale:#?}"
    );
    for entry in INTENDED {
        println!("{}\n  {}", entry.reason, entry.differences.join("\n  "));
    }

    let commands = ours.iter().flat_map(|step| &step.commands);
    let compared: BTreeSet<_> = commands.clone().map(|command| &*command.name).collect();
    println!(
        "{NOTE}{} commands of {} kinds compared in {} steps; {} differences, for {} reasons",
        commands.count(),
        compared.len(),
        ours.len(),
        found.len(),
        INTENDED.len(),
    );
    assert_every_command(compared);
    Ok(())
}
