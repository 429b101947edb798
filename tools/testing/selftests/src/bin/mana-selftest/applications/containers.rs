// SPDX-License-Identifier: GPL-2.0

//! A device in a network namespace of its own, as a container gets it.

use crate::fixtures::{ADAPTER, carries, ip};
use crate::programs::rping;
use selftests::harness::{Outcome, Test};
use selftests::machine::{ADDRESS, Adapter, Driver, PEER_ADDRESS, read};
use selftests::process::{Program, run};
use selftests::{test, wait_until};

pub const TESTS: &[Test] = &[
    test!(a_device_works_in_a_namespace_and_comes_back),
    test!(after_a_suspend_devices_keep_their_guids_but_not_their_names_or_namespaces),
];

const INSIDE: &str = "ip netns exec box";

/// The second adapter's first port, in a namespace.
struct Container;

impl Container {
    fn with(device: &str) -> Self {
        run("rdma system set netns exclusive");
        ip("netns add box");
        let container = Self;
        ip("link set eth1 netns box");
        run(&format!("rdma dev set {device} netns box"));
        ip(&format!("-n box address add {PEER_ADDRESS}/24 dev eth1"));
        ip("-n box link set eth1 up");
        container
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        ip("netns delete box");
        wait_until("the netdev to return", || {
            Adapter::second().netdevs().len() == 2
        });
        wait_until("the namespace to end", || {
            crate::storage::try_run("rdma system set netns shared").is_ok()
        });
        run("network");
    }
}

fn devices(place: &str) -> String {
    run(&format!("{place} ibv_devices"))
}

fn a_device_works_in_a_namespace_and_comes_back() -> Outcome {
    let (own, moved) = (ADAPTER.rdma_device(), Adapter::second().rdma_device());
    let container = Container::with(&moved);
    let [inside, outside] = [INSIDE, ""].map(devices);
    assert!(
        inside.contains(&moved) && !inside.contains(&own),
        "{inside}"
    );
    assert!(
        outside.contains(&own) && !outside.contains(&moved),
        "{outside}"
    );

    carries(50_000, || {
        let options = format!("-a {PEER_ADDRESS} -C 10 -S 5000 -V");
        let mut server = Program::start(&format!("{INSIDE} rping -s {options}"));
        server.wait_until("listening", |_| {
            run(&format!("{INSIDE} rdma resource show cm_id")).contains("LISTEN")
        });
        run(&format!("rping -c {options} -I {ADDRESS}"));
        server.finish();
        Ok(())
    })?;

    drop(container);
    assert!(devices("").contains(&moved));
    rping()
}

fn after_a_suspend_devices_keep_their_guids_but_not_their_names_or_namespaces() -> Outcome {
    let (first, second) = (ADAPTER, Adapter::second());
    let identity = |adapter: Adapter| {
        let name = adapter.rdma_device();
        (
            read(format!("/sys/class/infiniband/{name}/node_guid")),
            name,
        )
    };
    let [(first_guid, _), (second_guid, second_name)] = [first, second].map(identity);
    let container = Container::with(&second_name);
    first.suspend();
    second.suspend();
    second.resume();
    first.resume();
    assert_eq!(identity(first), (first_guid, "mana_1".into()));
    assert_eq!(identity(second), (second_guid, "mana_0".into()));
    drop(container);
    Driver::current().load();
    Ok(())
}
