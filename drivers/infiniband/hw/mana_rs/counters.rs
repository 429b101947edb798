// SPDX-License-Identifier: GPL-2.0

//! The counters of `rdma statistic`. Those of the hardware have the names that `mana_ib` gives them.

use crate::{
    device::Mana,
    wire::adapter::{feature, PORT_COUNTERS},
};
use kernel::prelude::*;
use rdma::counters::{Counter, Scope};

/// How many counters the driver keeps itself, for the whole PCI function. Each list starts with
/// them: `rdma statistic` shows only those of ports.
const OWN: usize = 3;

/// The rest is in the order of the device's reply.
static PORT: [Counter; OWN + PORT_COUNTERS] = [
    Counter::new(c"events_delivered"),
    Counter::new(c"events_unknown"),
    Counter::new(c"commands_failed"),
    Counter::new(c"requester_timeout"),
    Counter::new(c"requester_oos_nak"),
    Counter::new(c"requester_rnr_nak"),
    Counter::new(c"responder_rnr_nak"),
    Counter::new(c"responder_oos"),
    Counter::new(c"responder_dup_request"),
    Counter::new(c"requester_implicit_nak"),
    Counter::new(c"requester_readresp_psn_mismatch"),
    Counter::new(c"nak_inv_req"),
    Counter::new(c"nak_access_error"),
    Counter::new(c"nak_opp_error"),
    Counter::new(c"nak_inv_read"),
    Counter::new(c"responder_local_len_error"),
    Counter::new(c"requestor_local_prot_error"),
    Counter::new(c"responder_rem_access_error"),
    Counter::new(c"responder_local_qp_error"),
    Counter::new(c"responder_malformed_wqe"),
    Counter::new(c"general_hw_error"),
    Counter::new(c"requester_rnr_nak_retries_exceeded"),
    Counter::new(c"requester_retries_exceeded"),
    Counter::new(c"total_fatal_error"),
    Counter::new(c"received_cnps"),
    Counter::new(c"num_qps_congested"),
    Counter::new(c"rate_inc_events"),
    Counter::new(c"num_qps_recovered"),
    Counter::new(c"current_rate"),
    Counter::new(c"dup_rx_requests"),
    Counter::new(c"tx_bytes"),
    Counter::new(c"rx_bytes"),
    Counter::new(c"rx_send_requests"),
    Counter::new(c"rx_write_requests"),
    Counter::new(c"rx_read_requests"),
    Counter::new(c"tx_packets"),
    Counter::new(c"rx_packets"),
];

static DEVICE: [Counter; 9] = [
    Counter::new(c"events_delivered"),
    Counter::new(c"events_unknown"),
    Counter::new(c"commands_failed"),
    Counter::new(c"sent_cnps"),
    Counter::new(c"received_ecns"),
    Counter::new(c"received_cnp_count"),
    Counter::new(c"qp_congested_events"),
    Counter::new(c"qp_recovered_events"),
    Counter::new(c"rate_inc_events"),
];

pub(crate) fn names(device: &Mana, scope: Scope) -> &'static [Counter] {
    match scope {
        Scope::Port if device.roce().is_ok() => &PORT,
        Scope::Device if device.caps.has(feature::DEVICE_COUNTERS) => &DEVICE,
        _ => &DEVICE[..OWN],
    }
}

pub(crate) fn read(device: &Mana, scope: Scope, values: &mut [u64]) -> Result {
    let mut places = values.iter_mut();
    let mut put = |values: &[u64]| {
        values
            .iter()
            .zip(&mut places)
            .for_each(|(value, place)| *place = *value)
    };
    let own = &device.channel.function;
    put(&[
        own.events_delivered.get(),
        own.events_unknown.get(),
        own.commands_failed.get(),
    ]);
    let Ok(roce) = device.roce() else {
        return Ok(());
    };
    if let Scope::Port = scope {
        put(&roce.adapter.port_counters()?);
    } else if device.caps.has(feature::DEVICE_COUNTERS) {
        let c = roce.adapter.device_counters()?;
        let counts = [
            c.sent_cnps,
            c.received_ecns,
            c.received_cnps,
            c.congested_qps,
            c.recovered_qps,
            c.rate_increases,
        ];
        put(&counts.map(u64::from));
    }
    Ok(())
}
