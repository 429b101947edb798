// SPDX-License-Identifier: GPL-2.0

//! What several groups of tests start from.

use manasim::{Counts, Traced};
use nix::Result;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::resource::{Resource, setrlimit};
use selftests::harness::Outcome;
use selftests::machine::{
    ADDRESS, ADDRESS_6, Adapter, Driver, Function, KernelLog, PEER_ADDRESS, PEER_ADDRESS_6,
    is_debug_kernel, pinned_pages,
};
use selftests::sys::udmabuf_create;
use selftests::uverbs::{Context, Cq, Pd, Port, RcQp, RcQpRequest, ReceiveQueues, RssQp};
use selftests::verbs::{self, Path};
use selftests::{PATIENCE, Pages, eventually, process::run, system_page, wait_for};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{collections::BTreeSet, fs::File};

/// The adapter under test.
pub const ADAPTER: Adapter = Adapter::first();
/// A port whose netdev is down, on either adapter.
pub const FREE_PORT: u32 = 2;

/// A uverbs context with a PD and a CQ.
pub struct Session {
    pub cq: Cq,
    pub pd: Pd,
    pub context: Context,
}

impl Session {
    pub fn on(device: &str) -> Result<Self> {
        let context = Context::open(device)?;
        Ok(Self {
            pd: context.alloc_pd()?,
            cq: context.create_cq()?,
            context,
        })
    }

    pub fn rdma() -> Result<Self> {
        Self::on(&ADAPTER.rdma_device())
    }

    pub fn ethernet() -> Result<Self> {
        Self::on(&ADAPTER.ethernet_device())
    }

    /// An RC QP whose events carry `tag`.
    pub fn rc_qp(&self, tag: u64) -> Result<RcQp> {
        let mut request = RcQpRequest::rc(&self.pd, &self.cq);
        request.core.user_handle = tag;
        self.context.create_rc_qp(request)
    }

    /// The index of the doorbell page that the device has for its QPs.
    pub fn doorbell(&self) -> Outcome<u32> {
        let qp = self.rc_qp(0)?;
        Ok(ADAPTER.sim.qp(qp.number())?.doorbell)
    }
}

/// The free port of the adapter under test, taken over.
pub fn free_port() -> Result<Port> {
    Port::open(&ADAPTER.ethernet_device(), FREE_PORT)
}

/// An RSS QP whose events carry `tag`.
pub fn rss_qp(port: &Port, queues: &ReceiveQueues, tag: u64) -> Result<RssQp> {
    let mut request = port.rss_request(queues);
    request.core.user_handle = tag;
    port.context.create_rss_qp(request)
}

/// The path to QP `peer` on the adapter under test.
pub fn loopback_path(peer: u32) -> Result<Path> {
    let context = verbs::Context::open(&ADAPTER.rdma_device())?;
    let gid = wait_for("the address's GID", || context.gid(1, ADDRESS));
    Ok(Path::new(&gid, &gid, peer))
}

/// Has the driver meet adapters with other `settings`. The harness restores them.
pub fn reload_with(settings: &[(&str, u64)]) -> Outcome {
    let driver = Driver::current();
    Driver::unload();
    for adapter in Adapter::all() {
        for (name, value) in settings {
            adapter.sim.set(name, *value)?;
        }
    }
    driver.load();
    Ok(())
}

/// A dma-buf of at least `size` bytes, and a mapping of its pages.
pub fn dmabuf(size: usize) -> Result<(OwnedFd, Pages)> {
    nix::ioctl_write_ptr!(create, b'u', 0x42, udmabuf_create);
    let size = size.next_multiple_of(system_page());
    let memory = memfd_create("dmabuf", MFdFlags::MFD_ALLOW_SEALING)?;
    nix::unistd::ftruncate(&memory, size as i64)?;
    fcntl(&memory, FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK))?;
    let device = File::open("/dev/udmabuf").expect("the kernel has udmabuf");
    let memfd = memory.as_raw_fd() as u32;
    let request = udmabuf_create {
        memfd,
        size: size as u64,
        ..Default::default()
    };
    // SAFETY: The request has the type that the ioctl takes, and the result is a new descriptor.
    let dmabuf = unsafe { OwnedFd::from_raw_fd(create(device.as_raw_fd(), &request)?) };
    Ok((dmabuf, Pages::of_file(&memory, 0, size)?))
}

/// Runs `ip`.
#[track_caller]
pub fn ip(arguments: &str) -> String {
    run(&format!("ip {arguments}"))
}

/// Checks that `action` makes the first adapter carry at least `bytes` each way, over RDMA.
pub fn carries(bytes: usize, action: impl FnOnce() -> Outcome) -> Outcome {
    let counts = || {
        ["tx_bytes", "rx_bytes"].map(|name| {
            let counter = format!("ports/1/hw_counters/{name}");
            ADAPTER.counter(&counter)
        })
    };
    let before = counts();
    action()?;
    for (before, after) in before.into_iter().zip(counts()) {
        assert!(after - before >= bytes as u64, "{before} to {after} bytes");
    }
    Ok(())
}

