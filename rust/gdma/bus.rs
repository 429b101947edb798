// SPDX-License-Identifier: GPL-2.0

//! Binding to the auxiliary devices of mana.ko.
//!
//! [`kernel::auxiliary`] cannot give a probe the module's own data, and a driver needs that to
//! share state between the two devices of one PCI function.

use crate::device::{Device, Unbind};
use kernel::{
    auxiliary::DeviceId,
    bindings, container_of,
    device_id::IdTable,
    error::{from_result, to_result},
    prelude::*,
    types::Opaque,
};

kernel::auxiliary_device_table!(
    DEVICES,
    @none,
    [DeviceId::new(c"mana", c"rdma"), DeviceId::new(c"mana", c"eth")]
);

/// A driver for `mana.rdma` and `mana.eth`.
pub trait Driver: Send + Sync + 'static {
    /// What the driver keeps for a bound device. Unbinding drops it.
    type Binding: Send + 'static;

    /// Binds to `device`.
    ///
    /// A failed probe and an unbind both wait until every clone of `device` has been dropped.
    fn probe(&self, device: Device) -> Result<Self::Binding>;
}

/// The data of a bound device. Field order is teardown order.
struct Bound<T: Driver> {
    _binding: T::Binding,
    _unbind: Unbind,
}

/// A driver on the auxiliary bus. Dropping it unbinds its devices.
///
/// # Invariants
///
/// `raw` is registered.
#[pin_data(PinnedDrop)]
pub struct Registration<T: Driver> {
    #[pin]
    driver: T,
    #[pin]
    raw: Opaque<bindings::auxiliary_driver>,
}

// SAFETY: Any thread may unregister a driver, and `T` is `Send`.
unsafe impl<T: Driver> Send for Registration<T> {}
// SAFETY: A shared reference allows nothing.
unsafe impl<T: Driver> Sync for Registration<T> {}

impl<T: Driver> Registration<T> {
    /// Registers `driver` under `name`. It may be probed before this returns.
    pub fn new(
        module: &'static ThisModule,
        name: &'static CStr,
        driver: impl PinInit<T, Error>,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            driver <- driver,
            // SAFETY: `slot` is valid for writes and is pinned, and what it points to is static.
            // The callbacks use `driver`, which is initialised first.
            raw <- Opaque::try_ffi_init(|slot: *mut bindings::auxiliary_driver| unsafe {
                slot.write(bindings::auxiliary_driver {
                    probe: Some(Self::probe),
                    remove: Some(Self::remove),
                    id_table: IdTable::<_, ()>::as_ptr(&DEVICES),
                    ..Default::default()
                });
                to_result(bindings::__auxiliary_driver_register(
                    slot,
                    module.as_ptr(),
                    name.as_char_ptr(),
                ))
            }),
        })
    }

    /// # Safety
    ///
    /// Only the bus may call this, for a device in `DEVICES` and the driver of a `Self`.
    unsafe extern "C" fn probe(
        auxiliary: *mut bindings::auxiliary_device,
        _: *const bindings::auxiliary_device_id,
    ) -> c_int {
        // SAFETY: The bus has set the device's driver to ours, whose `driver` field is initialised.
        let driver = unsafe {
            let raw = container_of!((*auxiliary).dev.driver, bindings::auxiliary_driver, driver);
            &(*container_of!(Opaque::cast_from(raw), Self, raw)).driver
        };
        from_result(|| {
            let memory = KBox::<Bound<T>>::new_uninit(GFP_KERNEL)?;
            // SAFETY: The device is one of mana.ko's, and `unbind` is dropped before it is unbound:
            // by an error below, or by `remove`.
            let (device, unbind) = unsafe { Device::new(auxiliary) }?;
            let bound = Bound {
                _binding: driver.probe(device)?,
                _unbind: unbind,
            };
            let bound = KBox::into_raw(KBox::write(memory, bound));
            // SAFETY: The device is live, and its driver data is ours.
            unsafe { bindings::dev_set_drvdata(&raw mut (*auxiliary).dev, bound.cast()) };
            Ok(0)
        })
    }

    /// # Safety
    ///
    /// Only the bus may call this, once, for a device that `probe` accepted.
    unsafe extern "C" fn remove(auxiliary: *mut bindings::auxiliary_device) {
        // SAFETY: `probe` stored this box.
        drop(unsafe {
            KBox::<Bound<T>>::from_raw(bindings::dev_get_drvdata(&raw mut (*auxiliary).dev).cast())
        });
    }
}

#[pinned_drop]
impl<T: Driver> PinnedDrop for Registration<T> {
    fn drop(self: Pin<&mut Self>) {
        // SAFETY: By the type invariant.
        unsafe { bindings::auxiliary_driver_unregister(self.raw.get()) };
    }
}
