// SPDX-License-Identifier: GPL-2.0

//! The KUnit suites of mana_rs.ko, which run when it is loaded.

use selftests::harness::{Kernels, Outcome, SUBTESTS, Test};
use selftests::machine::{Driver, read, write};
use selftests::test;

pub const TESTS: &[Test] = &[test!(suites).on(Kernels::Debug)];

fn suites() -> Outcome {
    const FILTER: &str = "/sys/module/kunit/parameters/filter_glob";
    let before = read(FILTER);
    write(FILTER, "*");
    Driver::Rust.load();
    write(FILTER, &before);

    let suites = std::fs::read_dir("/sys/kernel/debug/kunit")?.collect::<Result<Vec<_>, _>>()?;
    println!("{SUBTESTS}KTAP version 1\n{SUBTESTS}# Subtest: kunit::suites");
    println!("{SUBTESTS}1..{}", suites.len());
    let mut passed = !suites.is_empty();
    for (number, suite) in (1..).zip(suites) {
        // Each file is a whole document, in which its suite is number 1 of 1.
        let results = read(suite.path().join("results"));
        for line in results
            .replace("\nok 1 ", &format!("\nok {number} "))
            .lines()
            .skip(2)
        {
            println!("{SUBTESTS}{line}");
        }
        passed &= results.contains("\nok 1 ") && !results.contains("# SKIP");
    }
    assert!(passed, "a suite did not pass, or none ran");
    Ok(())
}
