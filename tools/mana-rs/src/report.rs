// SPDX-License-Identifier: GPL-2.0

//! `mana-rs report`. It has nothing that tells one VM from another: no address, GUID or name.

use std::{collections::BTreeMap, fmt, fs, path::Path};

use serde::Serialize;
use serde_json::Value;

use crate::{
    Result,
    check::{self, Mode, Step},
    devices::{self, Device},
    switch::{self, RUST},
    system::{entries, name, run, text},
    users,
};

/// Later models read every earlier version, so raise it with any change but a new key.
const VERSION: u32 = 1;
const LOG_LINES: usize = 200;

type Numbers = BTreeMap<String, u64>;

#[derive(Serialize)]
pub struct Report {
    mana_rs_report: u32,
    versions: BTreeMap<&'static str, Option<String>>,
    /// This list and the next two have an entry for each adapter.
    devices: Vec<Description>,
    pub checks: Vec<Vec<Step>>,
    counters: Vec<BTreeMap<&'static str, Numbers>>,
    log: Vec<String>,
}

/// What the model needs to stand in for an adapter.
#[derive(Serialize)]
struct Description {
    ports: usize,
    master: bool,
    limits: Option<Numbers>,
    answers: Numbers,
}

impl Report {
    pub fn collect() -> Result<Self> {
        // Debian shows its log to no other user.
        switch::require_root()?;
        let log = run("dmesg", &["--notime"])?;
        let all = Device::all()?;
        let (mut devices, mut checks, mut counters) = (vec![], vec![], vec![]);
        for function in devices::functions() {
            let mut findings = check::run(&function, &Mode::Experiments, |_| Ok(()))?;
            let roce = devices::roce_device(&function);
            let has_grh = roce.as_deref().and_then(length_has_grh);
            findings
                .answers
                .extend(has_grh.map(|it| ("ud_length_has_grh".into(), it)));
            let auxiliary = all
                .iter()
                .find(|it| it.function == function && it.is_roce());
            let netdevs = entries(function.join("net"));
            devices.push(Description {
                ports: netdevs.len(),
                master: netdevs.iter().any(|netdev| netdev.join("master").exists()),
                limits: auxiliary.and_then(|device| limits(&log, device)),
                answers: findings.answers,
            });
            checks.push(findings.steps);
            counters.push(roce.as_deref().map(read_counters).unwrap_or_default());
        }
        let log = run("dmesg", &["--notime"])?;
        let ours = Vec::from_iter(
            log.lines()
                .filter(|it| it.starts_with(RUST))
                .map(String::from),
        );
        Ok(Self {
            mana_rs_report: VERSION,
            versions: versions(&all),
            devices,
            checks,
            counters,
            log: ours[ours.len().saturating_sub(LOG_LINES)..].to_vec(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string_pretty(self).map_err(|_| fmt::Error)?)
    }
}

fn versions(devices: &[Device]) -> BTreeMap<&'static str, Option<String>> {
    let cache = run("/sbin/ldconfig", &["-p"]).unwrap_or_default();
    // The name of a library's file ends in the version of rdma-core.
    let library = |library: &str| {
        let (_, path) = cache
            .lines()
            .find(|line| line.contains(library))?
            .split_once(" => ")?;
        Some(name(&fs::canonicalize(path).ok()?))
    };
    let build = |bytes: Vec<u8>| {
        bytes
            .iter()
            .skip(16)
            .map(|byte| format!("{byte:02x}"))
            .collect()
    };
    BTreeMap::from([
        ("architecture", Some(std::env::consts::ARCH.into())),
        ("kernel", text("/proc/sys/kernel/osrelease")),
        ("command", Some(env!("CARGO_PKG_VERSION").into())),
        ("driver", devices.iter().find_map(|it| it.driver.clone())),
        ("mana_rs_build", switch::loaded_build_note().map(build)),
        ("libibverbs", library("libibverbs.so.1 ")),
        ("libmana", library("libmana.so.1 ")),
        ("librdmacm", library("librdmacm.so.1 ")),
    ])
}

/// Reads the line that `mana_rs` has logged at its last probe of `device`.
fn limits(log: &str, device: &Device) -> Option<Numbers> {
    let start = format!(" {}: limits: ", device.name);
    let (_, line) = log.lines().rev().find_map(|line| line.split_once(&start))?;
    let field = |field: &str| {
        let (name, value) = field.split_once('=')?;
        Some((name.to_owned(), value.parse().ok()?))
    };
    line.split(' ').map(field).collect()
}

/// `mana_rs` learns this from the datagrams of the connection manager, which the check has caused.
fn length_has_grh(device: &Path) -> Option<u64> {
    let qps: Vec<Value> =
        serde_json::from_str(&users::resources(["qp", "link"], &name(device)).ok()?).ok()?;
    qps.iter().find_map(|qp| qp["drv_length_has_grh"].as_u64())
}

fn read_counters(device: &Path) -> BTreeMap<&'static str, Numbers> {
    let counter = |path: &Path| Some((name(path), text(path)?.parse().ok()?));
    let read = |directory| {
        entries(device.join(directory))
            .iter()
            .filter_map(|it| counter(it))
            .collect()
    };
    BTreeMap::from([
        ("device", read("hw_counters")),
        ("port", read("ports/1/hw_counters")),
    ])
}
