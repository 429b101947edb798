// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for drivers of Ethernet adapters under the RDMA core.
//!
//! A driver implements [`device::Device`] and [`port::Ports`], and a trait for each kind of verbs
//! object that it has. An object's data is made by that trait's constructor, and is dropped when
//! the object is destroyed. [`registration::Registration`] ties it all to the core.
//!
//! Types and fields have the names of their C counterparts, less the prefix.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)
//!
//! # Examples
//!
//! The smallest driver that registers has one port, and no objects:
//!
//! ```no_run
//! use kernel::{prelude::*, sync::aref::ARef, ModuleMetadata};
//! use kernel_ext::{device::BoundDevice, net::NetDevice};
//! use rdma::{
//!     address::Mtu,
//!     device::{Device, DeviceAttr},
//!     port::{CoreCap, PortAttr, PortImmutable, PortState, Ports},
//!     registration::{Config, Registration},
//!     udata::Udata,
//! };
//!
//! struct Tiny(ARef<NetDevice>);
//!
//! impl Device for Tiny {
//!     const DRIVER_ID: u32 = 0;
//!     const ABI_VERSION: u32 = 1;
//!
//!     type Context = ();
//!     type Pd = ();
//!     type Mr = ();
//!     type Mw = ();
//!     type Dm = ();
//!     type Cq = ();
//!     type Qp = ();
//!     type Wq = ();
//!     type Ah = ();
//!
//!     fn query_device(&self, udata: Option<&Udata<'_>>) -> Result<DeviceAttr> {
//!         udata.map_or(Ok(()), Udata::expect_empty)?;
//!         Ok(DeviceAttr::default())
//!     }
//! }
//!
//! impl Ports for Tiny {
//!     fn port_immutable(&self, _port: u32) -> PortImmutable {
//!         PortImmutable { caps: CoreCap::RawPacket.into(), gid_tbl_len: 0 }
//!     }
//!
//!     fn query_port(&self, _port: u32) -> Result<PortAttr> {
//!         let (state, mtu) = (PortState::of(&self.0), Mtu::within(self.0.mtu()));
//!         Ok(PortAttr { state, active_mtu: mtu, max_mtu: mtu, max_msg_sz: 0 })
//!     }
//!
//!     fn netdev(&self, _port: u32) -> Result<ARef<NetDevice>> {
//!         Ok(self.0.clone())
//!     }
//! }
//!
//! fn probe<M: ModuleMetadata>(parent: &BoundDevice, tiny: Tiny) -> Result<Registration<Tiny>> {
//!     let (node_guid, counters) = ([0; 8], Default::default());
//!     let config = Config { name: "tiny", node_guid, num_comp_vectors: 1, ports: 1, counters };
//!     // A driver with protection domains would say `ops.with_pd()`, and so on.
//!     Registration::new::<M>(parent, config, tiny, |ops| ops)
//! }
//! ```

#![deny(clippy::multiple_unsafe_ops_per_block)]

/// Declares an enum of C constants, with a checked conversion from the C integer.
macro_rules! c_enum {
    ($(#[$attr:meta])* $name:ident { $($(#[$doc:meta])* $variant:ident = $value:ident,)* }) => {
        $(#[$attr])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub enum $name {
            $(
                #[doc = concat!("`", stringify!($value), "`")]
                $(#[$doc])*
                $variant = $crate::bindings::$value as u8,
            )*
        }

        impl From<$name> for u32 {
            #[inline]
            fn from(value: $name) -> u32 {
                value as u32
            }
        }

        impl TryFrom<u32> for $name {
            type Error = kernel::error::Error;

            fn try_from(raw: u32) -> kernel::error::Result<Self> {
                match raw {
                    $($crate::bindings::$value => Ok(Self::$variant),)*
                    _ => Err(kernel::error::code::EINVAL),
                }
            }
        }
    };
}

#[allow(
    warnings,
    unsafe_op_in_unsafe_fn,
    clippy::multiple_unsafe_ops_per_block
)]
mod bindings {
    // By name, because the kernel's bindings have empty placeholders for types that we need whole.
    pub use kernel::bindings::{device, module, net_device, scatterlist, sg_table, vm_area_struct};
    include!(concat!(env!("GENERATED"), "/bindings.rs"));
}

pub mod access;
pub mod address;
pub mod ah;
pub mod context;
pub mod counters;
pub mod cq;
pub mod cq_pool;
pub mod device;
pub mod dm;
pub mod hw_stats;
pub mod mr;
pub mod mw;
mod object;
pub mod pd;
pub mod port;
pub mod qp;
pub mod qp_attr;
pub mod registration;
pub mod restrack;
pub mod sink;
pub mod udata;
pub mod umem;
pub mod wc;
pub mod wq;
pub mod wr;
