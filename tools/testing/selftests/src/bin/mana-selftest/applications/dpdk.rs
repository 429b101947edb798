// SPDX-License-Identifier: GPL-2.0

//! DPDK as deployments have it: with a secondary process, jumbo frames, and RoCE beside it.

use crate::dpdk::{Testpmd, numbers};
use crate::programs::rping;
use selftests::harness::{Outcome, Test};
use selftests::machine::write;
use selftests::process::run;
use selftests::{test, wait_until};

pub const TESTS: &[Test] = &[
    test!(a_secondary_process_sends_and_receives),
    test!(jumbo_frames_cross_the_link),
    test!(roce_has_one_port_while_dpdk_has_the_other),
];

fn a_secondary_process_sends_and_receives() -> Outcome {
    write("/proc/sys/vm/nr_hugepages", "128");
    run("mount -m -t hugetlbfs none /dev/hugepages");
    let primary = Testpmd::with("--proc-type=primary", "--num-procs=1 --proc-id=0");
    let mut secondary = Testpmd::with("--proc-type=secondary", "--num-procs=1 --proc-id=0");
    secondary.exchange();
    secondary.quit();
    primary.quit();
    run("umount /dev/hugepages");
    write("/proc/sys/vm/nr_hugepages", "0");
    Ok(())
}

fn jumbo_frames_cross_the_link() -> Outcome {
    const SIZE: u64 = 9000;
    let options = format!("--max-pkt-len=9014 --mbuf-size=9400 --txpkts={SIZE}");
    let mut testpmd = Testpmd::with("--no-huge -m 256 --no-shconf", &options);
    testpmd.exchange();
    let statistics = testpmd.command("show port stats 0");
    let [packets, bytes] = ["RX-packets:", "RX-bytes:"].map(|it| numbers(&statistics, it)[0]);
    assert_eq!(bytes, packets * SIZE, "{statistics}");
    testpmd.quit();
    Ok(())
}

fn roce_has_one_port_while_dpdk_has_the_other() -> Outcome {
    let mut testpmd = Testpmd::start();
    // The first burst goes round and round.
    testpmd.command("set fwd mac");
    testpmd.command("start tx_first");
    rping()?;
    let mut received = || numbers(&testpmd.command("show port stats 0"), "RX-packets:")[0];
    let before = received();
    wait_until("more packets", || received() > before);
    testpmd.command("stop");
    testpmd.quit();
    Ok(())
}
