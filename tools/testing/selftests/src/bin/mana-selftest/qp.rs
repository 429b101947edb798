// SPDX-License-Identifier: GPL-2.0

//! The state machine of RC and UC QPs, and their attributes.

use crate::fixtures::{ADAPTER, Session, loopback_path, values};
use selftests::harness::{Outcome, Test};
use selftests::uverbs::{Qp, UcQpRequest};
use selftests::verbs::Path;
use selftests::{Errno::EINVAL, sys::*, test};

pub const TESTS: &[Test] = &[
    test!(only_the_allowed_transitions_reach_the_device),
    test!(a_transition_needs_exactly_its_attributes),
    test!(attributes_past_a_limit_are_refused),
    test!(query_qp_answers_from_what_was_set),
    test!(a_change_without_a_state_keeps_the_state),
    test!(traffic_class_104_is_dscp_26),
];

const STATES: [ibv_qp_state; 5] = [
    IBV_QPS_RESET,
    IBV_QPS_INIT,
    IBV_QPS_RTR,
    IBV_QPS_RTS,
    IBV_QPS_ERR,
];

/// Takes `qp` to `state`, by way of RESET and every state in between.
fn reach<T>(qp: &Qp<T>, kind: ibv_qp_type, state: ibv_qp_state, path: &Path) -> nix::Result<()> {
    STATES
        .into_iter()
        .filter(|step| *step <= state)
        .try_for_each(|step| qp.enter(kind, step, path))
}

fn walk_the_state_machine<T>(qp: &Qp<T>, kind: ibv_qp_type) -> Outcome {
    let path = loopback_path(qp.number())?;
    for from in STATES {
        for to in STATES {
            let allowed = match to {
                IBV_QPS_RESET => true,
                IBV_QPS_ERR => from != IBV_QPS_RESET,
                IBV_QPS_INIT => from <= IBV_QPS_INIT,
                _ => from + 1 == to,
            };
            reach(qp, kind, from, &path)?;
            if allowed {
                qp.enter(kind, to, &path)?;
            } else {
                ADAPTER.refuses((kind, from, to), EINVAL, || qp.enter(kind, to, &path));
            }
            let state = if allowed { to } else { from };
            assert_eq!(
                (
                    qp.query()?.qp_state.into(),
                    ADAPTER.sim.qp(qp.number())?.state
                ),
                (state, state)
            );
        }
    }
    Ok(())
}

fn only_the_allowed_transitions_reach_the_device() -> Outcome {
    let session = Session::rdma()?;
    walk_the_state_machine(&session.rc_qp(0)?, IBV_QPT_RC)?;
    let qp = session
        .context
        .create_uc_qp(UcQpRequest::uc(&session.pd, &session.cq))?;
    walk_the_state_machine(&qp, IBV_QPT_UC)
}

fn a_transition_needs_exactly_its_attributes() -> Outcome {
    let session = Session::rdma()?;
    let qp = session.rc_qp(0)?;
    let path = loopback_path(qp.number())?;
    for state in [IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS] {
        let (attr, mask) = path.step(qp.number(), IBV_QPT_RC, state);
        for missing in (1..32).map(|bit| 1 << bit).filter(|bit| mask & bit != 0) {
            ADAPTER.refuses((state, missing), EINVAL, || {
                qp.modify(attr, mask & !missing)
            });
        }
        ADAPTER.refuses((state, "a Q_Key"), EINVAL, || {
            qp.modify(attr, mask | IBV_QP_QKEY)
        });
        qp.modify(attr, mask)?;
    }
    Ok(())
}

