// SPDX-License-Identifier: GPL-2.0

//! Switches a machine between the `mana_rs` and `mana_ib` drivers.

mod devices;
mod obstacles;
mod switch;
mod system;

use std::{env, process::ExitCode};

use devices::Device;
use obstacles::Machine;

type Result<T = ()> = std::result::Result<T, String>;

const USAGE: &str = "\
Usage: mana-rs status
       mana-rs enable [--force]
       mana-rs disable [--force]

Chooses the RDMA driver of the Microsoft Azure Network Adapter.

  status   show which driver holds each device, and what stands in the way of mana_rs
  enable   switch to mana_rs, now and for later boots
  disable  go back to mana_ib, now and for later boots
  --force  switch even if processes hold a device; they lose it";

fn status() -> Result {
    let devices = Device::all()?;
    for device in &devices {
        println!("{device}");
    }
    if switch::is_enabled() {
        println!("mana_rs is enabled.");
    } else {
        println!("mana_rs is not enabled.");
    }
    obstacles::report(&Machine::survey(&devices)?.obstacles())
}

fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().skip(1).collect();
    let arguments: Vec<_> = arguments.iter().map(|a| a.to_str().unwrap_or("")).collect();
    let outcome = match arguments[..] {
        ["status"] => status(),
        ["enable"] => switch::enable(false),
        ["enable", "--force"] => switch::enable(true),
        ["disable"] => switch::disable(false),
        ["disable", "--force"] => switch::disable(true),
        [.., "--help" | "-h"] => {
            println!("{USAGE}");
            Ok(())
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::from(2);
        }
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mana-rs: {error}");
            ExitCode::FAILURE
        }
    }
}
