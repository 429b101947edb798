// SPDX-License-Identifier: GPL-2.0

//! Raw packet and RSS QPs: who owns a port, the order of teardown, and receiving.

use crate::fixtures::{ADAPTER, FREE_PORT, Session, free_port, ip, names, values};
use selftests::harness::{Outcome, Test};
use selftests::machine::{Adapter, Driver, KernelLog};
use selftests::process::{Fork, Program};
use selftests::uverbs::*;
use selftests::{Errno::*, PAGE, PATIENCE, Pages, readable, sys::*, test, wait_until};
use std::{fs::File, io::Read, net::UdpSocket, os::fd::AsFd, os::fd::AsRawFd};

pub const TESTS: &[Test] = &[
    test!(a_netdev_that_is_up_gives_ebusy_and_advice),
    test!(a_port_belongs_to_one_pd_and_a_pd_to_one_port),
    test!(an_rss_qp_needs_a_raw_qp_and_has_the_port_to_itself),
    test!(every_port_can_be_taken_over).also_with_c(),
    test!(the_port_is_held_until_its_last_qp_goes),
    test!(eqs_are_made_on_first_use_and_go_later),
    test!(a_cq_id_is_reused_while_its_old_cq_lives),
    test!(queues_serve_a_second_qp),
    test!(two_live_queues_cannot_share_a_cq),
    test!(receive_interrupts_come_on_every_vector).also_with_c(),
    test!(steering_is_off_before_its_queues_go).also_with_c(),
];

const SENDER: &str = "198.51.100.2";
const RECEIVER: &str = "198.51.100.1";

/// Brings up the far end of the free port's link, with a route to the free port.
fn connect_sender() {
    let netdev = Adapter::second().netdev(FREE_PORT);
    ip(&format!("link set {netdev} up"));
    ip(&format!("address add {SENDER}/24 dev {netdev}"));
    ip(&format!(
        "neighbour add {RECEIVER} lladdr {} dev {netdev}",
        ADAPTER.mac(FREE_PORT)
    ));
}

fn a_netdev_that_is_up_gives_ebusy_and_advice() -> Outcome {
    // An earlier test may have used up the log's allowance.
    Driver::current().load();
    let Session { context, pd, cq } = &Session::ethernet()?;
    let (before, mut log) = (ADAPTER.objects(), KernelLog::from_now());
    assert_eq!(
        context.create_raw_qp(RawQpRequest::raw(pd, cq, 1)).err(),
        Some(EBUSY)
    );
    assert_eq!(ADAPTER.objects(), before);
    let lines = log.lines_with("mana");
    let advises =
        |line: &String| line.contains(&ADAPTER.netdev(1)) && line.contains("bring it down");
    assert!(lines.len() == 1 && advises(&lines[0]), "{lines:#?}");
    Ok(())
}

fn a_port_belongs_to_one_pd_and_a_pd_to_one_port() -> Outcome {
    let (port, rival) = (free_port()?, Session::ethernet()?);
    let mut log = KernelLog::from_now();
    let request = RawQpRequest::raw(&rival.pd, &rival.cq, FREE_PORT);
    assert_eq!(rival.context.create_raw_qp(request).err(), Some(EBUSY));
    assert_eq!(
        log.lines_with("bring it down"),
        [""; 0],
        "the netdev is down already"
    );

    let cq = port.context.create_cq()?;
    let raw_qp = |number| {
        port.context
            .create_raw_qp(RawQpRequest::raw(&port.pd, &cq, number))
    };
    ADAPTER.refuses("a second port", EINVAL, || raw_qp(1));
    let (second, commands) = ADAPTER.trace(|| raw_qp(FREE_PORT));
    assert_ne!(second?.driver.sqid, port.qp.driver.sqid);
    assert!(
        !names(&commands).contains(&"config_vport_tx"),
        "the port is configured once"
    );
    Ok(())
}

fn an_rss_qp_needs_a_raw_qp_and_has_the_port_to_itself() -> Outcome {
    let mut port = free_port()?;
    let (queues, more) = (port.receive_queues(2)?, port.receive_queues(2)?);
    let qp = port.steer(&queues)?;
    ADAPTER.refuses("a second RSS QP", EBUSY, || port.steer(&more));
    assert_eq!(ADAPTER.sim.ids()?.steering, [1, FREE_PORT]);
    drop(qp);
    port.qp.object.destroy()?;
    assert_eq!(port.steer(&queues).err(), Some(EINVAL));
    Ok(())
}

