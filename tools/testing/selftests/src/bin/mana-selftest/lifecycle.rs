// SPDX-License-Identifier: GPL-2.0

//! Probe and removal.

use crate::fixtures::{ADAPTER, Session, free_port, names, values};
use selftests::harness::{Outcome, Test};
use selftests::machine::{self, Adapter, Driver, Function, PEER_ADDRESS};
use selftests::process::{Fork, Program, run};
use selftests::verbs::{Context, Endpoint, Event};
use selftests::{Errno, PAGE, PATIENCE, pattern, sys::*, test, wait_until};

pub const TESTS: &[Test] = &[
    test!(binds_both_devices_under_the_usual_names),
    test!(probe_makes_one_eq_and_gives_it_to_the_adapter),
    test!(a_completion_eq_is_made_on_first_use_of_its_vector),
    test!(twenty_loads_leave_the_ledger_as_it_began).within_minutes(10),
    test!(removal_destroys_what_processes_hold),
    test!(removal_ends_while_gsi_sends_never_complete),
    test!(a_killed_process_leaves_nothing),
    test!(suspend_and_resume_bring_the_device_back),
];

fn binds_both_devices_under_the_usual_names() -> Outcome {
    let aliases = run(&format!("modinfo -F alias {}", Driver::current().module()));
    for alias in ["auxiliary:mana.rdma", "auxiliary:mana.eth"] {
        assert!(
            aliases.lines().any(|line| line == alias),
            "{alias} is not among\n{aliases}"
        );
    }
    for (index, adapter) in Adapter::all().iter().enumerate() {
        let children = machine::list(adapter.sysfs().join("infiniband"));
        assert_eq!(
            children,
            [format!("mana_{index}"), format!("manae_{index}")]
        );
        for node in machine::list(adapter.sysfs().join("infiniband_verbs")) {
            assert_eq!(
                machine::read(format!("/sys/class/infiniband_verbs/{node}/abi_version")),
                "1"
            );
        }
    }
    Ok(())
}

fn probe_makes_one_eq_and_gives_it_to_the_adapter() -> Outcome {
    ADAPTER.unbind(Function::Rdma);
    let (bound, probe) = ADAPTER.trace(|| ADAPTER.bind(Function::Rdma));
    bound?;
    let queries = names(&probe)
        .into_iter()
        .filter(|name| *name == "get_adapter_cap");
    assert_eq!(queries.count(), 1);
    let adapter = names(&probe)
        .iter()
        .position(|name| *name == "create_adapter");
    let before = &probe[..adapter.expect("probe makes the adapter")];
    assert_eq!(values(before, "create_queue", "vector"), [0]);
    let fatal_eq = values(before, "create_queue", "eq_id");
    assert_eq!(values(&probe, "create_adapter", "eq_id"), fatal_eq);

    let context = Context::open(&ADAPTER.rdma_device())?;
    let (attributes, commands) = ADAPTER.trace(|| context.query_device());
    attributes?;
    assert_eq!(commands, [], "query_device reads the cached capabilities");
    Ok(())
}

fn a_completion_eq_is_made_on_first_use_of_its_vector() -> Outcome {
    Driver::current().load();
    let context = Context::open(&ADAPTER.rdma_device())?;
    let (before, vector) = (ADAPTER.ledger()["eq"], context.num_comp_vectors - 1);
    let (cqs, commands) =
        ADAPTER.trace(|| [(); 2].map(|()| context.create_cq_on(64, vector, None)));
    assert!(cqs.iter().all(Result::is_ok));
    assert_eq!(ADAPTER.ledger()["eq"], before + 1);
    let eq = values(&commands, "create_queue", "eq_id")[0];
    assert_eq!(values(&commands, "create_cq", "eq_id"), [eq, eq]);
    Ok(())
}

fn twenty_loads_leave_the_ledger_as_it_began() -> Outcome {
    let driver = Driver::current();
    let state = || (ADAPTER.ledger(), ADAPTER.stats().dma_bytes);
    Driver::unload();
    let before = state();
    for cycle in 0..20 {
        driver.load();
        Session::rdma()?.rc_qp(0)?;
        Driver::unload();
        assert_eq!(state(), before, "after cycle {cycle}");
    }
    Ok(())
}

fn removal_destroys_what_processes_hold() -> Outcome {
    let driver = Driver::current();
    Driver::unload();
    let before = ADAPTER.ledger();
    driver.load();

    let (one, other) = Endpoint::pair(PAGE)?;
    one.deliver(&other, b"before removal");
    let dm = one.context.alloc_dm(PAGE)?;
    let _memory = (
        one.pd.reg_dm_mr(&dm, 0..PAGE, 0)?,
        one.pd.alloc_mw(IBV_MW_TYPE_2)?,
    );
    let port = free_port()?;
    let queues = port.receive_queues(2)?;
    let _steering = port.steer(&queues)?;

    Driver::unload();
    assert_eq!(ADAPTER.ledger(), before);
    assert_eq!(
        ADAPTER.sim.ids()?.steering,
        [1],
        "only the netdev's port still receives"
    );
    assert_eq!(one.context.wait_event(), Event::DeviceFatal);
    assert_eq!(
        port.context.next_event(PATIENCE).map(|it| it.kind),
        Some(IBV_EVENT_DEVICE_FATAL)
    );
    assert_eq!(one.context.alloc_pd().err(), Some(Errno::EIO));

    let doorbells = ADAPTER.stats().doorbells["receive"];
    one.qp.post_recv(0, &[one.sge(0, 1)])?;
    assert_eq!(
        ADAPTER.stats().doorbells["receive"],
        doorbells,
        "the doorbell is still mapped"
    );
    Ok(())
}

fn removal_ends_while_gsi_sends_never_complete() -> Outcome {
    let sends = || ADAPTER.stats().doorbells.get("send").copied();
    let before = sends();
    ADAPTER.sim.hold(true)?;
    let _client = Program::start(&format!("rping -c -a {PEER_ADDRESS} -C 1"));
    wait_until("the connection request", || sends() != before);

    ADAPTER.unbind(Function::Rdma);
    assert_eq!(ADAPTER.ledger().get("qp"), None);
    Ok(())
}

fn a_killed_process_leaves_nothing() -> Outcome {
    let before = ADAPTER.objects();
    let victim = Fork::start(|| {
        let (one, other) = Endpoint::pair(16 * PAGE).unwrap();
        loop {
            one.deliver(&other, &pattern(1, 16 * PAGE));
        }
    });
    let receives = || {
        ADAPTER
            .stats()
            .doorbells
            .get("receive")
            .copied()
            .unwrap_or(0)
    };
    let start = receives();
    wait_until("traffic", || receives() > start + 5);
    assert_ne!(ADAPTER.objects(), before);
    victim.kill();
    assert_eq!(ADAPTER.objects(), before);
    Ok(())
}

fn suspend_and_resume_bring_the_device_back() -> Outcome {
    let (old, _peer) = Endpoint::pair(PAGE)?;
    ADAPTER.suspend();
    assert_eq!(old.context.wait_event(), Event::DeviceFatal);
    wait_until("the adapter to go", || {
        !ADAPTER.ledger().contains_key("adapter")
    });
    ADAPTER.resume();
    let (one, other) = Endpoint::pair(PAGE)?;
    one.deliver(&other, b"after resume");
    Ok(())
}
