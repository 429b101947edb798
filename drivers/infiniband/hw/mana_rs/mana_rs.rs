// SPDX-License-Identifier: GPL-2.0

//! RDMA driver for the Microsoft Azure Network Adapter.
//!
//! A verb goes from [`verbs`] through [`hw`], which owns the device's objects, to a command in
//! [`wire`]. The kernel's own QPs post and poll in [`datapath`].

#![forbid(unsafe_code)]

mod binding;
mod counters;
mod datapath;
mod device;
mod hw;
#[cfg(CONFIG_KUNIT = "y")]
mod random;
mod verbs;
mod wire;

use hw::function::Functions;
use kernel::{prelude::*, sync::Arc, InPlaceModule, ModuleMetadata};

module! {
    type: ManaModule,
    name: "mana_rs",
    description: "RDMA driver for the Microsoft Azure Network Adapter",
    license: "GPL",
    imports_ns: ["NET_MANA"],
}

#[pin_data]
struct ManaModule {
    #[pin]
    _driver: gdma::Registration<Driver>,
}

impl InPlaceModule for ManaModule {
    fn init(module: &'static ThisModule) -> impl PinInit<Self, Error> {
        let driver = Functions::new().map(|functions| Driver { module, functions });
        try_pin_init!(Self {
            _driver <- gdma::Registration::new(module, Self::NAME, driver),
        })
    }
}

struct Driver {
    module: &'static ThisModule,
    functions: Arc<Functions>,
}

impl gdma::Driver for Driver {
    type Binding = binding::Binding;

    fn probe(&self, device: gdma::Device) -> Result<Self::Binding> {
        let membership = self.functions.as_arc_borrow().join(device.function())?;
        binding::Binding::new(self.module, device, membership)
    }
}
