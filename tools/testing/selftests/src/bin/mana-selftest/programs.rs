// SPDX-License-Identifier: GPL-2.0

//! Debian's unmodified programs, with both drivers, on one adapter and between two.

use crate::fixtures::ADAPTER;
use selftests::harness::{Kernels, Outcome, Test};
use selftests::machine::*;
use selftests::perftest::{self, PORT};
use selftests::process::{Program, run};
use selftests::{test, verbs::Context, wait_for};
use std::{env::consts::ARCH, net::IpAddr};

pub const TESTS: &[Test] = &[
    test!(ibv_rc_pingpong).also_with_c(),
    test!(ibv_rc_pingpong_of_rdma_core_56).on(Kernels::Stock),
    test!(rping).also_with_c(),
    test!(ucmatose).also_with_c(),
    test!(perftest_at_one_size).on(Kernels::Stock).also_with_c(),
    test!(perftest_on_32_connections)
        .on(Kernels::Stock)
        .also_with_c()
        .within_minutes(5),
    test!(perftest_send)
        .on(Kernels::Stock)
        .also_with_c()
        .within_minutes(10),
    test!(perftest_write)
        .on(Kernels::Stock)
        .also_with_c()
        .within_minutes(10),
    test!(perftest_read)
        .on(Kernels::Stock)
        .also_with_c()
        .within_minutes(10),
    test!(perftest_at_every_size)
        .on(Kernels::Stock)
        .within_minutes(10),
];

/// An adapter, and its addresses.
struct Host {
    adapter: Adapter,
    addresses: [IpAddr; 2],
}

/// Every client runs on the first adapter.
const CLIENT: Host = Host {
    adapter: ADAPTER,
    addresses: [ADDRESS, ADDRESS_6],
};
const FAR: Host = Host {
    adapter: Adapter::second(),
    addresses: [PEER_ADDRESS, PEER_ADDRESS_6],
};

impl Host {
    /// The options that pick this host's device and its IPv4 GID. Programs differ in `gid_option`.
    fn device_options(&self, gid_option: &str) -> Outcome<String> {
        let device = self.adapter.rdma_device();
        let context = Context::open(&device)?;
        let gid = wait_for("a GID", || context.gid(1, self.addresses[0]));
        Ok(format!("-d {device} {gid_option} {}", gid.gid_index))
    }
}

/// Runs `session` with its server on the client's adapter, and then with it on the other.
fn on_one_adapter_and_between_two(session: impl Fn(&Host) -> Outcome) -> Outcome {
    let far_qps = || FAR.adapter.stats().commands.get("create_rc_qp").copied();
    let before = far_qps();
    session(&CLIENT)?;
    assert_eq!(far_qps(), before, "the second adapter took part");
    session(&FAR)?;
    assert_ne!(far_qps(), before, "the second adapter took no part");
    Ok(())
}

fn pingpong(host: &Host, command: &str) -> Outcome {
    let line = |host: &Host| {
        Outcome::Ok(format!(
            "{command} -c -n 50 -s 8200 {}",
            host.device_options("-g")?
        ))
    };
    let mut server = Program::start(&line(host)?);
    wait_for_tcp_listener(&mut server, PORT);
    for output in [
        run(&format!("{} 127.0.0.1", line(&CLIENT)?)),
        server.finish(),
    ] {
        assert!(
            output.contains("50 iters in") && !output.contains("invalid data"),
            "{output}"
        );
    }
    Ok(())
}

fn ibv_rc_pingpong() -> Outcome {
    on_one_adapter_and_between_two(|host| {
        pingpong(host, "ibv_rc_pingpong")?;
        pingpong(host, "ibv_rc_pingpong -e")
    })
}

fn ibv_rc_pingpong_of_rdma_core_56() -> Outcome {
    const ROOT: &str = "/opt/trixie";
    let libraries = list(format!("{ROOT}/usr/lib/{ARCH}-linux-gnu"));
    assert!(
        libraries
            .iter()
            .any(|name| name.starts_with("libmana.so.1.0.56."))
    );
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)?;
    for directory in ["/dev", "/sys"] {
        let (source, target) = (Some(directory), format!("{ROOT}{directory}"));
        nix::mount::mount(
            source,
            &*target,
            None::<&str>,
            nix::mount::MsFlags::MS_BIND,
            None::<&str>,
        )?;
    }
    pingpong(&CLIENT, &format!("chroot {ROOT} ibv_rc_pingpong"))?;
    pingpong(&FAR, &format!("chroot {ROOT} ibv_rc_pingpong -e"))
}

