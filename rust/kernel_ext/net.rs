// SPDX-License-Identifier: GPL-2.0

//! Network devices, and notifications about them.
//!
//! C header: [`include/linux/netdevice.h`](srctree/include/linux/netdevice.h)

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    container_of,
    error::to_result,
    fmt,
    num::casts::u32_as_usize,
    prelude::*,
    sync::{
        aref::{ARef, AlwaysRefCounted},
        rcu,
    },
    types::Opaque,
};

/// An Ethernet address, in the order of the wire.
pub type MacAddress = [u8; 6];

/// Returns the kernel's own random key for receive-side scaling.
pub fn rss_key<const N: usize>() -> [u8; N] {
    const_assert!(N <= u32_as_usize(bindings::NETDEV_RSS_KEY_LEN));
    let mut key = [0; N];
    // SAFETY: `key` has `N` bytes, and so has the kernel's.
    unsafe { bindings::netdev_rss_key_fill(key.as_mut_ptr().cast(), N) };
    key
}

/// A `struct net_device`. It cannot be unregistered while it has an [`ARef`].
#[repr(transparent)]
pub struct NetDevice(Opaque<bindings::net_device>);

// SAFETY: References may be dropped by any thread.
unsafe impl Send for NetDevice {}
// SAFETY: The methods only read fields that C code reads without a lock, too.
unsafe impl Sync for NetDevice {}

// SAFETY: A `net_device` is not freed while `dev_hold` has been called more often than `dev_put`.
unsafe impl AlwaysRefCounted for NetDevice {
    fn inc_ref(&self) {
        // SAFETY: The reference shows that the device is live.
        unsafe { bindings::dev_hold(self.as_raw()) };
    }

    unsafe fn dec_ref(this: NonNull<Self>) {
        // SAFETY: The caller owns a count.
        unsafe { bindings::dev_put(this.as_ptr().cast()) };
    }
}

impl NetDevice {
    /// Wraps the C structure.
    ///
    /// # Safety
    ///
    /// `raw` is a network device that is live for `'a`.
    pub unsafe fn from_raw<'a>(raw: *mut bindings::net_device) -> &'a Self {
        // SAFETY: `Self` is a transparent wrapper, and the caller vouches for the lifetime.
        unsafe { &*raw.cast() }
    }

    /// Returns the C structure.
    #[inline]
    pub fn as_raw(&self) -> *mut bindings::net_device {
        self.0.get()
    }

    /// Returns the largest payload of a frame.
    #[inline]
    pub fn mtu(&self) -> u32 {
        // SAFETY: The device is live.
        unsafe { bindings::netdev_mtu(self.as_raw()) }
    }

    /// Stops the transmit queues, until the device's driver starts them again.
    pub fn stop_sending(&self) {
        // SAFETY: The device is live, and the function takes the queues' locks itself.
        unsafe { bindings::netif_tx_disable(self.as_raw()) };
    }

    /// Returns the current Ethernet address.
    pub fn address(&self) -> MacAddress {
        let mut address = MacAddress::default();
        // SAFETY: The device is live, and every `dev_addr` has room for an Ethernet address.
        unsafe { bindings::netdev_copy_address(address.as_mut_ptr(), self.as_raw()) };
        address
    }

    /// Tells whether the device has been brought up.
    pub fn is_up(&self) -> bool {
        // SAFETY: The device is live.
        unsafe { bindings::netif_running(self.as_raw()) }
    }

    /// Returns the device that has the addresses: the master if there is one, or else this one.
    pub fn primary(&self) -> ARef<Self> {
        let _rcu = rcu::read_lock();
        // SAFETY: The device is live, and the RCU read lock is held.
        let master = unsafe { bindings::netdev_master_upper_dev_get_rcu(self.as_raw()) };
        if master.is_null() {
            return self.into();
        }
        // SAFETY: The master is live until the RCU read lock is released.
        unsafe { Self::from_raw(master) }.into()
    }
}

/// Shows the name of the interface.
impl fmt::Display for NetDevice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A rename can race with this, so work on a copy.
        let mut name = [0u8; u32_as_usize(bindings::IFNAMSIZ)];
        // SAFETY: The device is live, and `name` has the size of an interface's name.
        unsafe { bindings::netdev_copy_name(name.as_mut_ptr(), self.as_raw()) };
        fmt::Display::fmt(CStr::from_bytes_until_nul(&name).unwrap_or_default(), f)
    }
}

/// What has happened to a network device.
pub enum NetEvent {
    /// It came up, went down, or its carrier changed.
    Link,
    /// Its master may have changed. Each existing device gets this when a notifier registers.
    Master,
}

/// The receiver of a [`Notifier`].
pub trait NetListener: Send + Sync + 'static {
    /// Called for every network device, with the RTNL held.
    fn notify(&self, device: &NetDevice, event: NetEvent);
}

/// A listener, and its link in the netdevice chain.
#[pin_data]
struct Block<T> {
    listener: T,
    #[pin]
    block: Opaque<bindings::notifier_block>,
}

/// A subscription to network device events. Making and dropping it take the RTNL.
///
/// # Invariants
///
/// The block is registered.
pub struct Notifier<T: NetListener>(Pin<KBox<Block<T>>>);

// SAFETY: Any thread may unregister the block, and `T` is `Send`.
unsafe impl<T: NetListener> Send for Notifier<T> {}

impl<T: NetListener> Notifier<T> {
    /// Starts to call `listener`.
    pub fn new(listener: T) -> Result<Self> {
        let block = Opaque::new(bindings::notifier_block {
            notifier_call: Some(Self::callback),
            ..Default::default()
        });
        let block = KBox::pin_init(pin_init!(Block { listener, block }), GFP_KERNEL)?;
        // SAFETY: The block is initialised and pinned, and `drop` unregisters it.
        to_result(unsafe { bindings::register_netdevice_notifier(block.block.get()) })?;
        // INVARIANT: Registered above.
        Ok(Self(block))
    }

    /// # Safety
    ///
    /// Only the netdevice chain may call this, for the block of a `Block<T>`.
    unsafe extern "C" fn callback(
        block: *mut bindings::notifier_block,
        event: c_ulong,
        info: *mut c_void,
    ) -> c_int {
        let event = match u32::try_from(event) {
            Ok(bindings::NETDEV_UP | bindings::NETDEV_DOWN | bindings::NETDEV_CHANGE) => {
                NetEvent::Link
            }
            Ok(bindings::NETDEV_CHANGEUPPER | bindings::NETDEV_REGISTER) => NetEvent::Master,
            _ => return bindings::NOTIFY_DONE as c_int,
        };
        #[expect(clippy::multiple_unsafe_ops_per_block, reason = "the macro has two")]
        // SAFETY: By the caller's promise.
        let this = unsafe { container_of!(Opaque::cast_from(block), Block<T>, block) };
        // SAFETY: The chain passes a `netdev_notifier_info`.
        let device = unsafe { bindings::netdev_notifier_info_to_dev(info) };
        // SAFETY: The device is live during the call.
        let device = unsafe { NetDevice::from_raw(device) };
        // SAFETY: Dropping the `Notifier` waits for this call before it frees the block.
        unsafe { &*this }.listener.notify(device, event);
        bindings::NOTIFY_DONE as c_int
    }
}

impl<T: NetListener> Drop for Notifier<T> {
    fn drop(&mut self) {
        // SAFETY: The block is registered. No call is in progress once this returns.
        unsafe { bindings::unregister_netdevice_notifier(self.0.block.get()) };
    }
}
