// SPDX-License-Identifier: GPL-2.0

//! Probe and removal, through sysfs, and the work that mana_rs defers from probe.

use crate::ADAPTER;
use crate::plan::{Row, Target, Workload};
use crate::reading::Reading;
use selftests::harness::Outcome;
use selftests::machine::Function;
use selftests::verbs::Context;

pub fn workloads() -> Vec<Workload> {
    let rebind = Target::WithEightCpus {
        aim: 2.5,
        least: 2.5,
    };
    let rows = [
        Row::new("Unbind and bind mana.rdma", rebind).headline(true),
        Row::new("Remove both devices", Target::PARITY),
        Row::new("Probe both devices", Target::PARITY),
        Row::new("CQ, first on its vector", Target::Deferred).headline(true),
    ];
    vec![Workload::new(rows, || {
        // The first removal also destroys any EQs that earlier work has made.
        rebind_rdma()?;
        Ok([
            Reading::of(|watch| (0..2).try_for_each(|_| watch.time(rebind_rdma)))?,
            Reading::of(|watch| watch.time(remove))?,
            Reading::of(|watch| watch.time(probe))?,
            first_use_of_each_vector()?,
        ])
    })]
}

fn rebind_rdma() -> Outcome {
    ADAPTER.unbind(Function::Rdma);
    Ok(ADAPTER.bind(Function::Rdma)?)
}

fn remove() -> Outcome {
    for function in Function::BOTH {
        ADAPTER.unbind(function);
    }
    Ok(())
}

fn probe() -> Outcome {
    let mut functions = Function::BOTH.into_iter();
    Ok(functions.try_for_each(|function| ADAPTER.bind(function))?)
}

/// The GSI QP has used vector 0 already.
fn first_use_of_each_vector() -> Outcome<Reading> {
    let context = Context::open(&ADAPTER.rdma_device())?;
    let create = |vector| context.create_cq_on(64, vector, None).map(drop);
    create(0)?;
    Reading::of(|watch| {
        let mut vectors = 1..context.num_comp_vectors;
        Ok(vectors.try_for_each(|vector| watch.time(|| create(vector)))?)
    })
}
