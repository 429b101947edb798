// SPDX-License-Identifier: GPL-2.0

//! The counters of `rdma statistic`. Those of the hardware have the names that `mana_ib` gives them.

use super::device::Mana;
use crate::wire::adapter::{Feature, PORT_COUNTERS};
use kernel::{prelude::*, sync::atomic::Relaxed};
use rdma::{counters::Counter, hw_stats::HwStats};

/// Makes a list that starts with the counters that the driver keeps for the whole PCI function.
/// A port has them too, as `rdma statistic` shows only those of ports.
macro_rules! after_own {
    ($($name:literal,)*) => {
        &[
            Counter::new(c"events_delivered"),
            Counter::new(c"events_unknown"),
            Counter::new(c"commands_failed"),
            Counter::new(c"bytes_kept"),
            $(Counter::new($name),)*
        ]
    };
}

const OWN: &[Counter] = after_own![];

/// In the order of the device's reply.
const PORT: &[Counter] = after_own![
    c"requester_timeout",
    c"requester_oos_nak",
    c"requester_rnr_nak",
    c"responder_rnr_nak",
    c"responder_oos",
    c"responder_dup_request",
    c"requester_implicit_nak",
    c"requester_readresp_psn_mismatch",
    c"nak_inv_req",
    c"nak_access_error",
    c"nak_opp_error",
    c"nak_inv_read",
    c"responder_local_len_error",
    c"requestor_local_prot_error",
    c"responder_rem_access_error",
    c"responder_local_qp_error",
    c"responder_malformed_wqe",
    c"general_hw_error",
    c"requester_rnr_nak_retries_exceeded",
    c"requester_retries_exceeded",
    c"total_fatal_error",
    c"received_cnps",
    c"num_qps_congested",
    c"rate_inc_events",
    c"num_qps_recovered",
    c"current_rate",
    c"dup_rx_requests",
    c"tx_bytes",
    c"rx_bytes",
    c"rx_send_requests",
    c"rx_write_requests",
    c"rx_read_requests",
    c"tx_packets",
    c"rx_packets",
];
static_assert!(PORT.len() == OWN.len() + PORT_COUNTERS);

/// In the order of the device's reply.
const DEVICE: &[Counter] = after_own![
    c"sent_cnps",
    c"received_ecns",
    c"received_cnp_count",
    c"qp_congested_events",
    c"qp_recovered_events",
    c"rate_inc_events",
];

/// Lists the counters of `device` as a whole, and those of each of its ports.
pub(super) fn names(device: &Mana) -> [&'static [Counter]; 2] {
    let whole = if device.caps.has(Feature::DeviceCounters) {
        DEVICE
    } else {
        OWN
    };
    [whole, device.roce().map_or(OWN, |_| PORT)]
}

impl HwStats for Mana {
    fn get_hw_stats(&self, port: u32, _index: usize, values: &mut [u64]) -> Result {
        let (own, hardware) = values.split_at_mut_checked(OWN.len()).ok_or(EINVAL)?;
        let it = &self.channel.function;
        let counts = [
            &it.events_delivered,
            &it.events_unknown,
            &it.commands_failed,
            &it.bytes_kept,
        ];
        own.copy_from_slice(&counts.map(|count| count.load(Relaxed)));
        let counts: &[u64] = match port {
            _ if hardware.is_empty() => &[],
            0 => &self.roce()?.adapter.device_counters()?,
            _ => &self.roce()?.adapter.port_counters()?,
        };
        core::iter::zip(hardware, counts).for_each(|(place, count)| *place = *count);
        Ok(())
    }
}
