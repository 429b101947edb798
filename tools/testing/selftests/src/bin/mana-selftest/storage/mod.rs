// SPDX-License-Identifier: GPL-2.0

//! The kernel's own storage protocols, from the first adapter to the second.

mod load;
mod nfs;
mod nvme;

use crate::fixtures::carries;
pub use load::Load;
use manasim::Fault;
pub use nfs::Nfs;
pub use nvme::Nvme;
use selftests::harness::{Kernels, Outcome, Test};
use selftests::machine::{Adapter, Function, KernelLog, is_debug_kernel, read, write};
use selftests::process::Program;
use selftests::{pattern, test, wait_until};
use std::io::{Read, Write};
use std::{collections::BTreeSet, fs::File, path::Path};

pub const TESTS: &[Test] = &[
    test!(nvme_works_where_the_device_allows).on(Kernels::Stock),
    test!(nfs_works_where_the_device_allows).on(Kernels::Stock),
    test!(nvme_verifies_from_512_bytes_to_1_mib_at_depths_1_and_128).within_minutes(5),
    test!(nvme_reconnects_after_the_device_fails_a_qp).within_minutes(5),
    test!(nvme_outlives_a_refusal_to_stop_and_an_overrun_of_every_cq).within_minutes(5),
    test!(nvme_lets_either_device_go_during_io).within_minutes(5),
    test!(nfs_reads_back_a_large_file).within_minutes(10),
];

const MIB: usize = 1 << 20;

/// A size for the stock kernel, or its share for the much slower debug kernel.
fn scaled(size: usize) -> usize {
    if is_debug_kernel() { size / 16 } else { size }
}

/// Runs a command that may fail. The error is its output.
pub fn try_run(line: &str) -> Result<(), String> {
    let (status, output) = Program::start(line).wait();
    status.success().then_some(()).ok_or(output)
}

/// Whether the device has the two feature bits that the kernel's RC QPs need.
fn has_kernel_rc() -> bool {
    const BITS: u64 = (1 << 9) | (1 << 14);
    Adapter::first().setting("features") & BITS == BITS
}

/// Checks that `connect` fails on its first try, and that the kernel's log gives `reason`.
pub fn is_refused<T>(connect: impl FnOnce() -> Result<T, String>, reason: &str) -> Outcome {
    let mut log = KernelLog::from_now();
    let output = connect().err().ok_or("it connected")?;
    let lines = log.lines();
    let tries = lines.iter().filter(|line| line.contains(reason)).count();
    assert_eq!(tries, 1, "{output}{lines:#?}");
    Ok(())
}

/// Starts fio on `path`. Its `jobs` each write at random, and then read it all back and verify it.
pub fn fio(path: &Path, jobs: &str) -> Program {
    Program::start(&format!(
        "fio --thread --filename={} --direct=1 --ioengine=libaio --rw=randwrite \
         --verify=xxhash --verify_fatal=1 --verify_state_save=0 --eta=never {jobs}",
        path.display()
    ))
}

/// Starts fio, and waits until its requests are under way.
fn busy(nvme: &Nvme, job: &str) -> Program {
    let before = nvme.requests_done();
    let mut fio = nvme.fio(job);
    fio.wait_until("its first requests", |_| nvme.requests_done() > before + 20);
    fio
}

fn nvme_works_where_the_device_allows() -> Outcome {
    if !has_kernel_rc() {
        return is_refused(Nvme::try_connect, "Memory registrations not supported");
    }
    let nvme = Nvme::connect();
    // The first job fills the queues, and the second has the largest requests.
    let jobs = "--iodepth=128 --name=small --bsrange=512-16k --size=2m \
                --name=large --stonewall --bs=1m --size=4m";
    carries(5 * MIB, || {
        let report = nvme.fio(jobs).finish();
        assert_eq!(report.matches("err= 0").count(), 2, "{report}");
        Ok(())
    })
}

fn nfs_works_where_the_device_allows() -> Outcome {
    if !has_kernel_rc() {
        is_refused(Nfs::try_mount, "'frwr' mode is not supported")
    } else if Adapter::first().has_few_sges() {
        is_refused(Nfs::try_mount, "send SGEs")
    } else {
        nfs_reads_back(16 * MIB)
    }
}

fn nvme_verifies_from_512_bytes_to_1_mib_at_depths_1_and_128() -> Outcome {
    let nvme = Nvme::connect();
    // Each job starts when the one before it has ended.
    let (mut jobs, mut total) = (String::new(), 0);
    for depth in [1, 128] {
        let large = scaled(if depth == 1 { 32 * MIB } else { 160 * MIB });
        for (blocks, size) in [
            ("bs=512", 128 << 10),
            ("bsrange=512-16k", MIB),
            ("bsrange=512-1m", scaled(64 * MIB)),
            ("bs=1m", large),
        ] {
            jobs += &format!(" --name=job --stonewall --iodepth={depth} --{blocks} --size={size}");
            total += size;
        }
    }
    // fio may stop short of a job's end, by less than its largest block.
    carries(total - 4 * MIB, || {
        let report = nvme.fio(&jobs).finish();
        assert_eq!(report.matches("err= 0").count(), 8, "{report}");
        Ok(())
    })
}

