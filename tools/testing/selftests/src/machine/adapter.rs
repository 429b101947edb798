// SPDX-License-Identifier: GPL-2.0

//! An adapter, as sysfs and the model show it.

use super::{Driver, list, read, write};
use crate::wait_until;
use manasim::{Counts, Event, Sim, Stats, Traced};
use nix::{Result, errno::Errno};
use std::{fmt::Debug, fs, path::PathBuf};

/// One of the two auxiliary devices that mana.ko adds for an adapter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    /// `mana.rdma`, which becomes `mana_N`.
    Rdma,
    /// `mana.eth`, which becomes `manae_N`.
    Ethernet,
}

impl Function {
    pub const BOTH: [Self; 2] = [Self::Rdma, Self::Ethernet];

    /// How its names start on the auxiliary bus, and in the RDMA core.
    fn prefixes(self) -> (&'static str, &'static str) {
        match self {
            Self::Rdma => ("mana.rdma.", "mana_"),
            Self::Ethernet => ("mana.eth.", "manae_"),
        }
    }
}

/// A PCI function.
#[derive(Clone, Copy, Debug)]
pub struct Adapter {
    /// Its model.
    pub sim: Sim,
}

impl Adapter {
    /// The adapter that every guest has.
    pub const fn first() -> Self {
        Self { sim: Sim::new(0) }
    }

    /// The adapter at the other end of the link.
    pub const fn second() -> Self {
        Self { sim: Sim::new(1) }
    }

    /// The adapters that this guest has.
    pub fn all() -> Vec<Self> {
        [Self::first(), Self::second()]
            .into_iter()
            .filter(|it| it.sysfs().exists())
            .collect()
    }

    /// Its directory in sysfs.
    pub fn sysfs(&self) -> PathBuf {
        PathBuf::from("/sys/bus/pci/devices").join(self.sim.pci_address())
    }

    /// The name of the RDMA device for `function`, while there is one.
    pub fn device(&self, function: Function) -> Option<String> {
        let devices = list(self.sysfs().join("infiniband"));
        devices
            .into_iter()
            .find(|name| name.starts_with(function.prefixes().1))
    }

    /// The name of its `mana_N`.
    #[track_caller]
    pub fn rdma_device(&self) -> String {
        self.device(Function::Rdma).expect("mana.rdma is bound")
    }

    /// The name of its `manae_N`.
    #[track_caller]
    pub fn ethernet_device(&self) -> String {
        self.device(Function::Ethernet).expect("mana.eth is bound")
    }

    /// The ports, counted from 1, with the names of their netdevs.
    pub fn netdevs(&self) -> Vec<(u32, String)> {
        let port = |name: &str| read(format!("/sys/class/net/{name}/dev_port")).parse::<u32>();
        let names = list(self.sysfs().join("net")).into_iter();
        names
            .map(|name| (port(&name).expect("a number") + 1, name))
            .collect()
    }

    /// The name of the netdev of `port`.
    #[track_caller]
    pub fn netdev(&self, port: u32) -> String {
        self.netdevs()
            .into_iter()
            .find(|(number, _)| *number == port)
            .expect("the port exists")
            .1
    }

    /// The MAC address of `port`.
    pub fn mac(&self, port: u32) -> String {
        read(format!("/sys/class/net/{}/address", self.netdev(port)))
    }

    /// Binds the loaded driver to `function`, and returns the result of its probe.
    pub fn bind(&self, function: Function) -> Result<()> {
        self.tell_driver("bind", function)
    }

    /// Unbinds the loaded driver from `function`.
    #[track_caller]
    pub fn unbind(&self, function: Function) {
        self.tell_driver("unbind", function)
            .expect("the device is bound");
    }

    /// Unbinds the loaded driver from `function`, and binds it again.
    #[track_caller]
    pub fn rebind(&self, function: Function) -> Result<()> {
        self.unbind(function);
        self.bind(function)
    }

    /// The name of `function` on the auxiliary bus, while it is there.
    pub fn auxiliary_device(&self, function: Function) -> Option<String> {
        list(self.sysfs())
            .into_iter()
            .find(|name| name.starts_with(function.prefixes().0))
    }

