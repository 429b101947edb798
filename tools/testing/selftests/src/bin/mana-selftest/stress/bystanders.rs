// SPDX-License-Identifier: GPL-2.0

//! Each command goes wrong in each way for one process, while others use the adapter.

use super::is_full;
use crate::faults::time_outs::{end_the_periodic_query, hit};
use crate::fixtures::{
    ADAPTER, FREE_PORT, Session, assert_every_command, await_reset, ip, loopback_path,
    reset_function,
};
use manasim::Fault;
use nix::Result;
use selftests::harness::{NOTE, Outcome, Test};
use selftests::kverbs::{Domain, Shape};
use selftests::machine::{Function, KernelLog, pinned_pages};
use selftests::process::Fork;
use selftests::uverbs::{Context, Port, UcQpRequest};
use selftests::verbs::{Endpoint, Event};
use selftests::{Errno, PAGE, Pages, pattern, sys::*, system_page, test, wait_until};
use std::collections::{BTreeSet, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::{thread, time::Duration};

pub const TESTS: &[Test] = &[
    test!(they_lose_nothing_whichever_command_goes_wrong),
    test!(they_work_again_after_the_periodic_query_goes_wrong),
];

const FAULTS: [Fault; 4] = [Fault::Lost, Fault::Late, Fault::Doubled, Fault::Refuse];

type Action = fn() -> Result<()>;

/// What the victim does, and the commands that it sends for that.
type Script = (Action, &'static [&'static str]);

const VERBS: &[Script] = &[
    (
        memory,
        &[
            "allocate_resource_range",
            "destroy_resource_range",
            "create_pd",
            "destroy_pd",
            "create_dma_region",
            "dma_region_add_pages",
            "create_mr",
            "destroy_mr",
            "alloc_dm",
            "destroy_dm",
        ],
    ),
    (
        queues,
        &[
            "create_cq",
            "destroy_cq",
            "create_rc_qp",
            "create_uc_qp",
            "set_qp_state",
            "destroy_rnic_qp",
        ],
    ),
    (kernel_qp, &["create_ud_qp", "destroy_ud_qp"]),
    (a_region_too_many, &["destroy_dma_region"]),
    (counters, &["query_vf_counters", "query_device_counters"]),
    (address, &["config_ip_addr"]),
    (
        port,
        &[
            "query_max_resources",
            "config_vport_tx",
            "create_queue",
            "generate_test_eqe",
            "create_wq_obj",
            "config_vport_rx",
            "destroy_wq_obj",
            "disable_queue",
        ],
    ),
];

/// Its bystanders are on the Ethernet device.
const BINDING: Script = (
    // A probe that has failed leaves nothing to remove.
    || bind_again(Function::Rdma).and(bind_again(Function::Rdma)),
    &[
        "get_adapter_cap",
        "create_adapter",
        "config_mac_addr",
        "destroy_adapter",
    ],
);

fn memory() -> Result<()> {
    let (context, pages) = (
        Context::open(&ADAPTER.rdma_device())?,
        Pages::scattered(520 * system_page()),
    );
    context.alloc_dm(64, 0)?;
    let pd = context.alloc_pd()?;
    let mut mr = context.reg_mr(&pd, &pages, 0)?;
    // A region tells of a failed destroy, and is then still there.
    mr.object.destroy().or_else(|_| mr.object.destroy())
}

fn queues() -> Result<()> {
    let session = Session::rdma()?;
    session
        .context
        .create_uc_qp(UcQpRequest::uc(&session.pd, &session.cq))?;
    let qp = session.rc_qp(0)?;
    qp.connect(IBV_QPT_RC, &loopback_path(qp.number())?)
}

fn kernel_qp() -> Result<()> {
    let domain = Domain::first()?;
    domain
        .create_qp(Shape::ud(domain.route_to(&domain)))
        .map(drop)
}

