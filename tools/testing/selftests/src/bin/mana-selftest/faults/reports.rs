// SPDX-License-Identifier: GPL-2.0

//! What a process and an operator can learn of a failure, and what the driver does not offer.

use crate::fixtures::{ADAPTER, Session, free_port, loopback_path};
use manasim::Event;
use selftests::harness::{Outcome, Test};
use selftests::machine::Trace;
use selftests::uverbs::{Command, Plain};
use selftests::{Errno::*, PAGE, Pages, process::run, sys::*, test, verbs};

pub const TESTS: &[Test] = &[
    test!(a_fatal_event_moves_the_qp_to_error_until_it_is_reset),
    test!(rdma_statistic_counts_events_and_failed_commands),
    test!(each_command_is_traced),
    test!(each_event_is_traced),
    test!(srqs_and_on_demand_paging_are_not_offered),
];

const UNUSED_ID: u32 = 0xff_fffc;

fn a_fatal_event_moves_the_qp_to_error_until_it_is_reset() -> Outcome {
    let session = Session::rdma()?;
    let (qp, neighbour) = (session.rc_qp(1)?, session.rc_qp(2)?);
    let path = loopback_path(qp.number())?;
    let states = || [&qp, &neighbour].map(|qp| u32::from(qp.query().unwrap().qp_state));
    qp.connect(IBV_QPT_RC, &path)?;
    neighbour.connect(IBV_QPT_RC, &path)?;

    ADAPTER.sim.fail_qp(qp.number())?;
    ADAPTER.raise(&[]);
    assert_eq!(states(), [IBV_QPS_ERR, IBV_QPS_RTS]);
    let stay_in_rts = ibv_qp_attr {
        qp_state: IBV_QPS_RTS,
        ..Default::default()
    };
    ADAPTER.refuses("leaving ERR for RTS", EINVAL, || {
        qp.modify(stay_in_rts, IBV_QP_STATE)
    });
    qp.enter(IBV_QPT_RC, IBV_QPS_RESET, &path)?;
    qp.connect(IBV_QPT_RC, &path)?;
    assert_eq!(states(), [IBV_QPS_RTS; 2]);

    let port = free_port()?;
    let queues = port.receive_queues(2)?;
    let rss = port.steer(&queues)?;
    ADAPTER.raise(&[Event::qp_fatal(rss.driver.entries[1].wqid)]);
    assert_eq!(u32::from(rss.query()?.qp_state), IBV_QPS_ERR);
    Ok(())
}

/// The driver's own counters, as `rdma statistic` shows them for each device of the adapter.
fn statistics() -> [[u64; 3]; 2] {
    // The core keeps the values for 10 ms.
    std::thread::sleep(std::time::Duration::from_millis(30));
    [ADAPTER.rdma_device(), ADAPTER.ethernet_device()].map(|device| {
        let json = run(&format!("rdma -j statistic show link {device}/1"));
        let links: serde_json::Value = serde_json::from_str(&json).expect("JSON");
        ["events_delivered", "events_unknown", "commands_failed"].map(|name| {
            links[0][name]
                .as_u64()
                .unwrap_or_else(|| panic!("no {name} in {json}"))
        })
    })
}

fn rdma_statistic_counts_events_and_failed_commands() -> Outcome {
    let (rdma, ethernet) = (Session::rdma()?, Session::ethernet()?);
    let qp = rdma.rc_qp(1)?;
    let [[delivered, unknown, failed], _] = statistics();
    ADAPTER.raise(&[Event::qp_fatal(qp.number()); 3]);
    ADAPTER.raise(&[Event::qp_fatal(UNUSED_ID); 5]);
    for session in [&rdma, &ethernet] {
        ADAPTER.sim.fail(1)?;
        assert_eq!(session.context.alloc_pd().err(), Some(EPROTO));
    }
    assert_eq!(statistics(), [[delivered + 3, unknown + 5, failed + 2]; 2]);
    Ok(())
}

/// A filter for the driver's tracepoints that passes the adapter's `mana.rdma`.
fn rdma_only() -> String {
    let name = ADAPTER.auxiliary_device(selftests::machine::Function::Rdma);
    format!("device == \"{}\"", name.expect("mana.rdma is there"))
}

fn each_command_is_traced() -> Outcome {
    const DELAY_US: u64 = 20_000;
    let Session { context, .. } = &Session::rdma()?;
    let trace = Trace::start().watch("mana_rs/mana_rs_command", &rdma_only());
    ADAPTER.sim.delay(DELAY_US)?;
    context.alloc_pd()?;
    ADAPTER.sim.fail(1)?;
    assert_eq!(context.alloc_pd().err(), Some(EPROTO));

    let expected = [
        " CreatePd error=0 status=0x0 ",
        " DestroyPd error=0 status=0x0 ",
        " CreatePd error=-71 status=0x1 ",
    ];
    let lines = trace.lines();
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    for (line, expected) in lines.iter().zip(expected) {
        assert!(line.contains(expected), "{line}");
        assert!(
            Trace::field(line, "ns").ok_or(line)?.parse::<u64>()? >= 900 * DELAY_US,
            "{line}"
        );
    }
    Ok(())
}

fn each_event_is_traced() -> Outcome {
    let session = Session::rdma()?;
    let qp = session.rc_qp(1)?;
    let (number, trace) = (
        qp.number(),
        Trace::start().watch("mana_rs/mana_rs_event", &rdma_only()),
    );
    ADAPTER.raise(&[Event(176, [number, 0xabc, 7]), Event::qp_fatal(UNUSED_ID)]);
    let lines = trace.lines();
    let fields = lines.iter().map(|line| {
        ["type", "words", "qpn"]
            .map(|it| Trace::field(line, it).unwrap_or(line))
            .join(" ")
    });
    assert_eq!(
        fields.collect::<Vec<_>>(),
        [
            format!("176 {number:#010x},0x00000abc,0x00000007 {number}"),
            format!("176 {UNUSED_ID:#010x},0x00000000,0x00000000 -1"),
        ]
    );
    Ok(())
}

fn srqs_and_on_demand_paging_are_not_offered() -> Outcome {
    for device in [ADAPTER.rdma_device(), ADAPTER.ethernet_device()] {
        let attributes = verbs::Context::open(&device)?.query_device()?;
        let (base, paging) = (attributes.orig_attr, attributes.odp_caps);
        assert_eq!([base.max_srq, base.max_srq_wr, base.max_srq_sge], [0; 3]);
        assert_eq!(
            base.device_cap_flags & (IBV_DEVICE_SRQ_RESIZE | IBV_DEVICE_XRC),
            0
        );
        assert_eq!(
            (paging.general_caps, paging.per_transport_caps.rc_odp_caps),
            (0, 0)
        );

        let (Session { context, pd, .. }, pages) = (&Session::on(&device)?, Pages::new(PAGE));
        let srq = ib_uverbs_create_srq {
            pd_handle: pd.handle,
            max_wr: 16,
            max_sge: 1,
            ..Default::default()
        };
        let command = Command::Classic(IB_USER_VERBS_CMD_CREATE_SRQ);
        ADAPTER.refuses("an SRQ", EOPNOTSUPP, || {
            context.call::<[u32; 4], ()>(command, srq.bytes(), &[])
        });
        for (start, length) in [(pages.address(), PAGE as u64), (0, u64::MAX)] {
            ADAPTER.refuses(("paging", start, length), EOPNOTSUPP, || {
                context.reg_mr_at(pd, start, length, start, IBV_ACCESS_ON_DEMAND)
            });
        }
    }
    Ok(())
}
