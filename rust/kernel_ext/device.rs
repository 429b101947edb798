// SPDX-License-Identifier: GPL-2.0

//! Proofs that a device is bound, for values that cannot borrow from its probe.
//!
//! A [`BoundDevice`] makes the unbinding wait. A [`WhileBound`] does not, and gives up its value if
//! the device has gone first. [`kernel::devres::Devres`] serves for neither: it lends only under
//! RCU, and the users of these may sleep.
//!
//! # Examples
//!
//! ```no_run
//! use kernel::{dma::Coherent, prelude::*};
//! use kernel_ext::device::{BoundDevice, WhileBound};
//!
//! // Freeing the word would use the device, so that happens only while it is bound.
//! fn word(device: &BoundDevice) -> Result<WhileBound<Coherent<u64>>> {
//!     Ok(device.attach(Coherent::zeroed(device, GFP_KERNEL)?))
//! }
//! ```

use crate::{bindings, memory::leak};
use core::{mem::ManuallyDrop, ops::Deref};
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::{
        aref::ARef,
        atomic::{Atomic, Full, Relaxed},
        Arc, Completion,
    },
};

/// Returns the `struct device` that `device` wraps. The kernel crate keeps its own method private.
#[inline]
pub fn raw_device(device: &Device) -> *mut bindings::device {
    // CAST: `Device` is a transparent wrapper of `Opaque<bindings::device>`.
    core::ptr::from_ref(device).cast_mut().cast()
}

/// One spell of a device being bound.
///
/// # Invariants
///
/// `proofs` counts the [`BoundDevice`]s, and never rises from zero. `device` is bound until then.
#[pin_data]
struct Spell {
    device: ARef<Device>,
    proofs: Atomic<u64>,
    #[pin]
    released: Completion,
}

/// A counted proof that a device is bound.
pub struct BoundDevice(Arc<Spell>);

/// The first proof for a device. Dropping it waits until no other is left.
pub struct Binding {
    // Field order is teardown order.
    proof: BoundDevice,
    _wait: Wait,
}

struct Wait(Arc<Spell>);

impl Drop for Wait {
    fn drop(&mut self) {
        self.0.released.wait_for_completion();
    }
}

impl Binding {
    /// Starts to count proofs for `device`.
    ///
    /// # Safety
    ///
    /// `device` stays bound until the result has been dropped.
    pub unsafe fn new(device: &Device<Bound>) -> Result<Self> {
        // INVARIANT: By the caller's promise, as dropping the result waits for the count.
        let spell = pin_init!(Spell {
            device: device.into(),
            proofs: Atomic::new(1),
            released <- Completion::new(),
        });
        let spell = Arc::pin_init(spell, GFP_KERNEL)?;
        let (proof, _wait) = (BoundDevice(spell.clone()), Wait(spell));
        Ok(Self { proof, _wait })
    }

    /// Returns the proof, for cloning.
    pub fn proof(&self) -> &BoundDevice {
        &self.proof
    }
}

impl BoundDevice {
    /// Ties `value`, whose drop uses the device, to the time for which the device is bound.
    pub fn attach<T>(&self, value: T) -> WhileBound<T> {
        WhileBound(ManuallyDrop::new(value), self.0.clone())
    }

    /// Returns one more proof, unless the last has gone.
    fn upgrade(spell: &Arc<Spell>) -> Option<Self> {
        let mut count = 1;
        // INVARIANT: A count of zero is left alone.
        while let Err(found) = spell.proofs.cmpxchg(count, count + 1, Full) {
            count = Some(found).filter(|&found| found != 0)?;
        }
        Some(Self(spell.clone()))
    }
}

impl Clone for BoundDevice {
    fn clone(&self) -> Self {
        // INVARIANT: The count includes `self`, so it is not zero.
        self.0.proofs.add(1, Relaxed);
        Self(self.0.clone())
    }
}

impl Deref for BoundDevice {
    type Target = Device<Bound>;

    #[inline]
    fn deref(&self) -> &Device<Bound> {
        // SAFETY: `self` is counted, so by the invariant of `Spell` the device is bound.
        unsafe { self.0.device.as_bound() }
    }
}

impl Drop for BoundDevice {
    fn drop(&mut self) {
        if self.0.proofs.fetch_sub(1, Full) == 1 {
            self.0.released.complete_all();
        }
    }
}

/// A value that is dropped only if its device is still bound, and is otherwise [leaked](leak).
pub struct WhileBound<T>(ManuallyDrop<T>, Arc<Spell>);

impl<T> Deref for WhileBound<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for WhileBound<T> {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let value = unsafe { ManuallyDrop::take(&mut self.0) };
        match BoundDevice::upgrade(&self.1) {
            Some(_bound) => drop(value),
            None => leak(value),
        }
    }
}

/// The permission to map one page of a device's registers into a process.
///
/// # Invariants
///
/// The whole page frame is registers of the device, which a process may use without harm to the
/// kernel for as long as the device is bound.
pub struct IoPage<'a>(&'a Device<Bound>, usize);

impl<'a> IoPage<'a> {
    /// Vouches for page `frame`.
    ///
    /// # Safety
    ///
    /// The arguments meet the type invariant.
    pub unsafe fn new(device: &'a Device<Bound>, frame: usize) -> Self {
        Self(device, frame)
    }

    /// Returns the page frame, if it is one of `device`.
    pub fn frame_of(&self, device: &Device<Bound>) -> Option<usize> {
        core::ptr::eq(self.0, device).then_some(self.1)
    }
}

#[kunit_tests(rust_ext_bound_device)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_dropped_only_while_its_device_is_bound() -> Result {
        let faux = kernel::faux::Registration::new(c"rust_ext_bound_device", None)?;
        let device: &kernel::faux::Device<Bound> = faux.as_ref();
        // SAFETY: `binding` is dropped before `faux`.
        let binding = unsafe { Binding::new(device.as_ref()) }?;
        let [early, late] = [Arc::new(0, GFP_KERNEL)?, Arc::new(0, GFP_KERNEL)?];
        let [first, second] = [&early, &late].map(|it| binding.proof().attach(it.clone()));
        drop((first, binding, second));
        assert!(Arc::into_unique_or_drop(early).is_some());
        assert!(Arc::into_unique_or_drop(late).is_none());
        Ok(())
    }
}
