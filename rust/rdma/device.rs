// SPDX-License-Identifier: GPL-2.0

//! RDMA devices, and their registration with the core.

use crate::{
    address::Gid,
    ah, context,
    counters::{self, Counter, Scope},
    cq, mr,
    object::Object,
    pd,
    port::{self, Port, PortWatcher},
    qp, wq,
};
use core::ptr::NonNull;
use kernel::{error::to_result, prelude::*};
use kernel_ext::{memory::ReclaimQueue, net::Notifier, raw_device, BoundDevice};
use rdma_bindings as bindings;

/// A driver's data for one RDMA device.
///
/// The core calls these methods and those of the objects from many threads at once, from within
/// [`Registration::new`] until the registration has been dropped.
pub trait Device: Sized + Send + Sync + 'static {
    /// The `enum rdma_driver_id` by which user space picks its provider.
    const DRIVER_ID: u32;
    /// The version of the driver's user ABI.
    const ABI_VERSION: u32;

    /// The data of a user context.
    type Context: context::Context<Self>;
    /// The data of a protection domain.
    type Pd: pd::Pd<Self>;
    /// The data of a memory region.
    type Mr: mr::Mr<Self>;
    /// The data of a memory window.
    type Mw: mr::Mw<Self>;
    /// The data of a piece of device memory.
    type Dm: mr::Dm<Self>;
    /// The data of a completion queue.
    type Cq: cq::Cq<Self>;
    /// The data of a queue pair.
    type Qp: qp::Qp<Self>;
    /// The data of a receive work queue.
    type Wq: wq::Wq<Self>;
    /// The data of an address handle.
    type Ah: ah::Ah<Self>;

    /// Returns the identity and limits of the device.
    fn attributes(&self) -> &Attributes;

    /// Makes a RoCE port answer to `gid`.
    fn add_gid(&self, gid: &Gid) -> Result;

    /// Undoes [`Device::add_gid`].
    fn remove_gid(&self, gid: &Gid) -> Result;

    /// Lists the counters of `rdma statistic`. The answer must not change.
    fn counters(&self, scope: Scope) -> &'static [Counter];

    /// Fills `values`, which has one place for each of [`Device::counters`].
    fn read_counters(&self, scope: Scope, values: &mut [u64]) -> Result;
}

/// What `query_device` reports. Each field is that of `struct ib_device_attr`.
#[derive(Clone, Copy, Default)]
#[allow(missing_docs)]
pub struct Attributes {
    pub sys_image_guid: [u8; 8],
    pub vendor_id: u32,
    pub vendor_part_id: u32,
    pub max_mr_size: u64,
    pub page_size_cap: u64,
    pub max_qp: u32,
    pub max_qp_wr: u32,
    pub max_send_sge: u32,
    pub max_recv_sge: u32,
    pub max_sge_rd: u32,
    pub max_cq: u32,
    pub max_cqe: u32,
    pub max_mr: u32,
    pub max_mw: u32,
    pub max_pd: u32,
    pub max_ah: u32,
    pub max_qp_rd_atom: u32,
    pub max_qp_init_rd_atom: u32,
    pub local_ca_ack_delay: u8,
    /// Zero without the memory management extensions.
    pub max_fast_reg_page_list_len: u32,
    /// Zero without receive-side scaling for raw packet QPs.
    pub max_rwq_indirection_table_size: u32,
    pub generates_rnr_naks: bool,
    pub offloads_ip_checksums: bool,
}

