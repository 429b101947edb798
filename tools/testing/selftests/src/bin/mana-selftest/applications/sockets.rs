// SPDX-License-Identifier: GPL-2.0

//! Programs that were written for sockets: through rsockets, or with a transport of their own.

use crate::fixtures::carries;
use selftests::harness::{Outcome, Test};
use selftests::machine::{Driver, PEER_ADDRESS, wait_for_cm_listener, write};
use selftests::process::{Program, run};
use selftests::{pattern, test};
use std::fs;

pub const TESTS: &[Test] = &[
    test!(rstream),
    test!(netcat_with_rsockets_preloaded),
    test!(valkey),
    test!(a_program_of_ones_own_builds_and_finds_the_devices),
];

const SIZE: usize = 3 << 20;

/// Starts a line of the shell that is one program, which keeps the shell's process id.
fn shell(line: &str) -> Program {
    let mut shell = Program::start("sh");
    shell.tell(&format!("exec {line}"));
    shell
}

/// Checks that `transfer` copies /tmp/sent to the start of /tmp/received.
fn copies(transfer: impl FnOnce()) -> Outcome {
    let sent = pattern(1, SIZE);
    fs::write("/tmp/received", "")?;
    fs::write("/tmp/sent", &sent)?;
    transfer();
    assert!(
        fs::read("/tmp/received")?.starts_with(&sent),
        "other bytes arrived"
    );
    Ok(())
}

/// C grants inline data, which libmana cannot send. With it, rsockets must not ask for any.
fn configure_rsockets() -> Outcome {
    const INLINE: &str = "/etc/rdma/rsocket/inline_default";
    run(&format!("rm -f {INLINE}"));
    if Driver::current() == Driver::C {
        fs::create_dir_all("/etc/rdma/rsocket")?;
        write(INLINE, "0");
    }
    Ok(())
}

fn rstream() -> Outcome {
    configure_rsockets()?;
    let options = "-T verify -S 300000 -C 5 -I 2";
    carries(3_000_000, || {
        let mut server = Program::start(&format!("rstream -b {PEER_ADDRESS} {options}"));
        wait_for_cm_listener(&mut server);
        for output in [
            run(&format!("rstream -s {PEER_ADDRESS} {options}")),
            server.finish(),
        ] {
            assert!(
                output.contains("custom") && !output.contains("verification"),
                "{output}"
            );
        }
        Ok(())
    })
}

fn netcat_with_rsockets_preloaded() -> Outcome {
    const NC: &str = "env LD_PRELOAD=/usr/lib/x86_64-linux-gnu/rsocket/librspreload.so nc -n";
    configure_rsockets()?;
    let send = |from_server: bool| {
        let (sender, receiver) = ("-q 0 </tmp/sent", "</dev/null >/tmp/received");
        let [client, server] = if from_server {
            [receiver, sender]
        } else {
            [sender, receiver]
        };
        let port = 7000 + u16::from(from_server);
        let mut server = shell(&format!("{NC} {server} -l -s {PEER_ADDRESS} -p {port}"));
        wait_for_cm_listener(&mut server);
        shell(&format!("{NC} {client} {PEER_ADDRESS} {port}")).finish();
        server.finish();
    };
    carries(SIZE, || {
        copies(|| send(false)).and_then(|()| copies(|| send(true)))
    })
}

fn valkey() -> Outcome {
    let mut server = Program::start(&format!(
        "valkey-server --port 0 --rdma-bind {PEER_ADDRESS} --rdma-port 6379 --protected-mode no"
    ));
    server.wait_until("listening", |it| it.output().contains("Ready to accept"));
    let client =
        |command| shell(&format!("valkey-cli --rdma -h {PEER_ADDRESS} {command}")).finish();
    carries(SIZE, || {
        copies(|| {
            assert_eq!(client("-x set key </tmp/sent"), "OK\n");
            client("get key >/tmp/received");
        })
    })
}

fn a_program_of_ones_own_builds_and_finds_the_devices() -> Outcome {
    let main = "int main(void) { int count; ibv_get_device_list(&count); return count != 4; }";
    write("/tmp/own.c", main);
    run("gcc -include infiniband/verbs.h -o /tmp/own /tmp/own.c -libverbs");
    run("/tmp/own");
    Ok(())
}
