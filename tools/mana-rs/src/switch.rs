// SPDX-License-Identifier: GPL-2.0

//! Changes the driver, now and for later boots.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
};

use crate::{
    Result,
    devices::{self, Device},
    obstacles::{self, Machine, Obstacle},
    system::run,
};

pub const RUST: &str = "mana_rs";
const C: &str = "mana_ib";

/// It hides the installed file of the same name, which keeps `mana_rs` from loading by itself.
const CONFIGURATION: &str = "/etc/modprobe.d/mana-rs.conf";

const RULE: &str = "\
# Written by `mana-rs enable`, and removed by `mana-rs disable`.
# A kernel that cannot load mana_rs gets mana_ib.
install mana_ib /sbin/modprobe mana_rs || /sbin/modprobe --ignore-install mana_ib $CMDLINE_OPTS
";

pub fn is_enabled() -> bool {
    Path::new(CONFIGURATION).exists()
}

pub fn enable(force: bool) -> Result {
    require_root()?;
    let devices = Device::all()?;
    if devices.is_empty() || !unbound(&devices).is_empty() {
        let obstacles = Machine::survey(&devices)?.obstacles();
        if obstacles.iter().any(Obstacle::prevents_loading) {
            return obstacles::report(&obstacles);
        }
        require_idle(&devices, force)?;
        replace_driver()?;
    }
    write_rule().map_err(|error| format!("{CONFIGURATION}: {error}"))?;
    println!("{RUST} is the driver, now and for later boots.");
    Ok(())
}

pub fn disable(force: bool) -> Result {
    require_root()?;
    let in_use = is_loaded(RUST);
    if in_use {
        require_idle(&Device::all()?, force)?;
        unload(RUST)?;
    }
    if is_enabled() {
        fs::remove_file(CONFIGURATION).map_err(|error| format!("{CONFIGURATION}: {error}"))?;
    }
    if in_use {
        // A machine that blacklists mana_ib had no driver before, and has none again.
        modprobe(&["--use-blacklist", C])?;
    }
    println!("{RUST} is disabled, now and for later boots.");
    Ok(())
}

fn replace_driver() -> Result {
    // If both are loaded, a device that mana_ib lets go stays unbound until mana_rs loads anew.
    unload(RUST)?;
    unload(C)?;
    bind().or_else(|failure| {
        unload(RUST)?;
        modprobe(&["--ignore-install", "--use-blacklist", C])?;
        let outcome = if is_loaded(C) { "back" } else { "blacklisted" };
        Err(format!("{failure}. See dmesg. {C} is {outcome}."))
    })
}

fn bind() -> Result {
    modprobe(&[RUST])?;
    let devices = Device::all()?;
    match &unbound(&devices)[..] {
        [] => Ok(()),
        names => Err(format!("{RUST} did not bind {}", names.join(", "))),
    }
}

/// Names the devices that `mana_rs` does not hold.
fn unbound(devices: &[Device]) -> Vec<&str> {
    let others = devices.iter().filter(|d| d.driver.as_deref() != Some(RUST));
    others.map(|device| device.name.as_str()).collect()
}

fn write_rule() -> io::Result<()> {
    fs::create_dir_all("/etc/modprobe.d")?;
    let mut file = File::create(CONFIGURATION)?;
    file.set_permissions(PermissionsExt::from_mode(0o644))?;
    file.write_all(RULE.as_bytes())?;
    file.sync_all()
}

fn require_root() -> Result {
    match fs::metadata("/proc/self") {
        Ok(process) if process.uid() == 0 => Ok(()),
        Ok(_) => Err("only root can change the driver".into()),
        Err(error) => Err(format!("/proc/self: {error}")),
    }
}

fn require_idle(devices: &[Device], force: bool) -> Result {
    let holders = devices::holders(devices);
    if force || holders.is_empty() {
        return Ok(());
    }
    let names = holders.join(", ");
    Err(format!(
        "the device is held by {names}. Stop them, or take it from them with --force."
    ))
}

fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

fn modprobe(arguments: &[&str]) -> Result {
    run("/sbin/modprobe", arguments).map(drop)
}

/// `modprobe -r` would also unload `mana.ko`, and take the network with it.
fn unload(module: &str) -> Result {
    if is_loaded(module) {
        run("/sbin/rmmod", &[module])?;
    }
    Ok(())
}
