// SPDX-License-Identifier: GPL-2.0

//! Commands for the CQs and QPs of the RoCE adapter.

use super::{address::Route, Handle};
use kernel::{bits::bit_u64, prelude::*};
use rdma::qp_attr::{QpAttr, QpAttrMask, QpCap};
use zerocopy::FromZeros;

flags! {
    /// The options of an RC QP: `MANA_RC_FLAG_*`.
    RcFlags(u64) of RcFlag {
        NoKeyQueue = bit_u64(1),
        FixedSizeWqes = bit_u64(3),
        MsnInWqe = bit_u64(4),
    }
}

/// The id of the GSI QP's receive queue.
pub(crate) const GSI_QUEUE: u32 = 1;

/// The queues that a QP can have, in the order of [`CreateRcQp`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QueueKind {
    /// Sends, writes and reads.
    Send,
    /// The device's own, for its answers to reads.
    Responses,
    /// Fast registrations and local invalidations: the operations on memory keys.
    Keys,
    /// The buffers that reads go to.
    Reads,
    /// Receives. Its id is the QP's number.
    Receive,
}

impl QueueKind {
    pub(crate) const COUNT: usize = 5;
    /// The orders in which each kind of QP lists its queues.
    pub(crate) const RC: [Self; 5] = [
        Self::Send,
        Self::Responses,
        Self::Keys,
        Self::Reads,
        Self::Receive,
    ];
    pub(crate) const UC: [Self; 3] = [Self::Send, Self::Receive, Self::Keys];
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
        /// For sends, and for receives.
        cqs: [Handle; 2],
    }

    /// The limits on work requests and SGEs that were asked for.
    struct QpSizes {
        send_wrs: u32,
        recv_wrs: u32,
        send_sges: u32,
        recv_sges: u32,
    }

    /// The region of a ring that the QP lacks is [`Handle::NONE`].
    struct CreateRcQp {
        parents: QpParents,
        regions: [Handle; 5],
        obsolete: [u64; 2],
        flags: RcFlags,
        doorbell: u32,
        sizes: QpSizes,
        /// The size of a fixed-size send WQE, in 32-byte units.
        wqe_units: u8,
        reserved: [u8; 3],
    }

    /// The ids are in the order of [`QueueKind::RC`].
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

    /// The handles by which a command names a QP.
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
        access: i32,
        timeout: u8,
        max_rd_atomic: u8,
        padding: [u8; 6],
    }
}

commands! {
    CreateUdQp => CreatedUdQp {
        code: MANA_IB_CREATE_UD_QP = 0x30006, to: Device, versions: (1, 1), bytes: (112, 48)
    }
    DestroyUdQp => () {
        code: MANA_IB_DESTROY_UD_QP = 0x30007, to: Device, versions: (1, 1), bytes: (56, 32)
    }
    CreateCq => CreatedCq {
        code: MANA_IB_CREATE_CQ = 0x30008, to: Device, versions: (1, 1), bytes: (64, 48)
    }
    DestroyCq => () {
        code: MANA_IB_DESTROY_CQ = 0x30009, to: Device, versions: (1, 1), bytes: (56, 32)
    }
    CreateRcQp => CreatedRcQp {
        code: MANA_IB_CREATE_RC_QP = 0x3000a, to: Device, versions: (1, 1), bytes: (160, 64)
    }
    DestroyConnectedQp => () {
        code: MANA_IB_DESTROY_RNIC_QP = 0x3000b, to: Device, versions: (1, 1), bytes: (56, 32)
    }
    SetQpState => () {
        code: MANA_IB_SET_QP_STATE = 0x3000d, to: Device, versions: (3, 1), bytes: (184, 32)
    }
    CreateUcQp => CreatedUcQp {
        code: MANA_IB_CREATE_UC_QP = 0x30020, to: Device, versions: (1, 1), bytes: (128, 56)
    }
}

impl From<&QpCap> for QpSizes {
    fn from(caps: &QpCap) -> Self {
        Self {
            send_wrs: caps.max_send_wr,
            recv_wrs: caps.max_recv_wr,
            send_sges: caps.max_send_sge,
            recv_sges: caps.max_recv_sge,
        }
    }
}

impl SetQpState {
    pub(crate) fn new(name: QpName, new: &QpAttr, mask: QpAttrMask, route: Option<Route>) -> Self {
        Self {
            name,
            mask: u32::from(mask).into(),
            state: new.qp_state.into(),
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
            qkey: new.qkey,
            access: new.qp_access_flags,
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
    use rdma::qp_attr::{QpAttrFlag, QpState};

    const HEADER: usize = 40;

    #[test]
    fn an_rc_qp_has_its_fields_in_place() {
        assert_eq!(HEADER + offset_of!(CreateRcQp, regions), 72);
        assert_eq!(HEADER + offset_of!(CreateRcQp, flags), 128);
        assert_eq!(HEADER + offset_of!(CreateRcQp, doorbell), 136);
        assert_eq!(HEADER + offset_of!(CreateRcQp, sizes), 140);
        assert_eq!(HEADER + offset_of!(CreateRcQp, wqe_units), 156);
    }

    #[test]
    fn a_state_change_carries_the_verbs_mask_and_nothing_else() {
        let name = QpName {
            adapter: Handle(1),
            qp: Handle(2),
        };
        let attr = QpAttr {
            qp_state: QpState::Err,
            ..Default::default()
        };
        let command = SetQpState::new(name, &attr, QpAttrFlag::State.into(), None);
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
