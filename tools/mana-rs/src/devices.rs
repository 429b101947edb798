// SPDX-License-Identifier: GPL-2.0

//! The auxiliary devices of `mana.ko`, and the processes that hold them.

use std::{
    fmt, fs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use crate::{
    Result,
    system::{entries, name, text},
};

pub struct Device {
    pub name: String,
    /// The PCI function, which is also the parent of the RDMA device.
    function: PathBuf,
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

    /// Says whether the character device with this number belongs to the PCI function.
    fn has_node(&self, number: u64) -> bool {
        let (major, minor) = split(number);
        let node = fs::canonicalize(format!("/sys/dev/char/{major}:{minor}"));
        node.is_ok_and(|node| node.starts_with(&self.function))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let driver = self.driver.as_deref().unwrap_or("no driver");
        write!(f, "{} {:<12} {driver}", name(&self.function), self.name)
    }
}

/// Splits a device number as the kernel encodes it: 12 bits of major within 20 bits of minor.
fn split(number: u64) -> (u64, u64) {
    let minor = (number & 0xff) | ((number >> 12) & 0xfff00);
    ((number >> 8) & 0xfff, minor)
}

/// Names the processes that have one of the devices open.
///
/// It goes by device numbers, because a container may give a node any path.
pub fn holders(devices: &[Device]) -> Vec<String> {
    let is_ours = |descriptor: &PathBuf| {
        fs::metadata(descriptor).is_ok_and(|file| {
            file.file_type().is_char_device() && devices.iter().any(|d| d.has_node(file.rdev()))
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