pub fn rping() -> Outcome {
    const ERROR_CQES: u64 = 1 << 4;
    // rping exits only once its receive is flushed, and libmana flushes only after an error CQE.
    let flushes = ADAPTER.setting("features") & ERROR_CQES != 0;
    on_one_adapter_and_between_two(|host| {
        for (address, source) in host.addresses.iter().zip(CLIENT.addresses) {
            let options = format!("-a {address} -C 10 -S 5000 -V");
            let mut server = Program::start(&format!("rping -s {options}"));
            wait_for_cm_listener(&mut server);
            let line = format!("stdbuf -oL rping -c {options} -I {source} -v");
            let mut client = Program::start(&line);
            let output = if flushes {
                let output = client.finish();
                server.finish();
                output
            } else {
                server.wait_until("the end", |it| it.output().contains("DISCONNECT EVENT"));
                client.wait_until("the end", |it| it.output().contains("DISCONNECT EVENT"));
                client.output()
            };
            assert_eq!(
                output.matches("ping data: rdma-ping-").count(),
                10,
                "{output}"
            );
        }
        Ok(())
    })
}

fn ucmatose() -> Outcome {
    on_one_adapter_and_between_two(
        |Host {
             addresses: [address, _],
             ..
         }| {
            let mut server = Program::start(&format!("ucmatose -c 4 -b {address}"));
            wait_for_cm_listener(&mut server);
            for output in [
                run(&format!("ucmatose -c 4 -b {ADDRESS} -s {address}")),
                server.finish(),
            ] {
                assert!(output.contains("data transfers complete"), "{output}");
                assert!(output.contains("return status 0"), "{output}");
            }
            Ok(())
        },
    )
}

/// Starts the server of one of perftest's programs, and then its client.
fn start_perftest(host: &Host, line: &str) -> Outcome<[Program; 2]> {
    // With -R the two shake hands first, and only then does the server listen for the real
    // connection. On a CPU of its own, which the host may stall, it can be too late for the client.
    let has_manager = line.contains("-R");
    let pin = if has_manager { "taskset -c 0" } else { "" };
    let line_for = |host: &Host| {
        let (address, device) = (host.addresses[0], host.device_options("-x")?);
        Outcome::Ok(format!(
            "{pin} {line} -F --bind_source_ip {address} {device}"
        ))
    };
    let client = format!("{} {}", line_for(&CLIENT)?, host.addresses[0]);
    Ok(perftest::start(&line_for(host)?, &client))
}

/// Runs one of perftest's programs, and returns the sizes that it reports on.
fn perftest(host: &Host, line: &str) -> Outcome<Vec<u32>> {
    let rows = perftest::results(start_perftest(host, line)?);
    Ok(rows.into_iter().map(|(size, _)| size).collect())
}

/// Runs each program once, with its default queues.
fn perftest_at_one_size() -> Outcome {
    for operation in ["send", "write", "read"] {
        for (kind, size, manager) in [("bw", 65536, "-R"), ("lat", 2, "")] {
            let line = format!("ib_{operation}_{kind} -n 200 -s {size} {manager}");
            assert_eq!(perftest(&FAR, &line)?, [size], "{line}");
        }
    }
    Ok(())
}

/// The QPs share a CQ that is larger than `max_cqe`. Only the device may refuse it.
fn perftest_on_32_connections() -> Outcome {
    const LINE: &str = "ib_write_bw -R -q 32 -n 200";
    const CQ_ENTRIES: u64 = 32 * 128;
    if ADAPTER.setting("max_cq_entries") >= CQ_ENTRIES {
        assert_eq!(perftest(&FAR, LINE)?, [65536]);
    } else {
        let [_server, client] = start_perftest(&FAR, LINE)?;
        let (status, output) = client.wait();
        assert!(
            !status.success() && output.contains("Couldn't create CQ"),
            "{output}"
        );
    }
    Ok(())
}

/// Runs the smallest and the largest size, with and without the connection manager.
fn perftest_extremes(operation: &str) -> Outcome {
    on_one_adapter_and_between_two(|host| {
        for kind in ["bw", "lat"] {
            for (size, manager) in [(2, ""), (2, "-R"), (8 << 20, ""), (8 << 20, "-R")] {
                let line = format!("ib_{operation}_{kind} -n 5 -s {size} {manager}");
                assert_eq!(perftest(host, &line)?, [size], "{line}");
            }
        }
        Ok(())
    })
}

fn perftest_send() -> Outcome {
    perftest_extremes("send")
}

fn perftest_write() -> Outcome {
    perftest_extremes("write")
}

fn perftest_read() -> Outcome {
    perftest_extremes("read")
}

/// perftest spends a fifth of a second on each size to time the CPU, so this takes one route only.
fn perftest_at_every_size() -> Outcome {
    for operation in ["send", "write", "read"] {
        let sizes = perftest(&FAR, &format!("ib_{operation}_bw -n 5 -a -R"))?;
        assert_eq!(sizes, Vec::from_iter((1..=23).map(|power| 1 << power)));
    }
    Ok(())
}
