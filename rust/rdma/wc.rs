// SPDX-License-Identifier: GPL-2.0

//! Work completions, as a poll hands them to a kernel consumer.

use crate::{
    bindings,
    wr::{Ex, QpSink, WrId},
};
use core::mem::MaybeUninit;
use kernel::prelude::*;

c_enum! {
    /// How a work request ended.
    WcStatus {
        Success = IB_WC_SUCCESS,
        LocLenErr = IB_WC_LOC_LEN_ERR,
        LocQpOpErr = IB_WC_LOC_QP_OP_ERR,
        LocProtErr = IB_WC_LOC_PROT_ERR,
        LocAccessErr = IB_WC_LOC_ACCESS_ERR,
        WrFlushErr = IB_WC_WR_FLUSH_ERR,
        RemInvReqErr = IB_WC_REM_INV_REQ_ERR,
        RemAccessErr = IB_WC_REM_ACCESS_ERR,
        RemOpErr = IB_WC_REM_OP_ERR,
        RetryExcErr = IB_WC_RETRY_EXC_ERR,
        RnrRetryExcErr = IB_WC_RNR_RETRY_EXC_ERR,
        FatalErr = IB_WC_FATAL_ERR,
        GeneralErr = IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What a work request did.
    WcOpcode {
        Send = IB_WC_SEND,
        RdmaWrite = IB_WC_RDMA_WRITE,
        RdmaRead = IB_WC_RDMA_READ,
        RegMr = IB_WC_REG_MR,
        LocalInv = IB_WC_LOCAL_INV,
        Recv = IB_WC_RECV,
        RecvRdmaWithImm = IB_WC_RECV_RDMA_WITH_IMM,
    }
}

/// The outcome of one work request: `struct ib_wc`.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Wc {
    pub status: WcStatus,
    pub vendor_err: u32,
    pub opcode: WcOpcode,
    pub byte_len: u32,
    pub ex: Ex,
    /// The sender of a datagram, whose buffer then starts with a GRH.
    pub src_qp: Option<u32>,
}

impl Wc {
    /// Returns a success that has nothing but a length.
    #[inline]
    pub fn new(opcode: WcOpcode, byte_len: u32) -> Self {
        Self {
            status: WcStatus::Success,
            vendor_err: 0,
            opcode,
            byte_len,
            ex: Ex::None,
            src_qp: None,
        }
    }
}

/// The array that a consumer polls into.
pub struct WcArray<'a> {
    /// The address of the CQ.
    pub(crate) cq: usize,
    pub(crate) places: &'a mut [MaybeUninit<bindings::ib_wc>],
    /// How many of `places` are initialised, from the first on.
    pub(crate) count: usize,
}

impl WcArray<'_> {
    /// Tells whether there is no room for another completion.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.count == self.places.len()
    }

    /// Completes the request `id`, which was posted on `qp`.
    ///
    /// The completion is lost if the array is full, if the QP has been destroyed, if `id` is void
    /// here, or if it is a success that the consumer did not ask for.
    ///
    /// Consumers read `byte_len` bytes, so more than the request's buffers hold turns it into a
    /// [`WcStatus::LocLenErr`]. For a peer's write, which does not use those buffers, the length is
    /// cut down to theirs: NFS would not look at the opcode.
    #[inline]
    pub fn push<S>(&mut self, qp: &QpSink<S>, id: WrId, mut wc: Wc) {
        let (object, is_wanted) = (qp.object(), id.signaled || wc.status != WcStatus::Success);
        if self.is_full() || object.is_null() || !is_wanted || !qp.checks.retire(&id, self.cq) {
            return;
        }
        if wc.byte_len > id.length() && wc.opcode != WcOpcode::RecvRdmaWithImm {
            wc = Wc::new(wc.opcode, 0);
            wc.status = WcStatus::LocLenErr;
        }
        let byte_len = wc.byte_len.min(id.length());
        let (ex, flag) = match wc.ex {
            Ex::None => (0, 0),
            Ex::ImmData(value) => (value.to_be(), bindings::IB_WC_WITH_IMM),
            Ex::InvalidateRkey(key) => (key, bindings::IB_WC_WITH_INVALIDATE),
        };
        let raw = self.places[self.count].write(bindings::ib_wc::default());
        (raw.__bindgen_anon_1.wr_id, raw.qp) = (id.value, object);
        (raw.status, raw.vendor_err) = (wc.status.into(), wc.vendor_err);
        (raw.opcode, raw.byte_len) = (wc.opcode.into(), byte_len);
        (raw.ex.invalidate_rkey, raw.src_qp) = (ex, wc.src_qp.unwrap_or(0));
        // CAST: The flags are small.
        raw.wc_flags = (flag | wc.src_qp.map_or(0, |_| bindings::IB_WC_GRH)) as c_int;
        self.count += 1;
    }
}
