// SPDX-License-Identifier: GPL-2.0

//! Devices that the public sources allow, where they differ from the model's defaults.

use crate::fixtures::{ADAPTER, Session, free_port, reload_with, rss_qp};
use crate::{programs::rping, storage::Nvme};
use manasim::Event;
use selftests::harness::{Kernels, Outcome, Test};
use selftests::kverbs::{Domain, Shape};
use selftests::machine::{Adapter, Driver, KernelLog};
use selftests::uverbs::{RcQpRequest, RssQp};
use selftests::{Errno, PAGE, sys::*, test, verbs::Endpoint};

pub const TESTS: &[Test] = &[
    test!(queues_may_pass_max_cqe_and_max_qp_wr).also_with_c(),
    test!(the_device_judges_the_size_of_a_cq),
    test!(a_small_device_has_a_connection_manager)
        .on(Kernels::Stock)
        .also_with_c(),
    test!(the_pool_gives_a_cq_above_max_cqe).on(Kernels::Stock),
    test!(the_pool_fails_at_once_if_the_device_has_no_such_cq).on(Kernels::Stock),
    test!(no_inline_data_is_granted),
    test!(ethernet_and_roce_queues_may_have_one_id),
    test!(the_gsi_qp_keeps_its_qkey_whatever_the_mask).also_with_c(),
];

fn queues_may_pass_max_cqe_and_max_qp_wr() -> Outcome {
    let (mut one, other) = (Endpoint::local(PAGE)?, Endpoint::local(PAGE)?);
    let reported = one.context.query_device()?.orig_attr;
    let depth = 4 * reported.max_qp_wr as u32;
    let cap = ibv_qp_cap {
        max_send_wr: depth,
        max_recv_wr: depth,
        max_send_sge: 1,
        max_recv_sge: 1,
        max_inline_data: 0,
    };
    one.cq = one.context.create_cq(16 * reported.max_cqe)?;
    one.qp = one.pd.create_qp_with(&one.cq, &one.cq, cap)?;
    one.connect(&other)?;
    one.deliver(&other, b"from a deep queue");
    other.deliver(&one, b"to a deep queue");

    let domain = Domain::first()?;
    let shape = Shape::ud(domain.route_to(&domain));
    domain.create_qp(Shape { depth, ..shape })?;
    Ok(())
}

fn the_device_judges_the_size_of_a_cq() -> Outcome {
    reload_with(&[("max_cq_entries", 4096)])?;
    let (context, mut log) = (Endpoint::local(PAGE)?.context, KernelLog::from_now());
    context.create_cq(4096)?;
    assert_eq!(context.create_cq(4097).err(), Some(Errno::EPROTO));
    assert_eq!(log.lines_with("refuses a CQ of 8192 entries").len(), 1);
    Ok(())
}

fn a_small_device_has_a_connection_manager() -> Outcome {
    for (bytes, sges) in [(128 << 10, 30), (8 << 10, 30), (1 << 20, 2)] {
        reload_with(&[("max_sq_bytes", bytes), ("max_send_sge", sges)])?;
        rping()?;
    }
    Ok(())
}

/// The device then has a `max_cqe` of 512, and an I/O queue of the NVMe host needs 513 entries.
const SHORT_RINGS: (&str, u64) = ("max_sq_bytes", 256 << 10);

/// The core adds a CQ to each vector in each round, and the few others are for GSI and admin.
fn assert_few_cqs() -> Outcome {
    let vectors = std::thread::available_parallelism()?.get() as u64;
    for adapter in Adapter::all() {
        let cqs = adapter.ledger()["cq"];
        assert!(cqs <= 16 * vectors, "{cqs} CQs");
    }
    Ok(())
}

fn the_pool_gives_a_cq_above_max_cqe() -> Outcome {
    reload_with(&[SHORT_RINGS, ("max_cq", 200)])?;
    let nvme = Nvme::connect();
    let fio = nvme.fio("--name=job --iodepth=128 --bs=4k --size=2m");
    assert!(fio.finish().contains("err= 0"));
    assert_few_cqs()
}

fn the_pool_fails_at_once_if_the_device_has_no_such_cq() -> Outcome {
    reload_with(&[SHORT_RINGS, ("max_cq", 200)])?;
    ADAPTER.sim.set("max_cq_entries", 512)?;
    let mut log = KernelLog::from_now();
    let made = || ADAPTER.stats().commands["create_cq"];
    let before = made();
    assert!(Nvme::try_connect().is_err());
    assert!(!log.lines_with("refuses a CQ of 1024 entries").is_empty());
    assert!(made() - before < 30, "{} commands", made() - before);
    Ok(())
}

/// libmana has no way to send any, and takes the grant from the kernel.
fn no_inline_data_is_granted() -> Outcome {
    reload_with(&[("max_inline_data", 64)])?;
    let Session { context, pd, cq } = &Session::rdma()?;
    let mut request = RcQpRequest::rc(pd, cq);
    request.core.max_inline_data = 32;
    let qp = context.create_rc_qp(request)?;
    assert_eq!(qp.core.base.max_inline_data, 0);
    assert_eq!(qp.query()?.max_inline_data, 0);
    Ok(())
}

fn ethernet_and_roce_queues_may_have_one_id() -> Outcome {
    ADAPTER.sim.set("shared_queue_ids", 0)?;
    let (port, session) = (free_port()?, Session::rdma()?);
    let queues = port.receive_queues(8)?;
    let rss = rss_qp(&port, &queues, 2)?;
    let clashes = |rss: &RssQp, id| rss.driver.entries[..8].iter().any(|it| it.wqid == id);
    // The device hands out the ids that earlier tests have freed first.
    let mut others = vec![];
    let roce = loop {
        match session.rc_qp(1)? {
            qp if clashes(&rss, qp.number()) => break qp,
            qp => others.push(qp),
        }
    };
    let id = roce.number();
    let heard = || {
        ADAPTER.raise(&[Event::qp_fatal(id)]);
        [&session.context, &port.context].map(|it| it.failed_qps())
    };
    assert_eq!(heard(), [vec![1], vec![]]);

    drop(rss);
    let rss = rss_qp(&port, &queues, 2)?;
    assert!(clashes(&rss, id));
    assert_eq!(heard(), [vec![1], vec![]]);
    drop(roce);
    assert_eq!(heard(), [vec![], vec![2]]);
    Ok(())
}

fn the_gsi_qp_keeps_its_qkey_whatever_the_mask() -> Outcome {
    // Two adapters that had both lost the key would still agree.
    ADAPTER.sim.set("reads_unmasked_qkey", 1)?;
    Driver::current().load();
    rping()
}
