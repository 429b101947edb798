// SPDX-License-Identifier: GPL-2.0

//! Debian's unmodified `dpdk-testpmd`, on the free port of both adapters.

use crate::fixtures::{ADAPTER, FREE_PORT, ip};
use selftests::harness::{Kernels, Outcome, Test};
use selftests::machine::{Adapter, Driver, KernelLog};
use selftests::process::{Program, run};
use selftests::verbs::{Context, Event};
use selftests::{PATIENCE, eventually, test, wait_until};

pub const TESTS: &[Test] = &[
    test!(flows_cross_the_link_and_spread_over_four_queues)
        .also_with_c()
        .within_minutes(5),
    test!(a_port_stops_and_starts_fifty_times)
        .on(Kernels::Stock)
        .within_minutes(10),
    test!(the_netdev_returns_after_a_kill_under_traffic).within_minutes(5),
    test!(testpmd_forwards_through_an_rdma_suspend_and_resume)
        .on(Kernels::Stock)
        .within_minutes(5),
    test!(a_reset_is_fatal_to_testpmd_and_a_new_one_forwards)
        .on(Kernels::Stock)
        .within_minutes(5),
];

const QUEUES: usize = 4;
const PROMPT: &str = "testpmd> ";
/// What testpmd prints for `IBV_EVENT_DEVICE_FATAL`.
const REMOVAL: &str = "Port 0: device removal event";

/// An interactive testpmd. Its port 0 is on the first adapter, and its port 1 on the second.
pub struct Testpmd(Program);

impl Testpmd {
    pub fn start() -> Self {
        Self::with("--no-huge -m 128 --no-shconf", "")
    }

    /// Starts it with `memory` among the options of the EAL, and `options` after its own.
    pub fn with(memory: &str, options: &str) -> Self {
        let port = |adapter: &Adapter| {
            format!(
                "-a {},mac={}",
                adapter.sim.pci_address(),
                adapter.mac(FREE_PORT)
            )
        };
        let ports: Vec<_> = Adapter::all().iter().map(port).collect();
        let mut program = Program::start(&format!(
            "stdbuf -oL dpdk-testpmd -l 0-1 {memory} --no-telemetry {} -- -i \
             --rxq={QUEUES} --txq={QUEUES} --rxd=256 --txd=256 --total-num-mbufs=8192 --txonly-multi-flow \
             --eth-peer=0,{} --eth-peer=1,{} {options}",
            ports.join(" "),
            Adapter::second().mac(FREE_PORT),
            ADAPTER.mac(FREE_PORT),
        ));
        program.wait_until("its prompt", |it| it.output().contains(PROMPT));
        Self(program)
    }

    /// Gives a command, and returns its output.
    #[track_caller]
    pub fn command(&mut self, line: &str) -> String {
        let start = self.0.output().len();
        self.0.tell(line);
        self.0
            .wait_until(line, |it| it.output()[start..].contains(PROMPT));
        self.0.output()[start..].into()
    }

    /// Sends a burst from every queue of each port, and checks what the other port receives.
    #[track_caller]
    pub fn exchange(&mut self) {
        const SENT: u64 = 2 * 32 * QUEUES as u64;
        self.command("set fwd rxonly");
        self.command("clear port stats all");
        self.command("start tx_first 2");
        wait_until("the packets", || {
            numbers(&self.command("show port stats all"), "RX-packets:") == [SENT; 2]
        });

        let summary = self.command("stop");
        let streams = summary.split("Forward Stats for RX Port").skip(1);
        for label in ["TX-packets:", "RX-packets:"] {
            let by_queue: Vec<_> = streams
                .clone()
                .map(|stream| numbers(stream, label)[0])
                .collect();
            assert!(
                by_queue.len() == 2 * QUEUES && !by_queue.contains(&0),
                "{summary}"
            );
            assert_eq!(by_queue.iter().sum::<u64>(), 2 * SENT, "{summary}");
        }
    }

    #[track_caller]
    pub fn quit(mut self) {
        self.0.tell("quit");
        self.0.finish();
    }
}

/// The number after each `label` in `text`.
pub fn numbers(text: &str, label: &str) -> Vec<u64> {
    let first_word = |rest: &str| rest.split_whitespace().next()?.parse().ok();
    text.split(label).skip(1).filter_map(first_word).collect()
}

fn flows_cross_the_link_and_spread_over_four_queues() -> Outcome {
    let mut testpmd = Testpmd::start();
    testpmd.exchange();
    testpmd.quit();
    Ok(())
}

fn a_port_stops_and_starts_fifty_times() -> Outcome {
    let mut testpmd = Testpmd::start();
    let running = ADAPTER.objects();
    for cycle in 0..50 {
        testpmd.command("port stop 0");
        assert_eq!(ADAPTER.sim.ids()?.steering, [1], "in cycle {cycle}");
        let output = testpmd.command("port start 0");
        assert_eq!(ADAPTER.objects(), running, "in cycle {cycle}:\n{output}");
    }
    testpmd.exchange();
    testpmd.quit();
    Ok(())
}

fn the_netdev_returns_after_a_kill_under_traffic() -> Outcome {
    Driver::current().load();
    let before = ADAPTER.ledger();
    let mut testpmd = Testpmd::start();
    // The first burst goes round and round.
    testpmd.command("set fwd mac");
    testpmd.command("start tx_first");
    wait_until("traffic", || {
        numbers(&testpmd.command("show port stats 0"), "RX-packets:")[0] > 1000
    });
    drop(testpmd);
    wait_until("the ledger to be as before", || ADAPTER.ledger() == before);

    // An IPv6 link-local address takes the link, though both ends are in one namespace.
    let [near, far] = [ADAPTER, Adapter::second()].map(|adapter| adapter.netdev(FREE_PORT));
    for (netdev, address) in [(&near, "fe80::1"), (&far, "fe80::2")] {
        ip(&format!("link set {netdev} up"));
        ip(&format!("address add {address}/64 dev {netdev} nodad"));
    }
    run(&format!("ping -c 3 -i 0.2 -w 30 fe80::2%{near}"));
    Ok(())
}

/// mana.ko removes only `mana.rdma` for a suspend, and testpmd is on `mana.eth`.
fn testpmd_forwards_through_an_rdma_suspend_and_resume() -> Outcome {
    let (mut testpmd, roce) = (Testpmd::start(), Context::open(&ADAPTER.rdma_device())?);
    ADAPTER.suspend();
    assert_eq!(roce.wait_event(), Event::DeviceFatal);
    testpmd.exchange();
    ADAPTER.resume();
    testpmd.exchange();
    assert!(!testpmd.0.output().contains(REMOVAL));
    testpmd.quit();
    Ok(())
}

fn a_reset_is_fatal_to_testpmd_and_a_new_one_forwards() -> Outcome {
    let (mut testpmd, mut log) = (Testpmd::start(), KernelLog::from_now());
    testpmd.command("set fwd mac");
    testpmd.command("start tx_first");
    ADAPTER.sim.reset()?;
    testpmd
        .0
        .wait_until("the removal", |it| it.output().contains(REMOVAL));
    drop(testpmd);
    let back = || log.lines_with("reset cycle completed").pop();
    eventually(4 * PATIENCE, back).ok_or("the function did not come back")?;
    flows_cross_the_link_and_spread_over_four_queues()
}
