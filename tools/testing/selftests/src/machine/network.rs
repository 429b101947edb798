// SPDX-License-Identifier: GPL-2.0

//! The network that every test starts with.
//!
//! `scripts/guest/network` brings up port 1 of each adapter. What goes to one adapter's address
//! leaves by the other, unless its source is bound to that same address. All other ports are down,
//! and free for raw packet QPs. With the model's setting `master`, a device above the netdev of
//! port 1 has the addresses.

use super::{Adapter, list, read};
use crate::process::{Program, run};
use crate::{wait_for, wait_until};
use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The first adapter's addresses.
pub const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));
pub const ADDRESS_6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 1));
/// The second adapter's addresses.
pub const PEER_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 2));
pub const PEER_ADDRESS_6: IpAddr = IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 2));

/// Brings the network back to `state`, which [`settled_network`] returned.
pub fn restore_network(state: &BTreeSet<String>) {
    let (masters, added): (Vec<_>, Vec<_>) = list("/sys/devices/virtual/net")
        .into_iter()
        .filter(|name| name != "lo")
        .partition(|name| mentions(state, name));
    for name in added {
        run(&format!("ip link delete {name}"));
    }
    let changed = &network_state() ^ state;
    let masters = masters.into_iter().map(|name| (1, name));
    let netdevs = Adapter::all().into_iter().flat_map(|it| it.netdevs());
    let mut first_port_changed = false;
    for (port, name) in masters.chain(netdevs) {
        if mentions(&changed, &name) {
            run(&format!("ip link set {name} down"));
            run(&format!("ip link set {name} mtu 1500"));
            run(&format!("ip address flush {name}"));
            first_port_changed |= port == 1;
        }
    }
    if first_port_changed {
        run("network");
    }
    wait_until("the network to be as before", || network_state() == *state);
}

fn mentions(state: &BTreeSet<String>, netdev: &str) -> bool {
    let name = Some(netdev);
    state.iter().any(|line| line.split(' ').next() == name)
}

/// The state of the network, once each first port has its link-local address.
pub fn settled_network() -> BTreeSet<String> {
    wait_for("link-local addresses", || {
        let state = network_state();
        (state.iter().filter(|line| line.contains("fe80:")).count() == Adapter::all().len())
            .then_some(state)
    })
}

/// The netdevs, with their flags, MTUs and addresses.
fn network_state() -> BTreeSet<String> {
    let describe = |entry: nix::ifaddrs::InterfaceAddress| {
        let mtu = read(format!("/sys/class/net/{}/mtu", entry.interface_name));
        let address = entry.address.map(|address| address.to_string());
        format!(
            "{} {:?} {mtu} {address:?}",
            entry.interface_name, entry.flags
        )
    };
    nix::ifaddrs::getifaddrs()
        .expect("getifaddrs")
        .map(describe)
        .collect()
}

/// Waits until `server` listens for connections of the RDMA connection manager.
#[track_caller]
pub fn wait_for_cm_listener(server: &mut Program) {
    let owner = format!(" pid {} ", server.id());
    server.wait_until("listening", |_| {
        run("rdma resource show cm_id")
            .lines()
            .any(|id| id.contains("LISTEN") && id.contains(&owner))
    });
}

/// Waits until `server` listens on a TCP port.
#[track_caller]
pub fn wait_for_tcp_listener(server: &mut Program, port: u16) {
    let port = format!(":{port:04X} ");
    let listens = |table| {
        read(table)
            .lines()
            .any(|line| line.contains(&port) && line.contains(" 0A "))
    };
    server.wait_until("listening", |_| {
        ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().any(listens)
    });
}
