// SPDX-License-Identifier: GPL-2.0

//! Each allocation fails.

use super::strike::{Strike, Trouble};
use super::{probe::Unbound, verbs};
use crate::faults::allocator::Allocator;
use crate::fixtures::{ADAPTER, free_port};
use manasim::Id;
use selftests::harness::{NOTE, Outcome, Test};
use selftests::machine::Trace;
use selftests::{Errno::ENOMEM, system_page, test};
use std::collections::BTreeSet;

pub const TESTS: &[Test] = &[
    test!(each_allocation_of_each_verb_may_fail).within_minutes(10),
    test!(each_table_may_fail_to_grow),
    test!(each_kmalloc_of_probe_may_fail).within_minutes(10),
    test!(each_page_allocation_of_probe_may_fail).within_minutes(10),
];

fn select(allocator: Allocator) -> Trouble {
    allocator.select();
    Trouble::Allocation(allocator)
}

fn each_allocation_of_each_verb_may_fail() -> Outcome {
    for (allocator, least) in [(Allocator::Kmalloc, 150), (Allocator::Pages, 20)] {
        let hits = verbs::sweep(select(allocator))?.len();
        println!("{NOTE}{allocator:?}: {hits} allocations");
        assert!(hits >= least);
    }
    Ok(())
}

/// An RSS QP goes in both tables, and maps no memory: DMA debugging would give up without a node.
fn each_table_may_fail_to_grow() -> Outcome {
    /// Far from the ids in use, so that its table needs new nodes.
    const DISTANT_ID: u32 = 0x1_0000;
    let (trouble, port) = (select(Allocator::XArrayNodes), free_port()?);
    let queues = port.receive_queues(1)?;
    for id in [Id::Queue, Id::Cq] {
        let mut errors = Vec::new();
        trouble.sweep(&format!("entering a {id:?}"), |strike| {
            ADAPTER.sim.forge(id, DISTANT_ID)?;
            errors.extend(strike.during(|| port.steer(&queues)).err());
            Ok(())
        });
        errors.dedup();
        assert_eq!(errors, [ENOMEM], "{id:?}");
    }
    Ok(())
}

/// The stack of a `kmalloc` call, from its caller outwards.
#[derive(Debug, PartialEq)]
struct Call(Vec<String>);

impl Call {
    /// Traces the calls that `fail-nth` counts, or only those that fail.
    fn watch(only_failures: bool) -> Trace {
        // The flags are those of an interrupt. A larger request goes to the page allocator.
        let filter = format!(
            "{} && !(common_flags & 0x18) && bytes_req <= {}{}",
            Trace::main_thread(),
            2 * system_page(),
            if only_failures { " && ptr == 0" } else { "" }
        );
        Trace::start().with_stacks().watch("kmem/kmalloc", &filter)
    }

    /// The calls of `probe`, without those that the allocator makes for itself now and then.
    fn during<T>(trace: &Trace, probe: impl FnOnce() -> T) -> (T, Vec<Self>) {
        let ((result, lines), mut calls) = (trace.record(probe), Vec::<Self>::new());
        for line in &lines {
            if let (Some(frame), Some(call)) = (line.strip_prefix(" => "), calls.last_mut()) {
                call.0.push(frame.into());
            } else if let Some(site) = Trace::field(line, "call_site") {
                calls.push(Self(vec![site.into()]));
            }
        }
        calls.retain(|call| call.has("pwrite") && !call.has("sheaf"));
        (result, calls)
    }

    fn has(&self, text: &str) -> bool {
        self.0.iter().any(|frame| frame.contains(text))
    }

    /// Whether the driver or mana.ko makes it, directly or through the kernel's helpers.
    fn is_own(&self) -> bool {
        let innermost_module = self.0.iter().find(|frame| frame.ends_with(']'));
        innermost_module.is_some_and(|frame| frame.contains("[mana"))
    }
}

/// Fails each call of the driver and mana.ko, and the first from each place in the RDMA core. The
/// core makes over a thousand, most of them in loops, for sysfs and the GSI QP's buffers.
fn each_kmalloc_of_probe_may_fail() -> Outcome {
    /// By how many the allocator's own calls may move another's number.
    const DRIFT: u64 = 30;
    let trouble = select(Allocator::Kmalloc);
    Unbound::each(|device| {
        let (bound, census) = Call::during(&Call::watch(false), || device.bind());
        bound?;
        ADAPTER.unbind(device.function);

        let (trace, mut places, mut own) = (Call::watch(true), BTreeSet::new(), 0);
        let mut has_workqueue = false;
        for (nth, call) in (1..).zip(&census).filter(|(_, it)| it.has("[mana_rs]")) {
            // A workqueue can do without some of its later calls.
            if call.has("alloc_workqueue") && std::mem::replace(&mut has_workqueue, true) {
                continue;
            }
            if !call.is_own() && !places.insert(&call.0[0]) {
                continue;
            }
            own += usize::from(call.is_own());
            let bound = (0..DRIFT).find_map(|drift| {
                let strike = Strike::new("probe", trouble, nth + drift / 2);
                let (bound, failed) = Call::during(&trace, || device.probe(&strike));
                failed.contains(call).then_some(bound)
            });
            let bound = bound.unwrap_or_else(|| panic!("call {nth} never failed: {call:#?}"));
            let is_vital = call.is_own() && !call.has("ib_register_device");
            assert!(!(is_vital && bound), "probe succeeded without {call:#?}");
        }
        let (function, all, places) = (device.function, census.len(), places.len());
        println!("{NOTE}{function:?}: {own} own calls and {places} of the core's, of {all}");
        assert!(own > 10 && places > 10);
        Ok(())
    })
}

/// The pages are for rings and slabs, so `mana.eth` may need none.
fn each_page_allocation_of_probe_may_fail() -> Outcome {
    let (trouble, mut hits) = (select(Allocator::Pages), Vec::new());
    Unbound::each(|device| {
        hits.extend(trouble.sweep("probe", |strike| {
            device.probe(strike);
            Ok(())
        }));
        Ok(())
    })?;
    println!("{NOTE}{} allocations", hits.len());
    assert!(hits.len() > 2);
    Ok(())
}
