// SPDX-License-Identifier: GPL-2.0

//! Each storage protocol of the kernel, from the first adapter to the second.

use crate::fixtures::{ADAPTER, carries};
use crate::storage::{Load, Nfs, Nvme, fio, is_refused};
use selftests::harness::{Outcome, Test};
use selftests::machine::{Adapter, Driver, KernelLog, is_debug_kernel, write};
use selftests::process::{Program, run};
use selftests::{PATIENCE, eventually, test};
use std::path::{Path, PathBuf};

pub const TESTS: &[Test] = &[
    test!(rnbd),
    test!(smb_direct),
    test!(nvme),
    test!(nfs),
    // Last, as a SCSI host leaves its own limit for DMA segments on the PCI function.
    test!(iser),
    test!(srp),
];

fn settings() -> &'static str {
    if ADAPTER.has_few_sges() {
        // A command takes up to 129 of the target's 512 sends, and srpt drops a response that finds
        // its queue full.
        "SRP_OPTIONS=max_cmd_per_lun=3"
    } else if is_debug_kernel() {
        // Making 512 regions can take longer than the 30 s that the client waits.
        "RTRS_DEPTH=64"
    } else {
        ""
    }
}

/// Both ends of a protocol that the guest's `storage` command sets up.
struct Session {
    protocol: &'static str,
    /// The disk or file.
    path: PathBuf,
}

impl Session {
    /// The error is the output of the command.
    fn start(protocol: &'static str) -> Result<Self, String> {
        let (status, output) =
            Program::start(&format!("env {} storage {protocol} start", settings())).wait();
        let path = output
            .lines()
            .find(|line| line.starts_with('/'))
            .unwrap_or_default()
            .into();
        let session = Self { protocol, path };
        status.success().then_some(session).ok_or(output)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        run(&format!("storage {} stop", self.protocol));
        // The core keeps the CQs of its pool for as long as their device is registered.
        Driver::current().load();
    }
}

/// What becomes of a request whose connection fails.
#[derive(Clone, Copy, PartialEq)]
enum Interrupted {
    IsRepeated,
    MayFail,
}

/// The reason that the log must give on the profiles `small` and `small-cq`, if it cannot work there.
fn refusal(
    with_few_sges: Option<&'static str>,
    with_small_cqs: Option<&'static str>,
) -> Option<&'static str> {
    let with_few_sges = with_few_sges.filter(|_| ADAPTER.has_few_sges());
    with_few_sges.or(with_small_cqs.filter(|_| ADAPTER.has_small_cqs()))
}

/// Fails each QP of `adapter` but the connection manager's.
pub fn fail_connections(adapter: Adapter) -> Outcome {
    let qps = adapter.sim.ids()?.qps;
    let failed = qps[1..]
        .iter()
        .filter(|qp| adapter.sim.fail_qp(**qp).is_ok());
    assert_ne!(failed.count(), 0, "there is no connection");
    Ok(())
}

/// Unloads the driver, checks that no adapter is left, calls `meanwhile`, and loads it again.
pub fn reload_driver(meanwhile: impl FnOnce()) {
    let driver = Driver::current();
    Driver::unload();
    for ledger in Adapter::all().iter().map(Adapter::ledger) {
        let is_left = |kind: &&str| ledger.contains_key(*kind);
        assert!(!["adapter", "qp", "mr"].iter().any(is_left), "{ledger:?}");
    }
    meanwhile();
    driver.load();
}

/// Moves checked data to and from `path`, has each end fail, and takes the driver away.
fn exercise(path: &Path, interrupted: Interrupted) -> Outcome {
    let jobs = "--iodepth=16 --name=least --bs=512 --size=16k \
                --name=mixed --stonewall --bsrange=512-256k --size=4m \
                --name=most --stonewall --bs=4m --size=8m";
    carries(11 << 20, || {
        let report = fio(path, jobs).finish();
        assert_eq!(report.matches("err= 0").count(), 3, "{report}");
        Ok(())
    })?;
    for adapter in Adapter::all() {
        let load = Load::start(path);
        fail_connections(adapter)?;
        let outcome = load.finish();
        if interrupted == Interrupted::IsRepeated {
            outcome?;
        }
        let works = || Load::start(path).finish().ok();
        eventually(4 * PATIENCE, works).ok_or("it does not come back")?;
    }
    reload_driver(|| {});
    Ok(())
}

/// Exercises `protocol`, or checks that it fails and that the log has its `refusal`.
fn session(protocol: &'static str, refusal: Option<&str>, interrupted: Interrupted) -> Outcome {
    let mut log = KernelLog::from_now();
    let session = Session::start(protocol);
    let Some(reason) = refusal else {
        return exercise(&session?.path, interrupted);
    };
    let lines = log.lines();
    assert!(session.is_err(), "it connected");
    assert!(lines.iter().any(|line| line.contains(reason)), "{lines:#?}");
    Ok(())
}

pub const TOO_LARGE: &str = "a kernel QP is too large for the device";
const NO_QP: Option<&str> = Some(TOO_LARGE);
const NO_CQ: Option<&str> = Some("the device refuses a CQ of");

fn iser() -> Outcome {
    // With any driver, isert_create_send_desc syncs a buffer that it has yet to map.
    let dma_reports = |count| {
        if is_debug_kernel() {
            write("/sys/kernel/debug/dma-api/num_errors", count);
        }
    };
    dma_reports("0");
    let outcome = session("iser", refusal(NO_QP, NO_CQ), Interrupted::IsRepeated);
    dma_reports("1");
    outcome
}

fn srp() -> Outcome {
    let mut log = KernelLog::from_now();
    session("srp", refusal(None, NO_CQ), Interrupted::IsRepeated)?;
    assert_eq!(log.lines_with("send queue full"), [""; 0]);
    Ok(())
}

fn rnbd() -> Outcome {
    session("rnbd", refusal(NO_QP, NO_CQ), Interrupted::MayFail)
}

fn smb_direct() -> Outcome {
    let refusal = refusal(Some("consider lowering send_credit_target"), None);
    session("smb", refusal, Interrupted::IsRepeated)
}

fn nvme() -> Outcome {
    exercise(&Nvme::connect().disk(), Interrupted::IsRepeated)
}

fn nfs() -> Outcome {
    match refusal(Some("send SGEs"), None) {
        Some(reason) => is_refused(Nfs::try_mount, reason),
        None => exercise(&Nfs::mount().client.join("file"), Interrupted::IsRepeated),
    }
}
