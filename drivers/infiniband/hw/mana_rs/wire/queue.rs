// SPDX-License-Identifier: GPL-2.0

//! Commands for the CQs and QPs of the RoCE adapter.

use super::{address::Route, Handle};
use kernel::prelude::*;
use rdma::qp_attr::{QpCaps, QpChange};
use zerocopy::FromZeros;

/// Bits of [`CreateRcQp::flags`].
pub(crate) mod rc_flag {
    pub(crate) const NO_MEMORY_QUEUE: u64 = 1 << 1;
    pub(crate) const FIXED_SIZE_WQES: u64 = 1 << 3;
    pub(crate) const MSN_IN_WQE: u64 = 1 << 4;
}

/// The id of the GSI QP's receive queue.
pub(crate) const GSI_QUEUE: u32 = 1;

/// The queues that a QP can have, in the order of [`CreateRcQp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Slot {
    /// Sends, writes and reads.
    Send,
    /// The device's own, for its answers to reads.
    Responses,
    /// Fast registrations and local invalidations.
    Memory,
    /// The buffers that reads go to.
    Reads,
    /// Receives. Its id is the QP's number.
    Receive,
}

impl Slot {
    pub(crate) const COUNT: usize = 5;
    /// The orders in which each kind of QP lists its queues.
    pub(crate) const RC: [Self; 5] = [
        Self::Send,
        Self::Responses,
        Self::Memory,
        Self::Reads,
        Self::Receive,
    ];
    pub(crate) const UC: [Self; 3] = [Self::Send, Self::Receive, Self::Memory];
    pub(crate) const UD: [Self; 2] = [Self::Send, Self::Receive];
}

bodies! {
    struct CreateCq {
        adapter: Handle,
        region: Handle,
        eq: u32,
        doorbell: u32,
    }

    struct CreatedCq {
        handle: Handle,
        id: u32,
        reserved: u32,
    }

    struct DestroyCq {
        adapter: Handle,
        cq: Handle,
    }

    /// The objects that any QP belongs to.
    struct QpParents {
        adapter: Handle,
        pd: Handle,
        send_cq: Handle,
        recv_cq: Handle,
    }

    struct QpSizes {
        send_wrs: u32,
        recv_wrs: u32,
        send_sges: u32,
        recv_sges: u32,
    }

    struct CreateRcQp {
        parents: QpParents,
        regions: [Handle; 5],
        obsolete: [u64; 2],
        flags: u64,
        doorbell: u32,
        sizes: QpSizes,
        /// The size of a fixed-size send WQE, in 32-byte units.
        send_slot: u8,
        reserved: [u8; 3],
    }

    struct CreatedRcQp {
        handle: Handle,
        ids: [u32; 5],
        reserved: u32,
    }

    struct CreateUcQp {
        parents: QpParents,
        regions: [Handle; 3],
        flags: u64,
        doorbell: u32,
        sizes: QpSizes,
        reserved: u32,
    }

    struct CreatedUcQp {
        handle: Handle,
        ids: [u32; 3],
        reserved: u32,
    }

    struct CreateUdQp {
        parents: QpParents,
        regions: [Handle; 2],
        /// As `enum ib_qp_type`.
        kind: u32,
        doorbell: u32,
        sizes: QpSizes,
    }

    struct CreatedUdQp {
        handle: Handle,
        ids: [u32; 2],
    }

    struct QpName {
        adapter: Handle,
        qp: Handle,
    }

    struct DestroyConnectedQp {
        name: QpName,
    }

    struct DestroyUdQp {
        name: QpName,
    }

    /// The mask and the values are those of `ib_modify_qp`.
    struct SetQpState {
        name: QpName,
        mask: u64,
        state: u32,
        path_mtu: u32,
        rq_psn: u32,
        sq_psn: u32,
        dest_qp_num: u32,
        max_dest_rd_atomic: u32,
        retry_cnt: u32,
        rnr_retry: u32,
        min_rnr_timer: u32,
        rate_limit: u32,
        route: Route,
        reserved: u64,
        qkey: u32,
        access: u32,
        timeout: u8,
        max_rd_atomic: u8,
        padding: [u8; 6],
    }
}

