// SPDX-License-Identifier: GPL-2.0

//! What stands in the way of `mana_rs` on a machine, and the remedies.

use std::fs;

use mana_rs::Failure;

use crate::{
    Result,
    devices::{self, Device},
    switch::RUST,
    system::{run, text},
};

const SERIES: &str = "7.3";
const SECURE_BOOT: &str =
    "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c";

pub struct Machine {
    has_function: bool,
    /// Whether `mana.ko` has added its devices.
    has_device: bool,
    has_libmana: bool,
    release: String,
    kernel_config: Option<String>,
    /// What `rustc --version` says.
    rustc: Option<String>,
    /// Absent if there is no module for this kernel, and empty if it is unsigned.
    signer: Option<String>,
    requires_signature: bool,
    /// The text of `/proc/keys`. Only root sees the kernel's own keys there.
    keys: String,
}

#[derive(Debug, PartialEq)]
pub enum Obstacle {
    NoDevice,
    NotProbed,
    OtherSeries { release: String },
    NoRust,
    WrongRustc { wanted: String },
    NotBuilt { release: String },
    Unsigned,
    UnknownKey { signer: String },
    NoLibmana,
}

impl Machine {
    pub fn survey(devices: &[Device]) -> Result<Self> {
        let release = text("/proc/sys/kernel/osrelease").ok_or("/proc is not mounted")?;
        // The variable's value follows four bytes of attributes.
        let secure_boot = fs::read(SECURE_BOOT).is_ok_and(|bytes| bytes.get(4) == Some(&1));
        let enforced = text("/sys/module/module/parameters/sig_enforce").as_deref() == Some("Y");
        Ok(Self {
            has_function: !devices::functions().is_empty(),
            has_device: !devices.is_empty(),
            has_libmana: run("/sbin/ldconfig", &["-p"])?.contains("libmana.so.1 "),
            kernel_config: text(format!("/boot/config-{release}"))
                .or_else(|| text(format!("/lib/modules/{release}/build/.config"))),
            release,
            rustc: run("rustc", &["--version"]).ok(),
            signer: run("/sbin/modinfo", &["--field=signer", RUST]).ok(),
            requires_signature: secure_boot || enforced,
            keys: text("/proc/keys").unwrap_or_default(),
        })
    }

    pub fn obstacles(&self) -> Vec<Obstacle> {
        let found = [
            (!self.has_function).then_some(Obstacle::NoDevice),
            (self.has_function && !self.has_device).then_some(Obstacle::NotProbed),
            self.kernel().or_else(|| self.module()),
            self.kernel().is_none().then(|| self.compiler()).flatten(),
            (!self.has_libmana).then_some(Obstacle::NoLibmana),
        ];
        found.into_iter().flatten().collect()
    }

    fn option(&self, name: &str) -> Option<&str> {
        let mut lines = self.kernel_config.as_ref()?.lines();
        let value = lines.find_map(|line| line.strip_prefix(name)?.strip_prefix('='))?;
        Some(value.trim_matches('"'))
    }

    fn kernel(&self) -> Option<Obstacle> {
        let rest = self.release.strip_prefix(SERIES);
        if !rest.is_some_and(|rest| rest.starts_with(['.', '+', '-'])) {
            let release = self.release.clone();
            return Some(Obstacle::OtherSeries { release });
        }
        let lacks_rust = self.kernel_config.is_some() && self.option("CONFIG_RUST").is_none();
        lacks_rust.then_some(Obstacle::NoRust)
    }

    fn compiler(&self) -> Option<Obstacle> {
        let wanted = self.option("CONFIG_RUSTC_VERSION_TEXT")?.to_owned();
        // A machine with a prebuilt module needs no compiler.
        let is_prebuilt = self.rustc.is_none() && self.signer.is_some();
        (!is_prebuilt && self.rustc.as_ref() != Some(&wanted))
            .then_some(Obstacle::WrongRustc { wanted })
    }

    fn module(&self) -> Option<Obstacle> {
        let Some(signer) = self.signer.clone() else {
            let release = self.release.clone();
            return Some(Obstacle::NotBuilt { release });
        };
        if !self.requires_signature {
            return None;
        }
        if signer.is_empty() {
            return Some(Obstacle::Unsigned);
        }
        let unknown = self.keys.contains(" asymmetri ") && !self.keys.contains(&signer);
        unknown.then_some(Obstacle::UnknownKey { signer })
    }
}

impl Obstacle {
    pub fn prevents_loading(&self) -> bool {
        !matches!(self, Self::WrongRustc { .. } | Self::NoLibmana)
    }

