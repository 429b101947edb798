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

    /// The same, with the stack of each hit.
    pub fn with_stacks(event: &str, filter: &str) -> Self {
        set("buffer_size_kb", "4096");
        // With offsets, each frame also names its module.
        set("options/sym-offset", "1");
        set("options/stacktrace", "1");
        Self::start(event, filter)
    }

    /// The stack of each hit since the last call, from its `call_site` outwards.
    pub fn take_stacks(&self) -> Vec<Vec<String>> {
        set("tracing_on", "0");
        let lines = self.lines();
        set("trace", "");
        set("tracing_on", "1");
        let mut stacks: Vec<Vec<String>> = Vec::new();
        for line in &lines {
            if let (Some(frame), Some(stack)) = (line.strip_prefix(" => "), stacks.last_mut()) {
                stack.push(frame.into());
            } else if line.contains("call_site=") {
                stacks.push(vec![field(line, "call_site").into()]);
            }
        }
        stacks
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
        set("options/stacktrace", "0");
    }
}

/// The value of `name=` in a line of a trace.
#[track_caller]
pub fn field<'a>(line: &'a str, name: &str) -> &'a str {
    let mut words = line.split_whitespace();
    let value = words.find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
    value.unwrap_or_else(|| panic!("no {name} in {line}"))
}
