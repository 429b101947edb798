// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair, and changes to them.

use crate::{
    address::{Mtu, Path},
    qp::QpType,
};
use kernel::prelude::*;
use rdma_bindings as bindings;

c_enum! {
    /// The state of a QP.
    #[derive(Default)]
    QpState {
        #[default]
        Reset = IB_QPS_RESET,
        Init = IB_QPS_INIT,
        ReadyToReceive = IB_QPS_RTR,
        ReadyToSend = IB_QPS_RTS,
        SendDrained = IB_QPS_SQD,
        SendError = IB_QPS_SQE,
        Error = IB_QPS_ERR,
    }
}

/// The sizes of a QP's queues. Each field is that of `struct ib_qp_cap`.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct QpCaps {
    pub max_send_wr: u32,
    pub max_recv_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_inline_data: u32,
}

impl QpCaps {
    #[inline]
    pub(crate) fn from_raw(raw: &bindings::ib_qp_cap) -> Self {
        Self {
            max_send_wr: raw.max_send_wr,
            max_recv_wr: raw.max_recv_wr,
            max_send_sge: raw.max_send_sge,
            max_recv_sge: raw.max_recv_sge,
            max_inline_data: raw.max_inline_data,
        }
    }

    pub(crate) fn write_to(&self, raw: &mut bindings::ib_qp_cap) {
        raw.max_send_wr = self.max_send_wr;
        raw.max_recv_wr = self.max_recv_wr;
        raw.max_send_sge = self.max_send_sge;
        raw.max_recv_sge = self.max_recv_sge;
        raw.max_inline_data = self.max_inline_data;
    }
}

/// What `modify_qp` sets. Each field is that of `struct ib_qp_attr`.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct QpAttributes {
    pub state: QpState,
    pub path: Option<Path>,
    pub path_mtu: Option<Mtu>,
    pub access: u32,
    pub qkey: u32,
    pub rq_psn: u32,
    pub sq_psn: u32,
    pub dest_qp_num: u32,
    pub rate_limit: u32,
    pub port: u8,
    pub max_rd_atomic: u8,
    pub max_dest_rd_atomic: u8,
    pub min_rnr_timer: u8,
    pub timeout: u8,
    pub retry_cnt: u8,
    pub rnr_retry: u8,
}

impl QpAttributes {
    pub(crate) fn to_raw(self) -> bindings::ib_qp_attr {
        bindings::ib_qp_attr {
            qp_state: self.state.into(),
            cur_qp_state: self.state.into(),
            ah_attr: self.path.map(Path::to_raw).unwrap_or_default(),
            path_mtu: self.path_mtu.map_or(0, u32::from),
            qp_access_flags: self.access as c_int,
            qkey: self.qkey,
            rq_psn: self.rq_psn,
            sq_psn: self.sq_psn,
            dest_qp_num: self.dest_qp_num,
            rate_limit: self.rate_limit,
            port_num: self.port.into(),
            max_rd_atomic: self.max_rd_atomic,
            max_dest_rd_atomic: self.max_dest_rd_atomic,
            min_rnr_timer: self.min_rnr_timer,
            timeout: self.timeout,
            retry_cnt: self.retry_cnt,
            rnr_retry: self.rnr_retry,
            ..Default::default()
        }
    }
}

/// A change to some attributes. A number may be wider than its field in a packet.
pub struct QpChange {
    mask: u32,
    values: QpAttributes,
    assumed_state: Option<QpState>,
}

/// Copies each field whose bit is in the mask.
macro_rules! copy_masked {
    ($mask:expr, $to:expr, { $($bit:ident => $field:ident = $value:expr,)* }) => {
        $(if $mask & bindings::$bit != 0 {
            $to.$field = $value;
        })*
    };
}

impl QpChange {
    /// Returns a change of the state alone.
    pub fn to_state(state: QpState) -> Self {
        Self {
            mask: bindings::IB_QP_STATE,
            values: QpAttributes {
                state,
                ..Default::default()
            },
            assumed_state: None,
        }
    }

    /// Returns the change with which the core has a datagram QP go on after a failed send.
    pub fn after_send_error() -> Self {
        Self {
            mask: bindings::IB_QP_STATE | bindings::IB_QP_CUR_STATE,
            assumed_state: Some(QpState::SendError),
            ..Self::to_state(QpState::ReadyToSend)
        }
    }

    /// Returns the changes with which the core takes a GSI QP from reset to sending.
    pub fn gsi_start(qkey: u32, sq_psn: u32) -> [Self; 3] {
        let states = [QpState::Init, QpState::ReadyToReceive, QpState::ReadyToSend];
        let [mut init, receive, mut send] = states.map(Self::to_state);
        init.mask |= bindings::IB_QP_PKEY_INDEX | bindings::IB_QP_QKEY;
        init.values.qkey = qkey;
        send.mask |= bindings::IB_QP_SQ_PSN;
        send.values.sq_psn = sq_psn;
        [init, receive, send]
    }

