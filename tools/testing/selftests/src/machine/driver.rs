// SPDX-License-Identifier: GPL-2.0

//! Swapping the two drivers within one boot.

use crate::process::run;
use std::path::Path;

/// One of the two RDMA drivers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Driver {
    Rust,
    C,
}

impl Driver {
    /// The name of its module.
    pub fn module(self) -> &'static str {
        match self {
            Self::Rust => "mana_rs",
            Self::C => "mana_ib",
        }
    }

    /// The driver that is loaded, if any.
    pub fn loaded() -> Option<Self> {
        let is_loaded = |driver: &Self| Path::new("/sys/module").join(driver.module()).exists();
        [Self::Rust, Self::C].into_iter().find(is_loaded)
    }

    /// The driver that is loaded.
    #[track_caller]
    pub fn current() -> Self {
        Self::loaded().expect("a driver is loaded")
    }

    /// Unloads whichever driver is loaded.
    #[track_caller]
    pub fn unload() {
        if let Some(driver) = Self::loaded() {
            run(&format!("rmmod {}", driver.module()));
            if driver == Self::C {
                // A warning that was excused with C must still be able to fire with our driver.
                super::kernel::rearm_warnings();
            }
        }
    }

    /// Loads this driver afresh, in place of any other.
    #[track_caller]
    pub fn load(self) {
        Self::unload();
        run(&format!("modprobe {}", self.module()));
    }
}
