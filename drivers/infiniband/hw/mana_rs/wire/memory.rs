// SPDX-License-Identifier: GPL-2.0

//! Commands for doorbell pages, protection domains, memory keys and device memory.

use super::{Created, Handle};
use kernel::{
    bits::{bit_u32, bit_u8},
    prelude::*,
};
use rdma::{
    access::{Access, AccessFlag},
    mw::MwType,
};

/// The `kind` of resource that a doorbell page is.
pub(crate) const DOORBELL_PAGE: u32 = 27;

flags! {
    /// What a PD is for: `enum gdma_pd_flags`.
    PdFlags(u32) of PdFlag {
        DmaKeys = bit_u32(0),
        FastRegistration = bit_u32(1),
        ShortNumber = bit_u32(2),
    }
}

flags! {
    /// The rights of a key: `enum gdma_mr_access_flags`.
    Rights(u8) of Right {
        LocalRead = bit_u8(0),
        LocalWrite = bit_u8(1),
        RemoteRead = bit_u8(2),
        RemoteWrite = bit_u8(3),
        RemoteAtomic = bit_u8(4),
        BindMw = bit_u8(5),
        Invalidate = bit_u8(6),
        FastRegistered = bit_u8(7),
    }
}

bodies! {
    /// Frees what [`gdma::UserDoorbell::allocate`] has given.
    struct FreeResources {
        kind: u32,
        count: u32,
        first: u32,
    }

    struct CreatePd {
        flags: PdFlags,
        reserved: u32,
    }

    struct CreatedPd {
        handle: Handle,
        id: u32,
        reserved: u32,
    }

    struct DestroyPd {
        pd: Handle,
    }

    /// Made from a [`MrType`].
    struct CreateMr {
        pd: Handle,
        kind: u64,
        arguments: [u64; 4],
    }

    struct CreatedMr {
        handle: Handle,
        local_key: u32,
        remote_key: u32,
    }

    struct DestroyMr {
        mr: Handle,
    }

    struct AllocateDm {
        len: u64,
        log_alignment: u32,
        flags: u32,
    }

    struct FreeDm {
        dm: Handle,
    }
}

commands! {
    FreeResources => () {
        code: GDMA_DESTROY_RESOURCE_RANGE = 24, to: Function, versions: (1, 1), bytes: (52, 32)
    }
    CreatePd => CreatedPd {
        code: GDMA_CREATE_PD = 29, to: Function, versions: (1, 1), bytes: (48, 48)
    }
    DestroyPd => () {
        code: GDMA_DESTROY_PD = 30, to: Function, versions: (1, 1), bytes: (48, 32)
    }
    CreateMr => CreatedMr {
        code: GDMA_CREATE_MR = 31, to: Function, versions: (2, 1), bytes: (88, 48)
    }
    DestroyMr => () {
        code: GDMA_DESTROY_MR = 32, to: Function, versions: (1, 1), bytes: (48, 32)
    }
    AllocateDm => Created {
        code: GDMA_ALLOC_DM = 96, to: Function, versions: (1, 1), bytes: (56, 40)
    }
    FreeDm => () {
        code: GDMA_DESTROY_DM = 97, to: Function, versions: (1, 1), bytes: (48, 32)
    }
}

/// What a pair of memory keys gives access to: `enum gdma_mr_type`, with its arguments.
pub(crate) enum MrType {
    /// All memory.
    Gpa,
    /// A DMA region, from this address on.
    Gva(Handle, u64, Access),
    /// Up to this many pages, which work requests will register.
    Fast(u32),
    /// A DMA region, from address zero on.
    Zbva(Handle, Access),
    /// A part of some device memory.
    Dm(Handle, core::ops::Range<u64>, Access),
    Window(MwType),
}

impl CreateMr {
    pub(crate) fn new(pd: Handle, mr_type: &MrType) -> Self {
        let bits = |access| u8::from(rights(access)).into();
        let (kind, arguments) = match *mr_type {
            MrType::Gpa => (1, [0; 4]),
            MrType::Gva(region, iova, access) => (2, [region.0, iova, bits(access), 0]),
            // The page size in the first half is obsolete.
            MrType::Fast(pages) => (3, [zerocopy::transmute!([0, pages]), 0, 0, 0]),
            MrType::Zbva(region, access) => (4, [region.0, bits(access), 0, 0]),
            MrType::Dm(dm, ref at, access) => {
                (5, [dm.0, at.start, bits(access), at.end - at.start])
            }
            MrType::Window(MwType::One) => (6, [0; 4]),
            MrType::Window(MwType::Two) => (7, [0; 4]),
        };
        Self {
            pd,
            kind,
            arguments,
        }
    }
}

/// Returns the device's flags for `access`.
pub(crate) fn rights(access: Access) -> Rights {
    let pairs = [
        (AccessFlag::LocalWrite, Right::LocalWrite),
        (AccessFlag::RemoteRead, Right::RemoteRead),
        (AccessFlag::RemoteWrite, Right::RemoteWrite),
        (AccessFlag::RemoteAtomic, Right::RemoteAtomic),
        (AccessFlag::MwBind, Right::BindMw),
    ];
    let granted = pairs.into_iter().filter(|&(flag, _)| access.contains(flag));
    granted.fold(Right::LocalRead.into(), |rights, (_, right)| rights | right)
}

#[kunit_tests(mana_rs_wire_memory)]
mod tests {
    use super::*;
    use crate::wire::{field, Request};

    #[test]
    fn remote_reading_and_writing_trade_places() {
        let bits = |access| u8::from(rights(access));
        assert_eq!(bits(Access::empty()), 0b00_0001);
        assert_eq!(
            bits(AccessFlag::LocalWrite | AccessFlag::RemoteWrite),
            0b00_1011
        );
        assert_eq!(
            bits(AccessFlag::RemoteRead | AccessFlag::ZeroBased),
            0b00_0101
        );
        assert_eq!(
            bits(AccessFlag::RemoteAtomic | AccessFlag::MwBind),
            0b11_0001
        );
    }

    #[test]
    fn each_kind_of_key_has_its_own_arguments() {
        let (region, access) = (Handle(6), AccessFlag::LocalWrite.into());
        let fields = |mr_type| {
            let request = Request::new(&CreateMr::new(Handle(5), &mr_type), 0, 0);
            [48, 56, 60, 64, 72, 80].map(|at| field(&request, at).unwrap_or(u32::MAX))
        };
        assert_eq!(
            fields(MrType::Gva(region, 0x1000, access)),
            [2, 6, 0, 0x1000, 3, 0]
        );
        assert_eq!(fields(MrType::Zbva(region, access)), [4, 6, 0, 3, 0, 0]);
        assert_eq!(fields(MrType::Fast(504)), [3, 0, 504, 0, 0, 0]);
        assert_eq!(
            fields(MrType::Dm(Handle(7), 8..17, access)),
            [5, 7, 0, 8, 3, 9]
        );
    }
}
