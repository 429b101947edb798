// SPDX-License-Identifier: GPL-2.0

//! Commands about a device as a whole: its limits, its addresses and its counters.

use super::{Created, Handle};
use kernel::{bits::bit_u64, fmt, prelude::*};

flags! {
    /// What an adapter can do: `enum mana_ib_adapter_features`.
    Features(u64) of Feature {
        ErrorCqes = bit_u64(4),
        DeviceCounters = bit_u64(5),
        SeveralPorts = bit_u64(6),
        MsnInWqe = bit_u64(7),
        RegistrationAsOob = bit_u64(8),
        ExtendedWqes = bit_u64(9),
        PowerOfTwoSq = bit_u64(14),
    }
}

flags! {
    /// What the driver asks of a new adapter: `enum mana_ib_adapter_features_request`.
    AdapterOptions(u64) of AdapterOption { ErrorCqes = bit_u64(1) }
}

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
        features: Features,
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
        options: AdapterOptions,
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
        before_gap: [u32; 2],
        reserved: u32,
        after_gap: [u32; 4],
        padding: u32,
    }
}

impl fmt::Display for AdapterLimits {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        macro_rules! write_fields {
            ($($field:ident)*) => { $(write!(f, " {}={}", stringify!($field), self.$field)?;)* };
        }
        write_fields!(max_sq_id max_rq_id max_cq_id qps cqs mrs pds inbound_reads outbound_reads
            mws srqs requester_sq_bytes responder_sq_bytes requester_rq_bytes responder_rq_bytes
            send_sges recv_sges inline_bytes);
        write!(f, " features={}", u64::from(self.features))
    }
}

commands! {
    QueryFunction => FunctionLimits {
        code: GDMA_QUERY_MAX_RESOURCES = 2, to: Function, versions: (1, 1), bytes: (40, 72), missing: Zero
    }
    QueryAdapter => AdapterLimits {
        code: MANA_IB_GET_ADAPTER_CAP = 0x30001, to: Device, versions: (1, 4), bytes: (40, 112), missing: Zero
    }
    CreateAdapter => Created {
        code: MANA_IB_CREATE_ADAPTER = 0x30002, to: Device, versions: (2, 1), bytes: (56, 40)
    }
    DestroyAdapter => () {
        code: MANA_IB_DESTROY_ADAPTER = 0x30003, to: Device, versions: (1, 1), bytes: (48, 32)
    }
    ConfigureIp => () {
        code: MANA_IB_CONFIG_IP_ADDR = 0x30004, to: Device, versions: (1, 1), bytes: (72, 32)
    }
    ConfigureMac => () {
        code: MANA_IB_CONFIG_MAC_ADDR = 0x30005, to: Device, versions: (1, 1), bytes: (64, 32)
    }
    QueryPortCounters => [u64; PORT_COUNTERS] {
        code: MANA_IB_QUERY_VF_COUNTERS = 0x30022, to: Device, versions: (1, 2), bytes: (48, 304), missing: Zero
    }
    QueryDeviceCounters => DeviceCounters {
        code: MANA_IB_QUERY_DEVICE_COUNTERS = 0x30023, to: Device, versions: (1, 1), bytes: (48, 64), missing: Zero
    }
}
