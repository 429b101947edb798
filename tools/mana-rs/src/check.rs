// SPDX-License-Identifier: GPL-2.0

//! `mana-rs check`: what sysfs shows of an adapter, and then its verbs.

use std::{
    collections::BTreeMap,
    fmt,
    net::{IpAddr, Ipv6Addr},
    path::Path,
    thread,
    time::Duration,
};

use mana_rs::{Failure, Message, TELL_US, Verdict};
use serde::Serialize;

use crate::{
    Result,
    devices::{self, Device},
    obstacles::Obstacle,
    switch::{self, C, RUST},
    system::{entries, name, say, text},
    verbs,
};

pub enum Mode {
    Loopback,
    /// Loopback, and then the experiments for a report.
    Experiments,
    Listen,
    Peer(String),
}

#[derive(Clone, Serialize)]
pub struct Step {
    pub name: String,
    pub verdict: Verdict,
}

impl Step {
    pub fn has_failed(&self) -> bool {
        matches!(self.verdict, Verdict::Failed(_))
    }

    pub fn word(&self) -> &'static str {
        match self.verdict {
            Verdict::Ok => "ok",
            Verdict::Lacking(_) => "lacking",
            Verdict::Failed(_) => "FAILED",
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<8} {}", self.word(), self.name)?;
        match &self.verdict {
            Verdict::Ok => Ok(()),
            Verdict::Lacking(why) => write!(f, ": {why}"),
            Verdict::Failed(failure) => write!(f, "\n  {failure}"),
        }
    }
}

/// What the check of one adapter has found.
#[derive(Default)]
pub struct Findings {
    pub steps: Vec<Step>,
    pub answers: BTreeMap<String, u64>,
}

impl Findings {
    pub fn has_failed(&self) -> bool {
        self.steps.iter().any(Step::has_failed)
    }

    fn add<T>(&mut self, name: &str, result: std::result::Result<T, Failure>) -> Option<T> {
        let verdict = result
            .as_ref()
            .map_or_else(|it| Verdict::Failed(it.clone()), |_| Verdict::Ok);
        self.steps.push(Step {
            name: name.into(),
            verdict,
        });
        result.ok()
    }

    /// Returns the name and the address of the adapter's RoCE device, if it is ready for verbs.
    fn survey(&mut self, function: &Path, devices: &[Device]) -> Option<(String, IpAddr)> {
        let mut own = devices
            .iter()
            .filter(|it| it.function == function)
            .peekable();
        let any = own.peek().map(drop);
        self.add("mana.ko", any.ok_or_else(|| Obstacle::NotProbed.explain()))?;
        let no_roce = Failure::new(
            "This VM has no RoCE, or its host has suspended it. No driver is at fault.",
            "Use a VM size that has Guest RDMA, and turn that on.",
        );
        let device = self.add("RoCE", own.find(|it| it.is_roce()).ok_or(no_roce))?;
        self.add("driver", driver(device))?;
        let port = |function| Some(devices::roce_device(function)?.join("ports/1"));
        let is_up = || text(port(function)?.join("state")).filter(|it| it.ends_with("ACTIVE"));
        let down = Failure::new(
            "The port is down.",
            "Bring its interface up: ip link set NAME up",
        );
        self.add("port", shortly(is_up).ok_or(down))?;
        let none = Failure::new(
            "The port has no IP address but a link-local one.",
            "Give one to its interface, or to the master of that.",
        );
        let address = self.add("address", shortly(|| address(&port(function)?)).ok_or(none))?;
        Some((name(&devices::roce_device(function)?), address))
    }
}

fn driver(device: &Device) -> std::result::Result<(), Failure> {
    let is_loaded = [RUST, C].into_iter().any(switch::is_loaded);
    match device.driver {
        Some(_) if devices::roce_device(&device.function).is_some() => Ok(()),
        Some(_) => Err(Failure::new(
            "The RDMA device is in another network namespace.",
            "Run the check there.",
        )),
        None if is_loaded => Err(Failure::new(
            "The driver is broken: it did not bind the device.",
            TELL_US,
        )),
        None => Err(Failure::new(
            "No RDMA driver is loaded.",
            "Run: modprobe mana_ib",
        )),
    }
}

/// Gives a driver that has just been loaded three seconds to learn of its link and addresses.
fn shortly<T>(probe: impl Fn() -> Option<T>) -> Option<T> {
    (0..30).find_map(|_| {
        probe().or_else(|| {
            thread::sleep(Duration::from_millis(100));
            None
        })
    })
}

/// Picks an address from the port's GIDs, and IPv4 before IPv6.
fn address(port: &Path) -> Option<IpAddr> {
    let gids = entries(port.join("gids")).into_iter();
    let gids = gids.filter_map(|path| text(path)?.parse::<Ipv6Addr>().ok());
    let usable = gids.filter(|gid| !gid.is_unspecified() && !gid.is_unicast_link_local());
    usable.map(|gid| gid.to_canonical()).min()
}

/// Checks the adapter `function`, and calls `show` with each step as it ends.
pub fn run(
    function: &Path,
    mode: &Mode,
    mut show: impl FnMut(&Step) -> Result,
) -> Result<Findings> {
    let mut findings = Findings::default();
    let ready = findings.survey(function, &Device::all()?);
    findings.steps.iter().try_for_each(&mut show)?;
    let Some((device, address)) = ready else {
        return Ok(findings);
    };
    let address = address.to_string();
    let task: &[&str] = match mode {
        Mode::Loopback => &["loopback"],
        Mode::Experiments => &["experiments"],
        Mode::Listen => &["listen"],
        Mode::Peer(host) => &["peer", "--", host],
    };
    let mut name = String::new();
    for message in verbs::start(&[&[&device, &*address], task].concat())? {
        match message {
            Message::Begins(step) => name = step,
            Message::Answer(question, value) => drop(findings.answers.insert(question, value)),
            Message::Ends(verdict) => {
                let step = Step {
                    name: name.clone(),
                    verdict,
                };
                show(&step)?;
                findings.steps.push(step);
            }
        }
    }
    Ok(findings)
}

/// Checks each adapter, or for a peer the first, and prints each step.
pub fn aloud(mode: &Mode) -> Result {
    let mut functions = devices::functions();
    if functions.is_empty() {
        return Err(Obstacle::NoDevice.explain().to_string());
    }
    if matches!(mode, Mode::Listen | Mode::Peer(_)) {
        functions.truncate(1);
    }
    let (devices, mut has_failed) = (Device::all()?, false);
    for function in functions {
        let roce = devices
            .iter()
            .find(|it| it.function == function && it.is_roce());
        let driver = roce
            .and_then(|it| it.driver.as_deref())
            .unwrap_or("no driver");
        say(format!("{}, with {driver}", name(&function)))?;
        has_failed |= run(&function, mode, |step| say(step))?.has_failed();
    }
    if has_failed {
        Err("the check has failed".into())
    } else {
        Ok(())
    }
}
