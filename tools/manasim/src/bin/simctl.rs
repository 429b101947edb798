// SPDX-License-Identifier: GPL-2.0

//! Steers and inspects the device model from inside the guest.

use clap::{ArgAction, Args, Parser, Subcommand};
use manasim::{Event, Fault, Id, Injection, Side, Sim};
use serde::Serialize;
use std::io::{self, Write};
use std::process::ExitCode;

/// Steers and inspects the model of the adapter. Numbers are decimal, or hexadecimal after 0x.
#[derive(Parser)]
#[command(name = "simctl")]
struct Options {
    /// Which adapter, counted from 0
    #[arg(short, long, global = true, default_value_t = 0)]
    adapter: usize,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// Show the counts of commands, live objects and doorbells, and the violations
    Stats,
    /// Forget the violations
    Clear,
    /// List the ids of the live queues
    Ids,
    /// Show a QP's state, CQs and doorbell page
    Qp {
        #[arg(value_parser = number::<u32>)]
        qpn: u32,
    },
    /// Write to standard output the bytes that an MR's key gives access to
    Read {
        #[arg(value_parser = number::<u32>)]
        key: u32,
        #[arg(value_parser = number::<u64>)]
        address: u64,
        #[arg(value_parser = number::<u32>)]
        length: u32,
    },
    /// Start to record commands (on), or stop and show the record (off)
    Trace(Switch),
    /// Refuse the Nth command from now; 0 cancels
    Fail(Target),
    /// Leave the Nth command from now unanswered
    Ignore(Target),
    /// Carry out the Nth command from now, and lose its reply
    Lose(Target),
    /// Carry out the Nth command from now, and answer it only when the next one comes
    Late(Target),
    /// Read the Nth command from now too late, and so run the next one twice
    Double(Target),
    /// Answer the Nth command from now with success, in only BYTES bytes
    Short {
        #[command(flatten)]
        target: Target,
        #[arg(value_parser = number::<u32>)]
        bytes: u32,
    },
    /// Put VALUE in place of the next such id in a reply
    Forge {
        id: Id,
        #[arg(value_parser = number::<u32>)]
        value: u32,
    },
    /// Make each command take this long
    Delay {
        #[arg(value_parser = number::<u64>)]
        microseconds: u64,
    },
    /// Set how long mana.ko waits for a reply
    Timeout {
        #[arg(value_parser = clap::value_parser!(u32).range(1..1 << 24))]
        milliseconds: u32,
    },
    /// Show the limits, feature bits and switches
    Settings,
    /// Change a setting; a driver learns of a new limit at its next probe
    Set {
        name: String,
        #[arg(value_parser = number::<u64>)]
        value: u64,
    },
    /// Restore the booted profile and the link, and end any fault, delay, hold and trace
    Defaults,
    /// Raise an event, with up to three words
    Eqe {
        #[arg(value_name = "TYPE", value_parser = number::<u8>)]
        kind: u8,
        #[arg(value_name = "WORD", num_args = 0..=3, action = ArgAction::Set)]
        #[arg(value_parser = number::<u32>)]
        words: Vec<u32>,
        /// Raise it this many times; none is lost
        #[arg(long, default_value_t = 1, value_parser = number::<u32>)]
        repeat: u32,
    },
    /// Move a QP to the error state, and raise event 176
    FailQp {
        #[arg(value_parser = number::<u32>)]
        qpn: u32,
    },
    /// Move a QP to the error state, with an error CQE that has this vendor code
    ErrorCqe {
        #[arg(value_parser = number::<u32>)]
        qpn: u32,
        side: Side,
        #[arg(value_parser = number::<u16>)]
        code: u16,
    },
    /// Lap the reader of a CQ
    Overrun {
        #[arg(value_parser = number::<u32>)]
        cq: u32,
    },
    /// Keep RDMA sends waiting in their queues
    Hold(Switch),
    /// Connect or cut the link
    Link {
        #[arg(value_parser = ["up", "down"])]
        state: String,
    },
    /// Have mana.ko remove the RDMA device
    Suspend,
    /// Have mana.ko add the RDMA device again
    Resume,
    /// Have mana.ko reset the function, which takes 10 s
    Reset,
}

#[derive(Args)]
struct Switch {
    #[arg(value_parser = ["on", "off"])]
    state: String,
}

#[derive(Args)]
struct Target {
    #[arg(value_parser = number::<u64>)]
    n: u64,
    /// Count only this command, given by name or opcode
    #[arg(long)]
    command: Option<String>,
    /// Hit this many in a row
    #[arg(long, default_value_t = 1, value_parser = number::<u64>)]
    count: u64,
}

impl Target {
    fn with(self, fault: Fault) -> Injection {
        Injection {
            command: self.command,
            nth: self.n,
            count: self.count,
            fault,
        }
    }
}

fn number<T: TryFrom<u64>>(text: &str) -> Result<T, &'static str> {
    let value = manasim::parse_number(text).ok_or("not a number")?;
    T::try_from(value).map_err(|_| "too large")
}

fn show(value: impl Serialize) -> io::Result<()> {
    writeln!(io::stdout(), "{}", serde_json::to_string_pretty(&value)?)
}

fn run(sim: Sim, action: Action) -> io::Result<()> {
    match action {
        Action::Stats => show(sim.stats()?),
        Action::Clear => sim.clear_violations(),
        Action::Ids => show(sim.ids()?),
        Action::Qp { qpn } => show(sim.qp(qpn)?),
        Action::Read {
            key,
            address,
            length,
        } => io::stdout().write_all(&sim.read(key, address, length)?),
        Action::Trace(switch) if switch.state == "on" => sim.start_trace(),
        Action::Trace(_) => show(sim.stop_trace()?),
        Action::Fail(target) => sim.inject(target.with(Fault::Refuse)),
        Action::Ignore(target) => sim.inject(target.with(Fault::Silence)),
        Action::Lose(target) => sim.inject(target.with(Fault::Lost)),
        Action::Late(target) => sim.inject(target.with(Fault::Late)),
        Action::Double(target) => sim.inject(target.with(Fault::Doubled)),
        Action::Short { target, bytes } => sim.inject(target.with(Fault::Short(bytes))),
        Action::Forge { id, value } => sim.forge(id, value),
        Action::Delay { microseconds } => sim.delay(microseconds),
        Action::Timeout { milliseconds } => sim.event(Event::command_timeout(milliseconds)),
        Action::Settings => show(sim.settings()?),
        Action::Set { name, value } => sim.set(&name, value),
        Action::Defaults => sim.defaults(),
        Action::Eqe {
            kind,
            words,
            repeat,
        } => {
            let words = std::array::from_fn(|n| words.get(n).copied().unwrap_or(0));
            sim.events(&[Event(kind, words)], repeat)
        }
        Action::FailQp { qpn } => sim.fail_qp(qpn),
        Action::ErrorCqe { qpn, side, code } => sim.error_cqe(qpn, side, code),
        Action::Overrun { cq } => sim.overrun(cq),
        Action::Hold(switch) => sim.hold(switch.state == "on"),
        Action::Link { state } => sim.link(state == "up"),
        Action::Suspend => sim.event(Event::SUSPEND),
        Action::Resume => sim.event(Event::RESUME),
        Action::Reset => sim.reset(),
    }
}

fn main() -> ExitCode {
    let options = Options::parse();
    match run(Sim::new(options.adapter), options.action) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("simctl: {error}");
            ExitCode::FAILURE
        }
    }
}
