// SPDX-License-Identifier: GPL-2.0

//! The RDMA devices `mana_N`, for RoCE, and `manae_N`, for raw packets.

use crate::{
    counters,
    hw::{adapter::Adapter, caps::Caps, channel::Channel, doorbell::Page, vport::Ports},
    verbs::{self, ah::AddressPool},
    wire::{adapter::feature, MAX_MESSAGE},
};
use kernel::{prelude::*, sync::Arc};
use kernel_ext::net::MacAddress;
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
    ports: KVec<gdma::Port>,
}

impl Roce {
    fn new(channel: &Arc<Channel>, caps: &Caps) -> Result<Self> {
        let device = &channel.device;
        let mut roce = Self {
            addresses: AddressPool::new(c"mana_rs_av", device.clone())?,
            kernel_page: gdma::Doorbell::new(device)?,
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

/// Makes a GUID of an Ethernet address, with `filler` in its middle.
fn guid([a, b, c, d, e, f]: MacAddress, filler: u8) -> [u8; 8] {
    [a ^ 2, b, c, 0xff, filler, d, e, f]
}

impl Mana {
    /// Brings up the device behind `channel`, and describes it for the RDMA core.
    pub(crate) fn new(channel: &Arc<Channel>) -> Result<(Self, Config)> {
        let device = &channel.device;
        let address = device.ports().next().ok_or(ENODEV)?.netdev().address();
        let mut caps = Caps::query(channel)?;
        caps.attributes.sys_image_guid = guid(address, 0xfe);

        // librdmacm tells devices apart by their node GUIDs, so these differ.
        let (role, name, guid) = match device.kind() {
            gdma::Kind::Rdma => (
                Role::Roce(Roce::new(channel, &caps)?),
                "mana",
                guid(address, 0xfe),
            ),
            gdma::Kind::Ethernet => (
                Role::Ethernet(Ports::new(channel)?),
                "manae",
                guid(address, 0xff),
            ),
        };
        let mut ports = KVec::new();
        for (index, port) in device.ports().enumerate() {
            let protocol = match &role {
                Role::Ethernet(_) => Protocol::RawPacket,
                Role::Roce(roce) if index >= roce.ports.len() => break,
                // The adapter has one GSI QP.
                Role::Roce(_) => Protocol::Roce {
                    gids: GIDS,
                    max_message: MAX_MESSAGE,
                    managed: index == 0,
                },
            };
            ports.push(
                Port {
                    netdev: port.netdev().into(),
                    protocol,
                },
                GFP_KERNEL,
            )?;
        }
        let config = Config {
            name,
            guid,
            completion_vectors: device.completion_vectors(),
            ports,
        };
        Ok((
            Self {
                role,
                caps,
                channel: channel.clone(),
            },
            config,
        ))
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

    fn attributes(&self) -> Attributes {
        self.caps.attributes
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
