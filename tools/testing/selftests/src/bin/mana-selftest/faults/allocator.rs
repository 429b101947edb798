// SPDX-License-Identifier: GPL-2.0

//! Making the debug kernel's allocators fail.

use selftests::machine::{list, write};
use std::{fs, fs::File, os::unix::fs::FileExt};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allocator {
    Kmalloc,
    Pages,
    /// An XArray asks twice for a node, so each request after the first failure fails too.
    XArrayNodes,
}

fn set(knob: &str, value: impl ToString) {
    write(format!("/sys/kernel/debug/{knob}"), &value.to_string());
}

fn own_file(name: &str) -> File {
    let path = format!("/proc/thread-self/{name}");
    let file = File::options().read(true).write(true).open(path);
    file.expect("this is the debug kernel")
}

impl Allocator {
    /// Makes this the only allocator that can fail, and keeps its failures out of the log.
    pub fn select(self) {
        let bit = |allocator| u8::from(self == allocator);
        for (knob, value) in [
            ("failslab/verbose", 0),
            ("failslab/ignore-gfp-wait", 0),
            ("failslab/cache-filter", 1),
            ("failslab/task-filter", 1),
            ("failslab/probability", 100),
            ("fail_page_alloc/verbose", 0),
            ("fail_page_alloc/ignore-gfp-wait", 0),
            ("fail_page_alloc/ignore-gfp-highmem", 0),
            ("fail_page_alloc/min-order", 99 * (1 - bit(Self::Pages))),
        ] {
            set(knob, value);
        }
        set("failslab/times", -1);
        for cache in list("/sys/kernel/slab") {
            let owner = match &*cache {
                "radix_tree_node" => Self::XArrayNodes,
                name if name.starts_with("kmalloc-") => Self::Kmalloc,
                _ => continue,
            };
            let flag = bit(owner).to_string();
            write(format!("/sys/kernel/slab/{cache}/failslab"), &flag);
        }
    }

    /// Runs `action` with this thread's `nth` allocation failing. Tells whether it made so many.
    pub fn fail<T>(self, nth: u64, action: impl FnOnce() -> T) -> (T, bool) {
        let (countdown, the_rest) = (own_file("fail-nth"), own_file("make-it-fail"));
        let put = |file: &File, value: u64| {
            let written = file.write_all_at(value.to_string().as_bytes(), 0);
            written.expect("procfs takes a number")
        };
        let mut left = [0];
        put(&the_rest, (self == Self::XArrayNodes).into());
        put(&countdown, nth);
        let result = action();
        countdown.read_exact_at(&mut left, 0).expect("fail-nth");
        put(&countdown, 0);
        put(&the_rest, 0);
        (result, left == *b"0")
    }
}

/// Until this is dropped, each `kmalloc` that cannot sleep fails in the kernel's workers.
pub struct Famine(());

impl Famine {
    pub fn start() -> Self {
        Allocator::Kmalloc.select();
        set("failslab/ignore-gfp-wait", 1);
        mark_workers("1");
        Self(())
    }
}

impl Drop for Famine {
    fn drop(&mut self) {
        mark_workers("0");
    }
}

fn mark_workers(mark: &str) {
    // A new worker inherits the mark of kthreadd.
    write("/proc/2/make-it-fail", mark);
    for id in list("/proc") {
        let name = fs::read_to_string(format!("/proc/{id}/comm"));
        if name.is_ok_and(|name| name.starts_with("kworker/")) {
            // An idle worker may end at any time.
            let _ = fs::write(format!("/proc/{id}/make-it-fail"), mark);
        }
    }
}
