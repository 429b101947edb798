// SPDX-License-Identifier: GPL-2.0

//! An XArray that interrupt handlers can use.
//!
//! [`kernel::xarray::XArray`] locks with interrupts on, and would deadlock in one.
//!
//! C header: [`include/linux/xarray.h`](srctree/include/linux/xarray.h)
//!
//! # Examples
//!
//! ```no_run
//! use kernel::prelude::*;
//! use kernel_ext::xarray::IrqXArray;
//!
//! let names = KBox::pin_init(IrqXArray::new(), GFP_KERNEL)?;
//! names.insert(7, KBox::new("seven", GFP_KERNEL)?)?;
//! assert_eq!(names.lock().get(7), Some(&"seven"));
//! # Ok::<(), Error>(())
//! ```

use crate::bindings::{self, XA_MARK_0, XA_PRESENT};
use core::marker::PhantomData;
use kernel::{
    error::to_result,
    num::casts::u32_as_usize,
    prelude::*,
    sync::{SpinLockIrq, SpinLockIrqGuard},
    types::{ForeignOwnable, NotThreadSafe, Opaque},
};

/// A sparse array of owned values, each of which can carry a mark.
///
/// # Invariants
///
/// `xa` is initialised, and each entry came from `T::into_foreign` and is owned by the array.
#[pin_data(PinnedDrop)]
pub struct IrqXArray<T: ForeignOwnable> {
    #[pin]
    xa: Opaque<bindings::xarray>,
    /// Invariant in `T`, as values go in through a shared reference.
    _values: PhantomData<(T, fn(T))>,
}

// SAFETY: The array belongs to no thread, and its values may be sent.
unsafe impl<T: ForeignOwnable + Send> Send for IrqXArray<T> {}
// SAFETY: Values are reached under the lock only, so by one thread at a time.
unsafe impl<T: ForeignOwnable + Send> Sync for IrqXArray<T> {}

impl<T: ForeignOwnable> IrqXArray<T> {
    /// Creates an empty array.
    pub fn new() -> impl PinInit<Self> {
        // The XArray keeps tags in the low two bits of an entry.
        const_assert!(T::FOREIGN_ALIGN >= 4);
        pin_init!(Self {
            // SAFETY: `slot` is valid for writes.
            xa <- Opaque::ffi_init(|slot| unsafe { bindings::xa_init_irq(slot) }),
            _values: PhantomData,
        })
    }

    /// Stores `value`, or fails with `EBUSY` if `index` is taken. May sleep.
    pub fn insert(&self, index: u32, value: T) -> Result {
        let entry = value.into_foreign();
        // SAFETY: The array is initialised, and `entry` is aligned as an entry must be.
        // INVARIANT: On success the array owns `entry`.
        let status = unsafe { bindings::xa_insert_irq(self.xa.get(), u32_as_usize(index), entry) };
        // SAFETY: `entry` came from `into_foreign`, and the array did not take it.
        to_result(status).inspect_err(|_| drop(unsafe { T::from_foreign(entry) }))
    }

    /// Takes out the value at `index`, once no [`Guard`] can be using it.
    pub fn remove(&self, index: u32) -> Option<T> {
        let _guard = self.lock();
        // SAFETY: The lock is held.
        let entry = unsafe { bindings::__xa_erase(self.xa.get(), u32_as_usize(index)) };
        // SAFETY: By the type invariant `entry` is null or came from `into_foreign`, and the array
        // has given it up. Borrows of it ended with the last guard.
        unsafe { T::try_from_foreign(entry) }
    }

