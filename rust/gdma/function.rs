// SPDX-License-Identifier: GPL-2.0

//! What the two auxiliary devices of a PCI function share, whichever binds or unbinds first.

use core::any::Any;
use kernel::{
    device::{Bound, Device},
    global_lock,
    prelude::*,
    sync::{
        atomic::{Acquire, AtomicFlag, Relaxed, Release},
        Arc, GlobalGuard,
    },
    time::{delay::fsleep, Delta},
};
use kernel_ext::device::Binding;

/// A PCI function that has a bound auxiliary device. Field order is teardown order.
pub(crate) struct Function {
    /// The driver's data for the function.
    pub(crate) data: KBox<dyn Any + Send + Sync>,
    pub(crate) pci: Binding,
    /// Whether a reply has been late. From then on, no caller can be sure that it got its own.
    pub(crate) was_late: Arc<AtomicFlag>,
}

global_lock! {
    /// Lists a function once for each [`Entry`].
    // SAFETY: Only `functions` locks this, after it has been initialised.
    unsafe(uninit) static FUNCTIONS: Mutex<KVec<Arc<Function>>> = KVec::new();
}

fn functions() -> GlobalGuard<FUNCTIONS> {
    static STARTED: AtomicFlag = AtomicFlag::new(false);
    static READY: AtomicFlag = AtomicFlag::new(false);
    if !STARTED.xchg(true, Relaxed) {
        // SAFETY: Only the first caller comes here.
        unsafe { FUNCTIONS.init() };
        READY.store(true, Release);
    }
    while !READY.load(Acquire) {
        fsleep(Delta::from_millis(1));
    }
    FUNCTIONS.lock()
}

/// One auxiliary device's share of a [`Function`].
pub(crate) struct Entry(pub(crate) Arc<Function>);

impl Entry {
    /// Finds the function of `pci`, or makes it with the data that `make` gives.
    ///
    /// # Safety
    ///
    /// `pci` stays bound until the entry has been dropped.
    pub(crate) unsafe fn new<T: Send + Sync + 'static>(
        pci: &Device<Bound>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<Self> {
        let mut listed = functions();
        let is_ours = |it: &&Arc<Function>| core::ptr::eq(&**it.pci.proof(), pci);
        let function = match listed.iter().find(is_ours) {
            Some(function) => function.clone(),
            None => {
                let data = KBox::new(make()?, GFP_KERNEL)?;
                // SAFETY: By the caller's promise, as a function goes with its last entry.
                let pci = unsafe { Binding::new(pci) }?;
                let was_late = Arc::new(AtomicFlag::new(false), GFP_KERNEL)?;
                Arc::new(
                    Function {
                        data,
                        pci,
                        was_late,
                    },
                    GFP_KERNEL,
                )?
            }
        };
        listed.push(function.clone(), GFP_KERNEL)?;
        Ok(Self(function))
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut listed = functions();
        let index = listed.iter().position(|it| Arc::ptr_eq(it, &self.0));
        index.map(|index| listed.remove(index));
        // Nothing else would free the buffer when the module is unloaded.
        if listed.is_empty() {
            *listed = KVec::new();
        }
    }
}
