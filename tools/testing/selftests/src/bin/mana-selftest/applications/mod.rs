// SPDX-License-Identifier: GPL-2.0

//! What people run on a device: MPI, sockets, stores and file shares. It needs `--root programs`.

mod containers;
mod dpdk;
mod fabric;
mod protocols;
mod rds;
mod sockets;
mod unsupported;

use selftests::harness::{Kernels, Test};

pub fn tests() -> Vec<Test> {
    let in_user_space = [
        fabric::TESTS,
        sockets::TESTS,
        unsupported::TESTS,
        dpdk::TESTS,
        containers::TESTS,
    ];
    let in_user_space = in_user_space.concat().into_iter();
    let with_both_drivers = in_user_space.map(|test| test.on(Kernels::Stock).also_with_c());
    let all = with_both_drivers.chain([protocols::TESTS, rds::TESTS].concat());
    all.map(|test| test.within_minutes(10)).collect()
}
