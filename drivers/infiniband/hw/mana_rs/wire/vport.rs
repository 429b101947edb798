// SPDX-License-Identifier: GPL-2.0

//! Commands for the queues of an Ethernet port, and for steering packets to them.

use super::{Handle, Request};
use kernel::{num::casts::usize_into_u16, prelude::*};
use zerocopy::FromZeros;

/// The length of the steering table.
pub(crate) const TABLE_LEN: usize = 64;

/// The key of the Toeplitz hash.
pub(crate) type HashKey = [u8; 40];

/// The values of `direction`: `GDMA_SQ` and `GDMA_RQ`.
pub(crate) const SEND: u32 = 1;
pub(crate) const RECEIVE: u32 = 2;

bodies! {
    /// Asks for a port's limits and address, and changes nothing.
    struct QueryPort {
        index: u32,
    }

    /// Makes a work queue, and its CQ with it.
    struct CreateWorkQueue {
        vport: Handle,
        direction: u32,
        reserved: u32,
        region: Handle,
        cq_region: Handle,
        len: u32,
        cq_len: u32,
        moderation_context: u32,
        eq: u32,
        /// Chained receives and interrupt moderation, which are not used.
        options: u64,
    }

    struct CreatedWorkQueue {
        id: u32,
        cq_id: u32,
        handle: Handle,
        moderation: u64,
    }

    struct DestroyWorkQueue {
        direction: u32,
        reserved: u32,
        queue: Handle,
    }

    /// Spreads a port's packets over its receive queues.
    struct Steer {
        vport: Handle,
        table_len: u16,
        table_offset: u16,
        receive: u32,
        hash: u32,
        set_default: u8,
        set_key: u8,
        set_table: u8,
        reserved: u8,
        default_queue: Handle,
        key: HashKey,
        coalesce_cqes: u8,
        padding: [u8; 7],
        table: [Handle; TABLE_LEN],
    }
}

commands! {
    QueryPort => [u64; 4] {
        code: MANA_QUERY_VPORT_CONFIG = 0x20008, to: Device, versions: (1, 1), bytes: (44, 64)
    }
    CreateWorkQueue => CreatedWorkQueue {
        code: MANA_CREATE_WQ_OBJ = 0x20004, to: Device, versions: (3, 2), bytes: (96, 56)
    }
    DestroyWorkQueue => () {
        code: MANA_DESTROY_WQ_OBJ = 0x20005, to: Device, versions: (1, 1), bytes: (56, 32)
    }
    Steer => u64 {
        code: MANA_CONFIG_VPORT_RX = 0x20007, to: Device, versions: (2, 1), bytes: (632, 40)
    }
}

impl Steer {
    /// Spreads packets over `queues`, whose length divides the table's. The last one also gets the
    /// packets that have no hash.
    pub(crate) fn new(vport: Handle, queues: &[Handle], key: &HashKey) -> Result<Self> {
        const TABLE_OFFSET: usize = size_of::<Request<Steer>>() - size_of::<[Handle; TABLE_LEN]>();
        Ok(Self {
            vport,
            table_len: usize_into_u16::<TABLE_LEN>(),
            table_offset: usize_into_u16::<TABLE_OFFSET>(),
            receive: 1,
            hash: (queues.len() > 1).into(),
            set_default: 1,
            set_key: 1,
            set_table: 1,
            default_queue: *queues.last().ok_or(EINVAL)?,
            key: *key,
            coalesce_cqes: 1,
            table: core::array::from_fn(|index| queues[index % queues.len()]),
            ..Self::new_zeroed()
        })
    }
}

#[kunit_tests(mana_rs_wire_vport)]
mod tests {
    use super::*;
    use crate::wire::field;

    #[test]
    fn a_short_table_repeats() -> Result {
        let steer = Steer::new(Handle(1), &[Handle(7), Handle(8)], &[0x5a; 40])?;
        let request = Request::new(&steer, 2, 0);
        assert_eq!(field(&request, 48), Some(64 | (120 << 16)));
        assert_eq!(
            [56, 64, 108].map(|at| field(&request, at)),
            [1, 8, 0x5a5a_5a5a].map(Some)
        );
        assert_eq!(
            [120, 128, 616, 624].map(|at| field(&request, at)),
            [7, 8, 7, 8].map(Some)
        );
        Ok(())
    }

    #[test]
    fn one_queue_needs_no_hash() -> Result {
        assert_eq!(Steer::new(Handle(1), &[Handle(7)], &[0; 40])?.hash, 0);
        assert!(Steer::new(Handle(1), &[], &[0; 40]).is_err());
        Ok(())
    }
}
