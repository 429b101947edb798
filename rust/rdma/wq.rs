// SPDX-License-Identifier: GPL-2.0

//! Receive work queues, and the indirection tables that spread packets over them.

use crate::{
    bindings,
    context::User,
    cq::{self, Cq},
    device::{Device, Operations, Registered},
    object::{to_errno, WithHeader},
    pd,
    udata::Udata,
};
use core::marker::PhantomData;
use kernel::prelude::*;

/// What a new work queue is asked to be: `struct ib_wq_init_attr`.
#[allow(missing_docs)]
pub struct WqInitAttr<'a, D: Device> {
    pub pd: &'a D::Pd,
    pub cq: &'a D::Cq,
    pub max_wr: u32,
    pub max_sge: u32,
    pub create_flags: u32,
}

/// A driver's data for a receive work queue, which is the only type that the verbs have.
pub trait Wq<D: Device>: Sized {
    /// Makes a work queue.
    fn create(device: &D, attr: &WqInitAttr<'_, D>, user: &User<'_, D>) -> Result<Self>;

    /// Allows or refuses an indirection table of two to the power of `log_size` queues. The core
    /// keeps all that there is to it, and the driver sees that when a QP is made on it.
    fn create_ind_table(device: &D, log_size: u32, udata: Option<&Udata<'_>>) -> Result;
}

type Object<D> = WithHeader<bindings::ib_wq, <D as Device>::Wq>;

/// A list of work queues, whose length is a power of two. A queue may be in it more than once.
///
/// # Invariants
///
/// Each entry is a work queue of a `D` that is live for `'a`.
pub struct RwqIndTable<'a, D>(&'a [*mut bindings::ib_wq], PhantomData<*mut D>);

impl<'a, D: Device> RwqIndTable<'a, D> {
    /// # Safety
    ///
    /// `raw` is a table of a `D` that is live for `'a`.
    pub(crate) unsafe fn new(raw: *mut bindings::ib_rwq_ind_table) -> Self {
        // SAFETY: By the caller's promise. The field never changes.
        let len = 2usize.pow(unsafe { (*raw).log_ind_tbl_size });
        // SAFETY: As above.
        let list = unsafe { (*raw).ind_tbl };
        // SAFETY: The list never changes, and the table keeps its queues alive.
        let queues = unsafe { core::slice::from_raw_parts(list, len) };
        Self(queues, PhantomData)
    }

    /// Returns the driver's data for each entry.
    pub fn queues(&self) -> impl ExactSizeIterator<Item = &'a D::Wq> + use<'a, D> {
        // SAFETY: By the type invariant.
        self.0.iter().map(|&wq| unsafe { Object::<D>::data(wq) })
    }
}

impl<D: Device<Wq: Wq<D>, Cq: Cq<D>>> Operations<D> {
    /// Adds work queues and indirection tables.
    pub fn with_wq(&mut self) -> &mut Self {
        self.0.create_wq = Some(Self::create_wq);
        self.0.destroy_wq = Some(Object::<D>::free);
        self.0.size_ib_rwq_ind_table = size_of::<bindings::ib_rwq_ind_table>();
        self.0.create_rwq_ind_table = Some(Self::create_rwq_ind_table);
        self.0.destroy_rwq_ind_table = Some(destroy_rwq_ind_table);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn create_wq(
        pd: *mut bindings::ib_pd,
        attr: *mut bindings::ib_wq_init_attr,
        udata: *mut bindings::ib_udata,
    ) -> *mut bindings::ib_wq {
        // SAFETY: By the core's contract.
        let (device, pd) = unsafe { pd::with_device::<D>(pd) };
        // SAFETY: By the core's contract.
        let attr = unsafe { &*attr };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) };
        // SAFETY: The call makes an object.
        let user = unsafe { User::new(device, udata) };
        Object::<D>::allocate(|_| {
            let user = user
                .filter(|_| attr.wq_type == bindings::IB_WQT_RQ)
                .ok_or(EOPNOTSUPP)?;
            // SAFETY: By the core's contract.
            let cq = (!attr.cq.is_null()).then(|| unsafe { cq::Object::<D>::data(attr.cq) });
            let attr = WqInitAttr {
                pd,
                cq: &cq.ok_or(EINVAL)?.driver,
                max_wr: attr.max_wr,
                max_sge: attr.max_sge,
                create_flags: attr.create_flags,
            };
            D::Wq::create(device, &attr, &user)
        })
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn create_rwq_ind_table(
        raw: *mut bindings::ib_rwq_ind_table,
        attr: *mut bindings::ib_rwq_ind_table_init_attr,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::of(raw) };
        // SAFETY: By the core's contract.
        let log_size = unsafe { (*attr).log_ind_tbl_size };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) };
        to_errno(D::Wq::create_ind_table(device, log_size, udata.as_ref()))
    }
}

extern "C" fn destroy_rwq_ind_table(_: *mut bindings::ib_rwq_ind_table) -> c_int {
    0
}
