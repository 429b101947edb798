// SPDX-License-Identifier: GPL-2.0

//! The driver's part of `rdma -dd resource show`.

use crate::{bindings, object::to_errno};
use kernel::{error::to_result, prelude::*};

/// The list of a driver's named values about one resource.
///
/// # Invariants
///
/// The pointer is a netlink message that is being built by the current task.
pub struct ResEntry(*mut bindings::sk_buff);

impl ResEntry {
    /// Adds a value.
    pub fn put(&self, name: &CStr, value: u32) -> Result {
        // SAFETY: The message is valid by the type invariant, and `name` is a C string.
        to_result(unsafe { bindings::rdma_nl_put_driver_u32(self.0, name.as_char_ptr(), value) })
    }

    /// # Safety
    ///
    /// `message` meets the type invariant while the result is used.
    pub(crate) unsafe fn new(message: *mut bindings::sk_buff) -> Self {
        Self(message)
    }

    /// Has `fill` add its values, and gives the result for the core.
    pub(crate) fn fill(self, fill: impl FnOnce(&Self) -> Result) -> c_int {
        // SAFETY: By the type invariant.
        let list = unsafe { bindings::nla_nest_start_driver(self.0) };
        if list.is_null() {
            return EMSGSIZE.to_errno();
        }
        let result = fill(&self);
        match result {
            // SAFETY: `list` is the message's last attribute.
            Ok(()) => unsafe { bindings::nla_nest_end(self.0, list) },
            // SAFETY: As above.
            Err(_) => unsafe { bindings::nla_nest_cancel(self.0, list) },
        }
        to_errno(result)
    }
}