impl Attributes {
    #[inline]
    fn write_to(&self, raw: &mut bindings::ib_device_attr) {
        // User space keeps the limits in signed integers.
        let limit = |value: u32| value.min(i32::MAX.unsigned_abs());
        let flag = |set: bool, flag: c_ulong| if set { flag as u64 } else { 0 };

        raw.sys_image_guid = u64::from_ne_bytes(self.sys_image_guid);
        raw.vendor_id = self.vendor_id;
        raw.vendor_part_id = self.vendor_part_id;
        raw.max_mr_size = self.max_mr_size;
        raw.page_size_cap = self.page_size_cap;
        raw.max_qp = limit(self.max_qp);
        raw.max_qp_wr = limit(self.max_qp_wr);
        raw.max_send_sge = limit(self.max_send_sge);
        raw.max_recv_sge = limit(self.max_recv_sge);
        raw.max_sge_rd = limit(self.max_sge_rd);
        raw.max_cq = limit(self.max_cq);
        raw.max_cqe = limit(self.max_cqe);
        raw.max_mr = limit(self.max_mr);
        raw.max_mw = limit(self.max_mw);
        raw.max_pd = limit(self.max_pd);
        raw.max_ah = limit(self.max_ah);
        raw.max_qp_rd_atom = limit(self.max_qp_rd_atom);
        raw.max_res_rd_atom = limit(self.max_qp_rd_atom.saturating_mul(self.max_qp));
        raw.max_qp_init_rd_atom = limit(self.max_qp_init_rd_atom);
        raw.max_pkeys = 1;
        raw.local_ca_ack_delay = self.local_ca_ack_delay;
        raw.max_fast_reg_page_list_len = self.max_fast_reg_page_list_len;
        raw.device_cap_flags = flag(self.generates_rnr_naks, bindings::IB_DEVICE_RC_RNR_NAK_GEN)
            | flag(
                self.max_fast_reg_page_list_len != 0,
                bindings::IB_DEVICE_MEM_MGT_EXTENSIONS,
            );
        if self.offloads_ip_checksums {
            raw.raw_packet_caps = bindings::IB_RAW_PACKET_CAP_IP_CSUM;
        }
        if self.max_rwq_indirection_table_size != 0 {
            raw.max_wq_type_rq = raw.max_qp;
            raw.rss_caps = bindings::ib_rss_caps {
                supported_qpts: 1 << bindings::IB_QPT_RAW_PACKET,
                max_rwq_indirection_tables: raw.max_qp,
                max_rwq_indirection_table_size: self.max_rwq_indirection_table_size,
            };
        }
    }
}

/// What the core must know of a device before it can ask the driver anything.
pub struct Config {
    /// The core gives the device this name, an underscore and a number.
    pub name: &'static str,
    /// The node GUID, in network order.
    pub guid: [u8; 8],
    /// How many completion vectors CQs can choose from.
    pub completion_vectors: u16,
    /// The ports, from number 1.
    pub ports: KVec<Port>,
}

/// What the tail of the `ib_device` points to. The `ib_device` itself may outlive the driver.
pub(crate) struct Shared<D> {
    pub(crate) driver: D,
    pub(crate) ports: KVec<Port>,
    /// For the deferred work of QPs and CQs, which storage may wait for.
    pub(crate) queue: ReclaimQueue,
}

/// # Safety
///
/// `device` belongs to a [`Registration<D>`], and the core is calling one of its operations.
#[inline]
pub(crate) unsafe fn shared<'a, D>(device: *mut bindings::ib_device) -> &'a Shared<D> {
    // SAFETY: The tail is set before the core knows the device, and what it points to is freed
    // after the core's last call.
    unsafe { &**Object::<_, *const Shared<D>>::data(device) }
}

/// # Safety
///
/// As for [`shared`].
#[inline]
pub(crate) unsafe fn driver<'a, D>(device: *mut bindings::ib_device) -> &'a D {
    // SAFETY: By the caller's promise.
    &unsafe { shared(device) }.driver
}

/// An `ib_device`, which is unregistered if need be and freed when this is dropped.
///
/// # Invariants
///
/// `self` owns `raw`, and `registered` tells whether it is registered.
struct Allocation {
    raw: NonNull<bindings::ib_device>,
    registered: bool,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if self.registered {
            // SAFETY: By the type invariant.
            unsafe { bindings::ib_unregister_device(self.raw.as_ptr()) };
        }
        // SAFETY: `self` owns the device, which is not registered now.
        unsafe { bindings::ib_dealloc_device(self.raw.as_ptr()) };
    }
}

/// A registered device.
///
/// Dropping it destroys every object on the device, even those of running processes, and then
/// drops the `D`.
pub struct Registration<D: Device> {
    // Field order is teardown order.
    _watcher: Notifier<PortWatcher<D>>,
    _device: Allocation,
    _shared: Pin<KBox<Shared<D>>>,
    _parent: KBox<dyn BoundDevice>,
}

// SAFETY: Any thread may unregister a device, and `D` is `Send`.
unsafe impl<D: Device> Send for Registration<D> {}

