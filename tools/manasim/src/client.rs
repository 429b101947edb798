// SPDX-License-Identifier: GPL-2.0

//! The guest's end of the control line.

use crate::protocol::*;
use serde::de::DeserializeOwned;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Result, Write};
use std::os::fd::AsRawFd;
use std::time::Duration;

const PORT: &str = "/dev/simctl";
const LOCK: &str = "/run/simctl.lock";

/// The model of one adapter. Any number of threads and processes may use it at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sim {
    adapter: usize,
}

impl Sim {
    /// Adapters count from 0.
    pub const fn new(adapter: usize) -> Self {
        Self { adapter }
    }

    /// The adapter's PCI address in the guest.
    pub fn pci_address(self) -> String {
        format!("0000:00:{:02x}.0", self.adapter.saturating_add(0x10))
    }

    pub fn stats(self) -> Result<Stats> {
        self.call(Request::Stats)
    }

    pub fn clear_violations(self) -> Result<()> {
        self.call(Request::ClearViolations)
    }

    pub fn ids(self) -> Result<Ids> {
        self.call(Request::Ids)
    }

    pub fn qp(self, qpn: u32) -> Result<QpInfo> {
        self.call(Request::Qp(qpn))
    }

    /// Reads memory as the device would through an MR's key.
    pub fn read(self, key: u32, address: u64, length: u32) -> Result<Vec<u8>> {
        self.call(Request::Read {
            key,
            address,
            length,
        })
    }

    /// Starts to record commands, and forgets any earlier record.
    pub fn start_trace(self) -> Result<()> {
        self.call::<Vec<Traced>>(Request::Trace(true)).map(drop)
    }

    /// Stops recording, and returns the record.
    pub fn stop_trace(self) -> Result<Vec<Traced>> {
        self.call(Request::Trace(false))
    }

    /// Refuses the `nth` command from now. 0 cancels any injection.
    pub fn fail(self, nth: u64) -> Result<()> {
        self.inject(Injection {
            command: None,
            nth,
            count: 1,
            fault: Fault::Refuse,
        })
    }

    /// Gives `fault` to the next `count` commands that are called `command`.
    pub fn spoil(self, command: &str, count: u64, fault: Fault) -> Result<()> {
        self.inject(Injection {
            command: Some(command.into()),
            nth: 1,
            count,
            fault,
        })
    }

    pub fn inject(self, injection: Injection) -> Result<()> {
        self.call(Request::Inject(injection))
    }

    /// Puts `value` in place of the next `id` that a reply carries. The object is made all the
    /// same, and a forged doorbell index will do to destroy its page.
    pub fn forge(self, id: Id, value: u32) -> Result<()> {
        self.call(Request::Forge(id, value))
    }

    /// Makes each command take this long.
    pub fn delay(self, microseconds: u64) -> Result<()> {
        self.call(Request::Delay(microseconds))
    }

    /// The limits, feature bits and switches, by name.
    pub fn settings(self) -> Result<Counts> {
        self.call(Request::Settings)
    }

    /// Changes one of the [`settings`](Self::settings), such as `max_qp` or `features`. The device
    /// enforces it at once; a driver learns of it when it next probes.
    pub fn set(self, name: &str, value: u64) -> Result<()> {
        self.call(Request::Set(name.into(), value))
    }

    /// Restores the booted profile and the link, and ends any injection, forgery, delay, hold and
    /// trace.
    pub fn defaults(self) -> Result<()> {
        self.call(Request::Defaults)
    }

    pub fn event(self, event: Event) -> Result<()> {
        self.events(&[event], 1)
    }

    /// Queues `events`, `repeat` times over, and returns at once. They enter their EQ as it has
    /// room, so none is lost; [`Stats::pending_events`] counts them down.
    pub fn events(self, events: &[Event], repeat: u32) -> Result<()> {
        let events = events.to_vec();
        self.call(Request::Events { events, repeat })
    }

    /// Asks mana.ko to reset the function, and spares a command in flight the full time-out.
    pub fn reset(self) -> Result<()> {
        self.events(&[Event::command_timeout(500), Event::RESET_REQUEST], 1)
    }

    /// Moves a QP to the error state, or else stops the Ethernet receive queue with that id, and
    /// raises EQE 176. For the latter, only with `ethernet_fatal_events`.
    pub fn fail_qp(self, qpn: u32) -> Result<()> {
        self.call(Request::FailQp(qpn))
    }

    /// Moves a QP to the error state with an error CQE, which concerns the oldest unfinished work
    /// on that side. [`hold`](Self::hold) keeps a send unfinished. With `ud_survives_errors`, a UD
    /// QP loses that work and goes on.
    pub fn error_cqe(self, qpn: u32, side: Side, code: u16) -> Result<()> {
        self.call(Request::ErrorCqe { qpn, side, code })
    }

    /// Laps the reader of a CQ, and raises a completion event.
    pub fn overrun(self, cq: u32) -> Result<()> {
        self.call(Request::Overrun(cq))
    }

    /// While on, the sends of RC, UC and UD QPs wait in their queues.
    pub fn hold(self, on: bool) -> Result<()> {
        self.call(Request::Hold(on))
    }

    /// Connects or cuts the link, and tells mana.ko.
    pub fn link(self, up: bool) -> Result<()> {
        self.call(Request::Link(up))
    }

    fn call<T: DeserializeOwned>(self, request: Request) -> Result<T> {
        self.flush_doorbells()?;
        let call = Call {
            tag: RandomState::new().hash_one(std::process::id()),
            adapter: self.adapter,
            request,
        };
        let _turn = wait_for_turn()?;
        let mut port = open_port()?;
        // The first newline ends whatever a killed caller left half written.
        port.write_all(format!("\n{}\n", serde_json::to_string(&call)?).as_bytes())?;
        for line in BufReader::new(port).split(b'\n') {
            match serde_json::from_slice(&line?) {
                Ok(Answer { tag, result }) if tag == call.tag => {
                    return Ok(serde_json::from_value(result.map_err(io::Error::other)?)?);
                }
                _ => continue,
            }
        }
        Err(io::Error::other("the model closed the control line"))
    }

    /// Doorbells are posted writes, which the control line could overtake and a read cannot.
    fn flush_doorbells(self) -> Result<()> {
        let config = format!("/sys/bus/pci/devices/{}/config", self.pci_address());
        match File::open(config).and_then(|mut config| config.read(&mut [0; 2])) {
            Err(e) if ![Some(libc::ENOENT), Some(libc::ENODEV)].contains(&e.raw_os_error()) => {
                Err(e)
            }
            _ => Ok(()),
        }
    }
}

fn wait_for_turn() -> Result<File> {
    let lock = File::open(LOCK)
        .map_err(|e| io::Error::new(e.kind(), format!("{LOCK}: {e}. Is this the guest?")))?;
    // SAFETY: The descriptor is open for as long as `lock` lives.
    while unsafe { libc::flock(lock.as_raw_fd(), libc::LOCK_EX) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(lock)
}

/// The port opens only once, and a dying process may let go of the lock before the port.
fn open_port() -> Result<File> {
    loop {
        match File::options().read(true).write(true).open(PORT) {
            Err(e) if e.kind() == ErrorKind::ResourceBusy => {
                std::thread::sleep(Duration::from_millis(1))
            }
            result => return result,
        }
    }
}
