// SPDX-License-Identifier: GPL-2.0

//! libfabric, and Open MPI on it.

use crate::fixtures::{ADAPTER, carries};
use selftests::harness::{Outcome, Test};
use selftests::machine::{Adapter, Driver, PEER_ADDRESS, wait_for_tcp_listener, write};
use selftests::process::{Program, run};
use selftests::test;

pub const TESTS: &[Test] = &[
    test!(fi_pingpong_on_verbs),
    test!(fi_pingpong_on_rxm),
    test!(open_mpi_on_four_ranks),
];

const MIB: usize = 1 << 20;

/// C grants inline data, which libmana cannot send.
fn verbs_settings() -> &'static str {
    if Driver::current() == Driver::C {
        "FI_VERBS_INLINE_SIZE=0"
    } else {
        ""
    }
}

/// RxM's CQ has 256 entries for each peer that there may be.
fn rxm_settings() -> String {
    let peers = if ADAPTER.has_small_cqs() {
        "FI_UNIVERSE_SIZE=8"
    } else {
        ""
    };
    format!("{} {peers}", verbs_settings())
}

/// Sends each size from 0 to 6 MiB both ways, and has the program check it.
fn pingpong(settings: &str, provider: &str) -> Outcome {
    const CONTROL_PORT: u16 = 47592;
    let line = |adapter: Adapter| {
        let device = adapter.rdma_device();
        format!("env {settings} fi_pingpong {provider} -d {device} -c -I 2 -S all")
    };
    carries(6 * MIB, || {
        let mut server = Program::start(&line(Adapter::second()));
        wait_for_tcp_listener(&mut server, CONTROL_PORT);
        let client = run(&format!("{} {PEER_ADDRESS}", line(ADAPTER)));
        for output in [client, server.finish()] {
            assert!(
                output.contains("\n1 ") && output.contains("\n1m "),
                "{output}"
            );
        }
        Ok(())
    })
}

fn fi_pingpong_on_verbs() -> Outcome {
    pingpong(verbs_settings(), "-p verbs -e msg")
}

fn fi_pingpong_on_rxm() -> Outcome {
    pingpong(&rxm_settings(), "-p verbs;ofi_rxm -e rdm")
}

/// Runs `operation` of ranks.py on two ranks of each adapter.
fn mpirun(operation: &str) -> Outcome {
    write("/tmp/ranks.py", include_str!("ranks.py"));
    write(
        "/tmp/place",
        r#"FI_VERBS_IFACE=eth$((OMPI_COMM_WORLD_RANK / 2)) exec "$@""#,
    );
    let output = run(&format!(
        "env {} mpirun --mca mtl ofi --mca btl self,tcp --allow-run-as-root --oversubscribe -n 4 \
         sh /tmp/place python3 -m mpi4py /tmp/ranks.py {operation}",
        rxm_settings()
    ));
    assert_eq!(output.matches("is right on rank").count(), 4, "{output}");
    Ok(())
}

fn open_mpi_on_four_ranks() -> Outcome {
    carries(2 * MIB, || mpirun("point_to_point"))?;
    carries(MIB, || mpirun("all_reduce"))?;
    carries(4 * MIB, || mpirun("all_to_all"))?;
    // Open MPI's btl/ofi refuses RxM on any device, so the bytes of a window take TCP.
    mpirun("one_sided")
}