commands! {
    CreateUdQp => CreatedUdQp { code: 0x30006, to: Device, versions: (1, 1), bytes: (112, 48) }
    DestroyUdQp => () { code: 0x30007, to: Device, versions: (1, 1), bytes: (56, 32) }
    CreateCq => CreatedCq { code: 0x30008, to: Device, versions: (1, 1), bytes: (64, 48) }
    DestroyCq => () { code: 0x30009, to: Device, versions: (1, 1), bytes: (56, 32) }
    CreateRcQp => CreatedRcQp { code: 0x3000a, to: Device, versions: (1, 1), bytes: (160, 64) }
    DestroyConnectedQp => () { code: 0x3000b, to: Device, versions: (1, 1), bytes: (56, 32) }
    SetQpState => () { code: 0x3000d, to: Device, versions: (3, 1), bytes: (184, 32) }
    CreateUcQp => CreatedUcQp { code: 0x30020, to: Device, versions: (1, 1), bytes: (128, 56) }
}

impl From<&QpCaps> for QpSizes {
    fn from(caps: &QpCaps) -> Self {
        Self {
            send_wrs: caps.max_send_wr,
            recv_wrs: caps.max_recv_wr,
            send_sges: caps.max_send_sge,
            recv_sges: caps.max_recv_sge,
        }
    }
}

impl SetQpState {
    /// `qkey` goes with every change: `mana_ib` sends the GSI QP's outside the mask too, and the
    /// device may read it there.
    pub(crate) fn new(name: QpName, change: &QpChange, route: Option<Route>, qkey: u32) -> Self {
        let new = change.values();
        Self {
            name,
            mask: change.mask().into(),
            state: new.state.into(),
            path_mtu: new.path_mtu.map_or(0, u32::from),
            rq_psn: new.rq_psn,
            sq_psn: new.sq_psn,
            dest_qp_num: new.dest_qp_num,
            max_dest_rd_atomic: new.max_dest_rd_atomic.into(),
            retry_cnt: new.retry_cnt.into(),
            rnr_retry: new.rnr_retry.into(),
            min_rnr_timer: new.min_rnr_timer.into(),
            rate_limit: new.rate_limit,
            route: route.unwrap_or_else(Route::new_zeroed),
            qkey,
            access: new.access,
            timeout: new.timeout,
            max_rd_atomic: new.max_rd_atomic,
            ..Self::new_zeroed()
        }
    }
}

#[kunit_tests(mana_rs_wire_queue)]
mod tests {
    use super::*;
    use crate::wire::{field, Request};
    use core::mem::offset_of;
    use rdma::qp_attr::QpState;

    const HEADER: usize = 40;

    #[test]
    fn an_rc_qp_has_its_fields_in_place() {
        assert_eq!(HEADER + offset_of!(CreateRcQp, regions), 72);
        assert_eq!(HEADER + offset_of!(CreateRcQp, flags), 128);
        assert_eq!(HEADER + offset_of!(CreateRcQp, doorbell), 136);
        assert_eq!(HEADER + offset_of!(CreateRcQp, sizes), 140);
        assert_eq!(HEADER + offset_of!(CreateRcQp, send_slot), 156);
    }

    #[test]
    fn a_state_change_carries_the_verbs_mask_and_nothing_else() {
        let name = QpName {
            adapter: Handle(1),
            qp: Handle(2),
        };
        let command = SetQpState::new(name, &QpChange::to_state(QpState::Error), None, 0);
        let request = Request::new(&command, 3, 0);
        assert_eq!(
            [40, 48, 56, 64].map(|at| field(&request, at)),
            [1, 2, 1, 6].map(Some)
        );
        assert!(request.as_bytes()[68..].iter().all(|&byte| byte == 0));
        assert_eq!(HEADER + offset_of!(SetQpState, route), 104);
        assert_eq!(HEADER + offset_of!(SetQpState, qkey), 168);
    }
}
