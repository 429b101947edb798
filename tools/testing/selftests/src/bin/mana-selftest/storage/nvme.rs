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
const PORT: &str = "/sys/kernel/config/nvmet/ports/1";

/// A namespace of 256 MiB, behind a port that listens.
struct Target {
    /// A loop device, since a namespace on a file has no blocks of 512 bytes.
    backing: String,
}

/// A connected namespace of 256 MiB. Dropping it takes both ends down.
pub struct Nvme {
    controller: PathBuf,
    disk: String,
    _target: Target,
}

fn configure(directory: &str, attributes: &[(&str, &str)]) {
    fs::create_dir(directory).expect("configfs takes the name");
    for (name, value) in attributes {
        write(Path::new(directory).join(name), value);
    }
}

impl Target {
    fn listen() -> Self {
        if !Path::new("/sys/kernel/config/nvmet").exists() {
            run("modprobe --all loop nvme-rdma nvmet-rdma");
            run("mount -t configfs configfs /sys/kernel/config");
        }
        let file = fs::File::create(BACKING).and_then(|file| file.set_len(256 << 20));
        file.expect("/tmp has room");
        let backing = run(&format!("losetup --find --show {BACKING}"));
        let (backing, address) = (backing.trim(), PEER_ADDRESS.to_string());

        configure(SUBSYSTEM, &[("attr_allow_any_host", "1")]);
        let namespace = [("device_path", backing), ("enable", "1")];
        configure(&format!("{SUBSYSTEM}/namespaces/1"), &namespace);
        let port = [
            ("addr_trtype", "rdma"),
            ("addr_adrfam", "ipv4"),
            ("addr_traddr", &address),
            ("addr_trsvcid", "4420"),
        ];
        configure(PORT, &port);
        // With one SGE for data, 1 MiB takes 256 requests, and nvmet counts them in a byte.
        if Adapter::second().setting("max_send_sge") < 3 {
            write(format!("{PORT}/param_mdts"), "7");
        }
        std::os::unix::fs::symlink(SUBSYSTEM, format!("{PORT}/subsystems/{NAME}"))
            .expect("the port listens");
        Self {
            backing: backing.into(),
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
        let target = Target::listen();
        try_run(&format!(
            "nvme connect -t rdma -a {PEER_ADDRESS} -s 4420 -n {NAME} --reconnect-delay 1"
        ))?;
        let controller = Path::new("/sys/class/nvme").join(&list("/sys/class/nvme")[0]);
        let disk = wait_for("the namespace", || {
            let mut disks = list("/sys/block").into_iter();
            disks.find(|name| name.starts_with("nvme") && Path::new("/dev").join(name).exists())
        });
        Ok(Self {
            controller,
            disk,
            _target: target,
        })
    }

    /// Whether the host still has the controller.
    pub fn exists(&self) -> bool {
        self.controller.exists()
    }

    /// The reads and writes that have completed.
    pub fn requests_done(&self) -> u64 {
        let statistics = read(format!("/sys/block/{}/stat", self.disk));
        let counts = statistics.split_whitespace().step_by(4).take(2);
        counts.map(|it| it.parse::<u64>().expect("a number")).sum()
    }

    /// Starts fio, whose `jobs` each write at random, and then read it all back and verify it.
    pub fn fio(&self, jobs: &str) -> Program {
        Program::start(&format!(
            "fio --thread --filename=/dev/{} --direct=1 --ioengine=libaio --rw=randwrite \
             --verify=xxhash --verify_fatal=1 --verify_state_save=0 --eta=never {jobs}",
            self.disk
        ))
    }
}

impl Drop for Nvme {
    fn drop(&mut self) {
        if self.exists() {
            write(self.controller.join("delete_controller"), "1");
        }
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        fs::remove_file(format!("{PORT}/subsystems/{NAME}")).expect("the port stops");
        for directory in [PORT, &format!("{SUBSYSTEM}/namespaces/1"), SUBSYSTEM] {
            fs::remove_dir(directory).expect("nothing uses it");
        }
        run(&format!("losetup --detach {}", self.backing));
        fs::remove_file(BACKING).expect("it exists");
        // The core keeps the CQs of its pool for as long as their device is registered.
        Driver::current().load();
    }
}
