// SPDX-License-Identifier: GPL-2.0

//! Where the time of a verb goes, with mana_rs.
//!
//! The tracepoint gives the time of the round trips. The rest is shared out as the stacks are
//! that the timer interrupt finds outside mana.ko.

use super::verbs::{Session, Verb, verbs};
use crate::plan::{Row, Target, Workload};
use crate::reading::{Reading, Stopwatch};
use selftests::harness::Outcome;
use selftests::machine::Trace;
use std::time::{Duration, Instant};

const SPAN: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, PartialEq)]
enum Layer {
    Core,
    Driver,
    /// The process, system calls, and mapping memory.
    Other,
}

pub fn workloads() -> Vec<Workload> {
    let workload = |verb: Verb| {
        let row = Row::new(format!("{}, traced", verb.name), Target::Report);
        Workload::single(row, move || split(&verb)).without_peer()
    };
    verbs().map(workload).collect()
}

/// A kernel function counts towards the module that has called it.
fn layer(stack: &[String]) -> Option<Layer> {
    let frames = stack.iter().take_while(|it| it.starts_with(" => "));
    let modules = Vec::from_iter(frames.filter_map(|it| it.strip_suffix(']')?.rsplit('[').next()));
    match modules.first() {
        _ if modules.contains(&"mana") => None,
        Some(&"mana_rs") => Some(Layer::Driver),
        Some(&("ib_core" | "ib_uverbs")) => Some(Layer::Core),
        _ => Some(Layer::Other),
    }
}

fn split(verb: &Verb) -> Outcome<Reading> {
    let mut operation = (verb.prepare)(Session::open()?)?;
    operation(&mut Stopwatch::default())?;
    let trace = Trace::start()
        .watch_all("mana_rs/mana_rs_command")
        .sample_stack_at("irq_vectors/local_timer_entry");
    let ((reading, elapsed), lines) = trace.record(|| {
        let start = Instant::now();
        let reading = Reading::of(|watch| watch.repeat(SPAN, &mut operation));
        (reading, start.elapsed())
    });

    let waits = lines
        .iter()
        .filter_map(|line| Trace::field(line, "ns")?.parse::<u64>().ok());
    let device = Duration::from_nanos(waits.sum()).div_duration_f64(elapsed) * 100.0;
    let stacks = lines.split(|line| line.ends_with("<stack trace>")).skip(1);
    let samples = Vec::from_iter(stacks.filter_map(layer));
    let [core, driver, other] = [Layer::Core, Layer::Driver, Layer::Other].map(|layer| {
        let count = samples.iter().filter(|it| **it == layer).count();
        (100.0 - device) * count as f64 / samples.len().max(1) as f64
    });
    let detail =
        format!("device {device:.0}%, core {core:.0}%, driver {driver:.0}%, other {other:.0}%");
    Ok(Reading { detail, ..reading? })
}
