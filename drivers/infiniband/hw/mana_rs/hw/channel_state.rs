// SPDX-License-Identifier: GPL-2.0

//! The use of a function's command channel, which is in step with the device or is not used.
//!
//! After a time-out, mana.ko overwrites a request that the device may have yet to read, and gives a
//! late reply to the next caller. A command that followed could run twice, or get another's reply.

use super::kept::Kept;
use crate::wire::{vport::QueryPort, Missing, Reply, Request};
use gdma::Device;
use kernel::{
    bits::bit_u32,
    prelude::*,
    time::{delay::fsleep, Delta, Msecs},
};

/// What mana.ko starts with.
const DEFAULT_TIMEOUT: Msecs = 30_000;
/// Short, so that a dead device is reset about as soon as it would be without us.
const QUERY_TIMEOUT: Msecs = 3000;
const QUERIES: usize = 8;
/// Time for a reply that is one too many to arrive while nobody waits, so that mana.ko drops it.
const PAUSE: Delta = Delta::from_millis(50);

/// What the log calls a command that this driver has not sent.
pub(super) const ANOTHERS: &CStr = c"a command of mana.ko";

/// Tells whether the device may or may not have carried out a command that failed with `error`.
pub(crate) fn is_in_doubt(error: Error) -> bool {
    error == ETIMEDOUT || error == EIO
}

/// Whoever has this may send. It serves both devices of a function.
pub(super) struct ChannelState {
    pub(super) buffer: gdma::ReplyBuffer,
    /// The code of the last command that timed out, whose reply may be later than the queries'.
    pub(super) overdue: Option<u32>,
    pub(super) kept: Kept,
    /// The longest that mana.ko has been seen to wait.
    timeout: Msecs,
    activity: u32,
}

impl ChannelState {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            buffer: gdma::ReplyBuffer::new()?,
            overdue: None,
            kept: Kept::default(),
            timeout: DEFAULT_TIMEOUT,
            // mana.ko counts its own from 1.
            activity: bit_u32(31),
        })
    }

    /// Runs `send`, which sends the command `name`, with the channel in step before and after.
    pub(super) fn run<T>(
        &mut self,
        device: &Device,
        name: &CStr,
        send: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        match device.timeout() {
            _ if self.kept.is_reset => return Err(ENODEV),
            Some(timeout) => self.timeout = self.timeout.max(timeout),
            None => self.recover(device, ANOTHERS)?,
        }
        let result = send(self);
        match result {
            Err(error) if is_in_doubt(error) => self.recover(device, name).and(result),
            // It had queued behind a command of mana.ko's that timed out.
            _ if device.timeout().is_none() => self.recover(device, name).and(Err(EIO)),
            _ => result,
        }
    }

    /// Sends a harmless query until two in a row get their own replies, or else resets the function.
    fn recover(&mut self, device: &Device, name: &CStr) -> Result {
        let (wait, mut matches) = (|timeout| device.set_timeout(timeout).is_ok(), 0);
        for _ in (0..QUERIES).take_while(|_| wait(QUERY_TIMEOUT)) {
            matches = if self.query(device) { matches + 1 } else { 0 };
            // mana.ko resets the function if its own periodic query times out.
            wait(QUERY_TIMEOUT);
            fsleep(PAUSE);
            device.forget_replies();
            if matches >= 2 && device.timeout().is_some() && wait(self.timeout) {
                dev_warn!(
                    device,
                    "{name} got no proper reply, but the device works again: \
                     run what failed once more. bytes_kept shows what stays pinned until a reset\n"
                );
                return Ok(());
            }
        }
        self.reset(device, c"the device does not answer");
        Err(ENODEV)
    }

    /// Only the replies to Ethernet commands are known to repeat the activity id.
    fn query(&mut self, device: &Device) -> bool {
        self.activity = self.activity.wrapping_add(1);
        let request = Request::new(&QueryPort { index: 0 }, device.ethernet_id(), 0);
        let request = request.with_activity(self.activity);
        let mut reply = Reply::<[u64; 4]>::blank(Missing::Zero);
        let sent = device.send(request.as_bytes(), reply.as_mut_bytes(), &mut self.buffer);
        sent != Err(ETIMEDOUT) && { reply.header.activity } == self.activity
    }

    /// Stops the device by force, as the last resort. mana.ko then adds both devices anew.
    pub(super) fn reset(&mut self, device: &Device, reason: &CStr) {
        if !core::mem::replace(&mut self.kept.is_reset, true) {
            dev_err!(
                device,
                "{reason}, so it is reset: open it again in 10 s, or else reload mana.ko\n"
            );
            device.reset_function();
        }
    }
}
