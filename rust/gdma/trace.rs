// SPDX-License-Identifier: GPL-2.0

//! The tracepoints `mana_rs:mana_rs_command` and `mana_rs:mana_rs_event`.

use crate::{bindings, interrupt::Event};
use kernel::{
    device::Device,
    prelude::*,
    time::{Instant, Monotonic},
};
use kernel_ext::device::raw_device;

/// A command in progress. It reads the clock only while the tracepoint is on.
pub struct CommandTrace(Option<Instant<Monotonic>>);

impl CommandTrace {
    /// Notes that a command starts.
    #[inline]
    pub fn start() -> Self {
        // SAFETY: The function has no requirements.
        Self(unsafe { bindings::trace_command_enabled() }.then(Instant::now))
    }

    /// Records the command, with the status that the device gave it.
    #[inline]
    pub fn finish(self, device: &Device, name: &CStr, result: Result, status: u32) {
        let Some(start) = self.0 else { return };
        let error = result.map_or_else(Error::to_errno, |()| 0);
        let (name, ns) = (name.as_char_ptr(), start.elapsed().as_nanos());
        // SAFETY: `device` is live, and `name` is a C string.
        unsafe { bindings::trace_command(raw_device(device), name, error, status, ns) };
    }
}

/// Records an event, and the number of the QP that it reached.
#[inline]
pub fn trace_event(device: &Device, event: &Event, qp: Option<u32>) {
    let qp = qp.and_then(|number| number.try_into().ok()).unwrap_or(-1);
    // SAFETY: `device` is live, and the tracepoint reads three words.
    unsafe { bindings::trace_event(raw_device(device), event.kind, event.words.as_ptr(), qp) };
}
