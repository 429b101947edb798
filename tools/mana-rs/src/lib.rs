// SPDX-License-Identifier: GPL-2.0

//! What `mana-rs-verbs` tells `mana-rs`, as one line of JSON for each message.
//!
//! The verbs run in a program of their own. So `mana-rs` starts without libibverbs, can give up on a
//! call that hangs, and holds no device when it changes the driver.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How a step has ended. No text names an address or a host, as reports quote it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// The device or libmana has no such feature, and most programs do without.
    Lacking(String),
    Failed(Failure),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    pub cause: String,
    pub remedy: String,
}

impl Failure {
    pub fn new(cause: impl Into<String>, remedy: &str) -> Self {
        Self {
            cause: cause.into(),
            remedy: remedy.into(),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n  {}", self.cause, self.remedy)
    }
}

/// The kernel takes over a minute to give up on a peer, which is more than this step gets.
pub const CONNECTING: &str = "connection manager";

pub fn no_answer() -> Failure {
    let remedy =
        format!("Between two VMs, check the address, and let UDP port 4791 through. {TELL_US}");
    Failure::new("No answer comes from the other end.", &remedy)
}

/// The remedy for a fault of the driver or the device.
pub const TELL_US: &str =
    "See dmesg, and attach the output of `sudo mana-rs report` to a bug report.";

/// The step that has no time limit, as it waits for the operator of another VM.
pub const WAITING: &str = "a peer connects";

#[derive(Serialize, Deserialize)]
pub enum Message {
    Begins(String),
    Ends(Verdict),
    /// What an experiment has found, under the name of the model's setting for it.
    Answer(String, u64),
}
