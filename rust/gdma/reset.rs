// SPDX-License-Identifier: GPL-2.0

//! Stopping a function that no longer obeys commands.

use crate::Device;
use kernel::{
    bindings as pci, container_of,
    time::{delay::fsleep, Delta},
};
use rdma_bindings as bindings;

/// A completed send starts its queue again, so it can take several tries to stop an idle one.
const TRIES_TO_STOP_SENDING: usize = 10;

impl Device {
    /// Resets the PCI function, which then reaches no memory, and has mana.ko set it up again.
    ///
    /// mana.ko unbinds both devices for that, and the VM has no accelerated network for 10 s.
    pub fn reset_function(&self) {
        // mana.ko would wait two minutes for a packet that the function had yet to send.
        for _ in 0..TRIES_TO_STOP_SENDING {
            fsleep(Delta::from_millis(2));
            self.ports().for_each(|port| port.netdev().stop_sending());
        }
        let (context, device) = (self.context(), kernel_ext::raw_device(self.function()));
        // SAFETY: mana.ko is a PCI driver, so its device is part of a `pci_dev`.
        let function = unsafe { container_of!(device, pci::pci_dev, dev) };
        // SAFETY: By the type invariant the context is live, and mana.ko's probe has set this.
        let operations = unsafe { *(*context).bus_ops };

        // The reset clears the BARs and the interrupts, which mana.ko expects to find as they were.
        // SAFETY: The function is bound, and the operation is its context's own.
        let is_reset = unsafe {
            pci::pci_save_state(function) == 0
                && pci::pcie_reset_flr(function, true) == 0
                && operations
                    .dev_reset
                    .is_some_and(|reset| reset(context) == 0)
        };
        // SAFETY: The function is bound.
        unsafe { pci::pci_restore_state(function) };
        if !is_reset {
            // mana.ko will fail to set it up, and then probe it afresh.
            // SAFETY: The function is bound.
            unsafe { pci::pci_clear_master(function) };
        }
        // SAFETY: The function is bound. mana.ko's reset must not start during its probe, removal
        // or suspend, which hold this lock.
        unsafe {
            if let Some(start) = operations
                .schedule_serv_work
                .filter(|_| bindings::device_trylock(device))
            {
                start(context, bindings::GDMA_EQE_HWC_RESET_REQUEST);
                bindings::device_unlock(device);
            }
        }
    }
}
