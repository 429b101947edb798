// SPDX-License-Identifier: GPL-2.0

//! Data moves through the QPs that the driver set up, and errors come back as completions.

use crate::fixtures::{ADAPTER, Session, loopback_path};
use selftests::harness::{Outcome, Test};
use selftests::machine::{ADDRESS, ADDRESS_6, Adapter, PEER_ADDRESS, PEER_ADDRESS_6};
use selftests::uverbs::{CompletionRing, UcQpRequest, WorkRing};
use selftests::verbs::{ALL_ACCESS, Endpoint, Path, Work};
use selftests::{PAGE, PATIENCE, Pages, pattern, sys::*, test};
use std::time::Duration;

pub const TESTS: &[Test] = &[
    test!(every_operation_on_one_adapter_and_between_two).also_with_c(),
    test!(keys_are_checked_for_their_pd_and_access).also_with_c(),
    test!(a_receiver_that_is_not_ready).also_with_c(),
    test!(a_qp_carries_traffic_again_after_a_reset).also_with_c(),
    test!(completions_interrupt_on_every_vector).also_with_c(),
    test!(uc_qps_send_and_receive).also_with_c(),
];

fn exercise(one: &Endpoint, other: &Endpoint) -> Outcome {
    const LENGTH: usize = 3 * PAGE + 5;
    let works = [
        Work::Send(None),
        Work::Send(Some(0x1234_5678)),
        Work::Write(other.remote(), None),
        Work::Write(other.remote(), Some(0x9abc_def0)),
        Work::Read(other.remote()),
    ];
    for (index, work) in works.into_iter().enumerate() {
        let (source, target) = if matches!(work, Work::Read(_)) {
            (other, one)
        } else {
            (one, other)
        };
        let message = pattern(index as u32, LENGTH);
        source.buffer.write(0, &message);
        let receive = match work {
            Work::Send(immediate) => Some((IBV_WC_RECV, immediate)),
            Work::Write(_, Some(data)) => Some((IBV_WC_RECV_RDMA_WITH_IMM, Some(data))),
            _ => None,
        };
        if receive.is_some() {
            other
                .qp
                .post_recv(7, &[other.sge(0, 10), other.sge(10, LENGTH - 10)])?;
        }
        assert_eq!(
            one.complete(work, &[one.sge(0, 100), one.sge(100, LENGTH - 100)]),
            IBV_WC_SUCCESS
        );
        if let Some(expected) = receive {
            let got = other.cq.wait();
            assert_eq!(
                (got.status, got.wr_id, got.byte_len as usize),
                (IBV_WC_SUCCESS, 7, LENGTH)
            );
            assert_eq!((got.opcode, got.immediate()), expected);
        }
        assert!(
            target.buffer.read(0, LENGTH) == message,
            "operation {index} moved the wrong bytes"
        );
    }
    Ok(())
}

fn every_operation_on_one_adapter_and_between_two() -> Outcome {
    let routes = [
        (ADDRESS, ADAPTER, ADDRESS),
        (ADDRESS_6, ADAPTER, ADDRESS_6),
        (ADDRESS, Adapter::second(), PEER_ADDRESS),
        (ADDRESS_6, Adapter::second(), PEER_ADDRESS_6),
    ];
    for (address, far_adapter, far_address) in routes {
        let one = Endpoint::new(&ADAPTER, 1, address, 4 * PAGE)?;
        let other = Endpoint::new(&far_adapter, 1, far_address, 4 * PAGE)?;
        one.connect(&other)?;
        exercise(&one, &other)?;
        exercise(&other, &one)?;
    }
    Ok(())
}

fn keys_are_checked_for_their_pd_and_access() -> Outcome {
    let pages = Pages::new(PAGE);
    let start = pages.address();
    let (no_write, no_read) = (
        ALL_ACCESS & !IBV_ACCESS_REMOTE_WRITE,
        ALL_ACCESS & !IBV_ACCESS_REMOTE_READ,
    );
    for (access, own_pd, write) in [
        (no_write, true, true),
        (no_read, true, false),
        (ALL_ACCESS, false, true),
    ] {
        let (one, other) = Endpoint::pair(PAGE)?;
        one.buffer.write(0, &[1; 8]);
        let mr = if own_pd { &other.pd } else { &one.pd }.reg_mr(&pages, access)?;
        let work = if write {
            Work::Write(mr.remote(start), None)
        } else {
            Work::Read(mr.remote(start))
        };
        assert_eq!(
            one.complete(work, &[one.sge(0, 8)]),
            IBV_WC_REM_ACCESS_ERR,
            "access {access}"
        );
        assert_eq!(
            (pages.read(0, 8), one.buffer.read(0, 8)),
            (vec![0; 8], vec![1; 8])
        );
    }

    let (one, other) = Endpoint::pair(PAGE)?;
    let stale = one.pd.reg_mr(&pages, ALL_ACCESS)?.sge(start, 8);
    assert_eq!(
        one.complete(Work::Write(other.remote(), None), &[stale]),
        IBV_WC_LOC_PROT_ERR
    );
    Ok(())
}

