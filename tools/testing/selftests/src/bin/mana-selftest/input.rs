// SPDX-License-Identifier: GPL-2.0

//! Requests that are out of bounds. Each gets its errno before the device hears of it.

use crate::fixtures::{ADAPTER, FREE_PORT, Session, free_port, values};
use selftests::harness::{Outcome, Test};
use selftests::uverbs::*;
use selftests::{Errno, Errno::*, PAGE, Pages, sys::*, system_page, test, verbs};

pub const TESTS: &[Test] = &[
    test!(queues_at_each_limit_are_made),
    test!(sge_counts_past_a_limit_are_refused),
    test!(cq_sizes_and_vectors_past_a_limit_are_refused),
    test!(ring_sizes_that_cannot_be_are_refused),
    test!(rings_outside_writable_memory_are_refused),
    test!(bad_memory_registrations_are_refused),
    test!(bad_driver_data_is_refused),
    test!(only_the_doorbell_page_can_be_mapped),
    test!(ports_that_do_not_exist_are_refused),
    test!(bad_hash_settings_are_refused),
    test!(a_hash_key_may_be_short_or_left_out),
    test!(attributes_must_fit_the_qp_type),
    test!(each_device_refuses_the_others_verbs),
];

/// Values that a limit check must refuse, whatever arithmetic follows it.
fn past(limit: i32) -> [u32; 5] {
    [
        limit as u32 + 1,
        (1 << 31) - 1,
        1 << 31,
        (1 << 31) + 1,
        u32::MAX,
    ]
}

/// Checks that a QP request, once `spoil` has changed it, gets `errno`.
#[track_caller]
fn refuses_qp<Driver: Plain>(
    what: impl std::fmt::Debug,
    errno: Errno,
    context: &Context,
    mut request: QpRequest<Driver>,
    spoil: impl FnOnce(&mut QpRequest<Driver>),
) {
    spoil(&mut request);
    let what = (std::any::type_name::<Driver>(), what);
    ADAPTER.refuses(what, errno, || {
        context.create_qp::<mana_ib_create_qp_rss_resp>(request)
    });
}

fn queues_at_each_limit_are_made() -> Outcome {
    let context = verbs::Context::open(&ADAPTER.rdma_device())?;
    let most = context.query_device()?.orig_attr;
    let (depth, sges) = (most.max_qp_wr as u32, most.max_sge as u32);
    let (pd, cq) = (context.alloc_pd()?, context.create_cq(most.max_cqe)?);
    for (max_send_wr, max_recv_wr, sges) in [(depth, depth, sges), (1, 1, 0)] {
        let (max_send_sge, max_recv_sge) = (sges, sges);
        let cap = ibv_qp_cap {
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            max_inline_data: 0,
        };
        let qp = pd.create_qp_with(&cq, &cq, cap)?;
        assert_eq!(ADAPTER.sim.qp(qp.qp_num)?.state, IBV_QPS_RESET);
    }
    let port = free_port()?;
    assert_eq!(
        port.steer(&port.receive_queues(64)?)?.driver.num_entries,
        64
    );
    Ok(())
}

fn sge_counts_past_a_limit_are_refused() -> Outcome {
    type Field = fn(&mut ib_uverbs_ex_create_qp) -> &mut u32;
    let settings = ADAPTER.sim.settings()?;
    let fields: [(&str, i32, Field); 2] = [
        ("max_send_sge", settings["max_send_sge"] as i32, |core| {
            &mut core.max_send_sge
        }),
        ("max_recv_sge", settings["max_recv_sge"] as i32, |core| {
            &mut core.max_recv_sge
        }),
    ];
    let Session { context, pd, cq } = &Session::rdma()?;
    for (name, limit, field) in fields {
        for value in past(limit) {
            let what = (name, value);
            refuses_qp(what, EINVAL, context, RcQpRequest::rc(pd, cq), |it| {
                *field(&mut it.core) = value
            });
            refuses_qp(what, EINVAL, context, UcQpRequest::uc(pd, cq), |it| {
                *field(&mut it.core) = value
            });
        }
    }

    let Session { context, pd, cq } = &Session::ethernet()?;
    let raw = || RawQpRequest::raw(pd, cq, FREE_PORT);
    for (send, receive) in past(30).into_iter().zip(past(15)) {
        refuses_qp(("SGEs", send), EINVAL, context, raw(), |it| {
            it.core.max_send_sge = send
        });
        let mut request = WqRequest::new(pd, cq);
        request.core.max_sge = receive;
        ADAPTER.refuses(("WQ", receive), EINVAL, || context.create_wq(request));
    }
    Ok(())
}

