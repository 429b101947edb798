// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and their tables of operations.

use crate::{
    bindings,
    counters::Counter,
    object::{device_of, to_errno, OnDevice, WithHeader},
    udata::Udata,
};
use core::{marker::PhantomData, ops::Deref};
use kernel::{impl_flags, num::casts::usize_as_u64, prelude::*};
use kernel_ext::{device::BoundDevice, work::ReclaimQueue};

/// A driver's data for one RDMA device.
///
/// The core calls its methods and those of its objects from many threads at once, from the start of
/// its registration until that has been dropped. A kind of object that it lacks can have type `()`.
pub trait Device: Sized + Send + Sync + 'static {
    /// The `enum rdma_driver_id` by which user space picks its provider.
    const DRIVER_ID: u32;
    /// The version of the driver's user ABI.
    const ABI_VERSION: u32;

    /// The data of a user context.
    type Context: Send + Sync;
    /// The data of a protection domain.
    type Pd: Send + Sync;
    /// The data of a memory region.
    type Mr: Send + Sync;
    /// The data of a memory window.
    type Mw: Send + Sync;
    /// The data of a piece of device memory.
    type Dm: Send + Sync;
    /// The data of a completion queue.
    type Cq: Send + Sync;
    /// The data of a queue pair.
    type Qp: Send + Sync;
    /// The data of a receive work queue.
    type Wq: Send + Sync;
    /// The data of an address handle.
    type Ah: Send + Sync;

    /// Returns the identity and limits of the device.
    fn query_device(&self, udata: Option<&Udata<'_>>) -> Result<DeviceAttr>;
}

impl_flags!(
    /// A set of [`DeviceCap`]s.
    #[derive(Clone, Copy, Default)]
    pub struct DeviceCaps(u64);

    /// `enum ib_device_cap_flags`
    #[derive(Clone, Copy)]
    pub enum DeviceCap {
        /// An RC QP without a receive answers with an RNR NAK.
        RcRnrNakGen = usize_as_u64(bindings::IB_DEVICE_RC_RNR_NAK_GEN),
        /// Fast registration, and invalidation.
        MemMgtExtensions = usize_as_u64(bindings::IB_DEVICE_MEM_MGT_EXTENSIONS),
    }
);

/// Declares [`DeviceAttr`], with the limits that user space keeps in signed integers.
macro_rules! device_attr {
    ($($limit:ident)*) => {
        /// `struct ib_device_attr`
        #[derive(Clone, Copy, Default)]
        #[allow(missing_docs)]
        pub struct DeviceAttr {
            pub sys_image_guid: [u8; 8],
            pub vendor_id: u32,
            pub vendor_part_id: u32,
            pub max_mr_size: u64,
            pub page_size_cap: u64,
            pub device_cap_flags: DeviceCaps,
            pub local_ca_ack_delay: u8,
            /// Zero without receive-side scaling for raw packet QPs.
            pub max_rwq_indirection_table_size: u32,
            pub max_rwq_indirection_tables: u32,
            /// Whether raw packet QPs offload IP checksums.
            pub raw_packet_ip_csum: bool,
            $(pub $limit: u32,)*
        }

        impl DeviceAttr {
            fn write_limits(&self, raw: &mut bindings::ib_device_attr) {
                $(raw.$limit = self.$limit.min(i32::MAX.unsigned_abs());)*
            }
        }
    };
}

device_attr! {
    max_qp max_qp_wr max_send_sge max_recv_sge max_sge_rd max_cq max_cqe max_mr max_mw max_pd max_ah
    max_qp_rd_atom max_res_rd_atom max_qp_init_rd_atom max_fast_reg_page_list_len max_wq_type_rq
}

