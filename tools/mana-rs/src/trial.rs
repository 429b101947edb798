// SPDX-License-Identifier: GPL-2.0

//! `mana-rs try`: the check with each driver in turn.

use std::{
    fs::File,
    io::{self, Write},
};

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

/// A driver that does not load fails its check, so the other's results are not lost.
fn load(driver: &str) {
    switch::load_only(Some(driver)).unwrap_or_else(|error| system::complain(&error));
}

/// Returns the steps of each adapter with C, and the report with `mana_rs`.
fn check_both() -> Result<(Vec<Vec<Step>>, Report)> {
    load(C);
    let check = |function: &_| Ok(check::run(function, &Mode::Loopback, |_| Ok(()))?.steps);
    let with_c = devices::functions()
        .iter()
        .map(|it| check(it.as_path()))
        .collect::<Result<_>>()?;
    load(RUST);
    let report = Report::collect()?;
    // It is most wanted if the unloading that follows goes wrong.
    let save = || {
        let mut file = File::create(REPORT)?;
        writeln!(file, "{report}")?;
        file.sync_all()
    };
    save().map_err(|error: io::Error| format!("{REPORT}: {error}"))?;
    Ok((with_c, report))
}

/// Loads `first` again, and checks that as many devices have it as `before`.
fn restore(first: Option<&str>, before: &[Device]) -> Result {
    switch::load_only(first)?;
    let bound = |devices: &[Device]| devices.iter().filter(|it| it.driver.is_some()).count();
    match bound(&Device::all()?) < bound(before) {
        true => Err("it did not bind every device. See dmesg".into()),
        false => Ok(()),
    }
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
    let restored =
        restore(first, &devices).map_err(|error| format!("the first driver is not back: {error}"));
    // An interrupt ends the program in the next call, before it could say so.
    let restored = restored.inspect_err(|error| system::complain(error));
    signals
        .thread_unblock()
        .map_err(|error| error.to_string())?;

    let (with_c, report) = outcome?;
    for ((function, with_c), with_rust) in
        devices::functions().iter().zip(with_c).zip(&report.checks)
    {
        say(format!("{C:<9}{RUST:<9}{}", name(function)))?;
        side_by_side(&with_c, with_rust)?;
    }
    say(format!("The report is in {REPORT}."))?;
    restored?;
    say("The driver is as it was.")?;
    match report.checks.iter().flatten().any(Step::has_failed) {
        true => Err("the check has failed".into()),
        false => Ok(()),
    }
}
