// SPDX-License-Identifier: GPL-2.0

//! Typed commands over mana.ko's command channel.

use super::{backlog::Backlog, function::Function};
use crate::wire::{self, Command, Reply, ReplyHeader, Request};
use gdma::CommandTrace;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::task::Task;

/// The way to one GDMA device.
#[pin_data]
pub(crate) struct Channel {
    #[pin]
    pub(super) backlog: Task<Backlog>,
    pub(crate) function: Arc<Function>,
    pub(crate) device: gdma::Device,
}

/// Tells whether a command that failed with `error` is known to have had no effect.
///
/// After `ETIMEDOUT`, or `EIO` for a reply that makes no sense, the device may have carried it out.
pub(super) fn had_no_effect(error: Error) -> bool {
    error != ETIMEDOUT && error != EIO
}

impl Channel {
    pub(crate) fn new(device: gdma::Device, function: Arc<Function>) -> Result<Arc<Self>> {
        let channel = pin_init!(Self {
            backlog <- Task::new(Backlog::new(), kernel::static_lock_class!()),
            function,
            device,
        });
        Arc::pin_init(channel, GFP_KERNEL)
    }

    /// Sends `command`, and waits for its reply.
    pub(super) fn send<C: Command>(&self, command: &C) -> Result<C::Reply> {
        let mut request = Request::new(command, self.device.id(), 0);
        self.exchange::<C>(request.as_mut_bytes(), 0)
    }

    /// Sends a framed `C`, whose reply must have status `expected`.
    pub(super) fn exchange<C: Command>(
        &self,
        request: &mut [u8],
        expected: u32,
    ) -> Result<C::Reply> {
        let mut reply = Reply::<C::Reply>::blank(C::MISSING);
        self.round_trip(C::NAME, request, reply.as_mut_bytes(), expected)?;
        Ok(reply.body)
    }

    /// Not generic, so that all commands share one copy.
    fn round_trip(
        &self,
        name: &CStr,
        request: &mut [u8],
        reply: &mut [u8],
        expected: u32,
    ) -> Result {
        // Only once a late reply can turn up is the device relied on to echo a tag.
        let tag = self
            .device
            .has_timed_out()
            .then(|| self.function.next_tag());
        if let Some(tag) = tag {
            wire::set_activity(request, tag);
        }
        let trace = CommandTrace::start();
        let sent = self.device.send(request, reply);
        let (
            ReplyHeader {
                status, activity, ..
            },
            _,
        ) = ReplyHeader::read_from_prefix(reply).map_err(|_| EINVAL)?;
        let result = match sent {
            Err(ETIMEDOUT) => sent,
            _ if self.device.has_timed_out() && tag != Some(activity) => Err(EIO),
            Ok(()) if status != expected => Err(EIO),
            // Without a status, it is mana.ko that has rejected the reply.
            Err(EPROTO) if status == 0 => Err(EIO),
            other => other,
        };
        self.record(trace, name, result, status);
        result
    }

    /// Runs a function of mana.ko that sends commands for us, and accounts for it as one.
    pub(super) fn delegate<T>(&self, name: &CStr, run: impl FnOnce() -> Result<T>) -> Result<T> {
        let trace = CommandTrace::start();
        let result = run();
        match result.as_ref() {
            // These come before any command.
            Err(&(EBUSY | ENOMEM)) => {}
            result => self.record(trace, name, result.map(drop).map_err(|error| *error), 0),
        }
        result
    }

    #[inline]
    fn record(&self, trace: CommandTrace, name: &CStr, result: Result, status: u32) {
        trace.finish(self.device.as_ref(), name, result, status);
        if result.is_err() {
            self.function.commands_failed.increment();
        }
    }
}
