// SPDX-License-Identifier: GPL-2.0

//! Safe abstractions for hardware drivers under the RDMA core.
//!
//! A driver implements [`device::Device`], and one trait for each kind of verbs object. The
//! object's data is made by the trait's constructor, and dropped when the object is destroyed.
//! [`device::Registration`] ties it all to the core.
//!
//! C header: [`include/rdma/ib_verbs.h`](srctree/include/rdma/ib_verbs.h)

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
                $variant = rdma_bindings::$value as u8,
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
                    $(rdma_bindings::$value => Ok(Self::$variant),)*
                    _ => Err(kernel::error::code::EINVAL),
                }
            }
        }
    };
}

pub mod address;
pub mod ah;
pub mod completion;
pub mod context;
pub mod counters;
pub mod cq;
mod cq_pool;
pub mod details;
pub mod device;
pub mod event;
mod gate;
pub mod mr;
mod object;
pub mod pd;
pub mod port;
pub mod qp;
pub mod qp_attr;
pub mod udata;
pub mod umem;
pub mod wq;
pub mod wr;
