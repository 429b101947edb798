// SPDX-License-Identifier: GPL-2.0

//! Completion queues and their channels.

use super::{Context, Handle, status};
use crate::{sys::*, wait::readable, wait_for};
use nix::Result;
use std::{os::fd::BorrowedFd, ptr, time::Duration};

/// A completion queue.
pub type Cq = Handle<ibv_cq>;
/// A completion channel.
pub type Channel = Handle<ibv_comp_channel>;

impl Context {
    /// Creates a CQ on vector 0, without a channel.
    pub fn create_cq(&self, entries: i32) -> Result<Cq> {
        self.create_cq_on(entries, 0, None)
    }

    /// Creates a CQ that interrupts on `vector`.
    pub fn create_cq_on(&self, entries: i32, vector: i32, channel: Option<&Channel>) -> Result<Cq> {
        let parents = vec![channel.map_or(self.as_parent(), Channel::as_parent)];
        let channel = channel.map_or(ptr::null_mut(), Channel::as_ptr);
        // SAFETY: The parent is the context, or the channel, which holds the context.
        unsafe {
            let cq = ibv_create_cq(self.as_ptr(), entries, ptr::null_mut(), channel, vector);
            Cq::new(cq, ibv_destroy_cq, parents)
        }
    }

    /// Creates a completion channel.
    pub fn create_channel(&self) -> Result<Channel> {
        // SAFETY: The context is the only parent.
        unsafe {
            let channel = ibv_create_comp_channel(self.as_ptr());
            Channel::new(channel, ibv_destroy_comp_channel, vec![self.as_parent()])
        }
    }
}

impl Cq {
    /// Takes one completion, if there is one.
    pub fn poll(&self) -> Option<ibv_wc> {
        let mut completion = ibv_wc::default();
        // SAFETY: The CQ is alive, and there is room for one completion.
        let count = unsafe { ibv_poll_cq(self.as_ptr(), 1, &mut completion) };
        assert!(count >= 0, "the CQ overran");
        (count == 1).then_some(completion)
    }

    /// Waits for the next completion.
    #[track_caller]
    pub fn wait(&self) -> ibv_wc {
        wait_for("a completion", || self.poll())
    }

    /// Asks for an event at the next completion.
    pub fn arm(&self) -> Result<()> {
        // SAFETY: The CQ is alive.
        status(unsafe { ibv_req_notify_cq(self.as_ptr(), 0) })
    }
}

impl Channel {
    /// The CQ of the next event, if one comes within `limit`.
    pub fn next_event(&self, limit: Duration) -> Option<*mut ibv_cq> {
        let (mut cq, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: The channel keeps the descriptor open, and a CQ lives until its events are
        // acknowledged.
        unsafe {
            readable(BorrowedFd::borrow_raw(self.fd), limit).then(|| {
                assert_eq!(ibv_get_cq_event(self.as_ptr(), &mut cq, &mut context), 0);
                ibv_ack_cq_events(cq, 1);
                cq
            })
        }
    }
}
