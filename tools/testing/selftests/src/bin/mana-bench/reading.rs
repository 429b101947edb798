// SPDX-License-Identifier: GPL-2.0

//! Timing operations, and counting their commands.

use crate::ADAPTER;
use selftests::harness::Outcome;
use selftests::machine::Adapter;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};
use std::{sync::Barrier, thread};

/// How long a row repeats its operation in one turn.
pub const SLICE: Duration = Duration::from_millis(30);

/// The time of each operation, in seconds.
#[derive(Default)]
pub struct Stopwatch(Vec<f64>);

/// One operation. It times the part of itself that matters.
pub type Operation = Box<dyn FnMut(&mut Stopwatch) -> Outcome + Send>;

impl Stopwatch {
    pub fn time<T>(&mut self, operation: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = operation();
        self.note(start.elapsed());
        result
    }

    /// Adds a time that something else has measured.
    pub fn note(&mut self, time: Duration) {
        self.0.push(time.as_secs_f64());
    }

    /// Runs `operation` once, and again until `span` has passed.
    pub fn repeat(&mut self, span: Duration, operation: &mut Operation) -> Outcome {
        let start = Instant::now();
        operation(self)?;
        while start.elapsed() < span {
            operation(self)?;
        }
        Ok(())
    }
}

/// What one turn found for one row.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Reading {
    pub value: f64,
    /// The [`spread`] of the operations behind the value.
    pub spread: f64,
    /// Device commands for each operation.
    pub commands: Option<f64>,
    /// What the value consists of.
    pub detail: String,
}

impl Reading {
    /// A figure that is not a time.
    pub fn exactly(value: f64) -> Self {
        Self {
            value,
            ..Self::default()
        }
    }

    /// The median of what `body` times, with a share of all the commands that it causes.
    pub fn of(body: impl FnOnce(&mut Stopwatch) -> Outcome) -> Outcome<Self> {
        Self::with_average(median, body)
    }

    /// Repeats `operation` for `span`. Its first run is left out, as QEMU translates the code then.
    pub fn repeating(span: Duration, mut operation: Operation) -> Outcome<Self> {
        operation(&mut Stopwatch::default())?;
        Self::of(|watch| watch.repeat(span, &mut operation))
    }

    /// Repeats each of `operations` on a thread of its own. The value is the mean, since a median
    /// would reward a lock that starves some threads.
    pub fn in_parallel(span: Duration, mut operations: Vec<Operation>) -> Outcome<Self> {
        operations[0](&mut Stopwatch::default())?;
        let start = Barrier::new(operations.len());
        let work = |operation: &mut Operation| {
            let mut watch = Stopwatch::default();
            start.wait();
            watch.repeat(span, operation).map(|()| watch)
        };
        Self::with_average(mean, |all| {
            thread::scope(|scope| {
                let threads = operations.iter_mut().map(|it| scope.spawn(|| work(it)));
                for thread in threads.collect::<Vec<_>>() {
                    all.0
                        .extend(thread.join().expect("the thread ends well")?.0);
                }
                Ok(())
            })
        })
    }

    fn with_average(
        average: fn(&[f64]) -> f64,
        body: impl FnOnce(&mut Stopwatch) -> Outcome,
    ) -> Outcome<Self> {
        let (mut watch, before) = (Stopwatch::default(), ADAPTER.stats().total);
        body(&mut watch)?;
        let commands = ADAPTER.stats().total - before;
        Ok(Self {
            value: average(&watch.0),
            spread: spread(&watch.0),
            commands: Some(commands as f64 / watch.0.len() as f64),
            detail: String::new(),
        })
    }

    /// The share of one, where each timed operation was a batch of `count`.
    pub fn per(self, count: usize) -> Self {
        Self {
            value: self.value / count as f64,
            commands: self.commands.map(|commands| commands / count as f64),
            ..self
        }
    }
}

/// Waits until the commands that the RDMA core sends in the background, for GIDs, have ended.
pub fn wait_until_quiet() {
    Adapter::wait_until_quiet(&[ADAPTER], Duration::from_millis(30));
}

/// The value below which `fraction` of `values` lie.
pub fn quantile(values: &[f64], fraction: f64) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let place = fraction * (sorted.len() - 1) as f64;
    let [low, high] = [place.floor(), place.ceil()].map(|index| sorted[index as usize]);
    low + (high - low) * place.fract()
}

pub fn median(values: &[f64]) -> f64 {
    quantile(values, 0.5)
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Half the distance between the quartiles, as a fraction of the median.
pub fn spread(values: &[f64]) -> f64 {
    (quantile(values, 0.75) - quantile(values, 0.25)) / 2.0 / median(values)
}
