// SPDX-License-Identifier: GPL-2.0

//! Memory regions, memory windows and device memory.

use crate::{details::Details, device::Device, umem::Umem};
use kernel::prelude::*;
use rdma_bindings as bindings;

mod ops;
pub(crate) use ops::{install, mapped};

/// The rights of a memory region: `enum ib_access_flags`, less the optional flags.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Access(u32);

#[allow(missing_docs)]
impl Access {
    pub const LOCAL_WRITE: Self = Self(bindings::IB_ACCESS_LOCAL_WRITE);
    pub const REMOTE_WRITE: Self = Self(bindings::IB_ACCESS_REMOTE_WRITE);
    pub const REMOTE_READ: Self = Self(bindings::IB_ACCESS_REMOTE_READ);
    pub const REMOTE_ATOMIC: Self = Self(bindings::IB_ACCESS_REMOTE_ATOMIC);
    pub const MW_BIND: Self = Self(bindings::IB_ACCESS_MW_BIND);
    pub const ZERO_BASED: Self = Self(bindings::IB_ZERO_BASED);

    /// Fails with `EINVAL` for a flag that has no name here and is not optional.
    pub(crate) fn new(raw: c_int) -> Result<Self> {
        let flags = raw as u32 & !bindings::IB_ACCESS_OPTIONAL;
        if flags >= Self::ZERO_BASED.0 << 1 {
            return Err(EINVAL);
        }
        Ok(Self(flags))
    }

    /// Tells whether `self` has all the rights of `other`.
    #[inline]
    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    /// Returns the flags as the verbs define them.
    pub fn bits(self) -> u32 {
        self.0
    }

    pub(crate) fn raw(self) -> c_int {
        self.0 as c_int
    }
}

impl core::ops::BitOr for Access {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// What a new memory region covers.
pub enum Source<'a, D: Device> {
    /// Memory of a process, or a dma-buf.
    User {
        /// The memory, pinned with the region's rights.
        memory: Umem,
        /// The address by which work requests name its first byte.
        iova: u64,
    },
    /// All memory, by DMA address. Only the kernel can ask for this.
    Dma,
    /// A part of some device memory. The core has checked the range.
    #[allow(missing_docs)]
    DeviceMemory {
        dm: &'a D::Dm,
        offset: u64,
        len: u64,
    },
    /// Nothing, until a work request registers up to `pages` pages.
    #[allow(missing_docs)]
    FastRegistration { pages: u32 },
}

/// The keys of a memory region.
#[derive(Clone, Copy, Default)]
pub struct Keys {
    /// For work requests.
    pub local: u32,
    /// For peers.
    pub remote: u32,
}

/// Where the bytes of a fast registration lie in its list of pages.
#[allow(missing_docs)]
pub struct Mapping {
    pub page_size: u32,
    pub iova: u64,
    pub len: u64,
}

/// A driver's data for a memory region.
pub trait Mr<D: Device>: Sized + Send + Sync {
    /// Makes a region.
    fn register(
        device: &D,
        pd: &D::Pd,
        source: Source<'_, D>,
        access: Access,
    ) -> Result<(Self, Keys)>;

    /// Empties the page list for the next fast registration. May not sleep.
    fn clear_pages(&self) -> Result;

    /// Adds a page to that list, or fails if there is no room for it. May not sleep.
    fn add_page(&self, address: u64) -> Result;

    /// Ends the device's access, when a process asks. After a failure the region stays; after a
    /// success it is dropped. A region can also be dropped without this.
    fn revoke(&mut self) -> Result;

    /// Describes the region to an operator.
    fn describe(&self, details: &mut Details) -> Result;
}

c_enum! {
    /// How a memory window is bound.
    MwType {
        One = IB_MW_TYPE_1,
        Two = IB_MW_TYPE_2,
    }
}

/// A driver's data for a memory window.
pub trait Mw<D: Device>: Sized + Send + Sync {
    /// Makes an unbound window, and returns its key for peers too.
    fn alloc(device: &D, pd: &D::Pd, kind: MwType) -> Result<(Self, u32)>;
}

/// A driver's data for a piece of device memory.
pub trait Dm<D>: Sized + Send + Sync {
    /// Allocates `len` bytes, which is not zero, aligned to two to the power of `log_alignment`.
    fn alloc(device: &D, len: u32, log_alignment: u32) -> Result<Self>;
}
