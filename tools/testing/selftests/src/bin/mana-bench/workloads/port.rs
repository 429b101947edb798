// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping a port as DPDK does.
//!
//! Each count of commands runs until the device's objects are as they were, so it includes the
//! EQs that mana_rs destroys in the background.

use crate::ADAPTER;
use crate::plan::{Row, Target, Workload};
use crate::reading::{Reading, wait_until_quiet};
use manasim::Counts;
use nix::net::if_::InterfaceFlags;
use selftests::machine::write;
use selftests::{harness::Outcome, uverbs::Port, wait_until};

const PORT: u32 = 1;
/// How many cycles run back to back.
const BURST: usize = 5;

pub fn workloads() -> Vec<Workload> {
    let row = |name, aim, least| Row::new(name, Target::WithEightCpus { aim, least });
    let rows = [
        row("DPDK port, 1 queue, back to back", 8.0, 4.0).headline(true),
        row("DPDK port, 1 queue, cold", 8.0, 4.0).headline(true),
        row("DPDK port, 8 queues, back to back", 5.0, 3.0).headline(true),
        row("DPDK port, 8 queues, cold", 5.0, 3.0).headline(true),
        Row::new("Netdev up after a DPDK port", Target::PARITY),
    ];
    vec![Workload::new(rows, run)]
}

fn run() -> Outcome<[Reading; 5]> {
    let (device, up) = (ADAPTER.ethernet_device(), ADAPTER.ledger());
    let flags = format!("/sys/class/net/{}/flags", ADAPTER.netdev(PORT));
    let set_netdev = |extra: InterfaceFlags| {
        let all = InterfaceFlags::IFF_MULTICAST | extra;
        write(&flags, &all.bits().to_string());
    };
    set_netdev(InterfaceFlags::empty());
    wait_until_quiet();

    let down = ADAPTER.ledger();
    let cycles = |queues, count| {
        Reading::of(|watch| {
            for _ in 0..count {
                watch.time(|| start_and_stop(&device, queues))?;
            }
            settle(&down)
        })
    };
    Ok([
        cycles(1, BURST)?,
        cycles(1, 1)?,
        cycles(8, BURST)?,
        cycles(8, 1)?,
        Reading::of(|watch| {
            start_and_stop(&device, 8)?;
            watch.time(|| set_netdev(InterfaceFlags::IFF_UP));
            settle(&up)
        })?,
    ])
}

/// Without receive interrupts, DPDK puts every CQ on vector 0.
fn start_and_stop(device: &str, queues: usize) -> Outcome {
    let port = Port::open(device, PORT)?;
    let queues = port.receive_queues(queues)?;
    port.steer(&queues)?;
    Ok(())
}

fn settle(ledger: &Counts) -> Outcome {
    wait_until("the port's EQs to go", || ADAPTER.ledger() == *ledger);
    Ok(())
}
