// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use crate::{
    access::Access,
    bindings,
    device::{Device, Operations, Registered},
    dm,
    object::{device_of, to_errno, WithHeader},
    pd,
    restrack::ResEntry,
    udata::Udata,
    umem::Umem,
};
use kernel::{error::from_result, prelude::*};

/// What a new memory region covers. Work requests name its first byte as `iova`.
#[allow(missing_docs)]
pub enum Source<'a, D: Device> {
    /// Memory of a process, pinned with the region's rights: `reg_user_mr`.
    User { umem: Umem, iova: u64 },
    /// The same for a dma-buf: `reg_user_mr_dmabuf`.
    DmaBuf { umem: Umem, iova: u64 },
    /// All memory, by DMA address, for the kernel: `get_dma_mr`.
    Dma,
    /// A part of some device memory, whose range the core has checked: `reg_dm_mr`.
    Dm(&'a D::Dm, core::ops::Range<u64>),
    /// Nothing, until a work request registers up to that many pages: `alloc_mr`.
    MemReg(u32),
    /// The same, for pages with gaps between them.
    SgGaps(u32),
}

/// The keys of a memory region.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Keys {
    pub lkey: u32,
    pub rkey: u32,
}

/// A driver's data for a memory region.
pub trait Mr<D: Device>: Sized {
    /// Makes a region.
    fn reg(
        device: &D,
        pd: &D::Pd,
        source: Source<'_, D>,
        access: Access,
        udata: Option<&Udata<'_>>,
    ) -> Result<(Self, Keys)>;

    /// Starts `map_mr_sg`, by emptying the list of pages to register. May not sleep.
    fn clear_pages(&self) -> Result;

    /// Adds a page to that list, or fails if there is no room for it. May not sleep.
    fn set_page(&self, address: u64) -> Result;

