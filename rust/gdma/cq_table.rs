// SPDX-License-Identifier: GPL-2.0

//! The table through which mana.ko turns a completion interrupt into a call.
//!
//! mana.ko reads a slot of its table without a lock, and warns if it is empty. An interrupt for a
//! CQ can still be on its way after the device has destroyed that CQ. So a slot that has been used
//! keeps an entry without a handler, until the id is used again or the [`CqTable`] goes. Taking the
//! handler out is then a matter of one lock, and needs no RCU grace period.

use crate::Device;
use core::{marker::PhantomData, ptr::NonNull};
use kernel::{
    container_of, new_spinlock_irq,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed, Release},
        Arc, ArcBorrow, SpinLockIrq,
    },
    types::{ForeignOwnable, Opaque},
};
use kernel_ext::xarray::IrqXArray;
use rdma_bindings as bindings;

/// What to do about completion interrupts.
pub trait CompletionHandler: 'static {
    /// What a slot holds.
    type Target: ForeignOwnable + Send;

    /// Called in hard interrupt context. An interrupt that was meant for the id's last owner can
    /// reach the new one.
    fn notify(target: <Self::Target as ForeignOwnable>::Borrowed<'_>);
}

/// # Invariants
///
/// The context of `queue` is null or an owned `H::Target`, and is written and followed under `lock`.
#[pin_data]
struct Entry {
    #[pin]
    queue: Opaque<bindings::gdma_queue>,
    #[pin]
    lock: SpinLockIrq<()>,
}

// SAFETY: An entry belongs to no thread, and its target is `Send`.
unsafe impl Send for Entry {}

impl Entry {
    fn new<H: CompletionHandler>(id: u32) -> Result<Pin<KBox<Self>>> {
        let mut queue = bindings::gdma_queue {
            type_: bindings::GDMA_CQ,
            id,
            ..Default::default()
        };
        queue.__bindgen_anon_1.cq.callback = Some(Self::callback::<H>);
        // INVARIANT: The context is null.
        let entry = pin_init!(Self {
            queue: Opaque::new(queue),
            lock <- new_spinlock_irq!((), "gdma::CqTable"),
        });
        KBox::pin_init(entry, GFP_KERNEL)
    }

    fn context(&self) -> &Atomic<*mut c_void> {
        // SAFETY: The field lives as long as `self`. mana.ko only reads it, and passes it to
        // `callback`, which ignores it.
        unsafe { Atomic::from_ptr(&raw mut (*self.queue.get()).__bindgen_anon_1.cq.context) }
    }

    /// # Safety
    ///
    /// `queue` is that of a live entry that was made for `H`.
    unsafe extern "C" fn callback<H: CompletionHandler>(
        _: *mut c_void,
        queue: *mut bindings::gdma_queue,
    ) {
        // SAFETY: By the caller's promise.
        let entry = unsafe { &*container_of!(Opaque::cast_from(queue), Self, queue) };
        let _guard = entry.lock.lock();
        let target = entry.context().load(Relaxed);
        if !target.is_null() {
            // SAFETY: By the type invariant, and the lock is held.
            H::notify(unsafe { H::Target::borrow(target) });
        }
    }
}

/// One device's entries in its function's table. It must outlive the EQs of its CQs.
///
/// # Invariants
///
/// Each entry was made for `H`, its index is within mana.ko's table, and it stays until `drop`.
#[pin_data(PinnedDrop)]
pub struct CqTable<H: CompletionHandler> {
    #[pin]
    entries: IrqXArray<Pin<KBox<Entry>>>,
    device: Device,
    _handler: PhantomData<fn(H)>,
}

impl<H: CompletionHandler> CqTable<H> {
    /// Makes a table without entries.
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            entries <- IrqXArray::new(),
            device: device.clone(),
            _handler: PhantomData,
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    fn slot(&self, id: u32) -> Option<&Atomic<*mut bindings::gdma_queue>> {
        let context = self.device.context();
        // SAFETY: By the invariant of `Device`, mana.ko's table is live and has this many slots.
        // It accesses each as a whole word.
        unsafe {
            (id < (*context).max_num_cqs)
                .then(|| Atomic::from_ptr((*context).cq_table.add(id as usize)))
        }
    }

    fn entry(&self, id: u32) -> Option<NonNull<Entry>> {
        self.entries
            .lock()
            .get(id)
            .map(|entry| entry.get_ref().into())
    }

    /// Sends the interrupts of CQ `id`, which the device has just made, to `target`.
    ///
    /// Fails with `EPROTO` if the id is out of range, is the command channel's, or has a target.
    pub fn attach(self: ArcBorrow<'_, Self>, id: u32, target: H::Target) -> Result<CqSlot<H>> {
        let slot = self
            .slot(id)
            .filter(|_| id != self.device.channel_cq())
            .ok_or(EPROTO)?;
        let raw = match self.entry(id) {
            Some(entry) => entry,
            None => {
                // INVARIANT: The id has a slot.
                self.entries.insert(id, Entry::new::<H>(id)?)?;
                self.entry(id).ok_or(EIO)?
            }
        };
        // SAFETY: By the type invariant the entry lives as long as `self`.
        let entry = unsafe { raw.as_ref() };
        let _guard = entry.lock.lock();
        if !entry.context().load(Relaxed).is_null() {
            return Err(EPROTO);
        }
        // INVARIANT: The lock is held.
        entry.context().store(target.into_foreign(), Relaxed);
        // The device's word is final: what the slot holds belongs to the id's last owner.
        slot.store(entry.queue.get(), Release);
        Ok(CqSlot {
            entry: raw,
            _table: self.into(),
        })
    }
}

#[pinned_drop]
impl<H: CompletionHandler> PinnedDrop for CqTable<H> {
    fn drop(self: Pin<&mut Self>) {
        while let Some(id) = self.entries.next_index(0) {
            let (Some(entry), Some(slot)) = (self.entries.remove(id), self.slot(id)) else {
                continue;
            };
            let queue = entry.queue.get();
            // The id may have another owner by now.
            let _ = slot.cmpxchg(queue, core::ptr::null_mut(), Relaxed);
            // SAFETY: The entry is a `kmalloc` allocation with nothing to drop, as each `CqSlot`
            // has gone. Interrupts that have found it are under RCU. Only an EQ uses the list head,
            // which has the size and alignment of an RCU head.
            unsafe {
                let head = (&raw mut (*queue).entry).cast();
                kernel::bindings::kvfree_call_rcu(head, entry.into_foreign());
            }
        }
    }
}

/// A CQ's place in a [`CqTable`]. Drop it before the device can reuse the id.
///
/// Dropping waits for a call that is in progress.
///
/// # Invariants
///
/// `entry` is one of `_table`, and `self` owns its target.
pub struct CqSlot<H: CompletionHandler> {
    entry: NonNull<Entry>,
    _table: Arc<CqTable<H>>,
}

// SAFETY: The entry has a lock, and its target is `Send`.
unsafe impl<H: CompletionHandler> Send for CqSlot<H> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<H: CompletionHandler> Sync for CqSlot<H> {}

impl<H: CompletionHandler> Drop for CqSlot<H> {
    fn drop(&mut self) {
        // SAFETY: The entry lives as long as its table.
        let entry = unsafe { self.entry.as_ref() };
        let guard = entry.lock.lock();
        let target = entry.context().xchg(core::ptr::null_mut(), Relaxed);
        drop(guard);
        // SAFETY: By the type invariant `self` owns the target, and no call can be using it now.
        drop(unsafe { H::Target::from_foreign(target) });
    }
}
