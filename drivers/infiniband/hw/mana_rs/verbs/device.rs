// SPDX-License-Identifier: GPL-2.0

//! The RDMA devices `mana_N`, for RoCE, and `manae_N`, for raw packets.

use crate::{
    datapath::lengths::Lengths,
    hw::{
        adapter::Adapter, ah::AddressPool, caps::Caps, channel::Channel, doorbell::Doorbell,
        vport::Vports,
    },
    wire::adapter::Feature,
};
use kernel::{num::casts::u32_as_usize, prelude::*, sync::Arc};
use rdma::{access::AccessFlag, address::AhAttr, umem::UmemBlocks};

/// A call from a process.
pub(super) type User<'a> = rdma::context::User<'a, Mana>;

/// What only the RoCE device has.
pub(super) struct Roce {
    pub(super) adapter: Arc<Adapter>,
    pub(super) addresses: Arc<AddressPool>,
    pub(super) doorbell: gdma::KernelDoorbell,
    pub(super) lengths: Arc<Lengths>,
}

impl Roce {
    fn new(channel: &Arc<Channel>, caps: &Caps, ports: usize) -> Result<Self> {
        let device = &channel.device;
        let roce = Self {
            addresses: AddressPool::new(c"mana_rs_av", device.function())?,
            doorbell: gdma::KernelDoorbell::new(device)?,
            lengths: Arc::new(Lengths::new(), GFP_KERNEL)?,
            adapter: Adapter::new(channel, caps)?,
        };
        for port in device.ports().take(ports) {
            roce.adapter.add_mac(port.netdev().primary().address())?;
        }
        Ok(roce)
    }

    /// Returns the doorbell page for the queues of `user`, or of the kernel.
    pub(super) fn doorbell_of(&self, user: Option<&User<'_>>) -> Doorbell {
        let kernel = Doorbell::Kernel(self.doorbell.index());
        user.map_or(kernel, |user| Doorbell::User(user.context().clone()))
    }
}

/// What a device has for the traffic that it carries.
pub(super) enum Role {
    Roce(Roce),
    Ethernet(Vports),
}

/// One RDMA device: what every verb on it starts from.
pub(crate) struct Mana {
    pub(super) role: Role,
    pub(super) caps: Caps,
    /// How many of the function's ports it has, from the first on.
    pub(super) port_count: usize,
    pub(super) channel: Arc<Channel>,
}

/// Returns the GUID of the function's device of `kind`. librdmacm tells devices apart by it.
pub(super) fn guid(device: &gdma::Device, kind: gdma::Kind) -> Result<[u8; 8]> {
    const LOCALLY_ADMINISTERED: u8 = 2;
    let [a, b, c, d, e, f] = device.ports().next().ok_or(ENODEV)?.netdev().address();
    // The first is an EUI-64's own filler.
    let [g, h] = match kind {
        gdma::Kind::Rdma => [0xff, 0xfe],
        gdma::Kind::Ethernet => [0xff, 0xff],
    };
    Ok([a ^ LOCALLY_ADMINISTERED, b, c, g, h, d, e, f])
}

impl Mana {
    /// Brings up the device behind `channel`.
    pub(crate) fn new(channel: &Arc<Channel>) -> Result<Self> {
        let (device, mut caps) = (&channel.device, Caps::query(channel)?);
        caps.attr.sys_image_guid = guid(device, gdma::Kind::Rdma)?;
        let is_roce = device.kind() == gdma::Kind::Rdma;
        let has_all = !is_roce || caps.has(Feature::SeveralPorts);
        let ports = if has_all { device.ports().count() } else { 1 };
        let role = match is_roce {
            true => Role::Roce(Roce::new(channel, &caps, ports)?),
            false => Role::Ethernet(Vports::new(channel)?),
        };
        let channel = channel.clone();
        Ok(Self {
            role,
            caps,
            port_count: ports,
            channel,
        })
    }

    pub(super) fn roce(&self) -> Result<&Roce> {
        match &self.role {
            Role::Roce(roce) => Ok(roce),
            Role::Ethernet(_) => Err(EOPNOTSUPP),
        }
    }

    pub(super) fn ethernet(&self) -> Result<&Vports> {
        match &self.role {
            Role::Ethernet(vports) => Ok(vports),
            Role::Roce(_) => Err(EOPNOTSUPP),
        }
    }

    pub(super) fn ports(&self) -> impl Iterator<Item = gdma::Port<'_>> {
        self.channel.device.ports().take(self.port_count)
    }

    /// Returns port `number`, counted from 1.
    pub(super) fn port(&self, number: u32) -> Result<gdma::Port<'_>> {
        self.ports()
            .nth(u32_as_usize(number).wrapping_sub(1))
            .ok_or(EINVAL)
    }

    /// Pins a ring of `user`, which must start on a page of the device.
    pub(super) fn pin_ring(&self, user: &User<'_>, address: u64, len: u32) -> Result<UmemBlocks> {
        let umem = user.umem_get(address, len.into(), AccessFlag::LocalWrite.into())?;
        umem.into_blocks(self.caps.attr.page_size_cap, 0)
    }

    /// Refuses a path from a VLAN's address. No command carries a tag, so its traffic would leave
    /// without one.
    pub(super) fn check_untagged(&self, path: &AhAttr) -> Result {
        let Some(vlan) = path.vlan else { return Ok(()) };
        (self.channel).warn(fmt!(
            "RoCE cannot be tagged for VLAN {vlan}: use an address outside it"
        ));
        Err(EOPNOTSUPP)
    }
}
