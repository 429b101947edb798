// SPDX-License-Identifier: GPL-2.0

//! Changes the driver, now and for later boots.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::Path,
    process::Command,
};

use crate::{
    Result,
    devices::Device,
    obstacles::{self, Machine, Obstacle},
    system::{run, say},
    users,
};

pub const RUST: &str = "mana_rs";
pub const C: &str = "mana_ib";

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
        require_loadable(&devices)?;
        require_idle_unless(force, &devices)?;
        replace_driver()?;
    }
    write_rule().map_err(|error| format!("{CONFIGURATION}: {error}"))?;
    say(format!("{RUST} is the driver, now and for later boots."))
}

pub fn disable(force: bool) -> Result {
    require_root()?;
    let in_use = is_loaded(RUST);
    if in_use {
        require_idle_unless(force, &Device::all()?)?;
        unload(RUST)?;
    }
    if is_enabled() {
        fs::remove_file(CONFIGURATION).map_err(|error| format!("{CONFIGURATION}: {error}"))?;
    }
    if in_use {
        // A machine that blacklists mana_ib had no driver before, and has none again.
        modprobe(&["--use-blacklist", C])?;
    }
    say(format!("{RUST} is disabled, now and for later boots."))
}

fn replace_driver() -> Result {
    load_only(None)?;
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

pub fn require_root() -> Result {
    match fs::metadata("/proc/self") {
        Ok(process) if process.uid() == 0 => Ok(()),
        Ok(_) => Err("only root can do this".into()),
        Err(error) => Err(format!("/proc/self: {error}")),
    }
}

/// Fails with all the obstacles, if one of them would keep `mana_rs` from loading.
pub fn require_loadable(devices: &[Device]) -> Result {
    let obstacles = Machine::survey(devices)?.obstacles();
    match obstacles.iter().any(Obstacle::prevents_loading) {
        true => obstacles::report(&obstacles),
        false => Ok(()),
    }
}

/// Names the users of the devices, if they have any.
pub fn require_idle(devices: &[Device]) -> Result {
    let users = users::all(devices)
        .map_err(|error| format!("cannot tell who uses the device ({error}). Install iproute2"))?;
    match users.is_empty() {
        true => Ok(()),
        false => Err(format!(
            "the device is held by {}. Stop them",
            users.join(", ")
        )),
    }
}

fn require_idle_unless(force: bool, devices: &[Device]) -> Result {
    if force {
        return Ok(());
    }
    require_idle(devices).map_err(|error| format!("{error}, or take it with --force."))
}

pub fn is_loaded(module: &str) -> bool {
    Path::new("/sys/module").join(module).exists()
}

/// Returns the ELF note that has the build id of `mana_rs`, if that is loaded.
pub fn loaded_build_note() -> Option<Vec<u8>> {
    fs::read(format!("/sys/module/{RUST}/notes/.note.gnu.build-id")).ok()
}

/// Compares the build ids, if `mana_rs` is loaded.
pub fn is_loaded_as_installed() -> Option<bool> {
    let note = loaded_build_note()?;
    let path = run("/sbin/modinfo", &["--filename", RUST]).unwrap_or_default();
    let unpack = |program| {
        Command::new(program)
            .args(["-dc", &path])
            .output()
            .map(|it| it.stdout)
    };
    let module = match path.rsplit('.').next() {
        Some("xz") => unpack("xz").ok()?,
        Some("zst") => unpack("zstd").ok()?,
        _ => fs::read(&path).unwrap_or_default(),
    };
    Some(module.windows(note.len().max(1)).any(|bytes| bytes == note))
}

/// Leaves `driver` as the only one, whatever the configuration says.
pub fn load_only(driver: Option<&str>) -> Result {
    // If both are loaded, a device that one lets go stays unbound until the other loads anew.
    unload(RUST)?;
    unload(C)?;
    driver.map_or(Ok(()), |module| modprobe(&["--ignore-install", module]))
}

fn modprobe(arguments: &[&str]) -> Result {
    run("/sbin/modprobe", arguments)?;
    // udev renames the new devices. A machine without it has nothing to wait for.
    let _ = run("udevadm", &["settle", "--timeout=20"]);
    Ok(())
}

/// `modprobe -r` would also unload `mana.ko`, and take the network with it.
fn unload(module: &str) -> Result {
    if is_loaded(module) {
        run("/sbin/rmmod", &[module])?;
    }
    Ok(())
}
