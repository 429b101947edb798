// SPDX-License-Identifier: GPL-2.0

//! rdma-core's own test suite, whole, with both drivers.

use crate::fixtures::ADAPTER;
use selftests::harness::{Kernels, NOTE, Outcome, Test};
use selftests::machine::{self, ADDRESS, Driver};
use selftests::{process::run, test, verbs::Context};
use std::collections::{BTreeMap, BTreeSet};

pub const TESTS: &[Test] = &[test!(the_suite_passes_wherever_it_does_with_c)
    .on(Kernels::Stock)
    .within_minutes(20)];

/// The failures that the C driver has too, as parts of their names and of their errors.
const EXPECTED: [(&str, &str); 8] = [
    // libmana has no `query_qp`.
    ("test_qp.", "Failed to query QP"),
    ("_rereg_", "Failed to query QP"),
    // It makes a raw packet QP only on a parent domain, as DPDK asks for one.
    ("raw_qp", "Failed to create QP"),
    ("FlowTest", "Failed to create QP"),
    ("RSSTrafficTest", "Failed to create QP"),
    // It cannot bind a memory window.
    ("MWTest", "Failed to Bind MW"),
    ("MWTest.test_mw_type2", "Failed to post send"),
    // This expects EINVAL for a CQ above `max_cqe`, which is for the device to judge.
    ("CQAPITest.test_create_cq_bad_flow", "AssertionError"),
];

/// Each test's verdict and the reason for it, by name.
type Results = BTreeMap<String, (String, String)>;

fn run_suite(driver: Driver) -> Outcome<Results> {
    let (script, output) = ("/tmp/run_pyverbs.py", "/tmp/pyverbs.json");
    driver.load();
    machine::write(script, include_str!("pyverbs.py"));
    let device = ADAPTER.rdma_device();
    let gid = Context::open(&device)?
        .gid(1, ADDRESS)
        .ok_or("the address has no GID")?
        .gid_index;
    run(&format!(
        "python3 {script} {output} --dev {device} --gid {gid}"
    ));
    let results: Results = serde_json::from_str(&machine::read(output))?;
    let [passed, failed, skipped] =
        ["passed", "failed", "skipped"].map(|it| with_verdict(&results, it).len());
    println!(
        "{NOTE}{}: {passed} pass, {failed} fail and {skipped} are skipped",
        driver.module()
    );
    Ok(results)
}

fn with_verdict<'a>(results: &'a Results, verdict: &str) -> BTreeSet<&'a str> {
    results
        .iter()
        .filter(|(_, result)| result.0 == verdict)
        .map(|(name, _)| &**name)
        .collect()
}

/// The tests that draw a number of SGEs from 1 to half of `max_sge`, on a device where that is 1.
fn cannot_draw_their_input(results: &Results) -> Outcome<Vec<String>> {
    let names = results
        .iter()
        .filter(|(_, (_, reason))| reason.contains("empty range in randint(1, 0)"));
    let names: Vec<_> = names.map(|(name, _)| name.clone()).collect();
    let attributes = Context::open(&ADAPTER.rdma_device())?.query_device()?;
    assert_eq!(
        names.is_empty(),
        attributes.orig_attr.max_sge > 1,
        "{names:#?}"
    );
    Ok(names)
}

fn the_suite_passes_wherever_it_does_with_c() -> Outcome {
    let (mut theirs, mut ours) = (run_suite(Driver::C)?, run_suite(Driver::Rust)?);
    let undrawable = cannot_draw_their_input(&ours)?;
    for results in [&mut theirs, &mut ours] {
        results.retain(|name, _| !undrawable.contains(name));
    }
    let (their_passes, our_passes) = (
        with_verdict(&theirs, "passed"),
        with_verdict(&ours, "passed"),
    );
    assert!(their_passes.len() > 20, "the suite hardly ran: {theirs:#?}");
    let lost: Vec<_> = their_passes
        .difference(&our_passes)
        .map(|it| (it, ours.get(*it)))
        .collect();
    assert!(lost.is_empty(), "these pass only with C: {lost:#?}");

    let (failures, rows) = (with_verdict(&ours, "failed"), EXPECTED);
    let fits = |name: &str, (test, error): (&str, &str)| {
        name.contains(test) && ours[name].1.contains(error)
    };
    let unexplained = failures
        .iter()
        .filter(|name| !rows.iter().any(|row| fits(name, *row)));
    let unexplained: Vec<_> = unexplained.map(|name| (name, &ours[*name].1)).collect();
    let stale: Vec<_> = rows
        .iter()
        .filter(|row| !undrawable.iter().any(|name| name.contains(row.0)))
        .filter(|row| !failures.iter().any(|name| fits(name, **row)))
        .collect();
    assert!(
        unexplained.is_empty() && stale.is_empty(),
        "not expected: {unexplained:#?}\nstale: {stale:#?}"
    );
    Ok(())
}
