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
mod rdma;
mod ring;
mod settings;
#[cfg(test)]
mod tests;
mod wire;

use clap::Parser;
use network::Shared;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::{error::Error, panic, process, thread};

/// A model of the Microsoft Azure Network Adapter. scripts/vm starts it.
#[derive(Parser)]
struct Options {
    /// Where to serve a PCI function; once for each
    #[arg(long, required = true)]
    socket: Vec<PathBuf>,
    /// Where to serve the control line
    #[arg(long)]
    control: PathBuf,
    /// Ports on each function
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u8).range(1..=8))]
    ports: u8,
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
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::exit(1);
    }));

    let shared = &Shared::new(options.socket.len(), options.ports);
    thread::scope(|scope| {
        for (adapter, path) in options.socket.iter().enumerate() {
            scope.spawn(move || exit_after(pci::serve(path, shared, adapter)));
        }
        scope.spawn(|| shared.keep_time());
        let listener = UnixListener::bind(&options.control);
        exit_after(listener.and_then(|listener| control::serve(&listener, shared)))
    })
}
