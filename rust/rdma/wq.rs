// SPDX-License-Identifier: GPL-2.0

//! Receive work queues, and the indirection tables that spread packets over them.

use crate::{
    cq,
    device::{driver, Device},
    object::{self, to_err_ptr, to_errno},
    udata::User,
};
use core::marker::PhantomData;
use kernel::{error::to_result, prelude::*};
use rdma_bindings as bindings;

/// What a new work queue is asked to be.
#[allow(missing_docs)]
pub struct WqInit<'a, D: Device> {
    pub cq: &'a D::Cq,
    pub max_wr: u32,
    pub max_sge: u32,
}

/// A driver's data for a receive work queue.
pub trait Wq<D: Device>: Sized + Send + Sync {
    /// Makes a work queue.
    fn create(device: &D, init: &WqInit<'_, D>, user: &User<'_, D>) -> Result<Self>;
}

type Object<D> = object::Object<bindings::ib_wq, <D as Device>::Wq>;

/// A list of work queues, whose length is a power of two. A queue may be in it more than once.
///
/// # Invariants
///
/// Each entry is a work queue of a `D` that is live for `'a`.
pub struct IndirectionTable<'a, D> {
    entries: &'a [*mut bindings::ib_wq],
    _device: PhantomData<&'a D>,
}

impl<'a, D: Device> IndirectionTable<'a, D> {
    /// # Safety
    ///
    /// `raw` is null, or a table of a `D` that is live for `'a`.
    pub(crate) unsafe fn new(raw: *mut bindings::ib_rwq_ind_table) -> Option<Self> {
        (!raw.is_null()).then(|| Self {
            // SAFETY: A table never changes, and keeps its queues alive.
            entries: unsafe {
                core::slice::from_raw_parts((*raw).ind_tbl, 1 << (*raw).log_ind_tbl_size)
            },
            _device: PhantomData,
        })
    }

    /// Returns the driver's data for each entry.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &'a D::Wq> + Clone + use<'a, D> {
        // SAFETY: By the type invariant.
        let data = |&wq| unsafe { Object::<D>::data(wq) };
        self.entries.iter().map(data)
    }
}

pub(crate) fn install<D: Device>(ops: &mut bindings::ib_device_ops) {
    ops.create_wq = Some(create_wq::<D>);
    ops.destroy_wq = Some(destroy_wq::<D>);
    ops.size_ib_rwq_ind_table = size_of::<bindings::ib_rwq_ind_table>();
    ops.create_rwq_ind_table = Some(create_rwq_ind_table::<D>);
    ops.destroy_rwq_ind_table = Some(destroy_rwq_ind_table);
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn create_wq<D: Device>(
    pd: *mut bindings::ib_pd,
    attributes: *mut bindings::ib_wq_init_attr,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_wq {
    // SAFETY: By the core's contract.
    to_err_ptr(|| unsafe {
        let attributes = &*attributes;
        let user = User::new(udata).ok_or(EOPNOTSUPP)?;
        if attributes.wq_type != bindings::IB_WQT_RQ || attributes.create_flags != 0 {
            return Err(EOPNOTSUPP);
        }
        if attributes.cq.is_null() {
            return Err(EINVAL);
        }
        let init = WqInit {
            cq: cq::data::<D>(attributes.cq),
            max_wr: attributes.max_wr,
            max_sge: attributes.max_sge,
        };
        Object::<D>::allocate(|| D::Wq::create(driver((*pd).device), &init, &user))
    })
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn destroy_wq<D: Device>(
    wq: *mut bindings::ib_wq,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract. `create_wq` made the object.
    to_errno(|| unsafe {
        to_result(bindings::ib_no_udata_io(udata)).map(|()| Object::<D>::free(wq))
    })
}

/// The core keeps all that there is to a table.
///
/// # Safety
///
/// The core's contract.
unsafe extern "C" fn create_rwq_ind_table<D: Device>(
    table: *mut bindings::ib_rwq_ind_table,
    attributes: *mut bindings::ib_rwq_ind_table_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract.
    to_errno(|| unsafe {
        let limit = driver::<D>((*table).device)
            .attributes()
            .max_rwq_indirection_table_size;
        let size = 1u32.checked_shl((*attributes).log_ind_tbl_size);
        match (limit, size) {
            (0, _) => Err(EOPNOTSUPP),
            (_, Some(size)) if size <= limit => to_result(bindings::ib_no_udata_io(udata)),
            _ => Err(EINVAL),
        }
    })
}

extern "C" fn destroy_rwq_ind_table(_: *mut bindings::ib_rwq_ind_table) -> c_int {
    0
}
