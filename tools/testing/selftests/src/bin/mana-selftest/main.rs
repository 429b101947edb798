// SPDX-License-Identifier: GPL-2.0

//! The tests that run in the guest. Documentation/testing.rst says what each group covers.

mod applications;
mod attributes;
mod command;
mod differential;
mod dpdk;
mod ethernet;
mod events;
mod failures;
mod faults;
mod fixtures;
mod generator;
mod gids;
mod hardware;
mod input;
mod interrupts;
mod kunit;
mod kverbs;
mod leniency;
mod lifecycle;
mod memory;
mod programs;
mod pyverbs;
mod qp;
mod storage;
mod stress;
mod traffic;

fn main() -> std::process::ExitCode {
    let groups = [
        kunit::TESTS,
        lifecycle::TESTS,
        attributes::TESTS,
        events::TESTS,
        input::TESTS,
        failures::TESTS,
        qp::TESTS,
        memory::TESTS,
        traffic::TESTS,
        gids::TESTS,
        ethernet::TESTS,
        differential::TESTS,
        &leniency::tests(),
        &kverbs::TESTS.concat(),
        programs::TESTS,
        hardware::TESTS,
        interrupts::TESTS,
        pyverbs::TESTS,
        dpdk::TESTS,
        storage::TESTS,
        &command::tests(),
        &applications::tests(),
        &stress::tests(),
        // Last, as some of these leave pages pinned for good.
        &faults::tests(),
    ];
    selftests::harness::main(&groups.concat())
}
