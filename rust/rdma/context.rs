// SPDX-License-Identifier: GPL-2.0

//! User contexts, and the device pages that they map.

use crate::{
    access::Access,
    bindings,
    device::{Device, Operations, Registered},
    object::{device_of, to_errno, WithHeader},
    udata::Udata,
    umem::Umem,
};
use core::{marker::PhantomData, ops::Deref};
use kernel::{error::to_result, page::PAGE_SIZE, prelude::*};
use kernel_ext::device::IoPage;

/// A driver's data for one open device file. It is dropped after the file's other objects.
pub trait Context<D>: Sized {
    /// Makes a context.
    fn alloc(device: &D, udata: &Udata<'_>) -> Result<Self>;

    /// Returns what `mmap` gives at an offset of `pgoff` pages.
    fn mmap(&self, pgoff: usize) -> Result<Mmap<'_>>;
}

/// What a process can map. The core takes it away before it destroys the context.
pub enum Mmap<'a> {
    /// A page of the device that does the DMA, with write combining.
    WriteCombined(IoPage<'a>),
}

type Object<D> = WithHeader<bindings::ib_ucontext, <D as Device>::Context>;

/// A call from a process that has a context on the device.
///
/// # Invariants
///
/// `raw` is a context of `device`, and is live for `'a`.
pub struct User<'a, D> {
    udata: Udata<'a>,
    raw: *mut bindings::ib_ucontext,
    device: &'a Registered<D>,
    _invariant: PhantomData<fn(D) -> D>,
}

impl<'a, D: Device> User<'a, D> {
    /// # Safety
    ///
    /// The call is one that makes an object in a context of `device`.
    pub(crate) unsafe fn new(device: &'a Registered<D>, udata: Option<Udata<'a>>) -> Option<Self> {
        // INVARIANT: By the caller's promise the core has put the context in its record.
        let (raw, udata) = udata.map(|udata| (udata.context(), udata))?;
        Some(Self {
            udata,
            raw,
            device,
            _invariant: PhantomData,
        })
    }

    /// Returns the driver's data for the caller's context.
    pub fn context(&self) -> &'a D::Context {
        // SAFETY: By the type invariant.
        unsafe { Object::<D>::data(self.raw) }
    }

    /// Pins a buffer of the caller.
    pub fn umem_get(&self, address: u64, len: u64, access: Access) -> Result<Umem> {
        // SAFETY: The context is live by the type invariant.
        let device = unsafe { device_of(self.raw) };
        // SAFETY: So its device is registered.
        unsafe { Umem::get((device, &self.device.parent), None, address, len, access) }
    }
}

impl<'a, D> Deref for User<'a, D> {
    type Target = Udata<'a>;

    fn deref(&self) -> &Udata<'a> {
        &self.udata
    }
}

impl<D: Device<Context: Context<D>>> Operations<D> {
    /// Lets processes open the device.
    pub fn with_context(&mut self) -> &mut Self {
        self.0.size_ib_ucontext = Object::<D>::SIZE;
        self.0.alloc_ucontext = Some(Self::alloc_ucontext);
        self.0.dealloc_ucontext = Some(Self::dealloc_ucontext);
        self.0.mmap = Some(Self::mmap);
        self.0.disassociate_ucontext = Some(disassociate_ucontext);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn alloc_ucontext(
        raw: *mut bindings::ib_ucontext,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::of(raw) };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) }.ok_or(EINVAL);
        let data = udata.and_then(|udata| D::Context::alloc(device, &udata));
        // SAFETY: The core has allocated the context, with the size that was set.
        unsafe { Object::<D>::init(raw, data) }
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn dealloc_ucontext(raw: *mut bindings::ib_ucontext) {
        // SAFETY: By the core's contract. Without buffers to check, this cannot fail.
        unsafe { Object::<D>::destroy(raw, core::ptr::null_mut()) };
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn mmap(
        raw: *mut bindings::ib_ucontext,
        vma: *mut bindings::vm_area_struct,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::of(raw) };
        // SAFETY: By the core's contract.
        let context = unsafe { Object::<D>::data(raw) };
        // SAFETY: The area is being set up by the current task.
        let found = context.mmap(unsafe { (*vma).vm_pgoff });
        to_errno(found.and_then(|Mmap::WriteCombined(page)| {
            let (frame, entry) = (
                page.frame_of(&device.parent).ok_or(EINVAL)?,
                core::ptr::null_mut(),
            );
            // SAFETY: As above.
            let prot = unsafe { bindings::pgprot_writecombine(vma) };
            // SAFETY: An `IoPage` may be mapped while its device is bound, and that outlasts the
            // context.
            to_result(unsafe {
                bindings::rdma_user_mmap_io(raw, vma, frame, PAGE_SIZE, prot, entry)
            })
        }))
    }
}

/// Without this operation, removing a device would wait for every process to close it.
extern "C" fn disassociate_ucontext(_: *mut bindings::ib_ucontext) {}
