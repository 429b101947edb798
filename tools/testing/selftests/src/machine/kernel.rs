// SPDX-License-Identifier: GPL-2.0

//! What the kernel reports: its log, and leaked memory.

use super::{Driver, read, write};
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;

const KMEMLEAK: &str = "/sys/kernel/debug/kmemleak";

/// Text that marks a report of a fault in the kernel.
const ALARMS: [&str; 10] = [
    "BUG:",
    "WARNING:",
    "Call Trace",
    "Call trace",
    "INFO: task",
    "INFO: rcu",
    "panicked",
    "unregister_netdevice: waiting",
    "messages were lost",
    "Kernel memory leak detector disabled",
];

/// A reader of the kernel's log.
pub struct KernelLog(File);

impl KernelLog {
    /// Reads from the boot on.
    pub fn since_boot() -> Self {
        let mut options = File::options();
        Self(
            options
                .read(true)
                .custom_flags(nix::libc::O_NONBLOCK)
                .open("/dev/kmsg")
                .expect("kmsg"),
        )
    }

    /// Reads from now on.
    pub fn from_now() -> Self {
        let mut log = Self::since_boot();
        log.0.seek(SeekFrom::End(0)).expect("seeking in the log");
        log
    }

    /// The lines since the last call.
    pub fn lines(&mut self) -> Vec<String> {
        let (mut lines, mut record) = (Vec::new(), [0; 8192]);
        loop {
            match self.0.read(&mut record) {
                Ok(length) => {
                    let record = String::from_utf8_lossy(&record[..length]);
                    let (_, text) = record.split_once(';').expect("a record has a header");
                    lines.extend(text.lines().next().map(String::from));
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return lines,
                Err(error) => lines.push(format!("messages were lost: {error}")),
            }
        }
    }

    /// The lines since the last call that contain `text`.
    pub fn lines_with(&mut self, text: &str) -> Vec<String> {
        self.lines()
            .into_iter()
            .filter(|line| line.contains(text))
            .collect()
    }

    /// Finds the first line of a warning, or of a report of KASAN, lockdep or a watchdog.
    pub fn first_alarm(lines: &[String]) -> Option<usize> {
        let excused: Vec<_> = late_completions_of_c(lines).collect();
        (0..lines.len())
            .filter(|index| !excused.iter().any(|report| report.contains(index)))
            .find(|index| ALARMS.iter().any(|alarm| lines[*index].contains(alarm)))
    }
}

/// Lets each `WARN_ON_ONCE` that has fired do so again.
pub(super) fn rearm_warnings() {
    write("/sys/kernel/debug/clear_warn_once", "1");
}

/// Finds mana.ko's warnings of a completion event for an unknown CQ, from while the C driver was
/// loaded. `mana_ib_destroy_cq` empties the CQ's slot though an event may still be on its way.
fn late_completions_of_c(lines: &[String]) -> impl Iterator<Item = Range<usize>> {
    let is_header =
        |line: &str| line.starts_with("WARNING:") && line.contains("mana_gd_process_eq");
    let starts = (0..lines.len()).filter(move |index| is_header(&lines[*index]));
    starts.filter_map(|start| {
        let length = lines[start..]
            .iter()
            .position(|it| it.contains("end trace"))?;
        let report = start..start + length;
        let text = lines[report.clone()].join(" ");
        // The list ends with the module that was last unloaded, in brackets.
        let modules = text.split_once("Modules linked in:")?.1.split('[').next()?;
        let has = |driver: Driver| modules.contains(driver.module());
        let is_alone = !text.contains("BUG:") && text.matches("WARNING:").count() == 1;
        (has(Driver::C) && !has(Driver::Rust) && is_alone).then_some(report)
    })
}

/// Tells whether this is the kernel with KASAN, lockdep and kmemleak.
pub fn is_debug_kernel() -> bool {
    std::path::Path::new(KMEMLEAK).exists()
}

/// Scans for leaked memory on the debug kernel, and returns the new reports. A leak shows once it
/// is five seconds old and an earlier scan has seen it.
pub fn kernel_leaks() -> String {
    write(KMEMLEAK, "scan");
    let reports = read(KMEMLEAK);
    if !reports.is_empty() {
        write(KMEMLEAK, "clear");
    }
    // With any driver, smb2_async_writev forgets one of these if its send fails.
    let is_of_cifs =
        |it: &str| it.contains("smbdirect_connection_create_mr_list") && !it.contains("mana_rs");
    let objects = reports
        .split("unreferenced object")
        .filter(|it| !is_of_cifs(it));
    Vec::from_iter(objects).join("unreferenced object")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn alarm(log: &str) -> Option<usize> {
        KernelLog::first_alarm(&Vec::from_iter(log.lines().map(String::from)))
    }

    #[test]
    fn a_late_completion_is_excused_only_with_c() {
        let report = |modules: &str| {
            format!(
                "WARNING: gdma_main.c:805 at mana_gd_process_eq_events+0x1/0x2 [mana], CPU#0: swapper/0/0
                Modules linked in: {modules}
                Call Trace:
                ---[ end trace 0000000000000000 ]---\n"
            )
        };
        let with_c = report("mana_ib ib_core mana [last unloaded: mana_rs(OE)]");
        let with_ours = report("mana_rs(OE) ib_core mana [last unloaded: mana_ib]");
        assert_eq!(alarm(&with_c.repeat(2)), None);
        assert_eq!(alarm(&with_ours), Some(0));
        assert_eq!(alarm(&report("mana [last unloaded: mana_ib]")), Some(0));
        assert_eq!(alarm(&format!("{with_c}{with_ours}")), Some(4));
        assert_eq!(alarm(&with_c.replace("process_eq", "poll_cq")), Some(0));
        assert_eq!(alarm(&with_c.replace("Call Trace", "BUG")), Some(0));
    }
}
