// SPDX-License-Identifier: GPL-2.0

//! EQE 176: it reaches the QP that it names, and nobody else.
//!
//! `Adapter::raise` returns once the guest has handled the events, so silence after it is final.

use crate::fixtures::{ADAPTER, FREE_PORT, Session, event_counts, free_port, rss_qp};
use manasim::Event;
use selftests::harness::{Outcome, Test};
use selftests::machine::{Adapter, Driver, Function, KernelLog};
use selftests::process::Fork;
use selftests::uverbs::{Port, RssQp, UcQpRequest};
use selftests::{PAGE, test, verbs, wait_until};
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

pub const TESTS: &[Test] = &[
    test!(an_event_reaches_one_qp_among_several_processes).also_with_c(),
    test!(a_uc_qp_gets_its_event),
    test!(high_bits_of_the_id_are_ignored),
    test!(destroyed_and_unknown_ids_are_counted_and_dropped),
    test!(other_event_types_reach_nobody),
    test!(a_reused_id_reaches_its_new_owner),
    test!(the_log_names_the_qp_and_is_rate_limited),
    test!(a_storm_spares_the_bystander_while_qps_come_and_go),
    test!(each_receive_queue_reaches_its_rss_qp),
    test!(an_rss_qp_gets_events_whichever_device_binds_first),
    test!(two_functions_never_see_each_others_events),
];

const NOBODY: [u64; 0] = [];

/// The ids of an RSS QP's receive queues.
fn receive_ids(qp: &RssQp) -> Vec<u32> {
    qp.driver.entries[..qp.driver.num_entries as usize]
        .iter()
        .map(|entry| entry.wqid)
        .collect()
}

/// Makes three QPs and tells their numbers. Then learns which QP failed, and checks its own events.
fn bystander(mut line: UnixStream) -> Outcome {
    let first = verbs::Endpoint::local(PAGE)?;
    let qps = [
        first.qp.clone(),
        first.pd.create_qp(&first.cq)?,
        first.pd.create_qp(&first.cq)?,
    ];
    for qp in &qps {
        line.write_all(&qp.qp_num.to_ne_bytes())?;
    }
    let mut word = [0; 4];
    for _ in 0..9 {
        line.read_exact(&mut word)?;
        let own = qps
            .iter()
            .map(|qp| qp.qp_num)
            .filter(|number| number.to_ne_bytes() == word);
        assert_eq!(
            first.context.pending_events(),
            own.map(verbs::Event::QpFatal).collect::<Vec<_>>()
        );
        line.write_all(&word)?;
    }
    Ok(())
}

fn an_event_reaches_one_qp_among_several_processes() -> Outcome {
    let (mut processes, mut lines, mut numbers) = (vec![], vec![], vec![]);
    let mut word = [0; 4];
    for _ in 0..3 {
        let (mut line, far_end) = UnixStream::pair()?;
        processes.push(Fork::start(|| bystander(far_end).unwrap()));
        for _ in 0..3 {
            line.read_exact(&mut word)?;
            numbers.push(u32::from_ne_bytes(word));
        }
        lines.push(line);
    }
    for number in numbers {
        ADAPTER.raise(&[Event::qp_fatal(number)]);
        for line in &mut lines {
            line.write_all(&number.to_ne_bytes())?;
            line.read_exact(&mut word)?;
        }
    }
    processes.into_iter().for_each(Fork::join);
    Ok(())
}

fn a_uc_qp_gets_its_event() -> Outcome {
    let session = Session::rdma()?;
    let _neighbour = session.rc_qp(1)?;
    let mut request = UcQpRequest::uc(&session.pd, &session.cq);
    request.core.user_handle = 2;
    let qp = session.context.create_uc_qp(request)?;
    ADAPTER.raise(&[Event::qp_fatal(qp.number())]);
    assert_eq!(session.context.failed_qps(), [2]);
    Ok(())
}