impl DeviceAttr {
    fn write_to(&self, raw: &mut bindings::ib_device_attr) {
        self.write_limits(raw);
        // The core divides by these.
        raw.max_send_sge = raw.max_send_sge.max(1);
        raw.max_sge_rd = raw.max_sge_rd.max(1);

        raw.sys_image_guid = u64::from_ne_bytes(self.sys_image_guid);
        (raw.vendor_id, raw.vendor_part_id) = (self.vendor_id, self.vendor_part_id);
        (raw.max_mr_size, raw.page_size_cap) = (self.max_mr_size, self.page_size_cap);
        raw.device_cap_flags = self.device_cap_flags.into();
        (raw.local_ca_ack_delay, raw.max_pkeys) = (self.local_ca_ack_delay, 1);
        if self.raw_packet_ip_csum {
            raw.raw_packet_caps = bindings::IB_RAW_PACKET_CAP_IP_CSUM;
        }
        if self.max_rwq_indirection_table_size != 0 {
            raw.rss_caps = bindings::ib_rss_caps {
                supported_qpts: kernel::bits::bit_u32(bindings::IB_QPT_RAW_PACKET),
                max_rwq_indirection_tables: self.max_rwq_indirection_tables.min(raw.max_qp),
                max_rwq_indirection_table_size: self.max_rwq_indirection_table_size,
            };
        }
    }
}

/// What a registration keeps for a device. The `ib_device` itself may outlive this.
pub(crate) struct Registered<D> {
    // Field order is teardown order.
    pub(crate) driver: D,
    /// For the deferred work of QPs and CQs, which storage may wait for.
    pub(crate) queue: ReclaimQueue,
    /// Does the DMA.
    pub(crate) parent: BoundDevice,
    pub(crate) ports: u8,
    /// The core counts on getting the same lists each time.
    pub(crate) counters: [&'static [Counter]; 2],
}

pub(crate) type DeviceObject<D> = WithHeader<bindings::ib_device, *const Registered<D>>;

impl<D> Registered<D> {
    /// # Safety
    ///
    /// `device` belongs to a registration of a `D`, and the core is calling one of its operations.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(device: *mut bindings::ib_device) -> &'a Self {
        // SAFETY: The pointer is set before the core knows the device.
        let this = *unsafe { DeviceObject::<D>::data(device) };
        // SAFETY: What it points to is freed after the core's last call.
        unsafe { &*this }
    }

    /// # Safety
    ///
    /// As for [`Registered::from_raw`], with the device of `object`.
    #[inline]
    pub(crate) unsafe fn of<'a>(object: *const impl OnDevice) -> &'a Self {
        // SAFETY: By the caller's promise.
        let device = unsafe { device_of(object) };
        // SAFETY: By the caller's promise.
        unsafe { Self::from_raw(device) }
    }
}

impl<D> Deref for Registered<D> {
    type Target = D;

    #[inline]
    fn deref(&self) -> &D {
        &self.driver
    }
}

/// The operations of a `D`. The module of each kind of object has a method that adds its own.
///
/// Those are `unsafe` because only the core may call them, for a device that is registered as a `D`.
/// The core then passes valid pointers, and objects that the same operations made for that device
/// and that stay alive during the call. A constructor gets zeroed memory of the size set here, and
/// a destructor has the only access to its object. Safety comments call this *the core's contract*.
pub struct Operations<D>(pub(crate) bindings::ib_device_ops, PhantomData<fn(D) -> D>);

impl<D: Device> Operations<D> {
    pub(crate) fn new(module: &'static ThisModule) -> Self {
        let mut ops = bindings::ib_device_ops::default();
        (ops.driver_id, ops.uverbs_abi_ver) = (D::DRIVER_ID, D::ABI_VERSION);
        ops.owner = module.as_ptr();
        ops.query_device = Some(Self::query_device);
        Self(ops, PhantomData)
    }

    /// Tells user space that the driver refuses the parts of a request that it does not know, and
    /// clears those of a reply. The methods of [`Udata`] do both.
    pub fn with_robust_udata(&mut self) -> &mut Self {
        self.0.set_uverbs_robust_udata(1);
        self
    }

    /// # Safety
    ///
    /// The core's contract.
    unsafe extern "C" fn query_device(
        device: *mut bindings::ib_device,
        attr: *mut bindings::ib_device_attr,
        udata: *mut bindings::ib_udata,
    ) -> c_int {
        // SAFETY: By the core's contract.
        let device = unsafe { Registered::<D>::from_raw(device) };
        // SAFETY: This is the call's own.
        let found = device.query_device(unsafe { Udata::new(udata) }.as_ref());
        // SAFETY: The core has zeroed `attr`, and does not use it meanwhile.
        to_errno(found.map(|found| found.write_to(unsafe { &mut *attr })))
    }
}
