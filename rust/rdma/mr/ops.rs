// SPDX-License-Identifier: GPL-2.0

//! The core's operations on memory regions, memory windows and device memory.

use super::{Access, Dm, Keys, Mapping, Mr, Mw, Source};
use crate::{
    details::Details,
    device::{driver, Device},
    object::{to_err_ptr, to_errno, Object},
    pd,
    udata::Udata,
    umem::Umem,
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
};
use rdma_bindings as bindings;

type MrObject<D> = Object<bindings::ib_mr, <D as Device>::Mr>;
type MwObject<D> = Object<bindings::ib_mw, <D as Device>::Mw>;
type DmObject<D> = Object<bindings::ib_dm, <D as Device>::Dm>;

/// Returns the driver's data for `mr`, and what its consumer last mapped.
///
/// # Safety
///
/// `mr` is a region of a `D` that is live, and is not mapped again, during `'a`.
pub(crate) unsafe fn mapped<'a, D: Device>(mr: *mut bindings::ib_mr) -> (&'a D::Mr, Mapping) {
    // SAFETY: By the caller's promise.
    unsafe {
        let mapping = Mapping {
            page_size: (*mr).page_size,
            iova: (*mr).iova,
            len: (*mr).length,
        };
        (MrObject::<D>::data(mr), mapping)
    }
}

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = Some(reg_user_mr::<D>);
    ops.reg_user_mr_dmabuf = Some(reg_user_mr_dmabuf::<D>);
    ops.get_dma_mr = Some(get_dma_mr::<D>);
    ops.reg_dm_mr = Some(reg_dm_mr::<D>);
    ops.alloc_mr = Some(alloc_mr::<D>);
    ops.map_mr_sg = Some(map_mr_sg::<D>);
    ops.dereg_mr = Some(dereg_mr::<D>);
    ops.fill_res_mr_entry = Some(fill_res_mr_entry::<D>);
    ops.size_ib_mw = MwObject::<D>::SIZE;
    ops.alloc_mw = Some(alloc_mw::<D>);
    ops.dealloc_mw = Some(dealloc_mw::<D>);
    ops.alloc_dm = Some(alloc_dm::<D>);
    ops.dealloc_dm = Some(dealloc_dm::<D>);
}

