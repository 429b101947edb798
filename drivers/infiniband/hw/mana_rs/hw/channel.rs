// SPDX-License-Identifier: GPL-2.0

//! Typed commands over mana.ko's command channel.

use super::{
    channel_state::{ChannelState, ANOTHERS},
    function::Function,
    memory::Held,
};
use crate::wire::{Command, Missing, Reply, Request, STATUS_OK, STATUS_UNWRITTEN};
use gdma::{CommandTrace, ReplyBuffer, UserDoorbell};
use kernel::{
    fmt,
    num::casts::usize_as_u64,
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::memory::{leak, without_io};

/// The way to one GDMA device. A command is carried out, is refused, is in doubt, or fails with
/// `ENODEV` because the function has been reset.
pub(crate) struct Channel {
    pub(crate) function: Arc<Function>,
    pub(crate) device: gdma::Device,
}

impl Channel {
    /// Sends `command`, and waits for its reply.
    pub(super) fn send<C: Command>(&self, command: &C) -> Result<C::Reply> {
        let (device, trailing_bytes) = (self.device.id(), 0);
        self.send_framed::<C>(
            Request::new(command, device, trailing_bytes).as_bytes(),
            STATUS_OK,
        )
    }

    /// Sends a `C` with its header. The reply must have status `expected`.
    pub(super) fn send_framed<C: Command>(
        &self,
        request: &[u8],
        expected: u32,
    ) -> Result<C::Reply> {
        let mut reply = Reply::blank(C::MISSING);
        let send = |reply: &mut _, buffer: &mut _| self.device.send(request, reply, buffer);
        self.exchange((C::NAME, C::CODE, expected), &mut reply, send)?;
        Ok(reply.body)
    }

    /// Asks for a doorbell page. Only the abstraction may, as the answer says what a process can map.
    pub(super) fn allocate_doorbell(&self) -> Result<UserDoorbell> {
        let command = (c"AllocateResources", UserDoorbell::CODE, STATUS_OK);
        let send =
            |header: &mut _, buffer: &mut _| UserDoorbell::allocate(&self.device, header, buffer);
        self.exchange(command, &mut Reply::<()>::blank(Missing::Invalid), send)
    }

    /// Runs `send` for the command `name`, and checks that `reply` is that command's own.
    fn exchange<R: FromBytes + IntoBytes, T>(
        &self,
        (name, code, expected): (&CStr, u32, u32),
        reply: &mut Reply<R>,
        send: impl FnOnce(&mut [u8], &mut ReplyBuffer) -> Result<T>,
    ) -> Result<T> {
        let (trace, mut status) = (CommandTrace::start(), 0);
        let result = self.run(name, |state| {
            let sent = send(reply.as_mut_bytes(), &mut state.buffer);
            let answered = reply.header.reply.code;
            match (&sent, reply.header.status) {
                (&Err(ETIMEDOUT), _) => state.overdue = Some(code),
                (_, STATUS_UNWRITTEN) => return Err(EIO),
                _ if answered != code && state.overdue == Some(answered) => return Err(EIO),
                (Ok(_), other) if other != expected => return Err(EIO),
                (_, written) => status = written,
            }
            sent
        });
        self.record(trace, name, &result, status);
        result
    }

    /// Runs a function of mana.ko that sends commands for us, and accounts for it as one.
    pub(super) fn delegate<T>(&self, name: &CStr, call: impl FnOnce() -> Result<T>) -> Result<T> {
        let trace = CommandTrace::start();
        // Write-back may wait for a QP's flush, which needs the channel.
        let result = self.run(name, |_| without_io(call));
        // These come before any command.
        if !matches!(result, Err(EBUSY | ENOMEM)) {
            self.record(trace, name, &result, 0);
        }
        result
    }

    fn run<T>(&self, name: &CStr, send: impl FnOnce(&mut ChannelState) -> Result<T>) -> Result<T> {
        self.function.channel.lock().run(&self.device, name, send)
    }

    fn record<T>(&self, trace: CommandTrace, name: &CStr, result: &Result<T>, status: u32) {
        trace.finish(
            self.device.as_ref(),
            name,
            result.as_ref().map(drop).map_err(|it| *it),
            status,
        );
        if result.is_err() {
            self.function.commands_failed.add(1, Relaxed);
        }
    }

    /// Recovers from a time-out that mana.ko has had, if any.
    pub(super) fn check(&self) {
        let _ = self.run(ANOTHERS, |_| Ok(()));
    }

    /// See [`ChannelState::reset`].
    pub(crate) fn reset(&self, reason: &CStr) {
        self.function.channel.lock().reset(&self.device, reason);
    }

    /// Keeps the memory and the parents of an object that the device may still have.
    pub(super) fn keep(&self, memory: impl Held, parents: impl Send + 'static) {
        self.function
            .bytes_kept
            .add(usize_as_u64(memory.size()), Relaxed);
        let mut state = self.function.channel.lock();
        let memory = (memory.size() != 0).then(|| state.kept.memory.put(memory));
        let _no_room = state.kept.parents[self.device.kind() as usize].put(parents);
        drop(state);
        memory.flatten().into_iter().for_each(leak);
    }

    /// Lets go of the kept parents, once the device has no other objects.
    pub(crate) fn release_kept(&self) {
        // Dropping a parent may shelve its own parents.
        let next =
            || self.function.channel.lock().kept.parents[self.device.kind() as usize].take_one();
        core::iter::from_fn(next).for_each(drop);
        // If mana.ko is resetting the function, this makes it safe to release the memory.
        if self.function.bytes_kept.load(Relaxed) != 0 {
            self.check();
        }
    }

    /// Logs a failure that a user or a peer could repeat at will.
    pub(crate) fn warn(&self, line: fmt::Arguments<'_>) {
        if self.function.failure_log.allows(c"mana_rs: failures") {
            dev_warn!(self.device, "{line}\n");
        }
    }
}
