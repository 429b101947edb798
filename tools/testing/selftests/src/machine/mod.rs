// SPDX-License-Identifier: GPL-2.0

//! The guest: its adapters, drivers, network and kernel.

mod adapter;
mod driver;
mod kernel;
mod network;
mod trace;

pub use adapter::{Adapter, Function};
pub use driver::Driver;
pub use kernel::{KernelLog, is_debug_kernel, kernel_leaks};
pub use network::{
    ADDRESS, ADDRESS_6, PEER_ADDRESS, PEER_ADDRESS_6, restore_network, settled_network,
    wait_for_cm_listener, wait_for_tcp_listener,
};
pub use trace::Trace;

use std::{fs, path::Path};

/// The text of a file, such as an attribute in sysfs, trimmed.
#[track_caller]
pub fn read(path: impl AsRef<Path>) -> String {
    match fs::read_to_string(&path) {
        Ok(text) => text.trim().into(),
        Err(error) => panic!("reading {}: {error}", path.as_ref().display()),
    }
}

/// Writes to a file, such as an attribute in sysfs.
#[track_caller]
pub fn write(path: impl AsRef<Path>, text: &str) {
    if let Err(error) = fs::write(&path, text) {
        panic!("writing {text} to {}: {error}", path.as_ref().display());
    }
}

/// How many system pages this process has pinned.
pub fn pinned_pages() -> usize {
    let status = read("/proc/self/status");
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmPin:");
    let kibibytes: usize = words.nth(1).expect("VmPin").parse().expect("a number");
    kibibytes * 1024 / crate::system_page()
}

/// The names in a directory, in order. A missing directory has none.
pub fn list(path: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .map(|e| e.file_name().to_string_lossy().into())
        .collect();
    names.sort();
    names
}
