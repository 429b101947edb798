// SPDX-License-Identifier: GPL-2.0

//! Each command is refused, times out, or gets a short reply.

use super::{probe::Unbound, strike::Trouble, verbs};
use crate::faults::time_outs::end_the_periodic_query;
use crate::fixtures::{ADAPTER, Session, assert_every_command, free_port, reset_function};
use manasim::Fault;
use nix::Result;
use selftests::harness::{NOTE, Outcome, Test};
use selftests::machine::Function;
use selftests::uverbs::{Context, UcQpRequest};
use selftests::{Errno, PAGE, Pages, test};

pub const TESTS: &[Test] = &[
    test!(each_command_may_be_refused).within_minutes(5),
    test!(each_command_may_time_out).within_minutes(5),
    test!(each_reply_may_be_short).within_minutes(5),
];

/// The RDMA core starts its part of a probe with one of these, and carries on if that part fails.
const THE_CORES: [&str; 2] = ["config_ip_addr", "create_pd"];

/// Sweeps `fault` over the verbs, probe and removal, which between them send every command.
fn every_command(fault: Fault) -> Outcome {
    let trouble = Trouble::Command(fault);
    let (in_verbs, mut in_probe, mut in_removal) = (verbs::sweep(trouble)?, vec![], vec![]);
    Unbound::each(|device| {
        let mut is_the_drivers = true;
        in_probe.extend(trouble.sweep("probe", |strike| {
            let bound = device.probe(strike);
            is_the_drivers &= strike.victim().is_some_and(|it| !THE_CORES.contains(&it));
            assert!(!(is_the_drivers && bound), "{strike}: it succeeded");
            Ok(())
        }));
        in_removal.extend(trouble.sweep("removal", |strike| device.remove(strike)));
        Ok(())
    })?;
    let victims = [in_verbs, in_probe, in_removal];
    let [verbs, probe, removal] = victims.each_ref().map(Vec::len);
    println!("{NOTE}{verbs} commands in verbs, {probe} in probe and {removal} in removal");
    assert_every_command(victims.iter().flatten().map(String::as_str).collect());
    Ok(())
}

fn each_command_may_be_refused() -> Outcome {
    every_command(Fault::Refuse)
}

fn each_command_may_time_out() -> Outcome {
    end_the_periodic_query(ADAPTER);
    every_command(Fault::TimeOut)?;
    reset_function(ADAPTER);
    Ok(())
}

fn each_reply_may_be_short() -> Outcome {
    const HEADER: u32 = 32;
    let (device, session, port) = (ADAPTER.rdma_device(), Session::rdma()?, free_port()?);
    let (Session { context, pd, cq }, pages) = (&session, Pages::new(PAGE));
    let queues = port.receive_queues(1)?;
    // These replies report success, and lack all that the driver needs.
    let headers: [(&str, &dyn Fn() -> Result<()>); 10] = [
        ("allocate_resource_range", &|| {
            Context::open(&device).map(drop)
        }),
        ("create_pd", &|| context.alloc_pd().map(drop)),
        ("create_dma_region", &|| context.create_cq().map(drop)),
        ("create_cq", &|| context.create_cq().map(drop)),
        ("create_mr", &|| context.reg_mr(pd, &pages, 0).map(drop)),
        ("alloc_dm", &|| context.alloc_dm(64, 0).map(drop)),
        ("create_rc_qp", &|| session.rc_qp(0).map(drop)),
        ("create_uc_qp", &|| {
            context.create_uc_qp(UcQpRequest::uc(pd, cq)).map(drop)
        }),
        ("create_wq_obj", &|| port.steer(&queues).map(drop)),
        ("get_adapter_cap", &|| ADAPTER.rebind(Function::Rdma)),
    ];
    for (command, verb) in headers {
        ADAPTER.sim.spoil(command, 1, Fault::Short(HEADER))?;
        let result = verb();
        assert!(
            matches!(result, Err(Errno::EIO | Errno::EPROTO)),
            "{command}: {result:?}"
        );
    }
    ADAPTER.bind(Function::Rdma)?;

    let victims = verbs::sweep(Trouble::Command(Fault::Short(HEADER - 1)))?;
    println!("{NOTE}{} commands in verbs", victims.len());
    let missed = headers
        .map(|it| it.0)
        .into_iter()
        .filter(|it| !victims.contains(&it.to_string()));
    assert_eq!(
        Vec::from_iter(missed),
        ["get_adapter_cap"],
        "only a probe sends that"
    );
    reset_function(ADAPTER);
    Ok(())
}
