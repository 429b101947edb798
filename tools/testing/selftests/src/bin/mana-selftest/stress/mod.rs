// SPDX-License-Identifier: GPL-2.0

//! Races and generated calls. `scripts/test` runs short forms, and `make stress` the full ones.
//!
//! `STRESS=full` in the environment asks for the full size, and `SEED=N` for other choices.

mod bystanders;
mod generator;
mod removal;
mod sleep;
mod storage;
mod storm;

use fastrand::Rng;
use selftests::harness::{Kernels, Test};

pub fn tests() -> Vec<Test> {
    let tests = [
        storm::TESTS,
        generator::TESTS,
        removal::TESTS,
        bystanders::TESTS,
        storage::TESTS,
        sleep::TESTS,
    ]
    .concat();
    let limit = |test: Test| test.on(Kernels::Debug).within_minutes(size(5, 120));
    tests.into_iter().map(limit).collect()
}

pub fn is_full() -> bool {
    std::env::var("STRESS").is_ok_and(|size| size == "full")
}

pub fn size(short: u64, full: u64) -> u64 {
    if is_full() { full } else { short }
}

/// The random numbers of one thread or process.
pub fn random(stream: u64) -> Rng {
    let seed =
        std::env::var("SEED").map_or(0, |seed| seed.parse::<u32>().expect("SEED is a number"));
    Rng::with_seed((u64::from(seed) << 32) | stream)
}
