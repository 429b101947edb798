// SPDX-License-Identifier: GPL-2.0

//! The system sleeps and wakes under traffic, as when Azure hibernates a VM.

use super::size;
use crate::fixtures::set_netdev;
use crate::storage::{Load, Nvme};
use selftests::harness::{Outcome, Test};
use selftests::machine::{Adapter, Function, KernelLog, pinned_pages, write};
use selftests::process::{Program, run};
use selftests::verbs::{Endpoint, Event};
use selftests::{PAGE, machine::wait_for_cm_listener, test, wait_until};

pub const TESTS: &[Test] = &[test!(the_devices_go_and_come_back)];

/// Suspends and resumes every device. Only the platform's own sleep is left out.
fn sleep() {
    let mut log = KernelLog::from_now();
    Adapter::all()
        .into_iter()
        .for_each(|it| set_netdev(it, "down"));
    write("/sys/module/suspend/parameters/pm_test_delay", "1");
    write("/sys/power/pm_test", "devices");
    write("/sys/power/state", "freeze");
    assert_eq!(log.lines_with("suspend debug: Waiting").len(), 1);
    for adapter in Adapter::all() {
        wait_until("the devices", || {
            Function::BOTH
                .iter()
                .all(|it| adapter.device(*it).is_some())
        });
        set_netdev(adapter, "up");
    }
}

fn the_devices_go_and_come_back() -> Outcome {
    // The host says goodbye to a target that is asleep already, and would wait a minute for it.
    run("modprobe nvme-rdma");
    write("/sys/module/nvme_core/parameters/admin_timeout", "10");
    let mut nvme = Nvme::connect();
    for _ in 0..size(1, 3) {
        let (one, other) = Endpoint::pair(PAGE)?;
        one.deliver(&other, b"after reopening");
        let mut server = Program::start("rping -s -V");
        wait_for_cm_listener(&mut server);
        let mut client = Program::start(&format!(
            "stdbuf -oL rping -c -V -v -a {}",
            selftests::machine::PEER_ADDRESS
        ));
        client.wait_until("traffic", |it| it.output().contains("ping data"));
        let disk = Load::start(&nvme.disk());

        sleep();
        while one.context.wait_event() != Event::DeviceFatal {}
        assert_eq!(pinned_pages(), 0);
        assert!(
            disk.finish().is_err(),
            "NVMe deletes a controller whose device goes"
        );
        nvme.connect_again();
    }
    Load::start(&nvme.disk()).finish()?;
    crate::programs::rping()
}
