// SPDX-License-Identifier: GPL-2.0

//! Programs that need what libmana lacks, and the settings that keep them away from it.

use crate::storage::try_run;
use selftests::harness::{Outcome, Test};
use selftests::machine::{PEER_ADDRESS, wait_for_cm_listener, wait_for_tcp_listener};
use selftests::process::{Program, run};
use selftests::test;

pub const TESTS: &[Test] = &[
    test!(ucx_needs_a_setting_that_hides_the_device),
    test!(qperf_and_rdma_server_need_query_qp),
];

#[track_caller]
fn fails(line: &str, reason: &str) {
    let output = try_run(line).expect_err("it fails");
    assert!(output.contains(reason), "{output}");
}

fn ucx_needs_a_setting_that_hides_the_device() -> Outcome {
    const LINE: &str = "ucx_perftest -l -t tag_lat -n 10 -w 1";
    for setting in ["", "UCX_TLS=^ud"] {
        fails(&format!("env {setting} {LINE}"), "failed to create UD QP");
    }
    for setting in ["UCX_NET_DEVICES=eth0", "UCX_TLS=^ud,ud:aux"] {
        let output = run(&format!("env {setting} {LINE}"));
        assert!(output.contains("Final:"), "{output}");
    }
    Ok(())
}

fn qperf_and_rdma_server_need_query_qp() -> Outcome {
    const QPERF_PORT: u16 = 19765;
    let mut qperf = Program::start("qperf");
    wait_for_tcp_listener(&mut qperf, QPERF_PORT);
    fails(
        &format!("qperf -cm1 {PEER_ADDRESS} rc_lat"),
        "query QP failed",
    );

    let mut server = Program::start(&format!("rdma_server -s {PEER_ADDRESS}"));
    wait_for_cm_listener(&mut server);
    fails(&format!("rdma_client -s {PEER_ADDRESS}"), "rdma_connect");
    let (_, output) = server.wait();
    assert!(output.contains("ibv_query_qp"), "{output}");
    Ok(())
}
