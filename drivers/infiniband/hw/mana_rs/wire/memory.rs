// SPDX-License-Identifier: GPL-2.0

//! Commands for doorbell pages, protection domains, memory keys and device memory.

use super::{Created, Handle};
use kernel::prelude::*;
use rdma::mr::{Access, MwType};
use zerocopy::FromZeros;

/// The `kind` of resource that a doorbell page is.
pub(crate) const DOORBELL_PAGE: u32 = 27;

/// Bits of [`CreatePd::flags`].
pub(crate) mod pd_flag {
    pub(crate) const DMA_KEYS: u32 = 1 << 0;
    pub(crate) const FAST_REGISTRATION: u32 = 1 << 1;
    pub(crate) const SHORT_NUMBER: u32 = 1 << 2;
}

bodies! {
    struct AllocateResources {
        kind: u32,
        count: u32,
        alignment: u32,
        search_from: u32,
    }

    struct FreeResources {
        kind: u32,
        count: u32,
        first: u32,
    }

    struct CreatePd {
        flags: u32,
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

    /// Made from a [`KeyTarget`].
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
    AllocateResources => u32 { code: 22, to: Function, versions: (1, 1), bytes: (56, 36) }
    FreeResources => () { code: 24, to: Function, versions: (1, 1), bytes: (52, 32) }
    CreatePd => CreatedPd { code: 29, to: Function, versions: (1, 1), bytes: (48, 48) }
    DestroyPd => () { code: 30, to: Function, versions: (1, 1), bytes: (48, 32) }
    CreateMr => CreatedMr { code: 31, to: Function, versions: (2, 1), bytes: (88, 48) }
    DestroyMr => () { code: 32, to: Function, versions: (1, 1), bytes: (48, 32) }
    AllocateDm => Created { code: 96, to: Function, versions: (1, 1), bytes: (56, 40) }
    FreeDm => () { code: 97, to: Function, versions: (1, 1), bytes: (48, 32) }
}

/// What a pair of memory keys gives access to.
#[derive(Clone, Copy)]
pub(crate) enum KeyTarget {
    Dma,
    Virtual {
        region: Handle,
        iova: u64,
        access: Access,
    },
    ZeroBased {
        region: Handle,
        access: Access,
    },
    FastRegistration {
        pages: u32,
    },
    DeviceMemory {
        dm: Handle,
        offset: u64,
        len: u64,
        access: Access,
    },
    Window(MwType),
}

impl CreateMr {
    pub(crate) fn new(pd: Handle, target: KeyTarget) -> Self {
        let (kind, used): (u64, &[u64]) = match target {
            KeyTarget::Dma => (1, &[]),
            KeyTarget::Virtual {
                region,
                iova,
                access,
            } => (2, &[region.0, iova, rights(access)]),
            KeyTarget::FastRegistration { pages } => (3, &[u64::from(pages) << 32]),
            KeyTarget::ZeroBased { region, access } => (4, &[region.0, rights(access)]),
            KeyTarget::DeviceMemory {
                dm,
                offset,
                len,
                access,
            } => (5, &[dm.0, offset, rights(access), len]),
            KeyTarget::Window(MwType::One) => (6, &[]),
            KeyTarget::Window(MwType::Two) => (7, &[]),
        };
        let mut command = Self {
            pd,
            kind,
            ..Self::new_zeroed()
        };
        command.arguments[..used.len()].copy_from_slice(used);
        command
    }
}

/// Returns the device's bits for `access`. Local reading, bit 0, is always allowed.
pub(crate) fn rights(access: Access) -> u64 {
    let from_bit_1 = [
        Access::LOCAL_WRITE,
        Access::REMOTE_READ,
        Access::REMOTE_WRITE,
        Access::REMOTE_ATOMIC,
        Access::MW_BIND,
    ];
    let bits = (1..)
        .zip(from_bit_1)
        .map(|(bit, right)| u64::from(access.contains(right)) << bit);
    1 + bits.sum::<u64>()
}

#[kunit_tests(mana_rs_wire_memory)]
mod tests {
    use super::*;
    use crate::wire::{field, Request};

    fn request(target: KeyTarget) -> Request<CreateMr> {
        Request::new(&CreateMr::new(Handle(5), target), 0, 0)
    }

    #[test]
    fn remote_reading_and_writing_trade_places() {
        assert_eq!(rights(Access::default()), 0b00_0001);
        assert_eq!(
            rights(Access::LOCAL_WRITE | Access::REMOTE_WRITE),
            0b00_1011
        );
        assert_eq!(rights(Access::REMOTE_READ | Access::ZERO_BASED), 0b00_0101);
        assert_eq!(rights(Access::REMOTE_ATOMIC | Access::MW_BIND), 0b11_0001);
    }

    #[test]
    fn each_kind_of_key_has_its_own_arguments() {
        let (region, access) = (Handle(6), Access::LOCAL_WRITE);
        let fields = |target| [48, 56, 60, 64, 72, 80].map(|at| field(&request(target), at));
        let (dm, offset, len) = (Handle(7), 8, 9);
        assert_eq!(
            fields(KeyTarget::Virtual {
                region,
                iova: 0x1000,
                access
            }),
            [2, 6, 0, 0x1000, 3, 0].map(Some)
        );
        assert_eq!(
            fields(KeyTarget::ZeroBased { region, access }),
            [4, 6, 0, 3, 0, 0].map(Some)
        );
        assert_eq!(
            fields(KeyTarget::FastRegistration { pages: 504 }),
            [3, 0, 504, 0, 0, 0].map(Some)
        );
        assert_eq!(
            fields(KeyTarget::DeviceMemory {
                dm,
                offset,
                len,
                access
            }),
            [5, 7, 0, 8, 3, 9].map(Some)
        );
    }
}
