// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair.

use crate::{
    address::{AhAttr, Mtu},
    bindings,
};
use kernel::{impl_flags, prelude::*};

c_enum! {
    /// The transport of a QP.
    QpType {
        Gsi = IB_QPT_GSI,
        Rc = IB_QPT_RC,
        Uc = IB_QPT_UC,
        Ud = IB_QPT_UD,
        RawPacket = IB_QPT_RAW_PACKET,
    }
}

c_enum! {
    /// The state of a QP.
    #[derive(Default)]
    QpState {
        #[default]
        Reset = IB_QPS_RESET,
        Init = IB_QPS_INIT,
        Rtr = IB_QPS_RTR,
        Rts = IB_QPS_RTS,
        Sqd = IB_QPS_SQD,
        Sqe = IB_QPS_SQE,
        Err = IB_QPS_ERR,
    }
}

/// The sizes of a QP's queues: `struct ib_qp_cap`, which has nothing but integers.
pub type QpCap = bindings::ib_qp_cap;

/// Declares [`QpAttr`] and its mask from one list. A `converted` field has a type of its own.
macro_rules! qp_attr {
    (
        plain { $($flag:ident = $bit:ident, $field:ident: $type:ty;)* }
        converted { $($c_flag:ident = $c_bit:ident, $c_field:ident: $c_type:ty;)* }
    ) => {
        impl_flags!(
            /// The attributes that a call is about. It may have bits that have no name here.
            #[derive(Clone, Copy)]
            pub struct QpAttrMask(u32);

            /// `enum ib_qp_attr_mask`
            #[derive(Clone, Copy)]
            #[allow(missing_docs)]
            pub enum QpAttrFlag { $($flag = bindings::$bit,)* $($c_flag = bindings::$c_bit,)* }
        );

        /// `struct ib_qp_attr`, less the alternate path, which the core refuses on Ethernet. A number
        /// may be wider than its field in a packet.
        #[derive(Clone, Copy, Default)]
        #[allow(missing_docs)]
        pub struct QpAttr { $(pub $field: $type,)* $(pub $c_field: $c_type,)* }

        impl QpAttr {
            /// Copies the attributes in `mask` from `new`.
            pub fn update(&mut self, new: &Self, mask: QpAttrMask) {
                $(if mask.contains(QpAttrFlag::$flag) { self.$field = new.$field })*
                $(if mask.contains(QpAttrFlag::$c_flag) { self.$c_field = new.$c_field })*
            }

            /// Consumers initialise only the fields in the mask, so no other is read.
            fn read_plain(&mut self, raw: &bindings::ib_qp_attr, mask: QpAttrMask) {
                $(if mask.contains(QpAttrFlag::$flag) { self.$field = raw.$field })*
            }

            fn write_plain(&self, raw: &mut bindings::ib_qp_attr) {
                $(raw.$field = self.$field;)*
            }
        }
    };
}

qp_attr! {
    plain {
        EnSqdAsyncNotify = IB_QP_EN_SQD_ASYNC_NOTIFY, en_sqd_async_notify: u8;
        AccessFlags = IB_QP_ACCESS_FLAGS, qp_access_flags: c_int;
        PkeyIndex = IB_QP_PKEY_INDEX, pkey_index: u16;
        Port = IB_QP_PORT, port_num: u32;
        Qkey = IB_QP_QKEY, qkey: u32;
        Timeout = IB_QP_TIMEOUT, timeout: u8;
        RetryCnt = IB_QP_RETRY_CNT, retry_cnt: u8;
        RnrRetry = IB_QP_RNR_RETRY, rnr_retry: u8;
        RqPsn = IB_QP_RQ_PSN, rq_psn: u32;
        MaxQpRdAtomic = IB_QP_MAX_QP_RD_ATOMIC, max_rd_atomic: u8;
        MinRnrTimer = IB_QP_MIN_RNR_TIMER, min_rnr_timer: u8;
        SqPsn = IB_QP_SQ_PSN, sq_psn: u32;
        MaxDestRdAtomic = IB_QP_MAX_DEST_RD_ATOMIC, max_dest_rd_atomic: u8;
        PathMigState = IB_QP_PATH_MIG_STATE, path_mig_state: u32;
        Cap = IB_QP_CAP, cap: QpCap;
        DestQpn = IB_QP_DEST_QPN, dest_qp_num: u32;
        RateLimit = IB_QP_RATE_LIMIT, rate_limit: u32;
    }
    converted {
        State = IB_QP_STATE, qp_state: QpState;
        CurState = IB_QP_CUR_STATE, cur_qp_state: QpState;
        Av = IB_QP_AV, ah_attr: Option<AhAttr>;
        PathMtu = IB_QP_PATH_MTU, path_mtu: Option<Mtu>;
    }
}

impl QpAttr {
    /// Returns the attributes in `mask`. The others are zero.
    ///
    /// # Safety
    ///
    /// `raw` and `mask` are the arguments of a `modify_qp` that is in progress.
    pub(crate) unsafe fn from_raw(raw: &bindings::ib_qp_attr, mask: QpAttrMask) -> Result<Self> {
        let mut attr = Self::default();
        attr.read_plain(raw, mask);
        if mask.contains(QpAttrFlag::State) {
            attr.qp_state = raw.qp_state.try_into()?;
        }
        if mask.contains(QpAttrFlag::CurState) {
            attr.cur_qp_state = raw.cur_qp_state.try_into()?;
        }
        if mask.contains(QpAttrFlag::Av) {
            // SAFETY: By the caller's promise.
            attr.ah_attr = Some(unsafe { AhAttr::from_raw(&raw.ah_attr) }?);
        }
        if mask.contains(QpAttrFlag::PathMtu) {
            attr.path_mtu = Some(raw.path_mtu.try_into()?);
        }
        Ok(attr)
    }

    pub(crate) fn to_raw(self) -> bindings::ib_qp_attr {
        let mut raw = bindings::ib_qp_attr::default();
        self.write_plain(&mut raw);
        (raw.qp_state, raw.cur_qp_state) = (self.qp_state.into(), self.cur_qp_state.into());
        raw.ah_attr = self.ah_attr.map(AhAttr::to_raw).unwrap_or_default();
        raw.path_mtu = self.path_mtu.map_or(0, u32::from);
        raw
    }
}

impl QpAttrMask {
    pub(crate) fn from_raw(raw: c_int) -> Self {
        // CAST: These are bits.
        Self(raw as u32)
    }

    /// Tells whether a QP may go from one state to another with these attributes.
    pub fn is_ok(self, qp_type: QpType, from: QpState, to: QpState) -> bool {
        // SAFETY: The states and the type index the core's table, and each is a valid value.
        unsafe { bindings::ib_modify_qp_is_ok(from.into(), to.into(), qp_type.into(), self.0) }
    }
}
