// SPDX-License-Identifier: GPL-2.0

//! The table through which mana.ko turns a completion interrupt into a call.
//!
//! mana.ko reads a slot of its table without a lock, and warns if it is empty. An interrupt for a
//! CQ can still be on its way after the device has destroyed that CQ. So a slot that has been used
//! keeps a stub without a handler, until the id is used again or the [`CqTable`] goes. Taking the
//! handler out is then a matter of one lock, and needs no RCU grace period.

use crate::{bindings, device::Device};
use core::{marker::PhantomData, mem::offset_of, ptr::NonNull};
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

const CONTEXT: usize = offset_of!(bindings::gdma_queue, __bindgen_anon_1.cq.context);

/// What to do about completion interrupts.
pub trait CompletionHandler: 'static {
    /// What a slot holds.
    type Target: ForeignOwnable + Send;

    /// Called in hard interrupt context. An interrupt that was meant for the id's last owner can
    /// reach the new one.
    fn notify(target: <Self::Target as ForeignOwnable>::Borrowed<'_>);
}

/// What a slot points to: as much of a queue as mana.ko needs to make the call.
///
/// # Invariants
///
/// The context of `queue` is null or an owned `H::Target`, and is written and followed under `lock`.
#[pin_data]
struct Stub {
    #[pin]
    queue: Opaque<bindings::gdma_queue>,
    #[pin]
    lock: SpinLockIrq<()>,
}

// SAFETY: A stub belongs to no thread, and its target is `Send`.
unsafe impl Send for Stub {}

impl Stub {
    fn new<H: CompletionHandler>(id: u32) -> Result<Pin<KBox<Self>>> {
        let mut queue = bindings::gdma_queue {
            type_: bindings::GDMA_CQ,
            id,
            ..Default::default()
        };
        queue.__bindgen_anon_1.cq.callback = Some(Self::callback::<H>);
        // INVARIANT: The context is null.
        let stub = pin_init!(Self {
            queue: Opaque::new(queue),
            lock <- new_spinlock_irq!((), "gdma::CqTable"),
        });
        KBox::pin_init(stub, GFP_KERNEL)
    }

    fn context(&self) -> &Atomic<*mut c_void> {
        let field = self.queue.get().wrapping_byte_add(CONTEXT).cast();
        // SAFETY: The field lives as long as `self`. mana.ko only reads it, and passes it to
        // `callback`, which ignores it.
        unsafe { Atomic::from_ptr(field) }
    }

    /// # Safety
    ///
    /// `queue` is that of a live stub that was made for `H`.
    unsafe extern "C" fn callback<H: CompletionHandler>(
        _: *mut c_void,
        queue: *mut bindings::gdma_queue,
    ) {
        #[expect(clippy::multiple_unsafe_ops_per_block, reason = "the macro has two")]
        // SAFETY: By the caller's promise.
        let stub = unsafe { container_of!(Opaque::cast_from(queue), Self, queue) };
        // SAFETY: By the caller's promise.
        let stub = unsafe { &*stub };
        let _guard = stub.lock.lock();
        let target = stub.context().load(Relaxed);
        if !target.is_null() {
            // SAFETY: By the type invariant, and the lock is held.
            let target = unsafe { H::Target::borrow(target) };
            H::notify(target);
        }
    }
}

/// One device's stubs in its function's table. It must outlive the EQs of its CQs.
///
/// # Invariants
///
/// Each stub was made for `H`, its index is within mana.ko's table, and it stays until `drop`.
#[pin_data(PinnedDrop)]
pub struct CqTable<H: CompletionHandler> {
    #[pin]
    stubs: IrqXArray<Pin<KBox<Stub>>>,
    device: Device,
    _handler: PhantomData<fn(H) -> H>,
}

impl<H: CompletionHandler> CqTable<H> {
    /// Makes a table without stubs.
    pub fn new(device: &Device) -> Result<Arc<Self>> {
        let table = pin_init!(Self {
            stubs <- IrqXArray::new(),
            device: device.clone(),
            _handler: PhantomData,
        });
        Arc::pin_init(table, GFP_KERNEL)
    }

    fn stub(&self, id: u32) -> Option<NonNull<Stub>> {
        self.stubs.lock().get(id).map(|stub| stub.get_ref().into())
    }

    /// Sends the interrupts of CQ `id`, which the device has just made, to `target`.
    ///
    /// Fails with `EPROTO` if the id is out of range, is the command channel's, or has a target.
    pub fn attach(self: ArcBorrow<'_, Self>, id: u32, target: H::Target) -> Result<CqEntry<H>> {
        let slot = self.device.cq_slot(id).ok_or(EPROTO)?;
        let raw = match self.stub(id) {
            Some(stub) => stub,
            None => {
                // INVARIANT: The id has a slot.
                self.stubs.insert(id, Stub::new::<H>(id)?)?;
                self.stub(id).ok_or(EIO)?
            }
        };
        // SAFETY: By the type invariant the stub lives as long as `self`.
        let stub = unsafe { raw.as_ref() };
        let _guard = stub.lock.lock();
        if !stub.context().load(Relaxed).is_null() {
            return Err(EPROTO);
        }
        // INVARIANT: The lock is held.
        stub.context().store(target.into_foreign(), Relaxed);
        // The device has just given out this id, so what the slot holds is its last owner's.
        slot.store(stub.queue.get(), Release);
        Ok(CqEntry {
            stub: raw,
            _table: self.into(),
        })
    }
}

#[pinned_drop]
impl<H: CompletionHandler> PinnedDrop for CqTable<H> {
    fn drop(self: Pin<&mut Self>) {
        for id in self.stubs.indices() {
            let (Some(stub), Some(slot)) = (self.stubs.remove(id), self.device.cq_slot(id)) else {
                continue;
            };
            let queue = stub.queue.get();
            // The id may have another owner by now.
            let _ = slot.cmpxchg(queue, core::ptr::null_mut(), Relaxed);
            // Only an EQ uses the list head, which has the size and alignment of an RCU head.
            let head = queue.wrapping_byte_add(offset_of!(bindings::gdma_queue, entry));
            // SAFETY: The stub is a `kmalloc` allocation with nothing to drop, as each `CqEntry`
            // has gone. Interrupts that have found it are under RCU.
            unsafe { kernel::bindings::kvfree_call_rcu(head.cast(), stub.into_foreign()) };
        }
    }
}

/// A CQ's entry in a [`CqTable`]. Drop it before the device can reuse the id.
///
/// Dropping waits for a call that is in progress.
///
/// # Invariants
///
/// `stub` is one of `_table`, and `self` owns its target.
pub struct CqEntry<H: CompletionHandler> {
    stub: NonNull<Stub>,
    _table: Arc<CqTable<H>>,
}

// SAFETY: The stub has a lock, and its target is `Send`.
unsafe impl<H: CompletionHandler> Send for CqEntry<H> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<H: CompletionHandler> Sync for CqEntry<H> {}

impl<H: CompletionHandler> Drop for CqEntry<H> {
    fn drop(&mut self) {
        // SAFETY: The stub lives as long as its table.
        let stub = unsafe { self.stub.as_ref() };
        let guard = stub.lock.lock();
        let target = stub.context().xchg(core::ptr::null_mut(), Relaxed);
        drop(guard);
        // SAFETY: By the type invariant `self` owns the target, and no call can be using it now.
        drop(unsafe { H::Target::from_foreign(target) });
    }
}
