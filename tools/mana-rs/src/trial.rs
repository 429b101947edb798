// SPDX-License-Identifier: GPL-2.0

//! `mana-rs try`: the check with each driver in turn.

use std::fs;

use nix::sys::signal::{SigSet, Signal};

use crate::{
    Result,
    check::{self, Mode, Step},
    devices::{self, Device},
    report::Report,
    switch::{self, C, RUST},
    system::{self, name, say},
};

const REPORT: &str = "/var/log/mana-rs-report.json";

fn load(driver: Option<&str>) -> Result {
    switch::load_only(driver)?;
    // udev renames the new devices. A machine without it has nothing to wait for.
    let _ = system::run("udevadm", &["settle", "--timeout=20"]);
    Ok(())
}

/// Returns the steps of each adapter with C, and the report with `mana_rs`.
fn check_both() -> Result<(Vec<Vec<Step>>, Report)> {
    load(Some(C))?;
    let check = |function: &_| Ok(check::run(function, &Mode::Loopback, |_| Ok(()))?.steps);
    let with_c = devices::functions()
        .iter()
        .map(|it| check(it.as_path()))
        .collect::<Result<_>>()?;
    load(Some(RUST))?;
    Ok((with_c, Report::collect()?))
}

fn side_by_side(with_c: &[Step], with_rust: &[Step]) -> Result {
    for row in 0..with_c.len().max(with_rust.len()) {
        let steps = [with_c.get(row), with_rust.get(row)];
        let [left, right] = steps.map(|step| step.map_or("-", Step::word));
        let name = steps.iter().flatten().next().map_or("", |step| &step.name);
        say(format!("{left:<9}{right:<9}{name}"))?;
    }
    for (driver, steps) in [(C, with_c), (RUST, with_rust)] {
        for step in steps.iter().filter(|it| it.has_failed()) {
            say(format!("With {driver}:\n{step}"))?;
        }
    }
    Ok(())
}

pub fn run() -> Result {
    switch::require_root()?;
    let devices = Device::all()?;
    switch::require_loadable(&devices)?;
    switch::require_idle(&devices).map_err(|error| error + ".")?;
    let holder = devices.iter().find_map(|device| device.driver.as_deref());
    let first = holder.or([RUST, C].into_iter().find(|it| switch::is_loaded(it)));

    // These wait until the first driver is back. The programs that this starts inherit the mask.
    let signals = SigSet::from_iter([
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
    ]);
    signals.thread_block().map_err(|error| error.to_string())?;
    let outcome = check_both();
    load(first).map_err(|error| format!("the first driver is not back: {error}"))?;
    signals
        .thread_unblock()
        .map_err(|error| error.to_string())?;

    let (with_c, report) = outcome?;
    let saved = fs::write(REPORT, format!("{report}\n"));
    for ((function, with_c), with_rust) in
        devices::functions().iter().zip(with_c).zip(&report.checks)
    {
        say(format!("{C:<9}{RUST:<9}{}", name(function)))?;
        side_by_side(&with_c, with_rust)?;
    }
    saved.map_err(|error| format!("{REPORT}: {error}"))?;
    say(format!(
        "The driver is as it was. The report is in {REPORT}."
    ))?;
    match report.checks.iter().flatten().any(Step::has_failed) {
        true => Err(format!("the check has failed with {RUST}")),
        false => Ok(()),
    }
}
