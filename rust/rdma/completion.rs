// SPDX-License-Identifier: GPL-2.0

//! Work completions, as a poll hands them to a kernel consumer.

use crate::{
    event::QpSink,
    wr::{Origin, WrId},
};
use core::marker::PhantomData;
use kernel::prelude::*;
use rdma_bindings as bindings;

c_enum! {
    /// How a work request ended.
    Status {
        Success = IB_WC_SUCCESS,
        LocalLength = IB_WC_LOC_LEN_ERR,
        LocalQpOperation = IB_WC_LOC_QP_OP_ERR,
        LocalProtection = IB_WC_LOC_PROT_ERR,
        LocalAccess = IB_WC_LOC_ACCESS_ERR,
        Flushed = IB_WC_WR_FLUSH_ERR,
        RemoteInvalidRequest = IB_WC_REM_INV_REQ_ERR,
        RemoteAccess = IB_WC_REM_ACCESS_ERR,
        RemoteOperation = IB_WC_REM_OP_ERR,
        RetriesExceeded = IB_WC_RETRY_EXC_ERR,
        RnrRetriesExceeded = IB_WC_RNR_RETRY_EXC_ERR,
        Fatal = IB_WC_FATAL_ERR,
        General = IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What a work request did.
    Opcode {
        Send = IB_WC_SEND,
        Write = IB_WC_RDMA_WRITE,
        Read = IB_WC_RDMA_READ,
        Register = IB_WC_REG_MR,
        Invalidate = IB_WC_LOCAL_INV,
        Receive = IB_WC_RECV,
        ReceiveWrite = IB_WC_RECV_RDMA_WITH_IMM,
    }
}

/// What came with a message besides its data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// Nothing.
    None,
    /// An immediate value, in host order.
    Immediate(u32),
    /// A key of the receiver's, which the message invalidates.
    Invalidate(u32),
}

/// The outcome of one work request.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Completion {
    pub status: Status,
    pub vendor_error: u32,
    pub opcode: Opcode,
    pub len: u32,
    pub extra: Extra,
    /// The sender of a datagram, whose buffer then starts with a GRH.
    pub source_qp: Option<u32>,
}

/// The array that a consumer polls into.
///
/// # Invariants
///
/// `entries` is valid for `room` writes during `'a`, and `count` is between 0 and `room`.
pub struct Completions<'a> {
    cq: usize,
    entries: *mut bindings::ib_wc,
    room: c_int,
    count: c_int,
    _array: PhantomData<&'a mut bindings::ib_wc>,
}

impl Completions<'_> {
    /// # Safety
    ///
    /// `entries` is valid for `room` writes while the result is used.
    #[inline]
    pub(crate) unsafe fn new(
        cq: *mut bindings::ib_cq,
        entries: *mut bindings::ib_wc,
        room: c_int,
    ) -> Self {
        Self {
            cq: cq.addr(),
            entries,
            room: room.max(0),
            count: 0,
            _array: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn count(&self) -> c_int {
        self.count
    }

    /// Tells whether there is no room for another completion.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.count == self.room
    }

    /// Completes the request `id`, which was posted on `qp`. The completion is lost if the array is
    /// full, if the QP has been destroyed, or if `id` is void here.
    #[inline(always)]
    pub fn push<S>(&mut self, qp: &QpSink<S>, id: WrId, completion: &Completion) {
        let mut entry = bindings::ib_wc {
            qp: qp.object(),
            status: completion.status.into(),
            vendor_err: completion.vendor_error,
            opcode: completion.opcode.into(),
            byte_len: completion.len,
            // SAFETY: All of its fields may be zero. `default` would be a call.
            ..unsafe { core::mem::zeroed() }
        };
        let here = Origin {
            qp: qp.serial(),
            cq: self.cq,
        };
        if self.is_full() || entry.qp.is_null() || id.origin != here {
            return;
        }
        entry.__bindgen_anon_1.wr_id = id.value;
        let mut flags = match completion.extra {
            Extra::None => 0,
            Extra::Immediate(value) => {
                entry.ex.imm_data = value.to_be();
                bindings::IB_WC_WITH_IMM
            }
            Extra::Invalidate(key) => {
                entry.ex.invalidate_rkey = key;
                bindings::IB_WC_WITH_INVALIDATE
            }
        };
        if let Some(source) = completion.source_qp {
            entry.src_qp = source;
            flags |= bindings::IB_WC_GRH;
        }
        entry.wc_flags = flags as c_int;
        // SAFETY: The array is not full, so by the type invariant this place is within it.
        unsafe { self.entries.offset(self.count as isize).write(entry) };
        // INVARIANT: It was below `room`.
        self.count += 1;
    }
}