/// The device refuses a queue of this size, which leaves its regions.
fn a_region_too_many() -> Result<()> {
    let Session { context, pd, cq } = &Session::rdma()?;
    let mut request = UcQpRequest::uc(pd, cq);
    request.driver.queue_size[1] -= 32;
    assert_eq!(context.create_uc_qp(request).err(), Some(Errno::EPROTO));
    Ok(())
}

fn counters() -> Result<()> {
    let device = ADAPTER
        .sysfs()
        .join("infiniband")
        .join(ADAPTER.rdma_device());
    for counter in ["hw_counters/sent_cnps", "ports/1/hw_counters/tx_bytes"] {
        std::fs::read(device.join(counter)).map_err(|_| Errno::EIO)?;
    }
    Ok(())
}

fn address() -> Result<()> {
    for change in ["add", "delete"] {
        ip(&format!(
            "address {change} 198.51.100.1/32 dev {}",
            ADAPTER.netdev(1)
        ));
    }
    Ok(())
}

fn bind_again(function: Function) -> Result<()> {
    if ADAPTER.device(function).is_some() {
        ADAPTER.unbind(function);
    }
    ADAPTER.bind(function)
}

fn port() -> Result<()> {
    bind_again(Function::Ethernet)?;
    let port = Port::open(&ADAPTER.ethernet_device(), FREE_PORT)?;
    port.steer(&port.receive_queues(1)?).map(drop)
}

/// The short form gives each command only one of the faults.
fn turns(scripts: &[Script]) -> Vec<(Action, &'static str, Fault)> {
    let commands = scripts
        .iter()
        .flat_map(|&(script, commands)| commands.iter().map(move |it| (script, *it)));
    let faults = |index| (0..if is_full() { 4 } else { 1 }).map(move |n| FAULTS[(index + n) % 4]);
    let turns = commands.enumerate().flat_map(|(index, (script, command))| {
        faults(index).map(move |fault| (script, command, fault))
    });
    turns.collect()
}

fn is_a_commands(error: Errno) -> bool {
    matches!(error, Errno::ETIMEDOUT | Errno::EPROTO | Errno::EIO)
}

fn be_the_victim(scripts: &[Script]) {
    for (script, command, fault) in turns(scripts) {
        println!("{command}: {fault:?}");
        let mut log = KernelLog::from_now();
        let result = hit(ADAPTER, command, fault, script);
        if !matches!(fault, Fault::Refuse) {
            wait_until("the driver to recover", || {
                !log.lines_with("works again").is_empty()
            });
        }
        assert!(result.err().is_none_or(is_a_commands), "{result:?}");
        if command == "generate_test_eqe" {
            excuse_mana_ko();
        }
    }
    // The last turn of a script may have left a device unbound.
    scripts
        .iter()
        .for_each(|(script, _)| script().expect("the driver works again"));
}

/// When the test of a new EQ times out, mana.ko at once disables it, which may then run twice.
fn excuse_mana_ko() {
    let violations = ADAPTER.stats().violations;
    assert!(
        violations.iter().all(|it| it.starts_with("disable_queue")),
        "{violations:?}"
    );
    ADAPTER.sim.clear_violations().expect("the model answers");
}

/// Opens and closes contexts. Each lives for a while with nothing but its doorbell page, and must
/// then still have that to itself. Returns how often a command failed.
fn come_and_go(function: Function, stop: &AtomicBool) -> usize {
    let (device, mut contexts, mut failures) = (
        ADAPTER.device(function).expect("it is bound"),
        VecDeque::new(),
        0,
    );
    let mut step = || {
        contexts.push_back(Context::open(&device)?);
        if let Some(context) = (contexts.len() > 3).then(|| contexts.pop_front()).flatten() {
            // The model objects to a queue on a page that is free, and to freeing a page that has one.
            let session = Session {
                pd: context.alloc_pd()?,
                cq: context.create_cq()?,
                context,
            };
            if function == Function::Rdma {
                session.rc_qp(0)?;
            }
        }
        Ok(())
    };
    while !stop.load(SeqCst) {
        if let Err(error) = step() {
            assert!(is_a_commands(error), "{error}");
            failures += 1;
        }
        thread::sleep(Duration::from_millis(50));
    }
    failures
}

