// SPDX-License-Identifier: GPL-2.0

//! The operator's command, `mana-rs`. tools/testing/package has what needs an installed system.

use crate::fixtures::{ADAPTER, ip};
use crate::storage::Nvme;
use manasim::Fault;
use nix::sys::signal::{Signal, kill};
use selftests::harness::{Kernels, Outcome, Test};
use selftests::machine::*;
use selftests::process::{Program, run};
use selftests::{test, verbs::Context, wait_until};
use serde_json::Value;

pub fn tests() -> Vec<Test> {
    let tests = [
        test!(check_passes_and_harms_no_program).also_with_c(),
        test!(check_passes_between_two_hosts).also_with_c(),
        test!(check_names_a_fault_of_the_device).also_with_c(),
        test!(check_names_what_the_machine_lacks),
        test!(try_checks_both_drivers_and_goes_back).also_with_c(),
        test!(a_switch_is_refused_while_the_kernel_has_a_disk_on_the_device),
        test!(a_report_has_the_device_and_names_nobody),
        test!(no_output_is_too_full_or_closed),
    ];
    tests.map(|test| test.on(Kernels::Stock)).into()
}

/// The steps that every check takes with verbs.
const STEPS: [&str; 6] = [
    "queue pair",
    "send",
    "write",
    "read",
    "completion interrupt",
    "connection manager",
];

#[track_caller]
fn assert_passed(output: &str, times: usize) {
    for step in STEPS {
        assert_eq!(
            output.matches(&format!("ok       {step}\n")).count(),
            times,
            "{output}"
        );
    }
}

/// Runs a line of the shell, which must exit with 1 and say each of `phrases`.
#[track_caller]
fn fails(line: &str, phrases: &[&str]) {
    let mut shell = Program::start("unshare --mount sh");
    shell.tell(&format!("{line}; exit"));
    let (status, output) = shell.wait();
    let has_all = phrases.iter().all(|phrase| output.contains(phrase));
    assert!(
        status.code() == Some(1) && has_all,
        "{line}: {status}\n{output}"
    );
}

fn check_passes_and_harms_no_program() -> Outcome {
    let (one, other) = selftests::verbs::Endpoint::pair(selftests::PAGE)?;
    assert_passed(&run("mana-rs check"), 2);
    one.deliver(&other, b"still there");
    assert_eq!(one.context.pending_events(), []);
    Ok(())
}

/// Each sees one adapter, as two VMs do.
fn check_passes_between_two_hosts() -> Outcome {
    let (list, own) = (
        "/sys/bus/pci/devices",
        Adapter::second().sysfs().canonicalize()?,
    );
    let mut server = Program::start("unshare --mount sh");
    server.tell(&format!(
        "mount -t tmpfs none {list}; ln -s {} {list}; exec mana-rs check --listen",
        own.display()
    ));
    server.wait_until("listening", |it| it.output().contains("ok       listen"));
    assert_passed(&run(&format!("mana-rs check --peer {PEER_ADDRESS}")), 1);
    assert_passed(&server.finish(), 1);
    fails(
        &format!("mana-rs check --peer {PEER_ADDRESS}"),
        &["FAILED   connection manager", "not listening"],
    );

    let mut killed = Program::start("mana-rs check --listen");
    killed.wait_until("listening", |it| it.output().contains("ok       listen"));
    drop(killed);
    wait_until("its helper to end", || {
        !run("rdma resource show cm_id").contains("mana-rs")
    });
    Ok(())
}

fn check_names_a_fault_of_the_device() -> Outcome {
    ADAPTER.sim.spoil("create_rc_qp", 1, Fault::Refuse)?;
    fails(
        "mana-rs check",
        &["FAILED   queue pair", "refused a command"],
    );
    for (fault, phrases) in [
        ("corrupts_writes", ["FAILED   write", "Wrong data"]),
        (
            "loses_interrupts",
            ["FAILED   completion interrupt", "interrupt is lost"],
        ),
    ] {
        ADAPTER.sim.defaults()?;
        ADAPTER.sim.set(fault, 1)?;
        fails("mana-rs check", &phrases);
    }
    Ok(())
}

fn check_names_what_the_machine_lacks() -> Outcome {
    let without =
        |library| format!("mount --bind /dev/null /usr/lib/*/{library}.so.1; mana-rs check");
    fails(&without("libmana"), &["FAILED   open", "libmana"]);
    fails(
        &without("libibverbs"),
        &["FAILED   libraries", "is not installed"],
    );

    ADAPTER.suspend();
    fails("mana-rs check", &["FAILED   RoCE", "no RoCE"]);
    ADAPTER.resume();
    ADAPTER.unbind(Function::Rdma);
    fails("mana-rs check", &["FAILED   driver", "driver is broken"]);
    ADAPTER.bind(Function::Rdma)?;

    ip("address flush eth0 scope global");
    fails("mana-rs check", &["FAILED   address", "no IP address"]);
    ip("link set eth0 down");
    fails("mana-rs check", &["FAILED   port", "port is down"]);

    let no_mana_ko = "mount -t tmpfs none /sys/bus/auxiliary/devices";
    for command in ["status", "check"] {
        fails(
            &format!("{no_mana_ko}; mana-rs {command}"),
            &["mana.ko does not drive it"],
        );
    }
    Ok(())
}

