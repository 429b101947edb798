// SPDX-License-Identifier: GPL-2.0

//! RDMA driver for the Microsoft Azure Network Adapter.
//!
//! A verb goes from [`verbs`] through [`hw`], which owns the device's objects, to a command in
//! [`wire`]. The kernel's own QPs post and poll in [`datapath`].

#![forbid(unsafe_code)]

mod binding;

mod datapath;

mod hw;
#[cfg(CONFIG_KUNIT = "y")]
mod random;
mod verbs;
mod wire;

kernel::module_auxiliary_driver! {
    type: binding::Binding,
    name: "mana_rs",
    description: "RDMA driver for the Microsoft Azure Network Adapter",
    license: "GPL",
    imports_ns: ["NET_MANA"],
}