    /// Locks the array, with interrupts off.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        // SAFETY: The array is initialised by the type invariant.
        let lock = unsafe { &raw mut (*self.xa.get()).xa_lock };
        // SAFETY: So is its lock, which lives as long as `self`.
        let lock = unsafe { SpinLockIrq::from_raw(lock) };
        Guard {
            array: self,
            _lock: lock.lock(),
            _unshared: NotThreadSafe,
        }
    }

    fn find(&self, from: u32, filter: bindings::xa_mark_t) -> Option<u32> {
        let mut index = u32_as_usize(from);
        // SAFETY: The array is initialised, and `index` is valid for reads and writes.
        let entry = unsafe { bindings::xa_find(self.xa.get(), &mut index, usize::MAX, filter) };
        u32::try_from(index).ok().filter(|_| !entry.is_null())
    }

    /// Returns each index that has a value from the start of the walk to its end.
    pub fn indices(&self) -> impl Iterator<Item = u32> + '_ {
        let after = |index: &u32| self.find(index.checked_add(1)?, XA_PRESENT);
        core::iter::successors(self.find(0, XA_PRESENT), after)
    }

    /// Returns the first index whose value is marked.
    #[inline]
    pub fn first_marked(&self) -> Option<u32> {
        // SAFETY: The array is initialised.
        if !unsafe { bindings::xa_marked(self.xa.get(), XA_MARK_0) } {
            return None;
        }
        self.find(0, XA_MARK_0)
    }
}

#[pinned_drop]
impl<T: ForeignOwnable> PinnedDrop for IrqXArray<T> {
    fn drop(self: Pin<&mut Self>) {
        self.indices().for_each(|index| drop(self.remove(index)));
        // An insertion that ran out of memory can have left empty nodes.
        // SAFETY: The array is initialised, and owns no value now.
        unsafe { bindings::xa_destroy(self.xa.get()) };
    }
}

/// A locked [`IrqXArray`].
pub struct Guard<'a, T: ForeignOwnable> {
    array: &'a IrqXArray<T>,
    _lock: SpinLockIrqGuard<'a, ()>,
    /// Two threads with one guard could share a value that is only `Send`.
    _unshared: NotThreadSafe,
}

impl<T: ForeignOwnable> Guard<'_, T> {
    /// Borrows the value at `index`.
    #[inline]
    pub fn get(&self, index: u32) -> Option<T::Borrowed<'_>> {
        // SAFETY: The array is initialised.
        let entry = unsafe { bindings::xa_load(self.array.xa.get(), u32_as_usize(index)) };
        // SAFETY: The entry came from `into_foreign`, and cannot be removed while the lock is held.
        (!entry.is_null()).then(|| unsafe { T::borrow(entry) })
    }

    /// Marks the value at `index`, if there is one. Never allocates.
    pub fn mark(&self, index: u32) {
        // SAFETY: The lock is held.
        unsafe { bindings::__xa_set_mark(self.array.xa.get(), u32_as_usize(index), XA_MARK_0) };
    }

    /// Clears the mark at `index`.
    pub fn unmark(&self, index: u32) {
        // SAFETY: The lock is held.
        unsafe { bindings::__xa_clear_mark(self.array.xa.get(), u32_as_usize(index), XA_MARK_0) };
    }
}

#[kunit_tests(rust_ext_xarray)]
mod tests {
    use super::*;

    fn array_of(indices: &[u32]) -> Result<Pin<KBox<IrqXArray<KBox<u32>>>>> {
        let array = KBox::pin_init(IrqXArray::new(), GFP_KERNEL)?;
        for &index in indices {
            array.insert(index, KBox::new(index, GFP_KERNEL)?)?;
        }
        Ok(array)
    }

    #[test]
    fn a_taken_index_keeps_its_value() -> Result {
        let array = array_of(&[7])?;
        assert_eq!(array.insert(7, KBox::new(8, GFP_KERNEL)?), Err(EBUSY));
        assert_eq!(array.lock().get(7).copied(), Some(7));
        assert_eq!(array.remove(7).as_deref(), Some(&7));
        assert!(array.remove(7).is_none());
        Ok(())
    }

    #[test]
    fn marks_come_in_order_and_go_with_their_value() -> Result {
        let array = array_of(&[0, 70, u32::MAX])?;
        assert_eq!(array.first_marked(), None);
        for index in [u32::MAX, 70, 5] {
            array.lock().mark(index);
        }
        assert_eq!(array.first_marked(), Some(70));
        array.lock().unmark(70);
        assert_eq!(array.first_marked(), Some(u32::MAX));
        array.remove(u32::MAX);
        assert_eq!(array.first_marked(), None);
        assert!(array.indices().eq([0, 70]));
        Ok(())
    }
}
