// SPDX-License-Identifier: GPL-2.0

//! Every row, and how much of the run it gets.

mod connection;
mod events;
mod kernel;
mod lifecycle;
mod memory;
mod port;
mod programs;
mod split;
mod verbs;

use crate::plan::{Group, Setup};

const SMALL: Setup = Setup { cpus: 2, delay: 0 };
const LARGE: Setup = Setup { cpus: 8, delay: 0 };
const SMALL_SLOW: Setup = Setup {
    delay: 200,
    ..SMALL
};
const LARGE_SLOW: Setup = Setup {
    delay: 200,
    ..LARGE
};

pub fn groups() -> Vec<Group> {
    let group = |name, setups: &[Setup], rounds, workloads| Group {
        name,
        setups: setups.iter().copied().collect(),
        rounds,
        workloads,
    };
    let all = [SMALL, SMALL_SLOW, LARGE, LARGE_SLOW];
    // What these time has no command in it.
    let prompt = [SMALL, LARGE];
    vec![
        group("Ports", &all, 5, port::workloads()),
        group("Probe and removal", &all, 9, lifecycle::workloads()),
        group("Verbs", &all, 9, verbs::alone()),
        group("Verbs from 8 threads", &all, 7, verbs::in_parallel()),
        group("Kernel verbs", &prompt, 9, kernel::workloads()),
        group("Programs", &prompt, 5, programs::workloads()),
        group("Memory", &[LARGE], 1, memory::workloads()),
        group("Where the time goes", &[SMALL], 1, split::workloads()),
        group("Scale", &[SMALL], 2, events::at_scale()),
    ]
}
