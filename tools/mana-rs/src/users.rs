// SPDX-License-Identifier: GPL-2.0

//! The processes, and the parts of the kernel, that use a device.

use std::{
    collections::BTreeSet,
    fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::PathBuf,
};

use serde::Deserialize;

use crate::{
    Result,
    devices::Device,
    switch::RUST,
    system::{entries, name, run, text},
};

/// Names each user of the devices.
pub fn all(devices: &[Device]) -> Result<Vec<String>> {
    let rdma_devices = devices
        .iter()
        .flat_map(|it| entries(it.function.join("infiniband")));
    let mut in_kernel = BTreeSet::new();
    for device in BTreeSet::from_iter(rdma_devices.map(|path| name(&path))) {
        // With mana_ib, the kernel cannot list QPs.
        for kind in [["cm_id", "link"], ["cq", "dev"]] {
            in_kernel.extend(kernel_users(&resources(kind, &device)?)?);
        }
    }
    // These have no connection while they are idle or reconnecting, and mana_ib could not serve them.
    if devices.iter().any(|it| it.driver.as_deref() == Some(RUST)) {
        in_kernel.extend(storage());
    }
    Ok(processes(devices).into_iter().chain(in_kernel).collect())
}

/// Names the mounts and the NVMe controllers over RDMA, whichever device they are on.
fn storage() -> Vec<String> {
    let mounts = text("/proc/mounts").unwrap_or_default();
    let mounts = mounts.lines().filter_map(|line| {
        let [_, point, _, options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let is_rdma = options
            .split(',')
            .any(|it| ["rdma", "proto=rdma", "proto=rdma6"].contains(&it));
        is_rdma.then(|| format!("the mount on {point}"))
    });
    let is_rdma = |path: &PathBuf| text(path.join("transport")).as_deref() == Some("rdma");
    let controllers = entries("/sys/class/nvme").into_iter().filter(is_rdma);
    mounts
        .chain(controllers.map(|path| format!("the controller {}", name(&path))))
        .collect()
}

/// Returns the JSON in which the kernel describes the objects of one kind on `device`.
pub fn resources([kind, selector]: [&str; 2], device: &str) -> Result<String> {
    run(
        "rdma",
        &["-j", "-dd", "resource", "show", kind, selector, device],
    )
}

/// A connection, a listener or a CQ.
#[derive(Deserialize)]
struct Resource {
    pid: Option<u32>,
    #[serde(default)]
    comm: String,
    #[serde(default)]
    state: String,
    #[serde(default, rename = "src-addr")]
    source: String,
}

fn kernel_users(json: &str) -> Result<Vec<String>> {
    let all: Vec<Resource> =
        serde_json::from_str(json).map_err(|error| format!("rdma: {error}"))?;
    let would_lose = |it: &Resource| {
        // A listener on any address outlasts its device.
        let is_anywhere = ["0.0.0.0:", "[::]:", ":::"]
            .iter()
            .any(|any| it.source.starts_with(any));
        // The core keeps CQs for its connection manager, and in its pools.
        let is_core = it.comm == "ib_core";
        it.pid.is_none() && !is_core && !(it.state == "LISTEN" && is_anywhere)
    };
    let users = all.into_iter().filter(would_lose);
    Ok(users
        .map(|it| format!("{} (in the kernel)", it.comm))
        .collect())
}

/// Says whether the character device with this number belongs to the PCI function of `device`.
fn has_node(device: &Device, number: u64) -> bool {
    let (major, minor) = split(number);
    let node = fs::canonicalize(format!("/sys/dev/char/{major}:{minor}"));
    node.is_ok_and(|node| node.starts_with(&device.function))
}

/// Splits a device number as the kernel encodes it: 12 bits of major within 20 bits of minor.
fn split(number: u64) -> (u64, u64) {
    let minor = (number & 0xff) | ((number >> 12) & 0xfff00);
    ((number >> 8) & 0xfff, minor)
}

/// Names the processes that have one of the devices open.
///
/// It goes by device numbers, because a container may give a node any path.
fn processes(devices: &[Device]) -> Vec<String> {
    let is_ours = |descriptor: &PathBuf| {
        fs::metadata(descriptor).is_ok_and(|file| {
            file.file_type().is_char_device() && devices.iter().any(|d| has_node(d, file.rdev()))
        })
    };
    let processes = entries("/proc").into_iter();
    processes
        .filter(|process| entries(process.join("fd")).iter().any(is_ours))
        .filter_map(|process| {
            let command = text(process.join("comm"))?;
            Some(format!("{command} ({})", name(&process)))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn device_numbers_split_as_the_kernel_joins_them() {
        assert_eq!(split(fs::metadata("/dev/null").unwrap().rdev()), (1, 3));
        assert_eq!(split(0x1231_fe45), (0x1fe, 0x12345));
    }
}
