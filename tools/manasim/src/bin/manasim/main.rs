// SPDX-License-Identifier: GPL-2.0

//! A model of the Microsoft Azure Network Adapter, served to QEMU over vfio-user.

#![forbid(unsafe_code)]

mod agenda;
mod channel;
mod commands;
mod control;
mod doorbell;
mod ethernet;
mod faults;
mod fields;
mod function;
mod keys;
mod ledger;
mod memory;
mod network;
mod notify;
mod pci;
mod profile;
mod rdma;
mod report;
mod ring;
mod settings;
#[cfg(test)]
mod tests;
mod wire;

use clap::Parser;
use network::Shared;
use settings::Settings;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::{error::Error, panic, process, thread};

/// A model of the Microsoft Azure Network Adapter. scripts/vm starts it.
#[derive(Parser)]
struct Options {
    /// Where to serve a PCI function; once for each
    #[arg(long, required_unless_present = "check")]
    socket: Vec<PathBuf>,
    /// Where to serve the control line
    #[arg(long, required_unless_present = "check")]
    control: Option<PathBuf>,
    /// The file of a profile, or of a report of mana-rs
    #[arg(long)]
    device: PathBuf,
    /// Ports on each function, in place of the profile's
    #[arg(long)]
    ports: Option<u64>,
    /// Only check the profile
    #[arg(long, conflicts_with = "control")]
    check: bool,
}

impl Options {
    fn settings(&self) -> Result<Settings, String> {
        let mut settings = profile::load(&self.device)?;
        settings.set("ports", self.ports.unwrap_or(settings.ports))?;
        Ok(settings)
    }
}

/// The model is of no use once any of its threads has ended.
fn exit_after<E: Into<Box<dyn Error>>>(result: Result<(), E>) -> ! {
    if let Err(error) = result {
        eprintln!("manasim: {}", error.into());
        process::exit(1);
    }
    process::exit(0)
}

fn main() {
    let options = Options::parse();
    let settings = options.settings().unwrap_or_else(|e| exit_after(Err(e)));
    let Some(control) = &options.control else {
        return;
    };
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(1);
    }));

    let shared = &Shared::new(options.socket.len(), &settings);
    thread::scope(|scope| {
        for (adapter, path) in options.socket.iter().enumerate() {
            scope.spawn(move || exit_after(pci::serve(path, shared, adapter)));
        }
        scope.spawn(|| shared.keep_time());
        let listener = UnixListener::bind(control);
        exit_after(listener.and_then(|listener| control::serve(&listener, shared)))
    })
}