impl<D: Device> Registration<D> {
    /// Registers a device that does its DMA through `parent`.
    pub fn new(
        module: &'static ThisModule,
        parent: impl BoundDevice,
        config: Config,
        driver: D,
    ) -> Result<Self> {
        type Tail<D> = Object<bindings::ib_device, *const Shared<D>>;

        // The core uses the name as a format string.
        if config.name.contains('%') || config.completion_vectors == 0 || config.ports.is_empty() {
            return Err(EINVAL);
        }
        let name = kernel::str::CString::try_from_fmt(fmt!("{}_%d", config.name))?;
        let parent = KBox::new(parent, GFP_KERNEL)?;
        let port_count = u32::try_from(config.ports.len())?;
        let (ports, queue) = (config.ports, ReclaimQueue::new(c"rdma_flush")?);
        let shared = KBox::pin(
            Shared {
                driver,
                ports,
                queue,
            },
            GFP_KERNEL,
        )?;
        let operations = operations(module, &shared)?;

        // SAFETY: The size is at least that of an `ib_device`.
        let raw = unsafe { bindings::ib_alloc_device(Tail::<D>::SIZE) };
        // INVARIANT: Allocated above. Declared after `shared`, so an error drops it first.
        let mut device = Allocation {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            registered: false,
        };
        // SAFETY: Nothing else knows of the new device, which has room for the tail. The core
        // copies the operations.
        unsafe {
            Tail::<D>::init(raw, core::ptr::from_ref(&*shared));
            bindings::ib_set_device_ops(raw, &*operations);
            (*raw).node_type = bindings::RDMA_NODE_IB_CA as u8;
            (*raw).node_guid = u64::from_ne_bytes(config.guid);
            (*raw).num_comp_vectors = config.completion_vectors.into();
            (*raw).phys_port_cnt = port_count;
            let dev: *mut kernel::bindings::device = (&raw mut (*raw).__bindgen_anon_1).cast();
            (*dev).parent = raw_device(parent.bound());
        }
        for (number, port) in (1..).zip(&shared.ports) {
            // SAFETY: The device is live.
            unsafe { port.attach(raw, number) }?;
        }

        // SAFETY: The device is filled in. `shared` and `parent` outlive its registration.
        to_result(unsafe {
            bindings::ib_register_device(raw, name.as_char_ptr(), raw_device(parent.bound()))
        })?;
        // INVARIANT: Registered above.
        device.registered = true;

        Ok(Self {
            // SAFETY: The device is a registered `D`, and stays so until the watcher has gone.
            _watcher: Notifier::new(unsafe { PortWatcher::new(device.raw) })?,
            _device: device,
            _shared: shared,
            _parent: parent,
        })
    }
}

/// Each module fills in its own operations.
///
/// Those are `unsafe` because only the core may call them, for a device of a [`Registration<D>`].
/// The core then passes valid pointers, and objects that the same operations made for that device
/// and that stay alive during the call. A constructor gets zeroed memory of the size set here, and
/// a destructor has the only access to its object. Safety comments call this *the core's contract*.
fn operations<D: Device>(
    module: &'static ThisModule,
    shared: &Shared<D>,
) -> Result<KBox<bindings::ib_device_ops>> {
    let mut ops = KBox::new(bindings::ib_device_ops::default(), GFP_KERNEL)?;
    ops.owner = module.as_ptr();
    ops.driver_id = D::DRIVER_ID;
    ops.uverbs_abi_ver = D::ABI_VERSION;
    ops.set_uverbs_robust_udata(1);
    ops.query_device = Some(query_device::<D>);
    ah::install::<D>(&mut ops);
    context::install::<D>(&mut ops);
    counters::install(&mut ops, &shared.driver);
    cq::install::<D>(&mut ops);
    mr::install::<D>(&mut ops);
    pd::install::<D>(&mut ops);
    port::install::<D>(&mut ops, &shared.ports);
    qp::install::<D>(&mut ops);
    wq::install::<D>(&mut ops);
    Ok(ops)
}

/// # Safety
///
/// The core's contract.
unsafe extern "C" fn query_device<D: Device>(
    device: *mut bindings::ib_device,
    attributes: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: By the core's contract. It has zeroed `attributes`.
    unsafe {
        driver::<D>(device).attributes().write_to(&mut *attributes);
        bindings::ib_no_udata_io(udata)
    }
}
