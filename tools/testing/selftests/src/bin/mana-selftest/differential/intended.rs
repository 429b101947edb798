// SPDX-License-Identifier: GPL-2.0

//! Where the Rust driver's commands differ from the C driver's on purpose.

/// A reason, and all that follows from it. A value reads "C's, then ours".
pub struct Intended {
    pub reason: &'static str,
    pub differences: &'static [&'static str],
}

pub const INTENDED: &[Intended] = &[];

/// The commands that only mana.ko sends, for the function and its netdevs.
pub const MANA_KO_ONLY: [&str; 13] = [
    "verify_vf_driver_version",
    "list_devices",
    "register_device",
    "deregister_device",
    "query_hwc_timeout",
    "query_dev_config",
    "query_vport_config",
    "query_gf_stat",
    "query_phy_stat",
    "query_link_config",
    "set_bw_clamp",
    "fence_rq",
    "x",
];