fn attributes_past_a_limit_are_refused() -> Outcome {
    type Spoil = fn(&mut ibv_qp_attr);
    let cases: [(ibv_qp_state, &str, Spoil); 6] = [
        (IBV_QPS_INIT, "port 0", |attr| attr.port_num = 0),
        (IBV_QPS_INIT, "port 3", |attr| attr.port_num = 3),
        (IBV_QPS_RTR, "MTU 0", |attr| attr.path_mtu = 0),
        (IBV_QPS_RTR, "MTU 8192", |attr| {
            attr.path_mtu = IBV_MTU_4096 + 1
        }),
        (IBV_QPS_RTR, "255 reads in", |attr| {
            attr.max_dest_rd_atomic = 255
        }),
        (IBV_QPS_RTS, "255 reads out", |attr| {
            attr.max_rd_atomic = 255
        }),
    ];
    let session = Session::rdma()?;
    let qp = session.rc_qp(0)?;
    let path = loopback_path(qp.number())?;
    for (state, what, spoil) in cases {
        reach(&qp, IBV_QPT_RC, state - 1, &path)?;
        let mut spoilt = path;
        spoil(&mut spoilt.0);
        ADAPTER.refuses(what, EINVAL, || qp.enter(IBV_QPT_RC, state, &spoilt));
    }
    Ok(())
}

fn query_qp_answers_from_what_was_set() -> Outcome {
    let session = Session::rdma()?;
    let qp = session.rc_qp(0)?;
    let path = loopback_path(0x1234)?;
    qp.connect(IBV_QPT_RC, &path)?;
    let (got, commands) = ADAPTER.trace(|| qp.query());
    let (got, set) = (got?, path.0);
    assert_eq!(commands, []);
    assert_eq!(
        [
            got.dest_qp_num,
            got.rq_psn,
            got.sq_psn,
            got.qp_access_flags,
            got.path_mtu.into()
        ],
        [
            0x1234,
            set.rq_psn,
            Path::first_psn(qp.number()),
            set.qp_access_flags,
            set.path_mtu
        ],
    );
    assert_eq!(
        [
            got.port_num,
            got.timeout,
            got.retry_cnt,
            got.rnr_retry,
            got.min_rnr_timer
        ],
        [
            set.port_num,
            set.timeout,
            set.retry_cnt,
            set.rnr_retry,
            set.min_rnr_timer
        ],
    );
    assert_eq!(
        [got.max_rd_atomic, got.max_dest_rd_atomic],
        [set.max_rd_atomic, set.max_dest_rd_atomic]
    );
    assert_eq!(
        [
            got.max_send_wr,
            got.max_recv_wr,
            got.max_send_sge,
            got.max_recv_sge
        ],
        [16, 16, 1, 1]
    );
    let (route, destination) = (set.ah_attr.grh, got.dest);
    assert_eq!(
        (
            destination.sgid_index,
            destination.hop_limit,
            destination.traffic_class,
            destination.flow_label
        ),
        (
            route.sgid_index,
            route.hop_limit,
            route.traffic_class,
            route.flow_label
        ),
    );
    assert_eq!(
        std::net::Ipv6Addr::from(destination.dgid).to_canonical(),
        selftests::machine::ADDRESS
    );
    Ok(())
}

fn a_change_without_a_state_keeps_the_state() -> Outcome {
    let session = Session::rdma()?;
    let qp = session.rc_qp(0)?;
    qp.connect(IBV_QPT_RC, &loopback_path(qp.number())?)?;
    qp.modify(
        ibv_qp_attr {
            min_rnr_timer: 9,
            ..Default::default()
        },
        IBV_QP_MIN_RNR_TIMER,
    )?;
    let got = qp.query()?;
    assert_eq!(
        (got.qp_state.into(), got.min_rnr_timer, got.timeout),
        (IBV_QPS_RTS, 9, 14)
    );
    assert_eq!(ADAPTER.sim.qp(qp.number())?.state, IBV_QPS_RTS);
    Ok(())
}

fn traffic_class_104_is_dscp_26() -> Outcome {
    let session = Session::rdma()?;
    let qp = session.rc_qp(0)?;
    let mut path = loopback_path(qp.number())?;
    path.0.ah_attr.grh.traffic_class = 104;
    qp.enter(IBV_QPT_RC, IBV_QPS_INIT, &path)?;
    let (result, commands) = ADAPTER.trace(|| qp.enter(IBV_QPT_RC, IBV_QPS_RTR, &path));
    result?;
    assert_eq!(values(&commands, "set_qp_state", "dscp"), [26]);
    Ok(())
}