fn try_checks_both_drivers_and_goes_back() -> Outcome {
    let first = Driver::current();
    let user = Context::open(&ADAPTER.rdma_device())?;
    fails("mana-rs try", &["held by mana-selftest"]);
    drop(user);

    let output = run("mana-rs try");
    for step in STEPS {
        assert_eq!(
            output
                .matches(&format!("ok       ok       {step}\n"))
                .count(),
            2,
            "{output}"
        );
    }
    let report: Value = serde_json::from_str(&read("/var/log/mana-rs-report.json"))?;
    assert_eq!(
        report["devices"][0]["limits"]["features"],
        ADAPTER.setting("features")
    );
    assert_eq!(Driver::loaded(), Some(first));

    let interrupted = Program::start("mana-rs try");
    wait_until("the other driver", || {
        Driver::loaded().is_some_and(|it| it != first)
    });
    kill(
        nix::unistd::Pid::from_raw(interrupted.id() as i32),
        Signal::SIGINT,
    )?;
    assert!(!interrupted.wait().0.success());
    assert_eq!(Driver::loaded(), Some(first));
    assert!(!std::fs::exists("/etc/modprobe.d/mana-rs.conf")?);
    Ok(())
}

fn a_switch_is_refused_while_the_kernel_has_a_disk_on_the_device() -> Outcome {
    let nvme = Nvme::connect();
    for command in ["disable", "try"] {
        fails(
            &format!("mana-rs {command}"),
            &[
                "nvme_rdma (in the kernel)",
                "nvmet_rdma (in the kernel)",
                "the controller nvme0",
            ],
        );
    }
    assert!(nvme.exists());
    drop(nvme);
    // The target still listens, on any address.
    run("mana-rs disable");
    assert_eq!(Driver::loaded(), Some(Driver::C));
    Ok(())
}

fn a_report_has_the_device_and_names_nobody() -> Outcome {
    let text = run("mana-rs report");
    let report: Value = serde_json::from_str(&text)?;
    let device = &report["devices"][0];
    for (limit, setting) in [
        ("features", "features"),
        ("send_sges", "max_send_sge"),
        ("inline_bytes", "max_inline_data"),
    ] {
        assert_eq!(device["limits"][limit], ADAPTER.setting(setting), "{text}");
    }
    let answers = &device["answers"];
    assert_eq!(
        answers["max_cq_entries"],
        ADAPTER.setting("max_cq_entries").min(1 << 18),
        "{text}"
    );
    assert_eq!(
        answers["ud_length_has_grh"],
        ADAPTER.setting("ud_length_has_grh"),
        "{text}"
    );
    // Without error CQEs nothing is flushed, so the experiment tells nothing.
    let has_error_cqes = ADAPTER.setting("features") & (1 << 4) != 0;
    let flushes = has_error_cqes.then(|| ADAPTER.setting("send_flush_cqe"));
    assert_eq!(answers["send_flush_cqe"].as_u64(), flushes, "{text}");
    assert!(
        report["counters"][0]["port"]["tx_bytes"].as_u64() > Some(0),
        "{text}"
    );

    let guid = read(format!(
        "/sys/class/infiniband/{}/node_guid",
        ADAPTER.rdma_device()
    ));
    for private in [
        "192.0.2",
        "2001:db8",
        "fe80",
        &ADAPTER.mac(1),
        &guid,
        "root",
        "0000:00",
    ] {
        assert!(!text.contains(private), "{private} is in {text}");
    }
    Ok(())
}

fn no_output_is_too_full_or_closed() -> Outcome {
    for command in ["status", "check", "report"] {
        fails(
            &format!("mana-rs {command} >/dev/full"),
            &["cannot write the output"],
        );
        fails(&format!("mana-rs {command} >/dev/full 2>&1"), &[]);
    }
    assert!(run("mana-rs --version").starts_with("mana-rs 0."));
    let (_, status) = Program::start("mana-rs status").wait();
    assert!(
        status.contains("The loaded mana_rs is the installed one"),
        "{status}"
    );
    let other = "echo other >/tmp/other.ko; mount --bind /tmp/other.ko $(modinfo -n mana_rs)";
    fails(
        &format!("{other}; mana-rs status"),
        &["is not the installed one"],
    );
    Ok(())
}
