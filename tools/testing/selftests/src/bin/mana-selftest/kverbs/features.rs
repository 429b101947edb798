// SPDX-License-Identifier: GPL-2.0

//! Devices that lack a feature.

use super::*;
use manasim::{FieldKind, Traced};
use selftests::harness::{Kernels, Outcome};
use selftests::machine::{Adapter, Driver};
use selftests::verbs::{ALL_ACCESS, Context};
use selftests::{Errno, test};

pub const TESTS: &[Test] = &[
    test!(rc_and_fast_registration_need_both_feature_bits),
    test!(rc_works_without_the_optional_feature_bits),
    test!(without_kernel_rc_the_commands_are_those_of_the_c_driver).on(Kernels::Stock),
];

pub const ERROR_CQES: u64 = 1 << 4;
const MSN_IN_WQE: u64 = 1 << 7;
const REGISTER_AS_OOB: u64 = 1 << 8;
const EXTENDED_WQES: u64 = 1 << 9;
const POWER_OF_TWO_SQ: u64 = 1 << 14;

/// Loads `driver` on a first adapter that has all but `features`.
pub fn reload_without(features: u64, driver: Driver) -> Outcome {
    let sim = Adapter::first().sim;
    Driver::unload();
    sim.defaults()?;
    sim.set("features", sim.settings()?["features"] & !features)?;
    driver.load();
    Ok(())
}

/// Whether the first adapter has memory management extensions, and its most send SGEs.
fn advertised() -> Outcome<(bool, i32)> {
    let context = Context::open(&Adapter::first().rdma_device())?;
    let attributes = context.query_device()?.orig_attr;
    let extensions = attributes.device_cap_flags & IBV_DEVICE_MEM_MGT_EXTENSIONS != 0;
    Ok((extensions, attributes.max_sge))
}

fn rc_and_fast_registration_need_both_feature_bits() -> Outcome {
    assert!(advertised()?.0);
    for missing in [EXTENDED_WQES, POWER_OF_TWO_SQ] {
        reload_without(missing, Driver::Rust)?;
        let link = Link::new(IBV_QPT_UD)?;
        let (qp, adapter) = (&link.qp, Adapter::first());
        assert_eq!((advertised()?.0, qp.domain.max_fast_pages), (false, 0));
        adapter.refuses("an RC QP", Errno::EOPNOTSUPP, || {
            Qp::new(&qp.send_cq, &qp.receive_cq, Shape::rc())
        });
        adapter.refuses("an MR", Errno::EOPNOTSUPP, || qp.alloc_mr(1));
        link.deliver(b"datagrams need neither")?;
    }
    Ok(())
}

fn rc_works_without_the_optional_feature_bits() -> Outcome {
    reload_without(MSN_IN_WQE | REGISTER_AS_OOB, Driver::Rust)?;
    let (link, commands) = Adapter::first().trace(|| Link::new(IBV_QPT_RC));
    let flags = crate::fixtures::values(&commands, "create_rc_qp", "flags");
    assert_eq!(flags, [0x08]);
    let link = link?;
    link.deliver(b"all the same")?;
    let remote = expose(&link.qp, SHORT, ALL_ACCESS)?;
    link.peer.send(&[Request::read(SHORT, remote)])?;
    assert_eq!(ends(&link.peer.send_cq.wait(1)), succeeded([0]));
    assert_eq!(link.peer.domain.read(0, 8), b"all the ");
    Ok(())
}

/// The commands in the life of a kernel PD and a UD QP, without their handles and addresses.
fn commands_of(driver: Driver) -> Outcome<Vec<String>> {
    reload_without(EXTENDED_WQES | POWER_OF_TWO_SQ, driver)?;
    let (done, commands) = Adapter::first().trace(|| {
        let domain = Domain::first()?;
        let qp = domain.create_qp(Shape::ud(domain.route_to(&domain)))?;
        nix::Result::Ok(qp.destroy())
    });
    done?;
    let describe = |traced: &Traced| {
        let values = traced
            .request
            .iter()
            .filter(|it| it.kind == FieldKind::Value);
        let values: Vec<_> = values.map(|it| (&it.name, &it.values)).collect();
        format!("{} {values:?}", traced.command)
    };
    // The rings may differ in size, and the order of teardown is free.
    let kept = commands.iter().filter(|it| !it.command.contains("region"));
    let mut commands: Vec<_> = kept.map(describe).collect();
    commands.sort();
    Ok(commands)
}

fn without_kernel_rc_the_commands_are_those_of_the_c_driver() -> Outcome {
    let theirs = commands_of(Driver::C)?;
    let their_limits = advertised()?;
    let ours = commands_of(Driver::Rust)?;
    assert!(ours == theirs, "ours: {ours:#?}\ntheirs: {theirs:#?}");
    assert!(ours.iter().any(|it| it.starts_with("create_ud_qp")));
    assert_eq!(advertised()?, their_limits);
    Ok(())
}
