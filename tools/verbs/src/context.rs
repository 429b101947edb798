// SPDX-License-Identifier: GPL-2.0

//! An open device: its attributes, GIDs and asynchronous events.

use super::{Handle, status};
use crate::{sys::*, wait::readable};
use nix::{Result, errno::Errno};
use std::net::{IpAddr, Ipv6Addr};
use std::{ffi::CStr, os::fd::BorrowedFd, ptr, slice, time::Duration};

/// An open device.
pub type Context = Handle<ibv_context>;

/// An asynchronous event, with the number of the QP or port that it names.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    QpFatal(u32),
    PortActive(i32),
    PortError(i32),
    GidChange(i32),
    DeviceFatal,
    Other(ibv_event_type),
}

impl Context {
    /// Opens the device called `name`.
    pub fn open(name: &str) -> Result<Self> {
        let mut count = 0;
        // SAFETY: The list holds `count` devices and is freed last. A context outlives the list.
        unsafe {
            let list = ibv_get_device_list(&mut count);
            if list.is_null() {
                return Err(Errno::last());
            }
            let context = slice::from_raw_parts(list, count as usize)
                .iter()
                .find(|&&device| CStr::from_ptr(ibv_get_device_name(device)).to_str() == Ok(name))
                .ok_or(Errno::ENODEV)
                .and_then(|&device| Self::new(ibv_open_device(device), ibv_close_device, vec![]));
            ibv_free_device_list(list);
            context
        }
    }

    /// The device's attributes.
    pub fn query_device(&self) -> Result<ibv_device_attr_ex> {
        let mut attr = ibv_device_attr_ex::default();
        // SAFETY: The context is open, and the input is optional.
        status(unsafe { ibv_query_device_ex(self.as_ptr(), ptr::null(), &mut attr) })?;
        Ok(attr)
    }

    /// A port's attributes. Ports count from 1.
    pub fn query_port(&self, port: u8) -> Result<ibv_port_attr> {
        let mut attr = ibv_port_attr::default();
        // SAFETY: The context is open.
        status(unsafe { ___ibv_query_port(self.as_ptr(), port, &mut attr) })?;
        Ok(attr)
    }

    /// The port's GID for `address`, if it has one.
    pub fn gid(&self, port: u8, address: IpAddr) -> Option<ibv_gid_entry> {
        let mut table = [ibv_gid_entry::default(); 64];
        let (capacity, size) = (table.len(), size_of::<ibv_gid_entry>());
        // SAFETY: The context is open, and the table has `capacity` entries of `size` bytes.
        let count =
            unsafe { _ibv_query_gid_table(self.as_ptr(), table.as_mut_ptr(), capacity, 0, size) };
        let count = usize::try_from(count).expect("the GID table can be read");
        table.into_iter().take(count).find(|entry| {
            // SAFETY: Any bytes are valid for either field of the union.
            let gid = Ipv6Addr::from(unsafe { entry.gid.raw });
            entry.port_num == u32::from(port) && gid.to_canonical() == address
        })
    }

    /// The next asynchronous event, if one comes within `limit`.
    pub fn next_event(&self, limit: Duration) -> Option<Event> {
        // SAFETY: The context keeps the descriptor open.
        if !readable(unsafe { BorrowedFd::borrow_raw(self.async_fd) }, limit) {
            return None;
        }
        let mut raw = ibv_async_event::default();
        // SAFETY: The event's type selects the union's field, and a QP lives until its event is
        // acknowledged.
        unsafe {
            if ibv_get_async_event(self.as_ptr(), &mut raw) != 0 {
                return None;
            }
            let event = match raw.event_type {
                IBV_EVENT_QP_FATAL => Event::QpFatal((*raw.element.qp).qp_num),
                IBV_EVENT_PORT_ACTIVE => Event::PortActive(raw.element.port_num),
                IBV_EVENT_PORT_ERR => Event::PortError(raw.element.port_num),
                IBV_EVENT_GID_CHANGE => Event::GidChange(raw.element.port_num),
                IBV_EVENT_DEVICE_FATAL => Event::DeviceFatal,
                other => Event::Other(other),
            };
            ibv_ack_async_event(&mut raw);
            Some(event)
        }
    }

    /// The events that have already arrived, but for changes of the GID table.
    pub fn pending_events(&self) -> Vec<Event> {
        std::iter::from_fn(|| self.next_event(Duration::ZERO))
            .filter(|event| !matches!(event, Event::GidChange(_)))
            .collect()
    }

    /// Waits for the next event that is not a change of the GID table.
    #[track_caller]
    pub fn wait_event(&self) -> Event {
        std::iter::from_fn(|| self.next_event(crate::PATIENCE))
            .find(|event| !matches!(event, Event::GidChange(_)))
            .expect("an asynchronous event comes")
    }
}
