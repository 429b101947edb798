// SPDX-License-Identifier: GPL-2.0

//! What is kept of objects that the device may still have.

use super::{channel::Channel, memory::Held};
use core::mem::take;
use kernel::{prelude::*, sync::Arc};
use kernel_ext::{leak, memory::without_io};

/// Values that are of no use but to stay alive.
type Shelf = KVVec<KBox<dyn Send>>;

/// Returns `value` if there is no room for it. A flush may come here, with write-back waiting.
fn shelve<T: Send + 'static>(shelf: &mut Shelf, value: T) -> Option<T> {
    let room = || {
        shelf
            .reserve(1, GFP_KERNEL)
            .and(KBox::<T>::new_uninit(GFP_KERNEL))
    };
    let Ok(place) = without_io(room) else {
        return Some(value);
    };
    let value: KBox<T> = KBox::write(place, value);
    let _ = shelf.push_within_capacity(value);
    None
}

#[derive(Default)]
pub(super) struct Kept {
    /// It stays pinned for good, unless the function has been reset when its last device goes.
    memory: Shelf,
    /// For each kind of device, until it is unbound.
    parents: [Shelf; 2],
    /// The function has no objects, and reaches no memory.
    pub(super) is_reset: bool,
}

impl Drop for Kept {
    fn drop(&mut self) {
        if !self.is_reset && !self.memory.is_empty() {
            leak(take(&mut self.memory));
        }
    }
}

impl Channel {
    pub(super) fn keep(&self, memory: impl Held, parents: impl Send + 'static) {
        self.function.bytes_kept.add(memory.size() as u64);
        let mut link = self.function.link.lock();
        let memory = (memory.size() != 0).then(|| shelve(&mut link.kept.memory, memory));
        let _no_room = shelve(&mut link.kept.parents[self.device.kind() as usize], parents);
        drop(link);
        memory.flatten().into_iter().for_each(leak);
    }
}

/// Lets go of a channel's kept parents when it is dropped, which must be after its objects.
pub(crate) struct Release(pub(crate) Arc<Channel>);

impl Drop for Release {
    fn drop(&mut self) {
        let (function, kind) = (&self.0.function, self.0.device.kind());
        // Dropping a parent may shelve its own parents.
        let next = || function.link.lock().kept.parents[kind as usize].pop();
        core::iter::from_fn(next).for_each(drop);
        // If mana.ko is resetting the function, this makes it safe to release the memory.
        if function.bytes_kept.get() != 0 {
            self.0.check();
        }
    }
}
