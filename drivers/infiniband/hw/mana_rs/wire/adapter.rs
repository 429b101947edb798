// SPDX-License-Identifier: GPL-2.0

//! Commands about a device as a whole: its limits, its addresses and its counters.

use super::{Created, Handle};
use kernel::prelude::*;

/// Bits of [`AdapterLimits::features`].
pub(crate) mod feature {
    pub(crate) const ERROR_CQES: u64 = 1 << 4;
    pub(crate) const DEVICE_COUNTERS: u64 = 1 << 5;
    pub(crate) const SEVERAL_PORTS: u64 = 1 << 6;
    pub(crate) const MSN_IN_WQE: u64 = 1 << 7;
    pub(crate) const REGISTRATION_AS_OOB: u64 = 1 << 8;
    pub(crate) const EXTENDED_WQES: u64 = 1 << 9;
    pub(crate) const POWER_OF_TWO_SQ: u64 = 1 << 14;
}

/// The bit of [`CreateAdapter::features`] that asks for error CQEs.
pub(crate) const ENABLE_ERROR_CQES: u64 = 1 << 1;

/// The values of `operation` in the commands that configure an address.
pub(crate) const ADD: u32 = 1;
pub(crate) const REMOVE: u32 = 2;

/// How many 64-bit counters a port has.
pub(crate) const PORT_COUNTERS: usize = 34;

bodies! {
    struct QueryAdapter {}

    struct AdapterLimits {
        max_sq_id: u32,
        max_rq_id: u32,
        max_cq_id: u32,
        qps: u32,
        cqs: u32,
        mrs: u32,
        pds: u32,
        inbound_reads: u32,
        outbound_reads: u32,
        mws: u32,
        srqs: u32,
        requester_sq_bytes: u32,
        responder_sq_bytes: u32,
        requester_rq_bytes: u32,
        responder_rq_bytes: u32,
        send_sges: u32,
        recv_sges: u32,
        inline_bytes: u32,
        features: u64,
    }

    struct QueryFunction {}

    struct FunctionLimits {
        status: u32,
        sqs: u32,
        rqs: u32,
        cqs: u32,
        eqs: u32,
        doorbells: u32,
        mrs: u32,
        moderation_contexts: u32,
        moderated_cqs: u32,
        msix_vectors: u32,
    }

    struct CreateAdapter {
        /// Where the adapter reports failed QPs.
        eq: u32,
        reserved: u32,
        features: u64,
    }

    struct DestroyAdapter {
        adapter: Handle,
    }

    struct ConfigureIp {
        adapter: Handle,
        operation: u32,
        family: u32,
        address: [u8; 16],
    }

    struct ConfigureMac {
        adapter: Handle,
        operation: u32,
        address: [u8; 6],
        reserved: [u8; 6],
    }

    struct QueryPortCounters {
        adapter: Handle,
    }

    struct QueryDeviceCounters {
        adapter: Handle,
    }

    struct DeviceCounters {
        sent_cnps: u32,
        received_ecns: u32,
        reserved: u32,
        received_cnps: u32,
        congested_qps: u32,
        recovered_qps: u32,
        rate_increases: u32,
        padding: u32,
    }
}

commands! {
    QueryFunction => FunctionLimits
        { code: 2, to: Function, versions: (1, 1), bytes: (40, 72), missing: Zero }
    QueryAdapter => AdapterLimits
        { code: 0x30001, to: Device, versions: (1, 4), bytes: (40, 112), missing: Zero }
    CreateAdapter => Created { code: 0x30002, to: Device, versions: (2, 1), bytes: (56, 40) }
    DestroyAdapter => () { code: 0x30003, to: Device, versions: (1, 1), bytes: (48, 32) }
    ConfigureIp => () { code: 0x30004, to: Device, versions: (1, 1), bytes: (72, 32) }
    ConfigureMac => () { code: 0x30005, to: Device, versions: (1, 1), bytes: (64, 32) }
    QueryPortCounters => [u64; PORT_COUNTERS]
        { code: 0x30022, to: Device, versions: (1, 2), bytes: (48, 304), missing: Zero }
    QueryDeviceCounters => DeviceCounters
        { code: 0x30023, to: Device, versions: (1, 1), bytes: (48, 64), missing: Zero }
}

impl DeviceCounters {
    /// Returns the counters in the order of the reply.
    pub(crate) fn listed(&self) -> [u64; 6] {
        [
            self.sent_cnps,
            self.received_ecns,
            self.received_cnps,
            self.congested_qps,
            self.recovered_qps,
            self.rate_increases,
        ]
        .map(u64::from)
    }
}
