// SPDX-License-Identifier: GPL-2.0

//! The kernel's tracepoints.

use selftests::machine::{read, write};

/// Records some tracepoints until it is dropped.
pub struct Tracer(());

fn set(file: &str, text: &str) {
    write(format!("/sys/kernel/tracing/{file}"), text);
}

impl Tracer {
    /// Records the hits of `event`, such as `kmem/kmalloc`, that pass `filter`.
    pub fn start(event: &str, filter: &str) -> Self {
        set("trace", "");
        set(&format!("events/{event}/filter"), filter);
        set(&format!("events/{event}/enable"), "1");
        Self(())
    }

    /// The hits so far.
    pub fn lines(&self) -> Vec<String> {
        let text = read("/sys/kernel/tracing/trace");
        text.lines()
            .filter(|line| !line.starts_with('#'))
            .map(String::from)
            .collect()
    }
}

impl Drop for Tracer {
    fn drop(&mut self) {
        set("set_event", "");
    }
}

/// The value of `name=` in a line of a trace.
#[track_caller]
pub fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let mut words = line.split_whitespace();
    let value = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {line}"))
}
