// SPDX-License-Identifier: GPL-2.0

//! An NFS server on the second adapter, and its client on the first.

use super::try_run;
use selftests::machine::{ADDRESS, PEER_ADDRESS, list, read};
use selftests::process::{Program, run};
use std::{fs, path::Path};

const SERVER: &str = "/tmp/nfs-server";
const CLIENT: &str = "/tmp/nfs-client";
const PIPES: &str = "/tmp/nfs-pipes";

/// A directory, and its mount. Dropping it takes both ends down.
pub struct Nfs {
    pub server: &'static Path,
    pub client: &'static Path,
    _daemons: [Program; 2],
}

fn has_open(program: &Program, file: &str) -> bool {
    let directory = format!("/proc/{}/fd", program.id());
    let target = |fd| fs::read_link(format!("{directory}/{fd}")).ok();
    let mut targets = list(&directory).into_iter().filter_map(target);
    targets.any(|target| target.to_string_lossy().contains(file))
}

fn is_mounted() -> bool {
    read("/proc/mounts").contains("proto=rdma")
}

impl Nfs {
    #[track_caller]
    pub fn mount() -> Self {
        Self::try_mount().expect("the client mounts")
    }

    /// The error is the output of `mount`.
    pub fn try_mount() -> Result<Self, String> {
        for directory in [SERVER, CLIENT, PIPES] {
            fs::create_dir(directory).expect("the name is free");
        }
        run("modprobe --all nfsd nfsv4 rpcrdma");
        run("mount -t nfsd nfsd /proc/fs/nfsd");
        let options = "rw,fsid=0,insecure,no_root_squash,no_subtree_check";
        run(&format!("exportfs -i -o {options} {ADDRESS}:{SERVER}"));
        run(&format!("mount -t rpc_pipefs sunrpc {PIPES}"));
        // The second tells the server that no client has state, which spares it a grace period.
        let mut daemons = [
            Program::start("rpc.mountd --foreground -N 2 -N 3"),
            Program::start(&format!("nfsdcld --foreground --pipefsdir {PIPES}")),
        ];
        // The server would refuse the client without the first, and wait only a second for the other.
        // Each starts to watch a directory as it gets ready.
        for daemon in &mut daemons {
            daemon.wait_until("listening", |it| has_open(it, "inotify"));
        }
        run("rpc.nfsd -N 3 --rdma=20049 4");
        let nfs = Self {
            server: Path::new(SERVER),
            client: Path::new(CLIENT),
            _daemons: daemons,
        };
        try_run(&format!(
            "mount -t nfs -o vers=4.1,proto=rdma,port=20049 {PEER_ADDRESS}:/ {CLIENT}"
        ))?;
        assert!(is_mounted());
        Ok(nfs)
    }
}

impl Drop for Nfs {
    fn drop(&mut self) {
        if is_mounted() {
            run(&format!("umount {CLIENT}"));
        }
        run("rpc.nfsd 0");
        run(&format!("exportfs -u {ADDRESS}:{SERVER}"));
        run(&format!("umount --lazy /proc/fs/nfsd {PIPES}"));
        for directory in [SERVER, CLIENT, PIPES] {
            fs::remove_dir_all(directory).expect("it exists");
        }
    }
}
