// SPDX-License-Identifier: GPL-2.0

//! Debian's unmodified programs, with both drivers, on one adapter and between two.

use crate::fixtures::ADAPTER;
use selftests::harness::{Kernels, Outcome, Test};
use selftests::machine::*;
use selftests::process::{Program, run};
use selftests::{test, verbs::Context, wait_for};
use std::net::IpAddr;

pub const TESTS: &[Test] = &[
    test!(ibv_rc_pingpong).also_with_c(),
    test!(ibv_rc_pingpong_of_rdma_core_56).on(Kernels::Stock),
    test!(rping).also_with_c(),
    test!(ucmatose).also_with_c(),
    test!(perftest_bandwidth)
        .on(Kernels::Stock)
        .also_with_c()
        .within_minutes(10),
    test!(perftest_latency)
        .on(Kernels::Stock)
        .also_with_c()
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

/// The TCP port on which the pingpong and perftest swap addresses, as procfs shows it: 18515.
const TCP_PORT: &str = ":4853 ";

fn wait_for_tcp_listener(server: &mut Program) {
    let listens = |table| {
        read(table)
            .lines()
            .any(|line| line.contains(TCP_PORT) && line.contains(" 0A "))
    };
    server.wait_until("listening", |_| {
        ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(listens)
    });
}

fn pingpong(host: &Host, command: &str) -> Outcome {
    let line = |host: &Host| {
        Outcome::Ok(format!(
            "{command} -c -n 50 -s 8200 {}",
            host.device_options("-g")?
        ))
    };
    let mut server = Program::start(&line(host)?);
    wait_for_tcp_listener(&mut server);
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
    let libraries = list(format!("{ROOT}/usr/lib/x86_64-linux-gnu"));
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

fn rping() -> Outcome {
    on_one_adapter_and_between_two(|host| {
        for (address, source) in host.addresses.iter().zip(CLIENT.addresses) {
            let options = format!("-a {address} -C 10 -S 5000 -V");
            let mut server = Program::start(&format!("rping -s {options}"));
            wait_for_cm_listener(&mut server);
            let output = run(&format!("rping -c {options} -I {source} -v"));
            assert_eq!(
                output.matches("ping data: rdma-ping-").count(),
                10,
                "{output}"
            );
            server.finish();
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

/// Runs the send, write and read programs of one kind, with and without the connection manager.
fn perftest(kind: &str, host: &Host) -> Outcome {
    let address = host.addresses[0];
    for operation in ["send", "write", "read"] {
        for manager in ["", "-R"] {
            let line = |host: &Host| {
                let options = format!(
                    "--bind_source_ip {} {}",
                    host.addresses[0],
                    host.device_options("-x")?
                );
                Outcome::Ok(format!(
                    "ib_{operation}_{kind} -a -n 5 -F {manager} {options}"
                ))
            };
            let mut server = Program::start(&line(host)?);
            match manager {
                "" => wait_for_tcp_listener(&mut server),
                _ => wait_for_cm_listener(&mut server),
            }
            let output = run(&format!("{} {address}", line(&CLIENT)?));
            server.finish();
            let sizes = output
                .lines()
                .filter_map(|line| line.split_whitespace().next()?.parse::<u32>().ok());
            assert!(sizes.eq((1..=23).map(|power| 1 << power)), "{output}");
        }
    }
    Ok(())
}

fn perftest_bandwidth() -> Outcome {
    on_one_adapter_and_between_two(|host| perftest("bw", host))
}

fn perftest_latency() -> Outcome {
    on_one_adapter_and_between_two(|host| perftest("lat", host))
}
