// SPDX-License-Identifier: GPL-2.0

//! Reporting each step, and the likely cause of its error.

use std::io::{self, Write};

use mana_rs::{Failure, Message, TELL_US, Verdict};
use nix::errno::Errno;

pub type Outcome<T = ()> = Result<T, Failure>;

pub fn tell(message: Message) {
    let line = serde_json::to_string(&message).expect("a message has only text and numbers");
    if writeln!(io::stdout(), "{line}").is_err() {
        // Nobody is listening any more.
        std::process::exit(1);
    }
}

pub fn step<T>(name: &str, body: impl FnOnce() -> Outcome<T>) -> Option<T> {
    tell(Message::Begins(name.into()));
    let outcome = body();
    let failure = outcome.as_ref().err().cloned();
    tell(Message::Ends(failure.map_or(Verdict::Ok, Verdict::Failed)));
    outcome.ok()
}

/// Makes an object that a device need not have.
pub fn optional<T>(name: &str, make: impl FnOnce() -> nix::Result<T>) -> Option<()> {
    tell(Message::Begins(name.into()));
    let verdict = match make() {
        Err(Errno::EOPNOTSUPP) => Verdict::Lacking("this libmana or driver has none".into()),
        Err(errno @ (Errno::EPROTO | Errno::EINVAL)) => {
            Verdict::Lacking(format!("the device gives none ({errno:?})"))
        }
        other => other
            .explain()
            .map_or_else(Verdict::Failed, |_| Verdict::Ok),
    };
    let has_failed = matches!(verdict, Verdict::Failed(_));
    tell(Message::Ends(verdict));
    (!has_failed).then_some(())
}

pub trait Explain<T> {
    /// Gives the error of a verb its likely cause.
    fn explain(self) -> Outcome<T>;
}

impl<T> Explain<T> for nix::Result<T> {
    fn explain(self) -> Outcome<T> {
        self.map_err(|errno| {
            let (cause, remedy) = match errno {
                Errno::EPROTO => ("The device has refused a command", TELL_US),
                Errno::ETIMEDOUT => ("The device has not answered a command", TELL_US),
                Errno::EIO => (
                    "The device has gone, or is being reset",
                    "Try again in a minute.",
                ),
                Errno::ENOMEM => (
                    "No more memory can be locked",
                    "Raise `ulimit -l`, or run this as root.",
                ),
                Errno::EACCES | Errno::EPERM => {
                    ("This user may not use the device", "Run this as root.")
                }
                _ => ("A verb has failed", TELL_US),
            };
            Failure::new(format!("{cause} ({errno:?})."), remedy)
        })
    }
}