fn high_bits_of_the_id_are_ignored() -> Outcome {
    let session = Session::rdma()?;
    let [delivered, unknown] = event_counts();
    for bit in 24..32 {
        let qp = session.rc_qp(bit)?;
        ADAPTER.raise(&[Event::qp_fatal(qp.number() | (1 << bit))]);
        assert_eq!(session.context.failed_qps(), [bit]);
    }
    assert_eq!(event_counts(), [delivered + 8, unknown]);
    Ok(())
}

fn destroyed_and_unknown_ids_are_counted_and_dropped() -> Outcome {
    let session = Session::rdma()?;
    let live = session.rc_qp(1)?;
    let destroyed = session.rc_qp(2)?.number();
    let netdevs = ADAPTER.sim.ids()?.ethernet_rqs[0];
    let ids = [
        destroyed,
        netdevs,
        live.number() | (1 << 23),
        0xff_fffc,
        u32::MAX,
    ];
    let [delivered, unknown] = event_counts();
    ADAPTER.raise(&ids.map(Event::qp_fatal));
    assert_eq!(session.context.failed_qps(), NOBODY);
    assert_eq!(event_counts(), [delivered, unknown + ids.len() as u64]);
    Ok(())
}

fn other_event_types_reach_nobody() -> Outcome {
    let session = Session::rdma()?;
    let qp = session.rc_qp(1)?;
    // mana.ko acts on the types that are left out. It passes 129 to 131 to the command channel.
    let types = (0..=u8::MAX).filter(|kind| !matches!(kind, 3 | 4 | 64 | 129..=135 | 176));
    let before = event_counts();
    ADAPTER.raise(
        &types
            .map(|kind| Event(kind, [qp.number(); 3]))
            .collect::<Vec<_>>(),
    );
    assert_eq!(session.context.failed_qps(), NOBODY);
    assert_eq!(event_counts(), before);
    ADAPTER.raise(&[Event::qp_fatal(qp.number())]);
    assert_eq!(session.context.failed_qps(), [1]);
    Ok(())
}

fn a_reused_id_reaches_its_new_owner() -> Outcome {
    let (old, new) = (Session::rdma()?, Session::rdma()?);
    let number = old.rc_qp(1)?.number();
    let qp = new.rc_qp(2)?;
    assert_eq!(qp.number(), number, "the model reuses ids at once");
    ADAPTER.raise(&[Event::qp_fatal(number)]);
    assert_eq!(
        (old.context.failed_qps(), new.context.failed_qps()),
        (vec![], vec![2])
    );
    Ok(())
}

fn the_log_names_the_qp_and_is_rate_limited() -> Outcome {
    // The earlier tests may have used up the allowance.
    Driver::current().load();
    let session = Session::rdma()?;
    let qp = session.rc_qp(1)?;
    let (mut log, number) = (KernelLog::from_now(), qp.number());
    let word = number | 0x5a00_0000;
    ADAPTER.raise(&[Event(176, [word, 0xdead_beef, 7])]);
    let line = format!("QP {number} failed: event words {word:#010x} 0xdeadbeef 0x00000007");
    let lines = log.lines_with("mana");
    assert!(lines.len() == 1 && lines[0].ends_with(&line), "{lines:#?}");

    ADAPTER.raise(&[Event::qp_fatal(number), Event::qp_fatal(0xff_fffc)].repeat(500));
    let lines = log.lines();
    assert!(
        (1..100).contains(&lines.len()),
        "{} lines for 1000 events",
        lines.len()
    );
    Ok(())
}

fn a_storm_spares_the_bystander_while_qps_come_and_go() -> Outcome {
    let session = Session::rdma()?;
    let _bystander = session.rc_qp(u64::MAX)?;
    let number = session.rc_qp(0)?.number();
    for tag in 0..50 {
        ADAPTER.sim.events(&[Event::qp_fatal(number)], 100)?;
        let mut qp = session.rc_qp(tag)?;
        ADAPTER.sim.events(&[Event::qp_fatal(number)], 100)?;
        assert!(
            session
                .context
                .failed_qps()
                .iter()
                .all(|failed| *failed == tag)
        );
        qp.object.destroy()?;
        assert_eq!(
            session.context.failed_qps(),
            NOBODY,
            "an event came after destroy_qp"
        );
    }
    wait_until("the storm to end", || ADAPTER.stats().pending_events == 0);
    assert_eq!(session.context.failed_qps(), NOBODY);
    Ok(())
}

