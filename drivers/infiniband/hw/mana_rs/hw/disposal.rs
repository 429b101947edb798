// SPDX-License-Identifier: GPL-2.0

//! Dropping values side by side. EQs then share the grace period that each waits for.

use kernel::{new_mutex, prelude::*, static_lock_class, sync::Mutex};
use kernel_ext::work::{Run, Work};

#[pin_data]
struct Doomed<T> {
    #[pin]
    value: Mutex<Option<T>>,
}

impl<T: Send + Unpin + 'static> Run for Doomed<T> {
    fn run(&self) {
        let _value = self.value.lock().take();
    }
}

/// Has workers drop `values`. Dropping the result waits until all have gone.
///
/// Without the memory for a worker, a value is dropped here and now.
pub(super) fn start<T: Send + Unpin + 'static>(values: impl Iterator<Item = T>) -> impl Sized {
    let mut workers = KVec::new();
    for value in values {
        let doomed = pin_init!(Doomed::<T> { value <- new_mutex!(Some(value)) });
        if let Ok(worker) = KBox::pin_init(Work::new(doomed, static_lock_class!()), GFP_KERNEL) {
            worker.schedule();
            let _ = workers.push(worker, GFP_KERNEL);
        }
    }
    workers
}