    pub fn explain(&self) -> Failure {
        let debian = "On Debian 13: apt install -t trixie-backports linux-image-cloud-$(dpkg \
                      --print-architecture)";
        let (cause, remedy) = match self {
            Self::NoDevice => (
                "There is no MANA device.".into(),
                "Turn on Accelerated Networking for a VM size that has MANA.".into(),
            ),
            Self::NotProbed => (
                "The MANA device is there, but mana.ko does not drive it.".into(),
                "Run: modprobe mana. If it is loaded already, dmesg says why it failed.".into(),
            ),
            Self::OtherSeries { release } => (
                format!("This kernel is {release}, and {RUST} is for Linux {SERIES}."),
                format!("Boot a {SERIES} kernel. {debian}"),
            ),
            Self::NoRust => (
                "This kernel is built without Rust.".into(),
                format!("Boot one that has CONFIG_RUST=y. {debian}"),
            ),
            Self::WrongRustc { wanted } => (
                format!("The rustc here is not the one that built this kernel: {wanted}."),
                "Install that one before the next build. On Debian 13: apt install rustc/trixie"
                    .into(),
            ),
            Self::NotBuilt { release } => (
                format!("{RUST} is not built for this kernel."),
                format!(
                    "Install the prebuilt package for it. Or install linux-headers-{release}, and \
                     run: dpkg-reconfigure mana-rs-dkms\n  \
                     Or, in a checkout: make && sudo make install"
                ),
            ),
            Self::Unsigned => (
                format!("This kernel loads only signed modules, and {RUST} is unsigned."),
                "Install openssl and then the DKMS package, or turn Secure Boot off.".into(),
            ),
            Self::UnknownKey { signer } => (
                format!("This kernel does not trust the key that signed {RUST}: {signer}."),
                "Enrol it and reboot: mokutil --import /var/lib/dkms/mok.pub".into(),
            ),
            Self::NoLibmana => (
                "libmana is not installed, so programs cannot use the device.".into(),
                "Run: apt install ibverbs-providers".into(),
            ),
        };
        Failure { cause, remedy }
    }
}

/// Fails with a list of the obstacles, if there are any.
pub fn report(obstacles: &[Obstacle]) -> Result {
    if obstacles.is_empty() {
        return Ok(());
    }
    let list = Vec::from_iter(obstacles.iter().map(|it| it.explain().to_string()));
    Err(format!("in the way of {RUST}:\n{}", list.join("\n")))
}

#[cfg(test)]
mod tests {
    use super::{Obstacle::*, *};

    const RUSTC: &str = "rustc 1.85.1 (4eb161250 2025-03-15)";
    const KEY: &str = "2f1c6e0a I------ 1 perm 1f010000 0 0 asymmetri Debian Secure Boot CA: 6c";

    /// The obstacles on a machine that had none before `change`.
    fn after(change: impl FnOnce(&mut Machine)) -> Vec<Obstacle> {
        let config = format!("CONFIG_RUSTC_VERSION_TEXT=\"{RUSTC}\"\nCONFIG_RUST=y\n");
        let mut machine = Machine {
            has_function: true,
            has_device: true,
            has_libmana: true,
            release: format!("{SERIES}.8+deb13-cloud-amd64"),
            kernel_config: Some(config),
            rustc: Some(RUSTC.into()),
            signer: Some(String::new()),
            requires_signature: false,
            keys: KEY.into(),
        };
        assert_eq!(machine.obstacles(), []);
        change(&mut machine);
        machine.obstacles()
    }

    #[test]
    fn the_series_is_the_one_that_the_build_accepts() {
        let scripts = include_str!("../../../scripts/env/lib.sh");
        assert!(scripts.contains(&format!("\nSERIES={SERIES}\n")));
    }

    #[test]
    fn a_missing_device_and_library_are_both_named() {
        let found =
            after(|m| (m.has_function, m.has_device, m.has_libmana) = (false, false, false));
        assert_eq!(found, [NoDevice, NoLibmana]);
        assert_eq!(after(|m| m.has_device = false), [NotProbed]);
    }

    #[test]
    fn another_series_hides_the_remedies_that_cannot_help() {
        for release in ["6.12.57+deb13-amd64".into(), format!("{SERIES}0.1")] {
            let found = after(|m| (m.release, m.signer, m.rustc) = (release.clone(), None, None));
            assert_eq!(found, [OtherSeries { release }]);
        }
    }

    #[test]
    fn only_a_configuration_can_show_that_rust_is_off() {
        let config = "CONFIG_RUST_IS_AVAILABLE=y\n# CONFIG_RUST is not set\n";
        assert_eq!(after(|m| m.kernel_config = Some(config.into())), [NoRust]);
        assert_eq!(after(|m| m.kernel_config = None), []);
    }

    #[test]
    fn another_rustc_does_not_stop_a_built_module() {
        let found = after(|m| m.rustc = Some("rustc 1.90.0".into()));
        assert_eq!(
            found,
            [WrongRustc {
                wanted: RUSTC.into()
            }]
        );
        assert!(!found[0].prevents_loading());
        assert_eq!(after(|m| m.rustc = None), []);
    }

    #[test]
    fn a_missing_module_names_the_headers() {
        let error = report(&after(|m| m.signer = None)).unwrap_err();
        assert!(error.contains(&format!("linux-headers-{SERIES}.8+deb13-cloud-amd64")));
    }

    #[test]
    fn secure_boot_needs_a_signature_by_a_known_key() {
        let signed = |signer: &str, keys: &str| {
            after(|m| {
                (m.requires_signature, m.signer, m.keys) = (true, Some(signer.into()), keys.into())
            })
        };
        assert_eq!(signed("", KEY), [Unsigned]);
        assert_eq!(signed("Debian Secure Boot CA", KEY), []);
        assert_eq!(
            signed("DKMS", KEY),
            [UnknownKey {
                signer: "DKMS".into()
            }]
        );
        assert_eq!(signed("DKMS", ""), [], "an ordinary user sees no keys");
    }
}