    /// # Safety
    ///
    /// `raw` and `mask` are the arguments of a `modify_qp` that is in progress.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: *const bindings::ib_qp_attr, mask: u32) -> Result<Self> {
        let mut values = QpAttributes::default();
        let mut assumed_state = None;
        // SAFETY: By the caller's promise. Consumers initialise only the fields in the mask, and no
        // other is read.
        unsafe {
            copy_masked!(mask, values, {
                IB_QP_STATE => state = (*raw).qp_state.try_into()?,
                IB_QP_AV => path = Some(Path::from_raw(&(*raw).ah_attr)?),
                IB_QP_PATH_MTU => path_mtu = Some((*raw).path_mtu.try_into()?),
                IB_QP_ACCESS_FLAGS => access = (*raw).qp_access_flags as u32,
                IB_QP_QKEY => qkey = (*raw).qkey,
                IB_QP_RQ_PSN => rq_psn = (*raw).rq_psn,
                IB_QP_SQ_PSN => sq_psn = (*raw).sq_psn,
                IB_QP_DEST_QPN => dest_qp_num = (*raw).dest_qp_num,
                IB_QP_RATE_LIMIT => rate_limit = (*raw).rate_limit,
                IB_QP_PORT => port = (*raw).port_num.try_into()?,
                IB_QP_MAX_QP_RD_ATOMIC => max_rd_atomic = (*raw).max_rd_atomic,
                IB_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic = (*raw).max_dest_rd_atomic,
                IB_QP_MIN_RNR_TIMER => min_rnr_timer = (*raw).min_rnr_timer,
                IB_QP_TIMEOUT => timeout = (*raw).timeout,
                IB_QP_RETRY_CNT => retry_cnt = (*raw).retry_cnt,
                IB_QP_RNR_RETRY => rnr_retry = (*raw).rnr_retry,
            });
            if mask & bindings::IB_QP_CUR_STATE != 0 {
                assumed_state = Some((*raw).cur_qp_state.try_into()?);
            }
        }
        Ok(Self {
            mask,
            values,
            assumed_state,
        })
    }

    /// Returns which attributes change, as `enum ib_qp_attr_mask`.
    #[inline]
    pub fn mask(&self) -> u32 {
        self.mask
    }

    /// Returns the new values. Those that do not change are zero.
    #[inline]
    pub fn values(&self) -> &QpAttributes {
        &self.values
    }

    pub(crate) fn state(&self) -> Option<QpState> {
        (self.mask & bindings::IB_QP_STATE != 0).then_some(self.values.state)
    }

    /// Returns the first PSN of the send queue, if it is being set.
    pub fn sq_psn(&self) -> Option<u32> {
        (self.mask & bindings::IB_QP_SQ_PSN != 0).then_some(self.values.sq_psn)
    }

    /// Returns the attributes of a QP after the change, or `EINVAL` if the state machine does not
    /// allow it.
    #[inline]
    pub fn apply(&self, kind: QpType, before: &QpAttributes) -> Result<QpAttributes> {
        let (new, mut after) = (&self.values, *before);
        copy_masked!(self.mask, after, {
            IB_QP_STATE => state = new.state,
            IB_QP_AV => path = new.path,
            IB_QP_PATH_MTU => path_mtu = new.path_mtu,
            IB_QP_ACCESS_FLAGS => access = new.access,
            IB_QP_QKEY => qkey = new.qkey,
            IB_QP_RQ_PSN => rq_psn = new.rq_psn,
            IB_QP_SQ_PSN => sq_psn = new.sq_psn,
            IB_QP_DEST_QPN => dest_qp_num = new.dest_qp_num,
            IB_QP_RATE_LIMIT => rate_limit = new.rate_limit,
            IB_QP_PORT => port = new.port,
            IB_QP_MAX_QP_RD_ATOMIC => max_rd_atomic = new.max_rd_atomic,
            IB_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic = new.max_dest_rd_atomic,
            IB_QP_MIN_RNR_TIMER => min_rnr_timer = new.min_rnr_timer,
            IB_QP_TIMEOUT => timeout = new.timeout,
            IB_QP_RETRY_CNT => retry_cnt = new.retry_cnt,
            IB_QP_RNR_RETRY => rnr_retry = new.rnr_retry,
        });
        // A failed send shows in a completion, so the caller may know of that state first.
        let from = match (before.state, self.assumed_state) {
            (QpState::ReadyToSend | QpState::Error, Some(state @ QpState::SendError)) => state,
            (state, _) => state,
        };
        let (from, to) = (from.into(), after.state.into());
        // SAFETY: The states and the type index the core's table, and each is a valid value.
        let allowed = unsafe { bindings::ib_modify_qp_is_ok(from, to, kind.into(), self.mask) };
        if !allowed {
            return Err(EINVAL);
        }
        if after.state == QpState::Reset {
            after = QpAttributes {
                port: after.port,
                ..Default::default()
            };
        }
        Ok(after)
    }
}