fn cq_sizes_and_vectors_past_a_limit_are_refused() -> Outcome {
    for device in [ADAPTER.rdma_device(), ADAPTER.ethernet_device()] {
        let context = Context::open_file(&device)?;
        let (vectors, _) = context.get_context()?;
        // 2^26 entries of 64 bytes overflow 32 bits.
        let sizes = past(1 << 24)
            .into_iter()
            .chain([0, 1 << 26, (1 << 26) + 64]);
        for (cqe, comp_vector) in sizes.map(|size| (size, 0)).chain([(64, vectors)]) {
            let mut request = CqRequest::new(64);
            (request.core.cqe, request.core.comp_vector) = (cqe, comp_vector);
            ADAPTER.refuses((&device, cqe, comp_vector), EINVAL, || {
                context.create_cq_with(request)
            });
        }
    }
    Ok(())
}

fn ring_sizes_that_cannot_be_are_refused() -> Outcome {
    let (rdma, ethernet) = (Session::rdma()?, Session::ethernet()?);
    for size in [0, (1 << 31) - 1, 1 << 31, u32::MAX - 4095, u32::MAX] {
        let Session { context, pd, cq } = &rdma;
        for queue in 0..4 {
            let request = RcQpRequest::rc(pd, cq);
            refuses_qp((queue, size), EINVAL, context, request, |it| {
                it.driver.queue_size[queue] = size
            });
        }
        for queue in 0..2 {
            let request = UcQpRequest::uc(pd, cq);
            refuses_qp((queue, size), EINVAL, context, request, |it| {
                it.driver.queue_size[queue] = size
            });
        }
        let Session { context, pd, cq } = &ethernet;
        let request = RawQpRequest::raw(pd, cq, FREE_PORT);
        refuses_qp(size, EINVAL, context, request, |it| {
            it.driver.sq_buf_size = size
        });
        let mut request = WqRequest::new(pd, cq);
        request.driver.wq_buf_size = size;
        ADAPTER.refuses(("WQ", size), EINVAL, || context.create_wq(request));
    }
    Ok(())
}

fn rings_outside_writable_memory_are_refused() -> Outcome {
    let Session { context, pd, cq } = &Session::rdma()?;
    let (read_only, writable) = (Pages::new(2 * PAGE), Pages::new(4 * PAGE));
    read_only.protect_from(0);
    let before = ADAPTER.objects();
    let cases = [
        (0, EFAULT),
        (read_only.address(), EFAULT),
        (writable.address() + 64, EINVAL),
    ];
    for (address, errno) in cases {
        let mut request = CqRequest::new(64);
        request.driver.buf_addr = address;
        ADAPTER.refuses(("CQ", address), errno, || context.create_cq_with(request));
        for queue in 0..4 {
            let mut request = RcQpRequest::rc(pd, cq);
            request.driver.queue_buf[queue] = address;
            assert_eq!(
                context.create_rc_qp(request).err(),
                Some(errno),
                "queue {queue} at {address:#x}"
            );
            assert_eq!(ADAPTER.objects(), before);
        }
    }
    Ok(())
}

