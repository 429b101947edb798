// SPDX-License-Identifier: GPL-2.0

//! Generated calls do no harm.
//!
//! The judges are the kernel's checkers, the model, and the ledger and pinned pages once a context
//! has been closed.

use super::{random, size};
use crate::fixtures::become_nobody;
use crate::generator::operations::{QP, script};
use crate::generator::{Client, Surroundings};
use selftests::harness::{NOTE, Outcome, Test};
use selftests::machine::{Adapter, Function, pinned_pages};
use selftests::{Errno, process::Fork, test};
use std::{collections::BTreeMap, time::Duration};

pub const TESTS: &[Test] = &[test!(generated_calls_do_no_harm)];

const CALLS_PER_CONTEXT: u64 = 500;

/// Makes `calls` calls on the devices of `adapter`, in one context after another.
fn generate(adapter: Adapter, stream: u64, calls: u64, is_root: bool) -> Outcome {
    let (surroundings, mut random) = (Surroundings::new(adapter)?, random(stream));
    if !is_root {
        become_nobody();
    }
    let (before, mut tally) = (adapter.objects(), BTreeMap::<_, [u64; 2]>::new());
    for turn in 0..calls / CALLS_PER_CONTEXT {
        let function = Function::BOTH[turn as usize % 2];
        // Only root may have packet QPs.
        let may_have_qps = is_root || function == Function::Rdma;
        let mut client = Client::open(adapter, function, &surroundings)?;
        let script = script(function);
        for operation in &script {
            let call = client.valid(*operation);
            let result = client.send(*operation, &call);
            let expected = may_have_qps || !operation.name.ends_with("qp");
            assert_eq!(
                result.is_ok(),
                expected,
                "{} gave {result:?}",
                operation.name
            );
        }
        for index in script.len() as u64..CALLS_PER_CONTEXT {
            let result = client.step(&mut random, 50);
            assert_ne!(result, Err(Errno::EIO), "call {index} of context {turn}");
            assert!(may_have_qps || client.objects().all(|(kind, _)| kind != QP));
        }
        for (name, [failed, succeeded]) in std::mem::take(&mut client.tally) {
            let total = tally.entry(name).or_default();
            *total = [total[0] + failed, total[1] + succeeded];
        }
        drop(client);
        assert_eq!(
            (&adapter.objects(), pinned_pages()),
            (&before, 0),
            "after context {turn}"
        );
    }
    println!("failures and successes: {tally:?}");
    assert!(
        tally.values().all(|[failed, _]| *failed > 0),
        "an operation never failed"
    );
    let [failed, succeeded] = [0, 1].map(|index| tally.values().map(|it| it[index]).sum::<u64>());
    let user = if is_root { "root" } else { "an ordinary user" };
    println!(
        "{NOTE}as {user}: {succeeded} calls succeeded and {failed} failed, of {} operations",
        tally.len()
    );
    Ok(())
}

fn generated_calls_do_no_harm() -> Outcome {
    let each = size(6_000, 200_000) / 2;
    // One adapter for each, so that a ledger has one user.
    let processes =
        [(Adapter::first(), true), (Adapter::second(), false)].map(|(adapter, is_root)| {
            Fork::start(|| generate(adapter, is_root.into(), each, is_root).unwrap())
        });
    // The harness has the time limit.
    assert_eq!(
        processes.map(|process| process.wait(Duration::MAX)),
        [Some(true); 2]
    );
    Ok(())
}
