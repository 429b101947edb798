// SPDX-License-Identifier: GPL-2.0

//! Ports, each of which follows a netdev.

use super::device::{Mana, Role};
use crate::wire::MAX_MESSAGE;
use kernel::{prelude::*, sync::aref::ARef};
use kernel_ext::net::{NetDevice, NetEvent, NetListener};
use rdma::{
    address::{GidAttr, Mtu},
    port::{CoreCap, PortAttr, PortImmutable, PortState, Ports},
    registration::Registration,
};

const GIDS: u16 = 16;

impl Ports for Mana {
    fn port_immutable(&self, port: u32) -> PortImmutable {
        let (caps, gid_tbl_len) = match (&self.role, port) {
            // The adapter has one GSI QP.
            (Role::Roce(_), 1) => (CoreCap::RoceV2 | CoreCap::Cm, GIDS),
            (Role::Roce(_), _) => (CoreCap::RoceV2.into(), GIDS),
            (Role::Ethernet(_), _) => (CoreCap::RawPacket.into(), 0),
        };
        PortImmutable { caps, gid_tbl_len }
    }

    fn query_port(&self, port: u32) -> Result<PortAttr> {
        let netdev = self.port(port)?.netdev();
        let (active_mtu, max_msg_sz) = match self.role {
            Role::Roce(_) => (Mtu::for_roce(netdev), MAX_MESSAGE),
            Role::Ethernet(_) => (Mtu::within(netdev.mtu()), 0),
        };
        let (state, max_mtu) = (PortState::of(netdev), Mtu::Bytes4096);
        Ok(PortAttr {
            state,
            active_mtu,
            max_mtu,
            max_msg_sz,
        })
    }

    fn netdev(&self, port: u32) -> Result<ARef<NetDevice>> {
        let netdev = self.port(port)?.netdev();
        Ok(match self.role {
            // On Azure, the addresses are those of a netvsc device above it.
            Role::Roce(_) => netdev.primary(),
            Role::Ethernet(_) => netdev.into(),
        })
    }

    fn add_gid(&self, attr: &GidAttr) -> Result {
        self.roce()?.adapter.add_gid(&attr.gid)
    }

    fn del_gid(&self, attr: &GidAttr) -> Result {
        self.roce()?.adapter.del_gid(&attr.gid)
    }
}

/// Keeps the ports of a registered device in step with their netdevs.
pub(crate) struct PortWatcher(pub(crate) Registration<Mana>);

impl NetListener for PortWatcher {
    fn notify(&self, netdev: &NetDevice, event: NetEvent) {
        let mut ports = (1..).zip(self.0.ports());
        let Some((number, _)) = ports.find(|(_, it)| core::ptr::eq(it.netdev(), netdev)) else {
            return;
        };
        match (event, &self.0.role) {
            // Once the device is registered, this needs no memory.
            (NetEvent::Master, Role::Roce(_)) => _ = self.0.set_netdev(number),
            (NetEvent::Link, Role::Ethernet(_)) => self.0.dispatch_port_state_event(netdev),
            // The core watches the link of a netdev that has been set.
            _ => {}
        }
    }
}