/// The names of traced commands.
pub fn names(commands: &[Traced]) -> Vec<&str> {
    commands.iter().map(|traced| &*traced.command).collect()
}

/// A field of each traced `command`.
#[track_caller]
pub fn values(commands: &[Traced], command: &str, field: &str) -> Vec<u64> {
    let mut values = Vec::new();
    for traced in commands.iter().filter(|traced| traced.command == command) {
        let Some(found) = traced.field(field) else {
            panic!("no {field} in {traced:?}")
        };
        values.extend(found);
    }
    values
}

/// The commands that only mana.ko sends, for the function and its netdevs.
const MANA_KO_ONLY: [&str; 12] = [
    "verify_vf_driver_version",
    "list_devices",
    "register_device",
    "deregister_device",
    "query_hwc_timeout",
    "query_dev_config",
    "query_vport_config",
    "query_gf_stat",
    "query_phy_stat",
    "query_link_config",
    "set_bw_clamp",
    "fence_rq",
];

/// Checks that `covered` has each command that the driver can send.
#[track_caller]
pub fn assert_every_command(covered: BTreeSet<&str>) {
    // To send a command that the model lacks is a violation, so the driver sends no others.
    let known = ADAPTER.stats().commands;
    let is_covered = |name: &str| covered.contains(name) || MANA_KO_ONLY.contains(&name);
    let missed: Vec<_> = known.keys().filter(|name| !is_covered(name)).collect();
    assert!(missed.is_empty(), "these never came up: {missed:?}");
}

/// The device's objects, and the number of pages that this process has pinned.
pub fn holdings() -> (Counts, usize) {
    (ADAPTER.objects(), pinned_pages())
}

/// The numbers of events that were delivered, and that named no QP.
pub fn event_counts() -> [u64; 2] {
    ["delivered", "unknown"].map(|name| ADAPTER.counter(&format!("hw_counters/events_{name}")))
}

/// Gives up root, and the right to pin more than 16 MiB.
pub fn become_nobody() {
    const NOBODY: u32 = 65534;
    setrlimit(Resource::RLIMIT_MEMLOCK, 16 << 20, 16 << 20).expect("setrlimit");
    nix::unistd::setgid(NOBODY.into()).expect("setgid");
    nix::unistd::setuid(NOBODY.into()).expect("setuid");
}

/// How many bytes the driver keeps pinned for objects that `adapter` may still have.
pub fn bytes_kept(adapter: Adapter) -> usize {
    adapter.counter("hw_counters/bytes_kept") as usize
}

/// mana.ko resets or suspends a netdev that is up without taking its lock, which lockdep reports.
/// So this takes it down or up, with its route to the other adapter, which is a local address too.
pub fn set_netdev(adapter: Adapter, state: &str) {
    let is_first = adapter.sim.pci_address() == ADAPTER.sim.pci_address();
    let routes =
        [[ADDRESS, PEER_ADDRESS], [ADDRESS_6, PEER_ADDRESS_6]].map(
            |[first, second]| match is_first {
                true => (1, first, second),
                false => (2, second, first),
            },
        );
    let netdev = adapter.netdev(1);
    for (table, _, far) in routes.iter().filter(|_| state == "down") {
        ip(&format!("route replace unreachable {far} table {table}"));
    }
    ip(&format!("link set {netdev} {state}"));
    for (table, near, far) in routes.iter().filter(|_| state == "up") {
        ip(&format!(
            "route replace {far} dev {netdev} src {near} table {table}"
        ));
    }
}

/// Runs `cause`, which leads to a reset of the function. Then ends any injected fault, and waits
/// until mana.ko has brought the function back.
pub fn await_reset<T>(adapter: Adapter, cause: impl FnOnce() -> T) -> T {
    let present = || Function::BOTH.map(|function| adapter.auxiliary_device(function).is_some());
    let mut log = KernelLog::from_now();
    if is_debug_kernel() {
        set_netdev(adapter, "down");
    }
    let result = cause();
    // A consumer in the kernel may wait for its own time-outs before it lets go.
    let has_gone = || (present() == [false; 2] && adapter.ledger().is_empty()).then_some(());
    assert!(
        eventually(8 * PATIENCE, has_gone).is_some(),
        "the function stays"
    );
    adapter.sim.defaults().expect("the model answers");
    // mana.ko sleeps for ten seconds, and then it and this driver probe.
    let end = format!("{}: MANA reset cycle completed", adapter.sim.pci_address());
    let has_ended = eventually(8 * PATIENCE, || log.lines_with(&end).pop());
    assert!(has_ended.is_some(), "the reset does not end");
    set_netdev(adapter, "up");
    result
}

/// Has the device ask for a reset of its function, and waits until that is over.
pub fn reset_function(adapter: Adapter) {
    await_reset(adapter, || {
        // mana.ko would wait two minutes for a packet that the silent device has yet to send.
        set_netdev(adapter, "down");
        // The request fails if mana.ko has begun a reset of its own accord.
        let _ = adapter.sim.reset();
    });
}
