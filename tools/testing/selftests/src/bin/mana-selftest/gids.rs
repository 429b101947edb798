// SPDX-License-Identifier: GPL-2.0

//! GIDs follow the addresses of each port's netdev, and of its upper device.

use crate::fixtures::{ADAPTER, FREE_PORT, ip};
use nix::net::if_::if_nametoindex;
use selftests::harness::{Outcome, Test};
use selftests::machine::{Driver, KernelLog};
use selftests::verbs::{Context, Endpoint};
use selftests::{Errno, PAGE, sys::*, test, wait_until};
use std::net::IpAddr;

pub const TESTS: &[Test] = &[
    test!(gids_follow_address_changes).also_with_c(),
    test!(gids_follow_a_master_that_can_then_be_removed).also_with_c(),
    test!(a_master_from_before_probe_is_followed).also_with_c(),
    test!(a_vlan_has_gids_but_no_paths),
];

const PORT: u8 = FREE_PORT as u8;

/// Gives `netdev` an address, and checks that its GID appears and carries traffic.
fn add_and_use(netdev: &str, address: &str) -> Outcome<IpAddr> {
    let options = if address.contains(':') { "nodad" } else { "" };
    ip(&format!("address add {address} dev {netdev} {options}"));
    let address = address.parse()?;
    let new = || Endpoint::new(&ADAPTER, PORT, address, PAGE);
    let (one, other) = (new()?, new()?);
    assert_eq!(one.gid.ndev_ifindex, if_nametoindex(netdev)?);
    assert!(
        one.context.gid(1, address).is_none(),
        "the GID is on the other port too"
    );
    one.connect(&other)?;
    one.deliver(&other, netdev.as_bytes());
    Ok(address)
}

fn wait_until_gone(address: IpAddr) -> Outcome {
    let context = Context::open(&ADAPTER.rdma_device())?;
    wait_until("the GID to go", || context.gid(PORT, address).is_none());
    Ok(())
}

fn gids_follow_address_changes() -> Outcome {
    let netdev = ADAPTER.netdev(FREE_PORT);
    ip(&format!("link set {netdev} up"));
    for (text, bits) in [("198.51.100.1", 32), ("2001:db8:1::1", 128)] {
        let address = add_and_use(&netdev, text)?;
        let known = ADAPTER.ledger()["gid"];
        ip(&format!("address delete {text}/{bits} dev {netdev}"));
        wait_until_gone(address)?;
        wait_until("the device to forget the GID", || {
            ADAPTER.ledger()["gid"] == known - 1
        });
    }
    Ok(())
}

/// Gives the free port a master, calls `meanwhile`, uses the master, and removes it again.
fn with_a_master(meanwhile: fn()) -> Outcome {
    let netdev = ADAPTER.netdev(FREE_PORT);
    ip("link add upper type bond mode active-backup");
    ip(&format!("link set {netdev} master upper"));
    ip("link set upper up");
    meanwhile();
    let address = add_and_use("upper", "198.51.100.1")?;
    ip("link delete upper");
    wait_until_gone(address)?;
    ip(&format!("link set {netdev} up"));
    add_and_use(&netdev, "198.51.100.2")?;
    Ok(())
}

fn gids_follow_a_master_that_can_then_be_removed() -> Outcome {
    with_a_master(|| ())
}

fn a_master_from_before_probe_is_followed() -> Outcome {
    with_a_master(|| Driver::current().load())
}

/// No command carries a tag, so the traffic would leave without one.
fn a_vlan_has_gids_but_no_paths() -> Outcome {
    let netdev = ADAPTER.netdev(FREE_PORT);
    ip(&format!("link set {netdev} up"));
    ip(&format!(
        "link add link {netdev} name tagged up type vlan id 7"
    ));
    ip("address add 198.51.100.1 dev tagged");
    let address = "198.51.100.1".parse()?;
    let end = Endpoint::new(&ADAPTER, PORT, address, PAGE)?;
    assert_eq!(end.gid.ndev_ifindex, if_nametoindex("tagged")?);
    let (path, mut log) = (end.path_to(&end), KernelLog::from_now());
    end.qp.enter(IBV_QPS_INIT, &path)?;
    ADAPTER.refuses("the path", Errno::EOPNOTSUPP, || {
        end.qp.enter(IBV_QPS_RTR, &path)
    });
    assert_eq!(log.lines_with("cannot be tagged for VLAN 7").len(), 1);
    ip("link delete tagged");
    wait_until_gone(address)
}
