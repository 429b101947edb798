// SPDX-License-Identifier: GPL-2.0

//! The RDMA devices `mana_N`, for RoCE, and `manae_N`, for raw packets.

use crate::{
    counters,
    datapath::lengths::Lengths,
    hw::{adapter::Adapter, caps::Caps, channel::Channel, doorbell::Page, vport::Ports},
    verbs::{self, ah::AddressPool},
    wire::{adapter::feature, MAX_MESSAGE},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{
    address::Gid,
    counters::{Counter, Scope},
    device::{Attributes, Config},
    port::{Port, Protocol},
    udata::User,
};

const GIDS: u16 = 16;

/// What only the RoCE device has.
pub(crate) struct Roce {
    pub(crate) adapter: Arc<Adapter>,
    pub(crate) addresses: Arc<AddressPool>,
    pub(crate) kernel_page: gdma::Doorbell,
    pub(crate) lengths: Arc<Lengths>,
    ports: KVec<gdma::Port>,
}

impl Roce {
    fn new(channel: &Arc<Channel>, caps: &Caps) -> Result<Self> {
        let device = &channel.device;
        let mut roce = Self {
            addresses: AddressPool::new(c"mana_rs_av", device.clone())?,
            kernel_page: gdma::Doorbell::new(device)?,
            lengths: Arc::new(Lengths::new(), GFP_KERNEL)?,
            adapter: Adapter::new(channel, caps)?,
            ports: KVec::new(),
        };
        let count = if caps.has(feature::SEVERAL_PORTS) {
            usize::MAX
        } else {
            1
        };
        for port in device.ports().take(count) {
            roce.adapter.add_mac(port.netdev().primary().address())?;
            roce.ports.push(port, GFP_KERNEL)?;
        }
        Ok(roce)
    }

    /// Returns port `number`, counted from 1.
    pub(crate) fn port(&self, number: u8) -> Result<&gdma::Port> {
        self.ports
            .get(usize::from(number).wrapping_sub(1))
            .ok_or(EINVAL)
    }

    /// Returns the doorbell page for the queues of `user`, or of the kernel.
    pub(crate) fn page(&self, user: Option<&User<'_, Mana>>) -> Page {
        user.map_or(Page::Kernel(self.kernel_page.index()), |user| {
            user.context().doorbell()
        })
    }
}

pub(crate) enum Role {
    Roce(Roce),
    Ethernet(Ports),
}

pub(crate) struct Mana {
    pub(crate) role: Role,
    pub(crate) caps: Caps,
    pub(crate) channel: Arc<Channel>,
}

/// Returns the GUID of the function's device of `kind`. librdmacm tells devices apart by it.
fn guid(device: &gdma::Device, kind: gdma::Kind) -> Result<[u8; 8]> {
    let [a, b, c, d, e, f] = device.ports().next().ok_or(ENODEV)?.netdev().address();
    let filler = match kind {
        gdma::Kind::Rdma => 0xfe,
        gdma::Kind::Ethernet => 0xff,
    };
    Ok([a ^ 2, b, c, 0xff, filler, d, e, f])
}

impl Mana {
    /// Brings up the device behind `channel`.
    pub(crate) fn new(channel: Arc<Channel>) -> Result<Self> {
        let mut caps = Caps::query(&channel)?;
        caps.attributes.sys_image_guid = guid(&channel.device, gdma::Kind::Rdma)?;
        let role = match channel.device.kind() {
            gdma::Kind::Rdma => Role::Roce(Roce::new(&channel, &caps)?),
            gdma::Kind::Ethernet => Role::Ethernet(Ports::new(&channel)?),
        };
        Ok(Self {
            role,
            caps,
            channel,
        })
    }

    /// Describes the device for the RDMA core.
    pub(crate) fn config(&self) -> Result<Config> {
        let device = &self.channel.device;
        let (name, count) = match &self.role {
            Role::Roce(roce) => ("mana", roce.ports.len()),
            Role::Ethernet(_) => ("manae", usize::MAX),
        };
        let mut ports = KVec::new();
        for port in device.ports().take(count) {
            let protocol = match self.role {
                Role::Roce(_) => Protocol::Roce {
                    gids: GIDS,
                    max_message: MAX_MESSAGE,
                    // The adapter has one GSI QP.
                    managed: ports.is_empty(),
                },
                Role::Ethernet(_) => Protocol::RawPacket,
            };
            let netdev = port.netdev().into();
            ports.push(Port { netdev, protocol }, GFP_KERNEL)?;
        }
        Ok(Config {
            name,
            guid: guid(device, device.kind())?,
            completion_vectors: device.completion_vectors(),
            ports,
        })
    }

    pub(crate) fn roce(&self) -> Result<&Roce> {
        match &self.role {
            Role::Roce(roce) => Ok(roce),
            Role::Ethernet(_) => Err(EOPNOTSUPP),
        }
    }

    pub(crate) fn ethernet(&self) -> Result<&Ports> {
        match &self.role {
            Role::Ethernet(ports) => Ok(ports),
            Role::Roce(_) => Err(EOPNOTSUPP),
        }
    }
}

impl rdma::device::Device for Mana {
    const DRIVER_ID: u32 = mana_abi::RDMA_DRIVER_MANA;
    const ABI_VERSION: u32 = mana_abi::MANA_IB_UVERBS_ABI_VERSION;

    type Context = verbs::context::Context;
    type Pd = verbs::pd::Pd;
    type Mr = verbs::mr::Mr;
    type Mw = verbs::mr::Mw;
    type Dm = verbs::mr::Dm;
    type Cq = verbs::cq::Cq;
    type Qp = verbs::qp::Qp;
    type Wq = verbs::wq::Wq;
    type Ah = verbs::ah::Ah;

    fn attributes(&self) -> &Attributes {
        &self.caps.attributes
    }

    fn add_gid(&self, gid: &Gid) -> Result {
        self.roce()?.adapter.add_gid(gid)
    }

    fn remove_gid(&self, gid: &Gid) -> Result {
        self.roce()?.adapter.remove_gid(gid)
    }

    fn counters(&self, scope: Scope) -> &'static [Counter] {
        counters::names(self, scope)
    }

    fn read_counters(&self, scope: Scope, values: &mut [u64]) -> Result {
        counters::read(self, scope, values)
    }
}
