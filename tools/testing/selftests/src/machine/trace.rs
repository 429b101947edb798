// SPDX-License-Identifier: GPL-2.0

//! Recording the kernel's tracepoints.

use super::{read, write};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{fs, path::PathBuf, process};

/// A trace buffer of this process's own. Events are named as `system/event`.
pub struct Trace(PathBuf);

impl Trace {
    /// Starts with no event.
    pub fn start() -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let number = COUNT.fetch_add(1, Relaxed);
        let path = format!("/sys/kernel/tracing/instances/{}-{number}", process::id());
        fs::create_dir(&path).expect("the kernel has tracefs");
        let trace = Self(path.into());
        trace.set("buffer_size_kb", "4096");
        trace.set("options/hash-ptr", "0");
        // With offsets, each frame of a stack also names its module.
        trace.set("options/sym-offset", "1");
        trace
    }

    /// A filter that passes what happens in the main thread.
    pub fn main_thread() -> String {
        format!("common_pid == {}", process::id())
    }

    /// The value of `name=` in a line of a trace.
    pub fn field<'a>(line: &'a str, name: &str) -> Option<&'a str> {
        let mut words = line.split_whitespace();
        words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='))
    }

    fn set(&self, file: &str, value: &str) {
        write(self.0.join(file), value);
    }

    /// Records each hit of `event`.
    pub fn watch_all(self, event: &str) -> Self {
        self.set(&format!("events/{event}/enable"), "1");
        self
    }

    /// Records the hits of `event` that pass `filter`.
    pub fn watch(self, event: &str, filter: &str) -> Self {
        self.set(&format!("events/{event}/filter"), filter);
        self.watch_all(event)
    }

    /// Follows each recorded hit with its stack.
    pub fn with_stacks(self) -> Self {
        self.set("options/stacktrace", "1");
        self
    }

    /// Records the stack each time that `event` happens on a CPU that is not idle.
    pub fn sample_stack_at(self, event: &str) -> Self {
        let trigger = "stacktrace if common_pid != 0";
        self.set(&format!("events/{event}/trigger"), trigger);
        self
    }

    /// What has been recorded so far.
    pub fn lines(&self) -> Vec<String> {
        let text = read(self.0.join("trace"));
        let lines = text.lines().filter(|line| !line.starts_with('#'));
        lines.map(String::from).collect()
    }

    /// Returns the result of `action` and what was recorded meanwhile, and leaves recording off.
    pub fn record<T>(&self, action: impl FnOnce() -> T) -> (T, Vec<String>) {
        self.set("trace", "");
        self.set("tracing_on", "1");
        let result = action();
        self.set("tracing_on", "0");
        for cpu in fs::read_dir(self.0.join("per_cpu")).expect("tracefs lists the CPUs") {
            let stats = read(cpu.expect("a CPU").path().join("stats"));
            assert!(stats.contains("\noverrun: 0\n"), "the trace overflowed");
        }
        (result, self.lines())
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        fs::remove_dir(&self.0).expect("the buffer is not in use");
    }
}