fn every_port_can_be_taken_over() -> Outcome {
    ip(&format!("link set {} down", ADAPTER.netdev(1)));
    let mut taken = vec![];
    for (number, _) in ADAPTER.netdevs() {
        let port = Port::open(&ADAPTER.ethernet_device(), number)?;
        let queues = port.receive_queues(2)?;
        taken.push((port.steer(&queues)?, queues, port));
        assert_eq!(ADAPTER.sim.ids()?.steering, Vec::from_iter(1..=number));
    }
    taken.remove(0);
    assert_eq!(ADAPTER.sim.ids()?.steering, [2]);
    Ok(())
}

fn the_port_is_held_until_its_last_qp_goes() -> Outcome {
    let mut port = free_port()?;
    let queues = port.receive_queues(1)?;
    let qp = port.steer(&queues)?;
    let bring_up = format!("ip link set {} up", ADAPTER.netdev(FREE_PORT));
    port.qp.object.destroy()?;
    assert!(
        !Program::start(&bring_up).wait().0.success(),
        "the netdev took the port"
    );
    drop(qp);
    Program::start(&bring_up).finish();
    Ok(())
}

fn eqs_are_made_on_first_use_and_go_later() -> Outcome {
    Driver::current().load();
    let eqs = || ADAPTER.ledger()["eq"];
    let before = eqs();
    let port = free_port()?;
    let queues = port.receive_queues(4)?;
    let qp = port.steer(&queues)?;
    assert_eq!(eqs(), before + 1, "everything is on vector 0");
    drop((qp, queues, port));
    for _ in 0..20 {
        let _port = free_port()?;
        assert!(eqs() <= before + 2, "EQs pile up");
    }
    wait_until("the EQs to go", || eqs() == before);
    Ok(())
}

/// Waits for an event on `channel`, and checks that it carries `tag`.
#[track_caller]
fn expect_interrupt(channel: &mut File, tag: u64) -> Outcome {
    assert!(readable(channel.as_fd(), PATIENCE), "no interrupt came");
    let mut event = [0; 8];
    channel.read_exact(&mut event)?;
    assert_eq!(u64::from_ne_bytes(event), tag);
    Ok(())
}

/// A CQ on `vector` that reports to `channel`, with `tag`.
fn notifying_cq(channel: &File, vector: u32, tag: u64) -> CqRequest {
    let mut request = CqRequest::new(128);
    request.core.comp_channel = channel.as_raw_fd();
    (request.core.comp_vector, request.core.user_handle) = (vector, tag);
    request
}

fn a_cq_id_is_reused_while_its_old_cq_lives() -> Outcome {
    let Session {
        context,
        pd,
        cq: old,
    } = Session::ethernet()?;
    let raw_qp = |cq| context.create_raw_qp(RawQpRequest::raw(&pd, cq, FREE_PORT));
    let id = raw_qp(&old)?.driver.cqid;
    let mut channel = File::from(context.create_channel()?);
    let new = context.create_cq_with(notifying_cq(&channel, 0, 7))?;
    let qp = raw_qp(&new)?;
    assert_eq!(qp.driver.cqid, id, "the model reuses ids at once");
    drop(old);
    ADAPTER.raise(&[manasim::Event::completion(id)]);
    expect_interrupt(&mut channel, 7)
}

fn queues_serve_a_second_qp() -> Outcome {
    let mut port = free_port()?;
    let queues = port.receive_queues(2)?;
    for _ in 0..3 {
        port.qp.object.destroy()?;
        port.qp = port
            .context
            .create_raw_qp(RawQpRequest::raw(&port.pd, &port.cq, FREE_PORT))?;
        let qp = port.steer(&queues)?;
        let ids = ADAPTER.sim.ids()?;
        assert!(ids.ethernet_sqs.contains(&port.qp.driver.sqid));
        assert!(
            qp.driver.entries[..2]
                .iter()
                .all(|entry| ids.ethernet_rqs.contains(&entry.wqid))
        );
    }
    Ok(())
}

fn two_live_queues_cannot_share_a_cq() -> Outcome {
    let port = free_port()?;
    let Port { context, pd, .. } = &port;
    let cq = context.create_cq()?;
    let wq = |cq| context.create_wq(WqRequest::new(pd, cq));
    let (one, other, on_the_send_cq) = (wq(&cq)?, wq(&cq)?, wq(&port.cq)?);
    let before = ADAPTER.objects();
    for wqs in [&[&one, &other][..], &[&on_the_send_cq]] {
        let table = context.create_table(wqs.iter().copied())?;
        let result = context
            .create_rss_qp(RssQpRequest::rss(pd, &table, FREE_PORT))
            .err();
        assert!(matches!(result, Some(EINVAL | EBUSY)), "{result:?}");
    }
    let result = context
        .create_raw_qp(RawQpRequest::raw(pd, &port.cq, FREE_PORT))
        .err();
    assert!(matches!(result, Some(EINVAL | EBUSY)), "{result:?}");
    assert_eq!(ADAPTER.objects(), before);

    // A WQ that fills two entries may work or be refused. The model checks its region.
    let table = context.create_table([&one, &one])?;
    let result = context
        .create_rss_qp(RssQpRequest::rss(pd, &table, FREE_PORT))
        .err();
    assert!(matches!(result, None | Some(EINVAL | EBUSY)), "{result:?}");
    Ok(())
}

