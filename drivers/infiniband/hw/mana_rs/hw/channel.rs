// SPDX-License-Identifier: GPL-2.0

//! Typed commands over mana.ko's command channel.

use super::function::Function;
use crate::wire::{Command, Reply, Request, STATUS_UNWRITTEN};
use gdma::CommandTrace;
use kernel::{prelude::*, sync::Arc};

/// The way to one GDMA device. A command is carried out, is refused, is in doubt, or fails with
/// `ENODEV` because the function has been reset.
pub(crate) struct Channel {
    pub(crate) function: Arc<Function>,
    pub(crate) device: gdma::Device,
}

impl Channel {
    /// Sends `command`, and waits for its reply.
    pub(super) fn send<C: Command>(&self, command: &C) -> Result<C::Reply> {
        self.exchange::<C>(Request::new(command, self.device.id(), 0).as_bytes(), 0)
    }

    /// Sends a framed `C`, whose reply must have status `expected`.
    pub(super) fn exchange<C: Command>(&self, request: &[u8], expected: u32) -> Result<C::Reply> {
        let (mut reply, trace) = (Reply::blank(C::MISSING), CommandTrace::start());
        let (device, mut status) = (&self.device, 0);
        let result = self.run(C::NAME, |link| {
            let sent = device.send(request, reply.as_mut_bytes(), &mut link.buffer);
            let code = reply.header.reply.code;
            match (sent, reply.header.status) {
                (Err(ETIMEDOUT), _) => link.overdue = Some(C::CODE),
                (_, STATUS_UNWRITTEN) => return Err(EIO),
                _ if code != C::CODE && link.overdue == Some(code) => return Err(EIO),
                (Ok(()), other) if other != expected => return Err(EIO),
                (_, written) => status = written,
            }
            sent
        });
        self.record(trace, C::NAME, result, status);
        result.map(|()| reply.body)
    }

    /// Runs a function of mana.ko that sends commands for us, and accounts for it as one.
    pub(super) fn delegate<T>(&self, name: &CStr, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let trace = CommandTrace::start();
        // A flush may wait for the link, and write-back for that flush.
        let result = self.run(name, |_| kernel_ext::memory::without_io(call));
        // These come before any command.
        if !matches!(result, Err(EBUSY | ENOMEM)) {
            self.record(trace, name, result.as_ref().map(drop).map_err(|it| *it), 0);
        }
        result
    }

    fn record(&self, trace: CommandTrace, name: &CStr, result: Result, status: u32) {
        trace.finish(self.device.as_ref(), name, result, status);
        if result.is_err() {
            self.function.commands_failed.increment();
        }
    }
}
