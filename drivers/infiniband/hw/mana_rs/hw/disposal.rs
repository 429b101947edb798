// SPDX-License-Identifier: GPL-2.0

//! Destroying EQs side by side, so that they share the grace period that each waits for.

use super::eq::CompletionEq;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::task::{Run, Task};

#[pin_data]
struct Doomed {
    #[pin]
    eq: Mutex<Option<Arc<CompletionEq>>>,
}

impl Run for Doomed {
    fn run(task: &Task<Self>) {
        let _eq = task.eq.lock().take();
    }
}

/// References to EQs, which workers are dropping. Dropping this waits until all have gone.
pub(super) struct Disposal {
    _workers: KVec<Pin<KBox<Task<Doomed>>>>,
}

impl Disposal {
    /// Without the memory for a worker, an EQ is dropped here and now.
    pub(super) fn start(eqs: impl Iterator<Item = Arc<CompletionEq>>) -> Self {
        let mut workers = KVec::new();
        for eq in eqs {
            let doomed = pin_init!(Doomed { eq <- new_mutex!(Some(eq)) });
            if let Ok(worker) =
                KBox::pin_init(Task::new(doomed, kernel::static_lock_class!()), GFP_KERNEL)
            {
                worker.schedule(0);
                let _ = workers.push(worker, GFP_KERNEL);
            }
        }
        Self { _workers: workers }
    }
}
