// SPDX-License-Identifier: GPL-2.0

//! User contexts, and the device pages that they map.

use crate::{
    device::{driver, Device},
    object::{self, to_errno},
    udata::Udata,
};
use core::marker::PhantomData;
use kernel::{bindings::vm_area_struct, error::to_result, page::PAGE_SIZE, prelude::*};
use rdma_bindings as bindings;

/// A driver's data for one open device file. It is dropped after the file's other objects.
pub trait Context<D>: Sized + Send + Sync {
    /// Makes a context.
    fn open(device: &D, udata: &Udata<'_>) -> Result<Self>;

    /// Returns the page that `mmap` gives, write-combined, at an offset of `index` pages.
    fn page(&self, index: usize) -> Option<IoPage<'_>>;
}

/// The permission to map one page of device registers into a process.
pub struct IoPage<'a> {
    frame: usize,
    _owner: PhantomData<&'a ()>,
}

impl IoPage<'_> {
    /// # Safety
    ///
    /// The whole page frame is registers of the device, which a process may use without harm to the
    /// kernel.
    pub unsafe fn new(frame: usize) -> Self {
        Self {
            frame,
            _owner: PhantomData,
        }
    }
}

pub(crate) type Object<D> = object::Object<bindings::ib_ucontext, <D as Device>::Context>;

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ucontext = Object::<D>::SIZE;
    ops.alloc_ucontext = Some(alloc_ucontext::<D>);
    ops.dealloc_ucontext = Some(dealloc_ucontext::<D>);
    ops.mmap = Some(mmap::<D>);
    ops.disassociate_ucontext = Some(disassociate_ucontext);
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn alloc_ucontext<D: Device>(
    context: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe {
        let udata = Udata::new(udata).ok_or(EINVAL)?;
        Object::<D>::init(
            context,
            D::Context::open(driver((*context).device), &udata)?,
        );
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn dealloc_ucontext<D: Device>(context: *mut bindings::ib_ucontext) {
    // SAFETY: By the core's contract.
    unsafe { Object::<D>::drop_data(context) }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn mmap<D: Device>(
    context: *mut bindings::ib_ucontext,
    vma: *mut vm_area_struct,
) -> c_int {
    // SAFETY: By the core's contract, and an `IoPage` may be mapped. The core takes the mapping
    // away before it destroys the context.
    to_errno(|| unsafe {
        let page = Object::<D>::data(context)
            .page((*vma).vm_pgoff)
            .ok_or(EINVAL)?;
        to_result(bindings::rdma_user_mmap_io(
            context,
            vma,
            page.frame,
            PAGE_SIZE,
            bindings::pgprot_writecombine(vma),
            core::ptr::null_mut(),
        ))
    })
}

/// Without this operation, removing a device would wait for every process to close it.
extern "C" fn disassociate_ucontext(_: *mut bindings::ib_ucontext) {}