fn each_receive_queue_reaches_its_rss_qp() -> Outcome {
    let (port, session) = (free_port()?, Session::rdma()?);
    let _neighbour = session.rc_qp(u64::MAX)?;
    let queues = port.receive_queues(4)?;
    let mut ids = vec![];
    for index in 0..4 {
        let qp = rss_qp(&port, &queues, index as u64)?;
        ids = receive_ids(&qp);
        ADAPTER.raise(&[Event::qp_fatal(ids[index])]);
        assert_eq!(port.context.failed_qps(), [index as u64]);
    }
    let [delivered, unknown] = event_counts();
    ADAPTER.raise(&ids.into_iter().map(Event::qp_fatal).collect::<Vec<_>>());
    assert_eq!(
        event_counts(),
        [delivered, unknown + 4],
        "the ids outlived their QP"
    );
    assert_eq!(session.context.failed_qps(), NOBODY);
    Ok(())
}

fn an_rss_qp_gets_events_whichever_device_binds_first() -> Outcome {
    use Function::{Ethernet, Rdma};
    // What happens before the QP is made, and what after.
    let orders = [
        ([Rdma, Ethernet], &[Rdma, Ethernet][..], &[][..]),
        ([Ethernet, Rdma], &[Ethernet], &[Rdma]),
    ];
    for (unbind, before, after) in orders {
        unbind
            .into_iter()
            .for_each(|function| ADAPTER.unbind(function));
        before
            .iter()
            .try_for_each(|function| ADAPTER.bind(*function))?;
        let port = free_port()?;
        let queues = port.receive_queues(2)?;
        let qp = rss_qp(&port, &queues, 1)?;
        after
            .iter()
            .try_for_each(|function| ADAPTER.bind(*function))?;
        ADAPTER.raise(&[Event::qp_fatal(receive_ids(&qp)[1])]);
        assert_eq!(
            port.context.failed_qps(),
            [1],
            "after binding {before:?}, then {after:?}"
        );

        drop(qp);
        let qp = rss_qp(&port, &queues, 2)?;
        ADAPTER.rebind(Rdma)?;
        ADAPTER.raise(&[Event::qp_fatal(receive_ids(&qp)[0])]);
        assert_eq!(
            port.context.failed_qps(),
            [2],
            "after mana.rdma went and came back"
        );
    }
    Ok(())
}

fn two_functions_never_see_each_others_events() -> Outcome {
    let adapters = [Adapter::first(), Adapter::second()];
    let mut sides = vec![];
    for adapter in adapters {
        let port = Port::open(&adapter.ethernet_device(), FREE_PORT)?;
        let (session, queues) = (
            Session::on(&adapter.rdma_device())?,
            port.receive_queues(1)?,
        );
        sides.push((
            rss_qp(&port, &queues, 1)?,
            session.rc_qp(2)?,
            queues,
            port,
            session,
        ));
    }
    // Every id goes to each adapter in turn, so it does not matter whether the ids are the same.
    let ids = sides
        .iter()
        .flat_map(|(rss, rc, ..)| [receive_ids(rss)[0], rc.number()]);
    let ids: std::collections::BTreeSet<_> = ids.collect();
    for (index, adapter) in adapters.iter().enumerate() {
        adapter.raise(&ids.iter().copied().map(Event::qp_fatal).collect::<Vec<_>>());
        for (side, (.., port, session)) in sides.iter().enumerate() {
            let heard = [port.context.failed_qps(), session.context.failed_qps()].concat();
            assert_eq!(
                heard,
                if side == index { vec![1, 2] } else { vec![] },
                "adapter {side}"
            );
        }
    }
    Ok(())
}
