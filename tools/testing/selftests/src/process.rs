// SPDX-License-Identifier: GPL-2.0

//! Other processes. A command line is split at white space, with no quoting.

use crate::{PATIENCE, eventually};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{ForkResult, Pid};
use std::io::Write;
use std::os::fd::AsRawFd;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::{fs, fs::File, time::Duration};

/// Runs a command, and returns its output. Panics if it fails.
#[track_caller]
pub fn run(line: &str) -> String {
    Program::start(line).finish()
}

/// A file in memory that collects the output of processes.
pub struct Capture(pub File);

impl Default for Capture {
    fn default() -> Self {
        let file = memfd_create("output", MFdFlags::MFD_CLOEXEC).expect("memfd_create");
        let file = File::options()
            .append(true)
            .open(format!("/proc/self/fd/{}", file.as_raw_fd()));
        Self(file.expect("reopening the file"))
    }
}

impl Capture {
    /// Everything so far.
    pub fn text(&self) -> String {
        let bytes = fs::read(format!("/proc/self/fd/{}", self.0.as_raw_fd())).expect("reading");
        String::from_utf8_lossy(&bytes).into_owned()
    }
}

/// A running command. Dropping it kills it.
pub struct Program {
    line: String,
    child: Child,
    output: Capture,
}

impl Program {
    /// Starts a command.
    #[track_caller]
    pub fn start(line: &str) -> Self {
        let output = Capture::default();
        let sink = || output.0.try_clone().expect("dup");
        let mut words = line.split_whitespace();
        let mut command = Command::new(words.next().expect("the line is not empty"));
        match command
            .args(words)
            .stdin(Stdio::piped())
            .stdout(sink())
            .stderr(sink())
            .spawn()
        {
            Ok(child) => Self {
                line: line.into(),
                child,
                output,
            },
            Err(error) => panic!("`{line}`: {error}"),
        }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Its output and errors so far.
    pub fn output(&self) -> String {
        self.output.text()
    }

    /// Writes a line to its input.
    pub fn tell(&mut self, line: &str) {
        let input = self.child.stdin.as_mut().expect("the input is a pipe");
        if let Err(error) = input.write_all(format!("{line}\n").as_bytes()) {
            panic!("`{}` takes no input: {error}\n{}", self.line, self.output());
        }
    }

    /// Waits until `ready` holds. Panics, naming `what`, if the program ends or takes too long.
    #[track_caller]
    pub fn wait_until(&mut self, what: &str, mut ready: impl FnMut(&Self) -> bool) {
        let outcome = eventually(8 * PATIENCE, || {
            let ended = self.child.try_wait().expect("wait").is_some();
            if ready(self) {
                Some(true)
            } else {
                ended.then_some(false)
            }
        });
        assert!(
            outcome == Some(true),
            "`{}` never got to {what}:\n{}",
            self.line,
            self.output()
        );
    }

    /// Waits for its end, and returns its status and output.
    pub fn wait(mut self) -> (ExitStatus, String) {
        (self.child.wait().expect("wait"), self.output())
    }

    /// Waits for its end, and returns its output. Panics if it fails.
    #[track_caller]
    pub fn finish(self) -> String {
        let line = self.line.clone();
        let (status, output) = self.wait();
        assert!(status.success(), "`{line}`: {status}\n{output}");
        output
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().expect("kill");
        self.child.wait().expect("wait");
    }
}

/// A copy of this process.
pub struct Fork(pub Pid);

impl Fork {
    /// Runs `body` in a new process, which fails if it panics. The caller has only one thread.
    pub fn start(body: impl FnOnce()) -> Self {
        assert_eq!(fs::read_dir("/proc/self/task").expect("procfs").count(), 1);
        // SAFETY: There is no other thread, whose locks the child could inherit.
        match unsafe { nix::unistd::fork() }.expect("fork") {
            ForkResult::Parent { child } => Self(child),
            ForkResult::Child => {
                std::process::exit(catch_unwind(AssertUnwindSafe(body)).is_err().into())
            }
        }
    }

    /// Whether it succeeded, if it ends within `limit`.
    pub fn wait(&self, limit: Duration) -> Option<bool> {
        eventually(limit, || {
            match waitpid(self.0, Some(WaitPidFlag::WNOHANG)).expect("waitpid") {
                WaitStatus::StillAlive => None,
                status => Some(status == WaitStatus::Exited(self.0, 0)),
            }
        })
    }

    /// Waits for its end. Panics if it fails.
    #[track_caller]
    pub fn join(self) {
        assert_eq!(self.wait(PATIENCE), Some(true), "process {} failed", self.0);
    }

    /// Kills it, and waits for its end.
    #[track_caller]
    pub fn kill(self) {
        kill(self.0, Signal::SIGKILL).expect("kill");
        assert!(
            self.wait(PATIENCE).is_some(),
            "process {} does not die",
            self.0
        );
    }
}
