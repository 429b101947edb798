// SPDX-License-Identifier: GPL-2.0

//! What is kept of objects that the device may still have.

use kernel::prelude::*;
use kernel_ext::memory::{leak, without_io};

/// Values that are of no use but to stay alive.
#[derive(Default)]
pub(super) struct Shelf(KVVec<KBox<dyn Send>>);

impl Shelf {
    /// Returns `value` if there is no room for it. A flush may come here, with write-back waiting.
    pub(super) fn put<T: Send + 'static>(&mut self, value: T) -> Option<T> {
        let room = || {
            self.0
                .reserve(1, GFP_KERNEL)
                .and(KBox::<T>::new_uninit(GFP_KERNEL))
        };
        let Ok(place) = without_io(room) else {
            return Some(value);
        };
        let value: KBox<T> = KBox::write(place, value);
        let _ = self.0.push_within_capacity(value);
        None
    }

    pub(super) fn take_one(&mut self) -> Option<KBox<dyn Send>> {
        self.0.pop()
    }
}

/// The shelves of one PCI function.
#[derive(Default)]
pub(super) struct Kept {
    /// It stays pinned for good, unless the function has been reset when its last device goes.
    pub(super) memory: Shelf,
    /// For each kind of device, until it is unbound.
    pub(super) parents: [Shelf; 2],
    /// The function has no objects, and reaches no memory.
    pub(super) is_reset: bool,
}

impl Drop for Kept {
    fn drop(&mut self) {
        if !self.is_reset && !self.memory.0.is_empty() {
            leak(core::mem::take(&mut self.memory));
        }
    }
}
