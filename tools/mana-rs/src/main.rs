// SPDX-License-Identifier: GPL-2.0

//! Chooses and checks the RDMA driver of a machine.

#![forbid(unsafe_code)]

mod check;
mod devices;
mod obstacles;
mod report;
mod switch;
mod system;
mod trial;
mod users;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

use check::Mode;
use devices::Device;
use obstacles::Machine;
use system::say;

type Result<T = ()> = std::result::Result<T, String>;

/// Chooses and checks the RDMA driver of the Microsoft Azure Network Adapter
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Show which driver holds each device, and what stands in the way of mana_rs
    Status,
    /// Test the device with the driver that is loaded
    Check {
        /// Test the path to this VM, where `mana-rs check --listen` is waiting
        #[arg(long, value_name = "HOST", conflicts_with = "listen")]
        peer: Option<String>,
        /// Wait for `mana-rs check --peer` on another VM
        #[arg(long)]
        listen: bool,
    },
    /// Check with each driver in turn, save a report, and go back to the first
    Try,
    /// Switch to mana_rs, now and for later boots
    Enable(Force),
    /// Go back to mana_ib, now and for later boots
    Disable(Force),
    /// Print JSON to attach to a bug report
    Report,
}

#[derive(clap::Args)]
struct Force {
    /// Switch even if a device is in use; its users lose it
    #[arg(long)]
    force: bool,
}

fn status() -> Result {
    let devices = Device::all()?;
    for device in &devices {
        say(device)?;
    }
    let not = if switch::is_enabled() { "" } else { "not " };
    say(format!("mana_rs is {not}enabled."))?;
    match switch::is_loaded_as_installed() {
        Some(true) => say("The loaded mana_rs is the installed one.")?,
        Some(false) => say(
            "The loaded mana_rs is not the installed one. To change that, reboot, or disable and enable it.",
        )?,
        None => {}
    }
    obstacles::report(&Machine::survey(&devices)?.obstacles())
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Status => status(),
        Command::Check {
            peer: Some(host), ..
        } => check::aloud(&Mode::Peer(host)),
        Command::Check { listen: true, .. } => check::aloud(&Mode::Listen),
        Command::Check { .. } => check::aloud(&Mode::Loopback),
        Command::Try => trial::run(),
        Command::Enable(Force { force }) => switch::enable(force),
        Command::Disable(Force { force }) => switch::disable(force),
        Command::Report => report::Report::collect().and_then(say),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            system::complain(&error);
            ExitCode::FAILURE
        }
    }
}
