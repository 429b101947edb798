// SPDX-License-Identifier: GPL-2.0

//! The state machine of a QP, and its attributes.

use super::qp::State::{self, *};
use super::{Path, Qp, Serial, Transport, gid_type, ip_address, mac_address};
use crate::agenda::Work;
use crate::ethernet::Port;
use crate::function::Core;
use crate::wire::requests::{Route, SetQpState};
use crate::wire::{Outcome, Refusal, require, violation};

/// Bits of `enum ib_qp_attr_mask`.
const STATE: u32 = 0;
const ACCESS_FLAGS: u32 = 3;
const QKEY: u32 = 6;
const ROUTE: u32 = 7;
const PATH_MTU: u32 = 8;
const TIMEOUT: u32 = 9;
const RETRY_COUNT: u32 = 10;
const RNR_RETRY: u32 = 11;
const RQ_PSN: u32 = 12;
const MAX_READS: u32 = 13;
const MIN_RNR_TIMER: u32 = 15;
const SQ_PSN: u32 = 16;
const MAX_PEER_READS: u32 = 17;
const DEST_QPN: u32 = 20;

const ROCE_PORT: u16 = 4791;

fn transition(from: State, to: u32) -> Outcome<State> {
    let next: &[State] = match from {
        Reset => &[Init],
        Init => &[Init, ReadyToReceive],
        ReadyToReceive => &[ReadyToSend],
        ReadyToSend | Drained => &[ReadyToSend, Drained],
        Error => &[],
    };
    match next
        .iter()
        .chain(&[Reset, Error])
        .find(|&&state| state as u32 == to)
    {
        Some(&state) => Ok(state),
        // The driver may not have heard of the error yet.
        None if from == Error => Err(Refusal::Declined),
        None => violation!("no transition leads from {from:?} to state {to}"),
    }
}

fn path(route: &Route, ports: &[Port]) -> Outcome<Path> {
    let (source, destination) = (ip_address(route.src_addr), ip_address(route.dest_addr));
    let types = (route.src_addr_type, route.dest_addr_type);
    require!(
        types == (gid_type(source), gid_type(source)),
        "address types {types:?} for {source}"
    );
    let own = mac_address(route.src_mac);
    require!(
        ports.iter().any(|port| port.mac == own),
        "no port has the address {own:02x?}"
    );
    require!(route.dest_port == ROCE_PORT, "UDP port {}", route.dest_port);
    require!(route.dscp < 64, "DSCP {}", route.dscp);
    Ok(Path {
        source,
        destination,
        mac: mac_address(route.dest_mac),
        hop_limit: route.hop_limit,
        dscp: route.dscp,
    })
}

impl Qp {
    pub fn modify(&mut self, core: &mut Core, request: &SetQpState, ports: &[Port]) -> Outcome<()> {
        let has = |bit: u32| request.attr_mask & (1 << bit) != 0;
        let state = has(STATE)
            .then(|| transition(self.state, request.state))
            .transpose()?;
        let path = has(ROUTE)
            .then(|| path(&request.route, ports))
            .transpose()?;
        Refusal::unless(!has(PATH_MTU) || (1..=5).contains(&request.path_mtu))?;
        let settings = &core.settings;
        Refusal::unless(
            !has(MAX_READS) || settings.max_outbound_reads >= request.max_rd_atomic.into(),
        )?;
        Refusal::unless(
            !has(MAX_PEER_READS) || settings.max_inbound_reads >= request.max_dest_rd_atomic.into(),
        )?;

        let attributes = &mut self.attributes;
        if settings.reads_unmasked_qkey && self.transport == Transport::Ud {
            attributes.qkey = request.qkey;
        }
        attributes.path = path.or(attributes.path);
        for (bit, attribute, value) in [
            (ACCESS_FLAGS, &mut attributes.access, request.access_flags),
            (QKEY, &mut attributes.qkey, request.qkey),
            (PATH_MTU, &mut attributes.mtu, request.path_mtu),
            (
                TIMEOUT,
                &mut attributes.ack_timeout,
                u32::from(request.ack_timeout) % 32,
            ),
            (RETRY_COUNT, &mut attributes.retries, request.retry_cnt % 8),
            (
                RNR_RETRY,
                &mut attributes.rnr_retries,
                request.rnr_retry % 8,
            ),
            (
                MIN_RNR_TIMER,
                &mut attributes.rnr_timer,
                request.min_rnr_timer % 32,
            ),
            (DEST_QPN, &mut attributes.peer, request.dest_qpn & 0xff_ffff),
        ] {
            if has(bit) {
                *attribute = value;
            }
        }
        if has(RQ_PSN) {
            self.progress.expected_psn = Serial::new(request.rq_psn);
        }
        if has(SQ_PSN) {
            self.progress.send_psn = Serial::new(request.sq_psn);
            self.progress.messages_sent = Serial::default();
            self.progress.acknowledge_all();
            self.extended
                .iter_mut()
                .for_each(|extended| extended.restart());
        }

        self.state = state.unwrap_or(self.state);
        match self.state {
            Reset => self.forget(),
            Error => self.disable(core),
            _ => core.agenda.now(Work::Send(self.number())),
        }
        Ok(())
    }

    /// Ring positions return to 0, as libmana expects.
    fn forget(&mut self) {
        (self.attributes, self.progress) = Default::default();
        let others = self.reads.iter_mut().chain(&mut self.memory_operations);
        others
            .chain([&mut self.sends, &mut self.receives])
            .for_each(|queue| queue.rewind());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_forbidden_transition_is_a_violation() {
        assert_eq!(transition(Init, 2), Ok(ReadyToReceive));
        assert_eq!(transition(Error, 0), Ok(Reset));
        assert_eq!(transition(Error, 3), Err(Refusal::Declined));
        assert!(matches!(transition(Reset, 3), Err(Refusal::Violation(_))));
    }
}
