// SPDX-License-Identifier: GPL-2.0

//! Running `mana-rs-verbs`, and turning its death or silence into a failed step.

use std::{
    env,
    io::{self, BufRead, BufReader},
    process::{Child, Command, Stdio},
    sync::mpsc::{self, Receiver, RecvTimeoutError},
    thread,
    time::Duration,
};

use mana_rs::{CONNECTING, Failure, Message, TELL_US, Verdict, WAITING, no_answer};

use crate::Result;

/// For one step. The first that fails is the last.
const LIMIT: Duration = Duration::from_secs(25);

/// The messages of a running `mana-rs-verbs`. Dropping it ends that.
pub struct Messages {
    child: Child,
    lines: Receiver<Message>,
    /// The one that is under way.
    step: String,
    is_over: bool,
}

pub fn start(arguments: &[&str]) -> Result<Messages> {
    let path = env::current_exe().map_err(|error| format!("cannot find this program: {error}"))?;
    let path = path.with_file_name("mana-rs-verbs");
    let mut command = Command::new(&path);
    command
        .args(arguments)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    let mut child = command
        .spawn()
        .map_err(|error| format!("{}: {error}", path.display()))?;
    let output = BufReader::new(child.stdout.take().expect("it is piped"));
    let (sender, lines) = mpsc::channel();
    thread::spawn(move || {
        // The libraries may print lines of their own.
        let lines = output.lines().map_while(io::Result::ok);
        let mut messages = lines.filter_map(|line| serde_json::from_str(&line).ok());
        messages.try_for_each(|message| sender.send(message))
    });
    Ok(Messages {
        child,
        lines,
        step: String::new(),
        is_over: false,
    })
}

impl Messages {
    /// Explains why the output has ended, unless all went well.
    fn death(&mut self) -> Option<Failure> {
        let errors = io::read_to_string(self.child.stderr.take()?).unwrap_or_default();
        let status = self.child.wait().ok().filter(|status| !status.success())?;
        Some(
            match errors.contains("error while loading shared libraries") {
                true => Failure::new(
                    "libibverbs or librdmacm is not installed.",
                    "Run: apt install ibverbs-providers librdmacm1t64",
                ),
                false => Failure::new(
                    format!("The check has died ({status}): {}", errors.trim()),
                    TELL_US,
                ),
            },
        )
    }
}

impl Iterator for Messages {
    type Item = Message;

    fn next(&mut self) -> Option<Message> {
        if self.step.is_empty() {
            // The program ends this step itself, if it can start at all.
            self.step = "libraries".into();
            return Some(Message::Begins(self.step.clone()));
        }
        if self.is_over {
            return None;
        }
        let limit = if self.step == WAITING {
            Duration::MAX
        } else {
            LIMIT
        };
        let failure = match self.lines.recv_timeout(limit) {
            Ok(message) => {
                if let Message::Begins(step) = &message {
                    self.step.clone_from(step);
                }
                return Some(message);
            }
            Err(RecvTimeoutError::Timeout) if self.step == CONNECTING => Some(no_answer()),
            Err(RecvTimeoutError::Timeout) => {
                Some(Failure::new("A call does not return.", TELL_US))
            }
            Err(RecvTimeoutError::Disconnected) => self.death(),
        };
        self.is_over = true;
        failure.map(|failure| Message::Ends(Verdict::Failed(failure)))
    }
}

impl Drop for Messages {
    fn drop(&mut self) {
        // It may have ended already. One that is stuck in the kernel would never let a wait end.
        let _ = self.child.kill();
    }
}