    fn tell_driver(&self, file: &str, function: Function) -> Result<()> {
        let drivers = PathBuf::from("/sys/bus/auxiliary/drivers");
        let module = Driver::current().module();
        let driver = list(&drivers)
            .into_iter()
            .find(|name| name.starts_with(module));
        let (driver, device) = driver
            .zip(self.auxiliary_device(function))
            .ok_or(Errno::ENODEV)?;
        fs::write(drivers.join(driver).join(file), device)
            .map_err(|error| Errno::try_from(error).expect("sysfs gives an errno"))
    }

    /// Has the device suspend its RDMA service, and waits until `mana.rdma` is gone.
    pub fn suspend(&self) {
        self.raise(&[Event::SUSPEND]);
        wait_until("mana.rdma to go", || {
            self.auxiliary_device(Function::Rdma).is_none()
        });
    }

    /// Has the device resume its RDMA service, and waits until `mana_N` can be opened.
    pub fn resume(&self) {
        self.raise(&[Event::RESUME]);
        wait_until("the RDMA device to return", || {
            self.device(Function::Rdma)
                .is_some_and(|name| crate::uverbs::Context::open_file(&name).is_ok())
        });
    }

    /// Has the device raise `events`, and waits until the guest has taken them.
    pub fn raise(&self, events: &[Event]) {
        self.sim.events(events, 1).expect("the model answers");
        wait_until("the guest to take the events", || {
            self.stats().pending_events == 0
        });
    }

    /// A counter of `mana_N`, such as `hw_counters/events_unknown`, read afresh.
    #[track_caller]
    pub fn counter(&self, path: &str) -> u64 {
        let path = self
            .sysfs()
            .join("infiniband")
            .join(self.rdma_device())
            .join(path);
        write(path.with_file_name("lifespan"), "0");
        // Even so, the core keeps a value for one jiffy.
        std::thread::sleep(std::time::Duration::from_millis(20));
        read(path).parse().expect("a number")
    }

    /// Waits until none of `adapters` has had a command for `span`.
    pub fn wait_until_quiet(adapters: &[Self], span: std::time::Duration) {
        let commands = || adapters.iter().map(|it| it.stats().total).sum::<u64>();
        wait_until("the commands to end", || {
            let before = commands();
            std::thread::sleep(span);
            commands() == before
        });
    }

    /// One of the model's settings.
    #[track_caller]
    pub fn setting(&self, name: &str) -> u64 {
        self.sim.settings().expect("the model answers")[name]
    }

    /// Whether a send has two SGEs at most, as on the profile `small`.
    pub fn has_few_sges(&self) -> bool {
        self.setting("max_send_sge") < 3
    }

    /// Whether a CQ has 2048 entries at most, as on the profile `small-cq`.
    pub fn has_small_cqs(&self) -> bool {
        self.setting("max_cq_entries") <= 2048
    }

    /// What the model has seen.
    pub fn stats(&self) -> Stats {
        self.sim.stats().expect("the model answers")
    }

    /// The device's live objects, by kind.
    pub fn ledger(&self) -> Counts {
        self.stats()
            .live
            .into_iter()
            .filter(|(_, count)| *count > 0)
            .collect()
    }

    /// The ledger without the EQs, which the driver makes on first use and then keeps.
    pub fn objects(&self) -> Counts {
        self.ledger()
            .into_iter()
            .filter(|(kind, _)| kind != "eq")
            .collect()
    }

    /// Returns the result of `action`, and the commands that the device got meanwhile.
    pub fn trace<T>(&self, action: impl FnOnce() -> T) -> (T, Vec<Traced>) {
        self.sim.start_trace().expect("the model answers");
        let result = action();
        (result, self.sim.stop_trace().expect("the model answers"))
    }

    /// Checks that `verb` fails with `errno` before it sends a command.
    #[track_caller]
    pub fn refuses<T>(&self, what: impl Debug, errno: Errno, verb: impl FnOnce() -> Result<T>) {
        let (result, commands) = self.trace(verb);
        let commands: Vec<_> = commands.into_iter().map(|traced| traced.command).collect();
        assert_eq!((result.err(), commands), (Some(errno), vec![]), "{what:?}");
    }
}