/// Calls `check` again and again, while contexts of `function` come and go and the victim runs.
fn stand_by(function: Function, scripts: &[Script], mut check: impl FnMut()) {
    let (victim, stop) = (
        Fork::start(|| be_the_victim(scripts)),
        AtomicBool::new(false),
    );
    let failures = thread::scope(|scope| {
        let contexts = scope.spawn(|| come_and_go(function, &stop));
        let watched = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            loop {
                check();
                if let Some(passed) = victim.wait(Duration::from_millis(50)) {
                    return passed;
                }
            }
        }));
        stop.store(true, SeqCst);
        assert!(watched.is_ok_and(|passed| passed));
        contexts.join().expect("the contexts keep their pages")
    });
    check();
    let turns = turns(scripts).len();
    assert!(failures <= turns, "a command failed that was not hit");
    println!("{NOTE}{turns} turns, of which {failures} failed a new context's command");
}

fn they_lose_nothing_whichever_command_goes_wrong() -> Outcome {
    let all = VERBS.iter().chain([&BINDING]);
    assert_every_command(
        all.flat_map(|(_, commands)| *commands)
            .copied()
            .collect::<BTreeSet<_>>(),
    );
    let resets = ADAPTER.stats().function_resets;
    end_the_periodic_query(ADAPTER);
    ADAPTER.sim.set("reuses_handles", 1)?;
    ADAPTER.sim.set("echoes_activity", 0)?;

    let ((one, other), mut round) = (Endpoint::pair(PAGE)?, 0);
    stand_by(Function::Rdma, VERBS, || {
        round += 1;
        one.deliver(&other, &pattern(round, PAGE));
        other.deliver(&one, &pattern(!round, 100));
        assert_eq!(one.context.pending_events(), []);
    });
    drop((one, other));

    let (port, pages) = (
        Port::open(&ADAPTER.ethernet_device(), FREE_PORT)?,
        Pages::new(PAGE),
    );
    let (queues, text) = (port.receive_queues(2)?, pattern(1, 64));
    let (_qp, mr) = (
        port.steer(&queues)?,
        port.context.reg_mr(&port.pd, &pages, 0)?,
    );
    pages.write(0, &text);
    let view = || {
        let ids = ADAPTER.sim.ids().expect("the model answers");
        (
            ids.ethernet_sqs,
            ids.ethernet_rqs,
            ids.steering,
            ADAPTER.sim.read(mr.core.lkey, pages.address(), 64).ok(),
        )
    };
    let before = view();
    assert_eq!(before.3, Some(text));
    stand_by(Function::Ethernet, &[BINDING], || {
        assert_eq!(view(), before)
    });

    assert_eq!(ADAPTER.stats().function_resets, resets);
    reset_function(ADAPTER);
    Ok(())
}

fn they_work_again_after_the_periodic_query_goes_wrong() -> Outcome {
    for &fault in &FAULTS[if is_full() { 0 } else { 2 }..] {
        let (one, other) = Endpoint::pair(PAGE)?;
        let deliver = || one.deliver(&other, b"meanwhile");
        if let Fault::Refuse = fault {
            hit(ADAPTER, "query_gf_stat", fault, deliver);
            deliver();
            continue;
        }
        let resets = ADAPTER.stats().function_resets;
        await_reset(ADAPTER, || {
            ADAPTER.raise(&[manasim::Event::command_timeout(500)]);
            ADAPTER.sim.spoil("query_gf_stat", 1, fault)
        })?;
        while one.context.wait_event() != Event::DeviceFatal {}
        // mana.ko itself stops the device only after it has taken the pages away.
        assert_eq!(
            (ADAPTER.stats().function_resets, pinned_pages()),
            (resets + 1, 0)
        );
        let (one, other) = Endpoint::pair(PAGE)?;
        one.deliver(&other, b"after reopening");
    }
    Ok(())
}
