// SPDX-License-Identifier: GPL-2.0

//! The driver's part of `rdma -dd resource show`.

use crate::object::to_errno;
use kernel::{error::to_result, prelude::*};
use rdma_bindings as bindings;

/// A list of named values about one object.
///
/// # Invariants
///
/// The pointer is a netlink message that is being built by the current task.
pub struct Details(*mut bindings::sk_buff);

impl Details {
    /// Adds a value.
    pub fn add(&mut self, name: &CStr, value: u32) -> Result {
        // SAFETY: The message is valid by the type invariant, and `name` is a C string.
        to_result(unsafe { bindings::rdma_nl_put_driver_u32(self.0, name.as_char_ptr(), value) })
    }

    /// # Safety
    ///
    /// `message` meets the type invariant.
    pub(crate) unsafe fn fill(
        message: *mut bindings::sk_buff,
        describe: impl FnOnce(&mut Self) -> Result,
    ) -> c_int {
        // SAFETY: By the caller's promise, and `table` is an attribute of that message.
        to_errno(|| unsafe {
            let table =
                bindings::nla_nest_start(message, bindings::RDMA_NLDEV_ATTR_DRIVER as c_int);
            if table.is_null() {
                return Err(EMSGSIZE);
            }
            describe(&mut Self(message))
                .inspect(|()| bindings::nla_nest_end(message, table))
                .inspect_err(|_| bindings::nla_nest_cancel(message, table))
        })
    }
}