/// What the operations that make a region share.
///
/// # Safety
///
/// `pd` is a live PD of a `D`.
unsafe fn register<'a, D: Device>(
    pd: *mut bindings::ib_pd,
    access: c_int,
    source: impl FnOnce(Access) -> Result<Source<'a, D>>,
) -> *mut bindings::ib_mr {
    to_err_ptr(|| {
        let access = Access::new(access)?;
        // SAFETY: By the caller's promise.
        let (device, pd) = unsafe { pd::with_device::<D>(pd) };
        let mut keys = Keys::default();
        let mr = MrObject::<D>::allocate(|| {
            let region;
            (region, keys) = D::Mr::register(device, pd, source(access)?, access)?;
            Ok(region)
        })?;
        // SAFETY: The region has just been made, and nothing else knows of it.
        unsafe { ((*mr).lkey, (*mr).rkey) = (keys.local, keys.remote) };
        Ok(mr)
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn reg_user_mr<D: Device>(
    pd: *mut bindings::ib_pd,
    address: u64,
    len: u64,
    iova: u64,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    if !dma_handle.is_null() {
        return EOPNOTSUPP.to_ptr();
    }
    // SAFETY: By the core's contract.
    unsafe {
        register::<D>(pd, access, |access| {
            to_result(bindings::ib_no_udata_io(udata))?;
            let memory = Umem::pin((*pd).device, address, len, access)?;
            Ok(Source::User { memory, iova })
        })
    }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn reg_user_mr_dmabuf<D: Device>(
    pd: *mut bindings::ib_pd,
    offset: u64,
    len: u64,
    iova: u64,
    fd: c_int,
    access: c_int,
    dma_handle: *mut bindings::ib_dmah,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    if !dma_handle.is_null() {
        return EOPNOTSUPP.to_ptr();
    }
    // SAFETY: By the core's contract.
    unsafe {
        register::<D>(pd, access, |access| {
            let memory = Umem::pin_dma_buf((*pd).device, fd, offset, len, access)?;
            Ok(Source::User { memory, iova })
        })
    }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn get_dma_mr<D: Device>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    // SAFETY: By the core's contract.
    unsafe { register::<D>(pd, access, |_| Ok(Source::Dma)) }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn reg_dm_mr<D: Device>(
    pd: *mut bindings::ib_pd,
    dm: *mut bindings::ib_dm,
    attributes: *mut bindings::ib_dm_mr_attr,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_mr {
    // SAFETY: By the core's contract.
    unsafe {
        register::<D>(pd, (*attributes).access_flags as c_int, |_| {
            Ok(Source::DeviceMemory {
                dm: DmObject::<D>::data(dm),
                offset: (*attributes).offset,
                len: (*attributes).length,
            })
        })
    }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn alloc_mr<D: Device>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    pages: u32,
) -> *mut bindings::ib_mr {
    if kind != bindings::ib_mr_type::IB_MR_TYPE_MEM_REG {
        return EOPNOTSUPP.to_ptr();
    }
    // SAFETY: By the core's contract.
    unsafe { register::<D>(pd, 0, |_| Ok(Source::FastRegistration { pages })) }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn map_mr_sg<D: Device>(
    mr: *mut bindings::ib_mr,
    list: *mut kernel::bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: By the core's contract. `set_page` is called with `mr`.
    from_result(|| unsafe {
        MrObject::<D>::data(mr).clear_pages()?;
        Ok(bindings::ib_sg_to_pages(
            mr,
            list,
            count,
            offset,
            Some(set_page::<D>),
        ))
    })
}

/// # Safety
///
/// `mr` is a live region of a `D`.
unsafe extern "C" fn set_page<D: Device>(mr: *mut bindings::ib_mr, address: u64) -> c_int {
    // SAFETY: By the caller's promise.
    to_errno(|| unsafe { MrObject::<D>::data(mr) }.add_page(address))
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn dereg_mr<D: Device>(
    mr: *mut bindings::ib_mr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract. `register` made the region, whose data is not pinned.
    to_errno(|| unsafe {
        to_result(bindings::ib_no_udata_io(udata))?;
        // The core can deal with a failure only if it is not undoing the region's creation.
        let is_published = || !bindings::ib_uobject_is_unlisted((*mr).__bindgen_anon_1.uobject);
        if Udata::new(udata).is_some_and(|udata| udata.is_system_call()) && is_published() {
            (*MrObject::<D>::slot(mr)).revoke()?;
        }
        MrObject::<D>::free(mr);
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn fill_res_mr_entry<D: Device>(
    message: *mut bindings::sk_buff,
    mr: *mut bindings::ib_mr,
) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { Details::fill(message, |details| MrObject::<D>::data(mr).describe(details)) }
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn alloc_mw<D: Device>(
    mw: *mut bindings::ib_mw,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe {
        to_result(bindings::ib_no_udata_io(udata))?;
        let (device, pd) = pd::with_device::<D>((*mw).pd);
        let (data, key) = D::Mw::alloc(device, pd, (*mw).type_.try_into()?)?;
        (*mw).rkey = key;
        MwObject::<D>::init(mw, data);
        Ok(())
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn dealloc_mw<D: Device>(mw: *mut bindings::ib_mw) -> c_int {
    // SAFETY: By the core's contract.
    unsafe { MwObject::<D>::drop_data(mw) };
    0
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn alloc_dm<D: Device>(
    device: *mut bindings::ib_device,
    _: *mut bindings::ib_ucontext,
    attributes: *mut bindings::ib_dm_alloc_attr,
    _: *mut bindings::uverbs_attr_bundle,
) -> *mut bindings::ib_dm {
    // SAFETY: By the core's contract.
    let (device, attributes) = unsafe { (driver(device), *attributes) };
    to_err_ptr(|| {
        // The core keeps the length in 32 bits, and checks regions against that.
        let len = u32::try_from(attributes.length)?;
        if len == 0 {
            return Err(EINVAL);
        }
        DmObject::<D>::allocate(|| D::Dm::alloc(device, len, attributes.alignment))
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn dealloc_dm<D: Device>(
    dm: *mut bindings::ib_dm,
    _: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    // SAFETY: By the core's contract. `alloc_dm` made the object.
    unsafe { DmObject::<D>::free(dm) };
    0
}
