// SPDX-License-Identifier: GPL-2.0

//! The rights of a memory region.

use crate::bindings;
use kernel::{impl_flags, prelude::*};

impl_flags!(
    /// A set of [`AccessFlag`]s. Local reading is always allowed.
    #[derive(Clone, Copy)]
    pub struct Access(u32);

    /// `enum ib_access_flags`, less the optional ones, which the verbs let any driver ignore.
    #[derive(Clone, Copy)]
    #[allow(missing_docs)]
    pub enum AccessFlag {
        LocalWrite = bindings::IB_ACCESS_LOCAL_WRITE,
        RemoteWrite = bindings::IB_ACCESS_REMOTE_WRITE,
        RemoteRead = bindings::IB_ACCESS_REMOTE_READ,
        RemoteAtomic = bindings::IB_ACCESS_REMOTE_ATOMIC,
        MwBind = bindings::IB_ACCESS_MW_BIND,
        ZeroBased = bindings::IB_ZERO_BASED,
    }
);

impl Access {
    /// Fails with `EINVAL` for a flag that has no name here and is not optional.
    pub(crate) fn from_raw(raw: c_int) -> Result<Self> {
        let flags = u32::try_from(raw)? & !bindings::IB_ACCESS_OPTIONAL;
        (flags & !Self::all_bits() == 0)
            .then_some(Self(flags))
            .ok_or(EINVAL)
    }
}