fn a_receiver_that_is_not_ready() -> Outcome {
    let (one, other) = Endpoint::pair(PAGE)?;
    one.qp.post(1, Work::Send(None), &[one.sge(0, 8)])?;
    // The answer comes after the device has seen the doorbell.
    assert_eq!(ADAPTER.sim.qp(one.qp.qp_num)?.state, IBV_QPS_RTS);
    assert!(one.cq.poll().is_none());
    other.qp.post_recv(2, &[other.sge(0, 8)])?;
    assert_eq!(
        (one.cq.wait().status, other.cq.wait().status),
        (IBV_WC_SUCCESS, IBV_WC_SUCCESS)
    );

    let (one, other) = (Endpoint::local(PAGE)?, Endpoint::local(PAGE)?);
    one.qp.connect(&Path(ibv_qp_attr {
        rnr_retry: 0,
        ..one.path_to(&other).0
    }))?;
    other.qp.connect(&other.path_to(&one))?;
    assert_eq!(
        one.complete(Work::Send(None), &[one.sge(0, 8)]),
        IBV_WC_RNR_RETRY_EXC_ERR
    );
    Ok(())
}

fn a_qp_carries_traffic_again_after_a_reset() -> Outcome {
    let (one, other) = Endpoint::pair(PAGE)?;
    one.deliver(&other, b"first life");
    for endpoint in [&one, &other] {
        endpoint.qp.enter(IBV_QPS_ERR, &one.path_to(&other))?;
        endpoint.qp.enter(IBV_QPS_RESET, &one.path_to(&other))?;
    }
    one.connect(&other)?;
    one.deliver(&other, b"second life");
    Ok(())
}

fn completions_interrupt_on_every_vector() -> Outcome {
    let (sender, mut receiver) = (Endpoint::local(PAGE)?, Endpoint::local(PAGE)?);
    let channel = receiver.context.create_channel()?;
    assert!(receiver.context.num_comp_vectors > 1);
    for vector in 0..receiver.context.num_comp_vectors {
        receiver.cq = receiver.context.create_cq_on(64, vector, Some(&channel))?;
        receiver.qp = receiver.pd.create_qp(&receiver.cq)?;
        sender.qp.enter(IBV_QPS_RESET, &sender.path_to(&receiver))?;
        sender.connect(&receiver)?;
        for _ in 0..3 {
            receiver.cq.arm()?;
            assert_eq!(channel.next_event(Duration::ZERO), None);
            sender.deliver(&receiver, b"wake up");
            assert_eq!(
                channel.next_event(PATIENCE),
                Some(receiver.cq.as_ptr()),
                "vector {vector}"
            );
        }
    }
    Ok(())
}

fn uc_qps_send_and_receive() -> Outcome {
    const SEND: u32 = 2;
    const SIGNALLED: u32 = 1 << 6;
    const LENGTH: usize = 2500;
    let Session { context, pd, cq } = &Session::rdma()?;
    let (receive_cq, doorbells) = (context.create_cq()?, context.map(0, PAGE)?);
    let sender = context.create_uc_qp(UcQpRequest::uc(pd, cq))?;
    let receiver = context.create_uc_qp(UcQpRequest::uc(pd, &receive_cq))?;
    sender.connect(IBV_QPT_UC, &loopback_path(receiver.number())?)?;
    receiver.connect(IBV_QPT_UC, &loopback_path(sender.number())?)?;
    assert_eq!(receiver.driver.queue_id[1], receiver.number());

    let (pages, message) = (Pages::new(2 * PAGE), pattern(4, LENGTH));
    let mr = context.reg_mr(pd, &pages, ALL_ACCESS)?;
    let sge = |offset| ibv_sge {
        addr: pages.address() + offset,
        length: LENGTH as u32,
        lkey: mr.core.lkey,
    };
    pages.write(0, &message);
    WorkRing::new(&doorbells, &receiver.rings[1], receiver.number()).receive(sge(PAGE as u64));
    let first_word = SEND | SIGNALLED | (Path::first_psn(sender.number()) << 8);
    let mut send_queue = WorkRing::new(&doorbells, &sender.rings[0], sender.driver.queue_id[0]);
    send_queue.send([first_word, 1, 0, 0, 0, 0], 1024, sge(0));

    let cqe = CompletionRing::new(&doorbells, &receive_cq, receive_cq.driver.cqid).wait();
    let (length, queue) = (cqe[1] as usize, cqe[15] & 0xff_ffff);
    assert_eq!((length, queue), (LENGTH, receiver.number()));
    assert!(pages.read(PAGE, LENGTH) == message);
    Ok(())
}
