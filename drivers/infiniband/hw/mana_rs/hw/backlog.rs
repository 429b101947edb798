// SPDX-License-Identifier: GPL-2.0

//! What is left of objects that the device may still have.
//!
//! Their memory stays pinned and their parents stay alive. A destroy that was refused is tried
//! again, at growing intervals. One that had no answer is not, and its memory is released only if
//! mana.ko resets the function.

use super::{
    channel::{had_no_effect, Channel},
    object::{Destroy, Held},
};
use core::mem;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Msecs,
};
use kernel_ext::task::{Run, Task};

const FIRST_RETRY: Msecs = 10;
const LONGEST_RETRY: Msecs = 3_600_000;

/// An object that may still exist.
pub(super) struct Remains<D, M, P> {
    /// The way to destroy it, if that is safe to try.
    destroy: Option<D>,
    memory: M,
    parents: P,
    channel: Arc<Channel>,
}

impl<D: Destroy, M: Held, P: Send + 'static> Remains<D, M, P> {
    /// Puts an object in the backlog of `channel`.
    pub(super) fn keep(channel: &Arc<Channel>, destroy: Option<D>, memory: M, parents: P) {
        let remains = Self {
            destroy,
            memory,
            parents,
            channel: channel.clone(),
        };
        let Ok(place) = KBox::<Self>::new_uninit(GFP_KERNEL) else {
            return remains.give_up();
        };
        let entry: KBox<Self> = KBox::write(place, remains);
        channel.backlog.push(entry);
        let mut state = channel.backlog.state.lock();
        state.interval = FIRST_RETRY;
        channel.backlog.schedule(FIRST_RETRY);
    }

    fn give_up(self) {
        let Self {
            memory,
            parents,
            channel,
            ..
        } = self;
        if memory.is_host_memory() && !channel.device.is_resetting() {
            dev_warn!(
                channel.device,
                "the device may still use an object, so its memory stays pinned\n"
            );
            kernel_ext::leak(memory);
        } else {
            drop(memory);
        }
        drop(parents);
    }
}

trait Entry: Send {
    /// Returns whether the object is now gone.
    fn retry(&mut self) -> bool;
    fn can_retry(&self) -> bool;
    fn give_up(self: KBox<Self>);
}

impl<D: Destroy, M: Held, P: Send + 'static> Entry for Remains<D, M, P> {
    fn retry(&mut self) -> bool {
        match self
            .destroy
            .as_ref()
            .map(|destroy| destroy.destroy(&self.channel))
        {
            Some(Ok(())) => return true,
            Some(Err(error)) if had_no_effect(error) => {}
            _ => self.destroy = None,
        }
        false
    }

    fn can_retry(&self) -> bool {
        self.destroy.is_some()
    }

    fn give_up(self: KBox<Self>) {
        KBox::into_inner(self).give_up();
    }
}

struct State {
    entries: KVVec<KBox<dyn Entry>>,
    interval: Msecs,
}

#[pin_data]
pub(super) struct Backlog {
    #[pin]
    state: Mutex<State>,
}

impl Backlog {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            state <- new_mutex!(State { entries: KVVec::new(), interval: FIRST_RETRY }),
        })
    }

    fn push(&self, entry: KBox<dyn Entry>) {
        let mut state = self.state.lock();
        let _ = state.entries.reserve(1, GFP_KERNEL);
        let pushed = state.entries.push_within_capacity(entry);
        drop(state);
        if let Err(no_room) = pushed {
            no_room.0.give_up();
        }
    }

    /// Dropping an entry destroys its parents, which may come here too: so none goes under the lock.
    fn take(&self) -> KVVec<KBox<dyn Entry>> {
        mem::take(&mut self.state.lock().entries)
    }
}

impl Run for Backlog {
    fn run(backlog: &Task<Self>) {
        for mut entry in backlog.take() {
            if !entry.retry() {
                backlog.push(entry);
            }
        }
        let mut state = backlog.state.lock();
        if state.entries.iter().any(|entry| entry.can_retry()) {
            state.interval = (state.interval * 2).min(LONGEST_RETRY);
            backlog.schedule(state.interval);
        }
    }
}

/// Empties the backlog of a channel when it is dropped, which must be after the device's objects.
pub(crate) struct Drain(pub(crate) Arc<Channel>);

impl Drop for Drain {
    fn drop(&mut self) {
        let backlog = &self.0.backlog;
        backlog.stop();
        loop {
            let entries = backlog.take();
            if entries.is_empty() {
                return;
            }
            for mut entry in entries {
                if !entry.retry() {
                    entry.give_up();
                }
            }
        }
    }
}
