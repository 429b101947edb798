// SPDX-License-Identifier: GPL-2.0

//! Recording the kernel's tracepoints.

use selftests::machine::{read, write};
use std::{fs, path::Path, process, str::FromStr};

const INSTANCE: &str = "/sys/kernel/tracing/instances/bench";

/// A trace buffer of our own. Events are named as `system/event`.
pub struct Trace(&'static Path);

impl Trace {
    pub fn new() -> Self {
        fs::create_dir(INSTANCE).expect("the kernel has tracefs");
        let trace = Self(Path::new(INSTANCE));
        trace.set("tracing_on", "0");
        trace.set("buffer_size_kb", "4096");
        trace.set("options/hash-ptr", "0");
        // With offsets, each frame of a stack also names its module.
        trace.set("options/sym-offset", "1");
        trace
    }

    fn set(&self, file: &str, value: &str) {
        write(self.0.join(file), value);
    }

    /// Records `event`, whichever task it happens in.
    pub fn watch_all(&self, event: &str) {
        self.set(&format!("events/{event}/enable"), "1");
    }

    /// Records `event` where it happens in the main thread.
    pub fn watch(&self, event: &str) {
        self.set(&format!("events/{event}/filter"), &in_main_thread());
        self.watch_all(event);
    }

    /// Records the main thread's stack each time that `event` happens in it.
    pub fn sample_stack_at(&self, event: &str) {
        let trigger = format!("stacktrace if {}", in_main_thread());
        self.set(&format!("events/{event}/trigger"), &trigger);
    }

    /// Returns the result of `action`, and the text of what was recorded meanwhile.
    pub fn record<T>(&self, action: impl FnOnce() -> T) -> (T, String) {
        self.set("trace", "");
        self.set("tracing_on", "1");
        let result = action();
        self.set("tracing_on", "0");
        let text = read(self.0.join("trace"));
        let counts = text.split_once("entries-written: ");
        let counts = counts.and_then(|(_, rest)| rest.split_whitespace().next()?.split_once('/'));
        let (kept, written) = counts.expect("a trace has a header");
        assert_eq!(kept, written, "the trace buffer overflowed");
        (result, text)
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        fs::remove_dir(self.0).expect("the buffer is not in use");
    }
}

fn in_main_thread() -> String {
    format!("common_pid == {}", process::id())
}

/// The value of `name=` in a line of a trace.
pub fn field<T: FromStr>(line: &str, name: &str) -> Option<T> {
    let value = |word: &str| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok();
    line.split(' ').find_map(value)
}
