// SPDX-License-Identifier: GPL-2.0

//! A device that refuses, lies or dies, and a kernel that runs out of memory.

mod allocator;
mod dead_device;
mod isolation;
mod limits;
mod lost_replies;
mod refusals;
mod reports;
mod sweeps;
pub mod time_outs;

use crate::fixtures::ADAPTER;
use manasim::{Fault, Injection};
use selftests::harness::{Kernels, Test};

pub fn tests() -> Vec<Test> {
    let groups = [
        reports::TESTS,
        isolation::TESTS,
        limits::TESTS,
        refusals::TESTS,
        sweeps::allocations::TESTS,
        sweeps::commands::TESTS,
        lost_replies::TESTS,
        dead_device::TESTS,
    ];
    groups
        .concat()
        .into_iter()
        .map(|test| test.on(Kernels::Debug))
        .collect()
}

/// Gives `fault` to every `command` from now on, or to every command at all.
pub fn always(fault: Fault, command: Option<&str>) -> std::io::Result<()> {
    let command = command.map(String::from);
    ADAPTER.sim.inject(Injection {
        command,
        nth: 1,
        count: u64::MAX,
        fault,
    })
}