fn bad_memory_registrations_are_refused() -> Outcome {
    let Session { context, pd, .. } = &Session::rdma()?;
    let pages = Pages::new(2 * system_page());
    pages.protect_from(system_page());
    let (start, page) = (pages.address(), system_page() as u64);
    let cases = [
        ("empty", EINVAL, start, 0, start, 0),
        ("unmapped", EFAULT, 0, page, 0, 0),
        (
            "read-only",
            EFAULT,
            start,
            2 * page,
            start,
            IBV_ACCESS_LOCAL_WRITE,
        ),
        ("past the end of memory", EINVAL, start, u64::MAX, start, 0),
        (
            "an IOVA with another offset",
            EINVAL,
            start,
            page,
            start + 1,
            0,
        ),
        (
            "remote write alone",
            EINVAL,
            start,
            page,
            start,
            IBV_ACCESS_REMOTE_WRITE,
        ),
        (
            "on demand",
            EOPNOTSUPP,
            start,
            page,
            start,
            IBV_ACCESS_ON_DEMAND,
        ),
    ];
    for (what, errno, start, length, iova, access) in cases {
        ADAPTER.refuses(what, errno, || {
            context.reg_mr_at(pd, start, length, iova, access)
        });
    }
    ADAPTER.refuses("a window of type 3", EINVAL, || context.alloc_mw(pd, 3));
    Ok(())
}

fn bad_driver_data_is_refused() -> Outcome {
    let Session { context, pd, cq } = &Session::rdma()?;
    type Verb<'a> = &'a dyn Fn() -> nix::Result<()>;
    let verbs: [(&str, Verb); 3] = [
        ("CQ", &|| context.create_cq().map(drop)),
        ("RC", &|| {
            context.create_rc_qp(RcQpRequest::rc(pd, cq)).map(drop)
        }),
        ("UC", &|| {
            context.create_uc_qp(UcQpRequest::uc(pd, cq)).map(drop)
        }),
    ];
    for (name, verb) in verbs {
        for (length, fill, errno) in [(0, 0, EINVAL), (256, 1, EOPNOTSUPP)] {
            context.damage_next(Damage::RequestLength { length, fill });
            ADAPTER.refuses((name, length), errno, verb);
        }
        // A newer library may send more, as long as it is all zeroes.
        context.damage_next(Damage::RequestLength {
            length: 256,
            fill: 0,
        });
        assert_eq!(verb(), Ok(()), "{name}");
    }
    ADAPTER.refuses("unknown PD flags", EOPNOTSUPP, || context.alloc_pd_with(2));
    let mut request = CqRequest::new(64);
    request.driver.comp_mask = 2;
    ADAPTER.refuses("unknown CQ flags", EOPNOTSUPP, || {
        context.create_cq_with(request)
    });
    refuses_qp(
        "unknown flags",
        EOPNOTSUPP,
        context,
        UcQpRequest::uc(pd, cq),
        |it| it.driver.comp_mask = 1,
    );
    Ok(())
}

fn only_the_doorbell_page_can_be_mapped() -> Outcome {
    let (one, other, page) = (Session::rdma()?, Session::rdma()?, system_page());
    one.context.map(0, PAGE)?;
    for (offset, size) in [(page as i64, page), (1 << 40, page), (0, 2 * page)] {
        assert_eq!(
            one.context.map(offset, size).err(),
            Some(EINVAL),
            "{size} bytes at {offset}"
        );
    }
    let per_mapping = (page / PAGE) as u32;
    assert_ne!(
        one.doorbell()? / per_mapping,
        other.doorbell()? / per_mapping,
        "one mapping reaches both doorbell pages"
    );
    Ok(())
}

fn ports_that_do_not_exist_are_refused() -> Outcome {
    let (port, Session { context, pd, cq }) = (free_port()?, &Session::ethernet()?);
    let queues = port.receive_queues(1)?;
    for number in [
        0,
        ADAPTER.netdevs().len() as u32 + 1,
        0x100 + FREE_PORT,
        u32::MAX,
    ] {
        refuses_qp(
            number,
            EINVAL,
            context,
            RawQpRequest::raw(pd, cq, number),
            |_| {},
        );
        refuses_qp(
            number,
            EINVAL,
            &port.context,
            port.rss_request(&queues),
            |it| it.driver.port = number,
        );
    }
    Ok(())
}

