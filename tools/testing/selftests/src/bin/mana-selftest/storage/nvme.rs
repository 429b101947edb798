// SPDX-License-Identifier: GPL-2.0

//! An NVMe target on the second adapter, and its host on the first.

use super::try_run;
use selftests::machine::{Adapter, Driver, PEER_ADDRESS, list, read, write};
use selftests::process::{Program, run};
use selftests::wait_for;
use std::{fs, path::Path, path::PathBuf};

const NAME: &str = "selftest";
const BACKING: &str = "/tmp/nvme-backing";
const SUBSYSTEM: &str = "/sys/kernel/config/nvmet/subsystems/selftest";

/// A connected namespace of 256 MiB. Dropping it disconnects.
pub struct Nvme {
    host: Host,
}

/// A controller, and the disk of its namespace.
struct Host {
    controller: PathBuf,
    disk: String,
}

fn configure(directory: &str, attributes: &[(&str, &str)]) {
    fs::create_dir(directory).expect("configfs takes the name");
    for (name, value) in attributes {
        write(Path::new(directory).join(name), value);
    }
}

/// Starts the target, unless it is there, and returns the port that suits the device.
///
/// It never stops: with any driver, lockdep can report the locks that nvmet-rdma takes for that.
fn listen() -> u16 {
    if !Path::new(SUBSYSTEM).exists() {
        run("modprobe --all loop nvme-rdma nvmet-rdma");
        run("mount -t configfs configfs /sys/kernel/config");
        let file = fs::File::create(BACKING).and_then(|file| file.set_len(256 << 20));
        file.expect("/tmp has room");
        // A namespace on a file has no blocks of 512 bytes.
        let backing = run(&format!("losetup --find --show {BACKING}"));
        configure(SUBSYSTEM, &[("attr_allow_any_host", "1")]);
        let namespace = [("device_path", backing.trim()), ("enable", "1")];
        configure(&format!("{SUBSYSTEM}/namespaces/1"), &namespace);
    }
    let has_few_sges = Adapter::second().has_few_sges();
    let number = 4420 + u16::from(has_few_sges);
    let port = format!("/sys/kernel/config/nvmet/ports/{number}");
    if !Path::new(&port).exists() {
        let attributes = [
            ("addr_trtype", "rdma"),
            ("addr_adrfam", "ipv4"),
            // On any address, so that it outlasts its device.
            ("addr_traddr", "0.0.0.0"),
            ("addr_trsvcid", &number.to_string()),
        ];
        configure(&port, &attributes);
        // With one SGE for data, 1 MiB takes 256 requests, and nvmet counts them in a byte.
        if has_few_sges {
            write(format!("{port}/param_mdts"), "7");
        }
        std::os::unix::fs::symlink(SUBSYSTEM, format!("{port}/subsystems/{NAME}"))
            .expect("the port listens");
    }
    number
}

impl Host {
    fn connect() -> Result<Self, String> {
        let port = listen();
        try_run(&format!(
            "nvme connect -t rdma -a {PEER_ADDRESS} -s {port} -n {NAME} --reconnect-delay 1"
        ))?;
        let controller = Path::new("/sys/class/nvme").join(&list("/sys/class/nvme")[0]);
        let disk = wait_for("the namespace", || {
            let mut disks = list("/sys/block").into_iter();
            disks.find(|name| name.starts_with("nvme") && Path::new("/dev").join(name).exists())
        });
        Ok(Self { controller, disk })
    }

    fn disconnect(&self) {
        if self.controller.exists() {
            write(self.controller.join("delete_controller"), "1");
        }
    }
}

impl Nvme {
    #[track_caller]
    pub fn connect() -> Self {
        Self::try_connect().expect("the host connects")
    }

    /// The error is the output of `nvme connect`.
    pub fn try_connect() -> Result<Self, String> {
        let host = Host::connect().inspect_err(|_| free_the_pools())?;
        Ok(Self { host })
    }

    /// Makes a new controller for the same namespace, as it takes after a device has gone.
    pub fn connect_again(&mut self) {
        self.host.disconnect();
        self.host = wait_for("a connection", || Host::connect().ok());
    }

    pub fn controller(&self) -> &Path {
        &self.host.controller
    }

    pub fn disk(&self) -> PathBuf {
        Path::new("/dev").join(&self.host.disk)
    }

    /// Whether the host still has the controller.
    pub fn exists(&self) -> bool {
        self.controller().exists()
    }

    /// The reads and writes that have completed.
    pub fn requests_done(&self) -> u64 {
        let statistics = read(format!("/sys/block/{}/stat", self.host.disk));
        let counts = statistics.split_whitespace().step_by(4).take(2);
        counts.map(|it| it.parse::<u64>().expect("a number")).sum()
    }

    pub fn fio(&self, jobs: &str) -> Program {
        super::fio(&self.disk(), jobs)
    }
}

impl Drop for Nvme {
    fn drop(&mut self) {
        self.host.disconnect();
        free_the_pools();
    }
}

/// The core keeps the CQs of its pool for as long as their device is registered.
fn free_the_pools() {
    Driver::current().load();
}