fn nvme_reconnects_after_the_device_fails_a_qp() -> Outcome {
    let nvme = Nvme::connect();
    let mut log = KernelLog::from_now();
    let mut fio = busy(
        &nvme,
        "--name=job --iodepth=32 --bsrange=512-64k --size=2m --loops=100000",
    );
    for adapter in Adapter::all() {
        // The first is the GSI QP and the second the admin queue, so the rest carry the I/O.
        for number in &adapter.sim.ids()?.qps[2..] {
            adapter.sim.fail_qp(*number).or_else(|error| {
                let gone = adapter.sim.qp(*number).is_err();
                gone.then_some(()).ok_or(error)
            })?;
        }
        fio.wait_until("a reconnection", |_| {
            !log.lines_with("Successfully reconnected").is_empty()
        });
        // Two passes take fewer requests than this, so what was cut short has been verified.
        let before = nvme.requests_done();
        fio.wait_until("two more passes", |_| nvme.requests_done() > before + 400);
    }
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(fio.id() as i32),
        nix::sys::signal::Signal::SIGINT,
    )?;
    let (_, report) = fio.wait();
    assert!(
        report.contains("err= 0") && !report.contains("verify"),
        "{report}"
    );
    Ok(())
}

fn nvme_outlives_a_refusal_to_stop_and_an_overrun_of_every_cq() -> Outcome {
    let (nvme, host) = (Nvme::connect(), Adapter::first());
    let (load, before) = (Load::start(&nvme.disk()), host.stats());
    host.sim.spoil("set_qp_state", 3, Fault::Refuse)?;
    write(nvme.controller().join("reset_controller"), "1");
    load.await_a_pass();
    let after = host.stats();
    assert_eq!(
        (after.injected, after.function_resets),
        (before.injected + 3, before.function_resets)
    );

    for adapter in Adapter::all() {
        let mut log = KernelLog::from_now();
        let qps = adapter.sim.ids()?.qps.into_iter();
        let cqs = qps.map(|qp| Ok(adapter.sim.qp(qp)?.receive_cq));
        for cq in cqs.collect::<Outcome<BTreeSet<_>>>()? {
            adapter.sim.overrun(cq)?;
        }
        wait_until("an overrun", || !log.lines_with("overran").is_empty());
        load.await_a_pass();
        assert_eq!(read(nvme.controller().join("state")), "live");
    }
    Ok(load.finish()?)
}

fn nvme_lets_either_device_go_during_io() -> Outcome {
    for adapter in Adapter::all() {
        let nvme = Nvme::connect();
        let fio = busy(
            &nvme,
            "--name=job --iodepth=32 --bs=64k --size=8m --loops=100000",
        );
        adapter.unbind(Function::Rdma);
        assert!(!adapter.ledger().contains_key("qp"));
        if adapter.sim.pci_address() == Adapter::first().sim.pci_address() {
            wait_until("the controller to go with its device", || !nvme.exists());
        }
        drop(nvme);
        let (status, report) = fio.wait();
        assert!(
            !status.success() && report.contains("io_u error"),
            "{report}"
        );
    }
    Ok(())
}

fn nfs_reads_back_a_large_file() -> Outcome {
    nfs_reads_back(scaled(256 * MIB))
}

/// Writes a file of `size` bytes, and checks it on the client and on the server.
pub fn nfs_reads_back(size: usize) -> Outcome {
    let (nfs, noise) = (Nfs::mount(), pattern(7, 2 * MIB));
    // No two chunks are alike.
    let chunks = || (0..size / MIB).map(|n| &noise[n * 4099..][..MIB]);
    let check = |path| -> Outcome {
        let (mut file, mut read) = (File::open(path)?, vec![0; MIB]);
        assert_eq!(file.metadata()?.len(), size as u64);
        for (n, chunk) in chunks().enumerate() {
            file.read_exact(&mut read)?;
            assert!(read == chunk, "MiB {n} differs");
        }
        Ok(())
    };
    carries(size, || {
        let mut file = File::create(nfs.client.join("file"))?;
        chunks().try_for_each(|chunk| file.write_all(chunk))?;
        file.sync_all()?;
        let forget = nix::fcntl::PosixFadviseAdvice::POSIX_FADV_DONTNEED;
        nix::fcntl::posix_fadvise(&file, 0, 0, forget)?;
        check(nfs.client.join("file"))
    })?;
    check(nfs.server.join("file"))
}