fn bad_hash_settings_are_refused() -> Outcome {
    let port = free_port()?;
    let queues = port.receive_queues(1)?;
    let request = || port.rss_request(&queues);
    for length in [41, u32::MAX] {
        refuses_qp(length, EINVAL, &port.context, request(), |it| {
            it.driver.rx_hash_key_len = length
        });
    }
    for function in [0, 2, 3] {
        refuses_qp(function, EINVAL, &port.context, request(), |it| {
            it.driver.rx_hash_function = function
        });
    }
    let too_many = [&queues.wqs[0]; 128];
    ADAPTER.refuses("128 entries", EINVAL, || {
        port.context.create_table(too_many)
    });
    Ok(())
}

fn a_hash_key_may_be_short_or_left_out() -> Outcome {
    let port = free_port()?;
    let queues = port.receive_queues(1)?;
    let sent_for = |length| {
        let mut request = port.rss_request(&queues);
        request.driver.rx_hash_key_len = length;
        let (qp, commands) = ADAPTER.trace(|| port.context.create_rss_qp(request));
        qp.map(|_| values(&commands, "config_vport_rx", "hash_key"))
    };
    let mut padded = HASH_KEY.map(u64::from);
    padded[16..].fill(0);
    assert_eq!(sent_for(16)?, padded);
    let chosen = sent_for(0)?;
    assert!(
        chosen[..16] != padded[..16] && chosen != [0; 40],
        "{chosen:?}"
    );
    Ok(())
}

fn attributes_must_fit_the_qp_type() -> Outcome {
    let Session { context, pd, cq } = &Session::rdma()?;
    let rc = || RcQpRequest::rc(pd, cq);
    let scatter_fcs = IBV_QP_CREATE_SCATTER_FCS;
    refuses_qp("a raw QP's flag", EOPNOTSUPP, context, rc(), |it| {
        it.core.create_flags = scatter_fcs
    });
    for kind in [IBV_QPT_UD, IBV_QPT_XRC_SEND, IBV_QPT_DRIVER] {
        refuses_qp(kind, EOPNOTSUPP, context, rc(), |it| {
            it.core.qp_type = kind as u8
        });
    }
    // Only the Ethernet device has indirection tables.
    let port = free_port()?;
    let queues = port.receive_queues(1)?;
    let mut request = port.rss_request(&queues);
    request.core.qp_type = IBV_QPT_RC as u8;
    let (result, commands) = ADAPTER.trace(|| port.context.create_rss_qp(request).err());
    assert!(
        matches!(result, Some(EINVAL | EOPNOTSUPP)) && commands.is_empty(),
        "{result:?}"
    );
    Ok(())
}

fn each_device_refuses_the_others_verbs() -> Outcome {
    let Session { context, pd, cq } = &Session::ethernet()?;
    refuses_qp(
        "on manae",
        EOPNOTSUPP,
        context,
        RcQpRequest::rc(pd, cq),
        |_| {},
    );
    refuses_qp(
        "on manae",
        EOPNOTSUPP,
        context,
        UcQpRequest::uc(pd, cq),
        |_| {},
    );
    ADAPTER.refuses("a window on manae", EOPNOTSUPP, || {
        context.alloc_mw(pd, IBV_MW_TYPE_1 as u8)
    });
    // The core has its own errno for a method that a device lacks. libibverbs makes it EOPNOTSUPP.
    let library = verbs::Context::open(&ADAPTER.ethernet_device())?;
    ADAPTER.refuses("device memory on manae", EOPNOTSUPP, || {
        library.alloc_dm(PAGE)
    });

    let Session { context, pd, cq } = &Session::rdma()?;
    refuses_qp(
        "on mana",
        EOPNOTSUPP,
        context,
        RawQpRequest::raw(pd, cq, FREE_PORT),
        |_| {},
    );
    ADAPTER.refuses("a WQ on mana", EOPNOTSUPP, || {
        context.create_wq(WqRequest::new(pd, cq))
    });
    Ok(())
}
