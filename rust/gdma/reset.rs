// SPDX-License-Identifier: GPL-2.0

//! Stopping a function that no longer obeys commands.

use crate::{bindings, device::Device};
use kernel::{
    bindings as pci, container_of,
    time::{delay::fsleep, Delta},
};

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
        let (context, device) = (
            self.context(),
            kernel_ext::device::raw_device(self.function()),
        );
        #[expect(clippy::multiple_unsafe_ops_per_block, reason = "the macro has two")]
        // SAFETY: mana.ko is a PCI driver, so its device is part of a `pci_dev`.
        let function = unsafe { container_of!(device, pci::pci_dev, dev) };
        // SAFETY: By the type invariant.
        let operations = unsafe { (*context).bus_ops };
        // SAFETY: mana.ko's probe has set this to a static table.
        let operations = unsafe { *operations };

        // The reset clears the BARs and the interrupts, which mana.ko expects to find as they were.
        // SAFETY: The function is bound.
        let is_reset = unsafe { pci::pci_save_state(function) } == 0
            // SAFETY: The function is bound, and this only asks whether it can be reset.
            && unsafe { pci::pcie_reset_flr(function, true) } == 0
            // SAFETY: The operation is the context's own.
            && operations.dev_reset.map(|reset| unsafe { reset(context) }) == Some(0);
        // SAFETY: The function is bound.
        unsafe { pci::pci_restore_state(function) };
        if !is_reset {
            // mana.ko will fail to set it up, and then probe it afresh.
            // SAFETY: The function is bound.
            unsafe { pci::pci_clear_master(function) };
        }
        // mana.ko's reset must not start during its probe, removal or suspend, which hold this lock.
        // SAFETY: The device is live.
        if unsafe { bindings::device_trylock(device) } {
            if let Some(start) = operations.schedule_serv_work {
                // SAFETY: The operation is the context's own.
                unsafe { start(context, bindings::GDMA_EQE_HWC_RESET_REQUEST) };
            }
            // SAFETY: It was locked above.
            unsafe { bindings::device_unlock(device) };
        }
    }
}
