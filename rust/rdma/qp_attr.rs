// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair, and changes to them.

use crate::{
    address::{Mtu, Path},
    mr::Access,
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
    pub access: Access,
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
            qp_access_flags: self.access.raw(),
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

/// A change to some attributes. Each value fits its field in the InfiniBand specification.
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

    /// # Safety
    ///
    /// `raw` and `mask` are the arguments of a `modify_qp` that is in progress.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: *const bindings::ib_qp_attr, mask: u32) -> Result<Self> {
        fn fit<T: Into<u32> + Copy>(value: T, bits: u32) -> Result<T> {
            (value.into() >> bits == 0).then_some(value).ok_or(EINVAL)
        }

        let mut values = QpAttributes::default();
        let mut assumed_state = None;
        // SAFETY: By the caller's promise. Consumers initialise only the fields in the mask, and no
        // other is read.
        unsafe {
            copy_masked!(mask, values, {
                IB_QP_STATE => state = (*raw).qp_state.try_into()?,
                IB_QP_AV => path = Some(Path::from_raw(&(*raw).ah_attr)?),
                IB_QP_PATH_MTU => path_mtu = Some((*raw).path_mtu.try_into()?),
                IB_QP_ACCESS_FLAGS => access = Access::new((*raw).qp_access_flags)?,
                IB_QP_QKEY => qkey = (*raw).qkey,
                IB_QP_RQ_PSN => rq_psn = fit((*raw).rq_psn, 24)?,
                IB_QP_SQ_PSN => sq_psn = fit((*raw).sq_psn, 24)?,
                IB_QP_DEST_QPN => dest_qp_num = fit((*raw).dest_qp_num, 24)?,
                IB_QP_RATE_LIMIT => rate_limit = (*raw).rate_limit,
                IB_QP_PORT => port = (*raw).port_num.try_into()?,
                IB_QP_MAX_QP_RD_ATOMIC => max_rd_atomic = (*raw).max_rd_atomic,
                IB_QP_MAX_DEST_RD_ATOMIC => max_dest_rd_atomic = (*raw).max_dest_rd_atomic,
                IB_QP_MIN_RNR_TIMER => min_rnr_timer = fit((*raw).min_rnr_timer, 5)?,
                IB_QP_TIMEOUT => timeout = fit((*raw).timeout, 5)?,
                IB_QP_RETRY_CNT => retry_cnt = fit((*raw).retry_cnt, 3)?,
                IB_QP_RNR_RETRY => rnr_retry = fit((*raw).rnr_retry, 3)?,
            });
            // A port has one partition key.
            if mask & bindings::IB_QP_PKEY_INDEX != 0 && (*raw).pkey_index != 0 {
                return Err(EINVAL);
            }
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
        let (from, to) = (before.state.into(), after.state.into());
        // SAFETY: The states and the type index the core's table, and each is a valid value.
        let allowed = unsafe { bindings::ib_modify_qp_is_ok(from, to, kind.into(), self.mask) };
        if !allowed
            || self
                .assumed_state
                .is_some_and(|state| state != before.state)
        {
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