/// Fills the first receive queue of `qp` with buffers of 2 KiB from `pages`.
fn post_buffers(doorbells: &Pages, qp: &RssQp, queues: &ReceiveQueues, pages: &Pages, mr: &Mr) {
    let mut ring = WorkRing::new(
        doorbells,
        &queues.wqs[0].rings[0],
        qp.driver.entries[0].wqid,
    );
    for addr in (pages.address()..).step_by(2048).take(pages.size() / 2048) {
        ring.receive(ibv_sge {
            addr,
            length: 2048,
            lkey: mr.core.lkey,
        });
    }
}

fn receive_interrupts_come_on_every_vector() -> Outcome {
    connect_sender();
    let (port, socket) = (free_port()?, UdpSocket::bind((SENDER, 0))?);
    let (doorbells, mut channel) = (
        port.context.map(0, PAGE)?,
        File::from(port.context.create_channel()?),
    );
    let mut eqs = vec![];
    for vector in 0..2 {
        let pages = Pages::new(16 * PAGE);
        let mr = port
            .context
            .reg_mr(&port.pd, &pages, IBV_ACCESS_LOCAL_WRITE)?;
        let queues =
            port.receive_queues_with([notifying_cq(&channel, vector, vector.into())].into_iter())?;
        let (qp, commands) = ADAPTER.trace(|| port.steer(&queues));
        let qp = qp?;
        eqs.extend(values(&commands, "create_wq_obj", "eq_id"));
        post_buffers(&doorbells, &qp, &queues, &pages, &mr);
        CompletionRing::new(&doorbells, &queues.cqs[0], qp.driver.entries[0].cqid).arm();
        // The answer comes after the device has seen the doorbells.
        assert_eq!(ADAPTER.sim.ids()?.steering, [1, FREE_PORT]);

        let message = format!("a datagram for vector {vector}");
        socket.send_to(message.as_bytes(), (RECEIVER, 9))?;
        expect_interrupt(&mut channel, vector.into())?;
        let arrived = || String::from_utf8_lossy(&pages.read(0, pages.size())).contains(&message);
        wait_until("the datagram", arrived);
    }
    assert_ne!(eqs[0], eqs[1], "both vectors have the same EQ");
    Ok(())
}

/// Receives on the free port until a packet has come, and then calls `end`.
fn receive_then(end: impl FnOnce()) -> Outcome {
    let (port, pages) = (free_port()?, Pages::new(32 * PAGE));
    let mr = port
        .context
        .reg_mr(&port.pd, &pages, IBV_ACCESS_LOCAL_WRITE)?;
    let (queues, doorbells) = (port.receive_queues(1)?, port.context.map(0, PAGE)?);
    let qp = port.steer(&queues)?;
    post_buffers(&doorbells, &qp, &queues, &pages, &mr);
    CompletionRing::new(&doorbells, &queues.cqs[0], qp.driver.entries[0].cqid).wait();
    end();
    Ok(())
}

fn steering_is_off_before_its_queues_go() -> Outcome {
    connect_sender();
    let _traffic = Program::start(&format!("ping -q -i 0.002 {RECEIVER}"));
    let killed = || nix::sys::signal::raise(nix::sys::signal::SIGKILL).expect("raise");
    for (end, survives) in [(&(|| ()) as &dyn Fn(), true), (&killed, false)] {
        let receiver = || Fork::start(|| receive_then(end).unwrap()).wait(PATIENCE);
        let (survived, commands) = ADAPTER.trace(receiver);
        assert_eq!(survived, Some(survives));
        assert_eq!(values(&commands, "config_vport_rx", "rx_enable"), [1, 0]);
        let names = names(&commands);
        let off = names.iter().rposition(|name| *name == "config_vport_rx");
        let first_destroy = names.iter().position(|name| *name == "destroy_wq_obj");
        assert!(off < first_destroy, "{names:?}");
    }
    Ok(())
}
