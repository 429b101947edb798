// SPDX-License-Identifier: GPL-2.0

//! The PCI functions of MANA, and the auxiliary devices that `mana.ko` adds to them.

use std::{
    fmt, fs,
    path::{Path, PathBuf},
};

use crate::{
    Result,
    system::{entries, name, text},
};

pub struct Device {
    pub name: String,
    /// The PCI function, which is also the parent of the RDMA device.
    pub function: PathBuf,
    /// The module that drives it.
    pub driver: Option<String>,
}

impl Device {
    pub fn all() -> Result<Vec<Self>> {
        let paths = entries("/sys/bus/auxiliary/devices");
        let ours = paths.iter().filter(|path| name(path).starts_with("mana."));
        ours.map(|path| Self::new(path)).collect()
    }

    fn new(path: &Path) -> Result<Self> {
        let function = fs::canonicalize(path.join(".."));
        let module = fs::read_link(path.join("driver/module"));
        Ok(Self {
            name: name(path),
            function: function.map_err(|error| format!("{}: {error}", path.display()))?,
            driver: module.ok().as_deref().map(name),
        })
    }

    /// Whether it is the one for RoCE. The other is for raw packets.
    pub fn is_roce(&self) -> bool {
        self.name.starts_with("mana.rdma.")
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let driver = self.driver.as_deref().unwrap_or("no driver");
        write!(f, "{} {:<12} {driver}", name(&self.function), self.name)
    }
}

/// Lists the adapters, whether or not a driver has them.
pub fn functions() -> Vec<PathBuf> {
    let is_mana = |path: &PathBuf| {
        let [vendor, device] =
            ["vendor", "device"].map(|id| text(path.join(id)).unwrap_or_default());
        vendor == "0x1414" && ["0x00b9", "0x00ba", "0x00c1"].contains(&&*device)
    };
    let all = entries("/sys/bus/pci/devices").into_iter().filter(is_mana);
    all.filter_map(|path| fs::canonicalize(path).ok()).collect()
}

/// Returns the directory of the RDMA device for RoCE, which udev may have renamed.
pub fn roce_device(function: &Path) -> Option<PathBuf> {
    let has_gids = |path: &PathBuf| path.join("ports/1/gids/0").exists();
    entries(function.join("infiniband"))
        .into_iter()
        .find(has_gids)
}
