// SPDX-License-Identifier: GPL-2.0

//! The memory that an adapter and its objects take.

use crate::ADAPTER;
use crate::plan::{Row, Target, Unit, Workload};
use crate::reading::{Reading, wait_until_quiet};
use selftests::harness::Outcome;
use selftests::machine::{Driver, Trace};
use selftests::uverbs::{Context, CqRequest, RcQpRequest};
use selftests::{PAGE, Pages, verbs::ALL_ACCESS};
use std::collections::{BTreeMap, HashMap};

/// Enough objects to give each a fair share of the XArray nodes.
const OBJECTS: usize = 256;

pub fn workloads() -> Vec<Workload> {
    let row = |name, target| Row::new(name, target).unit(Unit::Bytes);
    let half = Target::WithEightCpus {
        aim: 2.0,
        least: 2.0,
    };
    let slab = ["Slab memory, CQ", "Slab memory, RC QP", "Slab memory, MR"];
    vec![
        Workload::single(row("DMA memory, idle", half).headline(true), idle_dma),
        Workload::new(slab.map(|name| row(name, Target::PARITY)), slab_memory),
    ]
}

/// What the driver adds to the queues of mana.ko.
fn idle_dma() -> Outcome<Reading> {
    let driver = Driver::current();
    Driver::unload();
    let before = ADAPTER.stats().dma_bytes;
    driver.load();
    wait_until_quiet();
    Ok(Reading::exactly(
        (ADAPTER.stats().dma_bytes - before) as f64,
    ))
}

fn slab_memory() -> Outcome<[Reading; 3]> {
    let context = Context::open(&ADAPTER.rdma_device())?;
    let (pd, cq, page) = (context.alloc_pd()?, context.create_cq()?, Pages::new(PAGE));
    let trace = Trace::start()
        .watch("kmem/kmalloc", &Trace::main_thread())
        .watch("kmem/kmem_cache_alloc", &Trace::main_thread())
        .watch_all("kmem/kfree")
        .watch_all("kmem/kmem_cache_free");
    Ok([
        kept(
            &trace,
            || CqRequest::new(64),
            |it| context.create_cq_with(it),
        )?,
        kept(
            &trace,
            || RcQpRequest::rc(&pd, &cq),
            |it| context.create_rc_qp(it),
        )?,
        kept(&trace, || (), |()| context.reg_mr(&pd, &page, ALL_ACCESS))?,
    ])
}

/// What the kernel allocates for each object, in the core and in the driver, and does not free.
fn kept<R, T>(
    trace: &Trace,
    request: impl Fn() -> R,
    create: impl Fn(R) -> nix::Result<T>,
) -> Outcome<Reading> {
    let requests: Vec<R> = (0..OBJECTS).map(|_| request()).collect();
    let mut objects = Vec::with_capacity(OBJECTS);
    let ((), lines) = trace.record(|| objects.extend(requests.into_iter().map(create)));
    objects
        .into_iter()
        .try_for_each(|object| object.map(drop))?;

    let mut live = HashMap::<&str, usize>::new();
    for line in &lines {
        match (Trace::field(line, "ptr"), Trace::field(line, "bytes_alloc")) {
            (Some(address), Some(size)) => live.insert(address, size.parse()?),
            (Some(address), None) => live.remove(address),
            _ => None,
        };
    }
    let mut counts = BTreeMap::<usize, usize>::new();
    for &size in live.values() {
        *counts.entry(size).or_default() += 1;
    }
    let parts =
        counts
            .iter()
            .rev()
            .filter_map(|(size, count)| match (count + OBJECTS / 2) / OBJECTS {
                0 => None,
                1 => Some(size.to_string()),
                each => Some(format!("{each}×{size}")),
            });
    Ok(Reading {
        detail: Vec::from_iter(parts).join(" + "),
        ..Reading::exactly(live.values().sum::<usize>() as f64 / OBJECTS as f64)
    })
}