    /// Ends the device's access, when a process asks. After a failure the region stays; after a
    /// success it is dropped. A region can also be dropped without this.
    fn dereg(&mut self, udata: &Udata<'_>) -> Result;

    /// Describes the region to an operator.
    fn fill_res_entry(&self, entry: &ResEntry) -> Result;
}

type Object<D> = WithHeader<bindings::ib_mr, <D as Device>::Mr>;

/// The core passes a DMA handle only to a driver that can make one, so `_dmah` is always null.
impl<D: Device<Mr: Mr<D>>> Operations<D> {
    /// Adds memory regions.
    pub fn with_mr(&mut self) -> &mut Self {
        self.0.reg_user_mr = Some(Self::reg_user_mr);
        self.0.reg_user_mr_dmabuf = Some(Self::reg_user_mr_dmabuf);
        self.0.get_dma_mr = Some(Self::get_dma_mr);
        self.0.reg_dm_mr = Some(Self::reg_dm_mr);
        self.0.alloc_mr = Some(Self::alloc_mr);
        self.0.map_mr_sg = Some(Self::map_mr_sg);
        self.0.dereg_mr = Some(Self::dereg_mr);
        self.0.fill_res_mr_entry = Some(Self::fill_res_mr_entry);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn reg_user_mr(
        pd: *mut bindings::ib_pd,
        start: u64,
        len: u64,
        iova: u64,
        access: c_int,
        _dmah: *mut bindings::ib_dmah,
        udata: *mut bindings::ib_udata,
    ) -> *mut bindings::ib_mr {
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::new(udata) };
        // SAFETY: By the core's contract.
        unsafe { Request::<D>::new(pd, access, udata) }.reg(|it| {
            it.pin(None, start, len)
                .map(|umem| Source::User { umem, iova })
        })
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn reg_user_mr_dmabuf(
        pd: *mut bindings::ib_pd,
        offset: u64,
        len: u64,
        iova: u64,
        fd: c_int,
        access: c_int,
        _dmah: *mut bindings::ib_dmah,
        bundle: *mut bindings::uverbs_attr_bundle,
    ) -> *mut bindings::ib_mr {
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::of_bundle(bundle) };
        // SAFETY: By the core's contract.
        unsafe { Request::<D>::new(pd, access, udata) }.reg(|it| {
            it.pin(Some(fd), offset, len)
                .map(|umem| Source::DmaBuf { umem, iova })
        })
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn get_dma_mr(
        pd: *mut bindings::ib_pd,
        access: c_int,
    ) -> *mut bindings::ib_mr {
        // SAFETY: By the core's contract.
        unsafe { Request::<D>::new(pd, access, None) }.reg(|_| Ok(Source::Dma))
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn reg_dm_mr(
        pd: *mut bindings::ib_pd,
        dm: *mut bindings::ib_dm,
        attr: *mut bindings::ib_dm_mr_attr,
        bundle: *mut bindings::uverbs_attr_bundle,
    ) -> *mut bindings::ib_mr {
        // SAFETY: By the core's contract.
        let attr = unsafe { *attr };
        // SAFETY: By the core's contract.
        let dm = unsafe { dm::Object::<D>::data(dm) };
        // SAFETY: This is the call's own.
        let udata = unsafe { Udata::of_bundle(bundle) };
        let range = attr.offset..attr.offset.saturating_add(attr.length);
        let access = attr.access_flags.try_into().unwrap_or(-1);
        // SAFETY: By the core's contract.
        unsafe { Request::<D>::new(pd, access, udata) }.reg(|_| Ok(Source::Dm(dm, range)))
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn alloc_mr(
        pd: *mut bindings::ib_pd,
        mr_type: bindings::ib_mr_type,
        pages: u32,
    ) -> *mut bindings::ib_mr {
        // SAFETY: By the core's contract.
        unsafe { Request::<D>::new(pd, 0, None) }.reg(|_| match mr_type {
            bindings::ib_mr_type::IB_MR_TYPE_MEM_REG => Ok(Source::MemReg(pages)),
            bindings::ib_mr_type::IB_MR_TYPE_SG_GAPS => Ok(Source::SgGaps(pages)),
            _ => Err(EOPNOTSUPP),
        })
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn map_mr_sg(
        raw: *mut bindings::ib_mr,
        list: *mut bindings::scatterlist,
        count: c_int,
        offset: *mut c_uint,
    ) -> c_int {
        from_result(|| {
            // SAFETY: By the core's contract.
            unsafe { Object::<D>::data(raw) }.clear_pages()?;
            // SAFETY: By the core's contract. `set_page` is called with `raw`.
            Ok(unsafe { bindings::ib_sg_to_pages(raw, list, count, offset, Some(Self::set_page)) })
        })
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn set_page(raw: *mut bindings::ib_mr, address: u64) -> c_int {
        // SAFETY: By the core's contract.
        to_errno(unsafe { Object::<D>::data(raw) }.set_page(address))
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn dereg_mr(
        raw: *mut bindings::ib_mr,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // The core can report a failure only in a system call, and not while it closes a file or
        // undoes the region's creation.
        // SAFETY: This is the call's own.
        let asked = unsafe { Udata::new(udata) }.filter(|udata| {
            // SAFETY: A region that a process destroys has a user object.
            udata.is_system_call() && !unsafe { bindings::ib_mr_is_unlisted(raw) }
        });
        // SAFETY: A destructor has the only access to the region, whose data is not pinned.
        let data = unsafe { &mut *Object::<D>::slot(raw) };
        match asked.map(|udata| data.dereg(&udata)) {
            Some(Err(error)) => error.to_errno(),
            // SAFETY: By the core's contract. `Request::reg` made the region.
            _ => unsafe { Object::<D>::free(raw, core::ptr::null_mut()) },
        }
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn fill_res_mr_entry(
        message: *mut bindings::sk_buff,
        raw: *mut bindings::ib_mr,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let mr = unsafe { Object::<D>::data(raw) };
        // SAFETY: The core is building the message.
        unsafe { ResEntry::new(message) }.fill(|entry| mr.fill_res_entry(entry))
    }
}

/// What the operations that make a region share.
///
/// # Invariants
///
/// `raw` is a PD that is live for `'a`, and `parents` are its device and its data.
struct Request<'a, D: Device> {
    raw: *mut bindings::ib_pd,
    parents: (&'a Registered<D>, &'a D::Pd),
    access: Result<Access>,
    udata: Option<Udata<'a>>,
}

impl<'a, D: Device<Mr: Mr<D>>> Request<'a, D> {
    /// # Safety
    ///
    /// `raw` is a PD of a `D` that is live for `'a`.
    unsafe fn new(raw: *mut bindings::ib_pd, access: c_int, udata: Option<Udata<'a>>) -> Self {
        Self {
            raw,
            // SAFETY: By the caller's promise.
            parents: unsafe { pd::with_device(raw) },
            access: Access::from_raw(access),
            udata,
        }
    }

    fn pin(&self, fd: Option<c_int>, start: u64, len: u64) -> Result<Umem> {
        // SAFETY: The PD is live by the type invariant.
        let device = (unsafe { device_of(self.raw) }, &self.parents.0.parent);
        // SAFETY: So its device is registered.
        unsafe { Umem::get(device, fd, start, len, self.access?) }
    }

    fn reg(self, source: impl FnOnce(&Self) -> Result<Source<'a, D>>) -> *mut bindings::ib_mr {
        Object::<D>::allocate(|mr| {
            let ((device, pd), udata) = (self.parents, self.udata.as_ref());
            let (data, keys) = D::Mr::reg(device, pd, source(&self)?, self.access?, udata)?;
            (mr.lkey, mr.rkey) = (keys.lkey, keys.rkey);
            Ok(data)
        })
    }
}
