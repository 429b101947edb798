// SPDX-License-Identifier: GPL-2.0

//! The RoCE adapter: the parent of every CQ and QP, with its addresses and counters.

use super::{
    caps::Caps,
    channel::Channel,
    eq::{CompletionEq, CqTable, Eq, Vectors},
    events::Dispatcher,
    link::is_in_doubt,
    object::Object,
};
use crate::wire::{
    adapter::{self as wire, feature},
    address::{family, reversed},
    Handle,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_ext::net::MacAddress;
use rdma::address::Gid;

/// The adapter's parents.
struct Eqs {
    errors: Option<Eq>,
    vectors: Arc<Mutex<Vectors>>,
}

impl Drop for Eqs {
    fn drop(&mut self) {
        let _meanwhile = self.vectors.lock().dispose();
        self.errors = None;
    }
}

pub(crate) struct Adapter {
    object: Object<wire::DestroyAdapter, (), Eqs>,
    pub(super) handle: Handle,
    vectors: Arc<Mutex<Vectors>>,
}

impl Adapter {
    /// Makes the fatal-error EQ, and the adapter that reports to it.
    pub(crate) fn new(channel: &Arc<Channel>, caps: &Caps) -> Result<Arc<Self>> {
        let device = &channel.device;
        let vectors = Vectors::new(CqTable::new(device)?);
        let vectors = Arc::pin_init(new_mutex!(vectors), GFP_KERNEL)?;
        let dispatcher = Dispatcher::new(&channel.function, device.as_ref())?;
        let eq = Eq::new(channel, || gdma::Eq::for_errors(device, dispatcher))?;
        let command = wire::CreateAdapter {
            eq: eq.queue.id(),
            reserved: 0,
            features: if caps.has(feature::ERROR_CQES) {
                wire::ENABLE_ERROR_CQES
            } else {
                0
            },
        };
        let eqs = Eqs {
            errors: Some(eq),
            vectors: vectors.clone(),
        };
        let (object, handle) = Object::create(channel, (), eqs, || {
            let adapter = channel.send(&command)?.handle.checked()?;
            Ok((wire::DestroyAdapter { adapter }, adapter))
        })?;
        Ok(Arc::new(
            Self {
                object,
                handle,
                vectors,
            },
            GFP_KERNEL,
        )?)
    }

    pub(super) fn channel(&self) -> &Arc<Channel> {
        self.object.channel()
    }

    pub(super) fn eq(&self, vector: u16) -> Result<Arc<CompletionEq>> {
        self.vectors.lock().get(self.channel(), vector)
    }

    /// Makes the adapter answer to `address`, for as long as it exists.
    pub(crate) fn add_mac(&self, address: MacAddress) -> Result {
        self.channel().send(&wire::ConfigureMac {
            adapter: self.handle,
            operation: wire::ADD,
            address: reversed(address),
            reserved: [0; 6],
        })
    }

    pub(crate) fn add_gid(&self, gid: &Gid) -> Result {
        match self.configure_ip(wire::ADD, gid) {
            // The core never asks again. A refusal of this may only mean that the first has worked.
            Err(error) if is_in_doubt(error) => self.configure_ip(wire::ADD, gid).or(Ok(())),
            result => result,
        }
    }

    pub(crate) fn remove_gid(&self, gid: &Gid) -> Result {
        self.configure_ip(wire::REMOVE, gid)
    }

    fn configure_ip(&self, operation: u32, gid: &Gid) -> Result {
        self.channel().send(&wire::ConfigureIp {
            adapter: self.handle,
            operation,
            family: family(gid).into(),
            address: reversed(gid.0),
        })
    }

    /// Returns the transport's counters. The device keeps one set for all ports.
    pub(crate) fn port_counters(&self) -> Result<[u64; wire::PORT_COUNTERS]> {
        self.channel().send(&wire::QueryPortCounters {
            adapter: self.handle,
        })
    }

    pub(crate) fn device_counters(&self) -> Result<wire::DeviceCounters> {
        self.channel().send(&wire::QueryDeviceCounters {
            adapter: self.handle,
        })
    }
}
