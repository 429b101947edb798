// SPDX-License-Identifier: GPL-2.0

//! The RoCE adapter: the parent of every CQ and QP, with its addresses and counters.

use super::{
    caps::Caps,
    channel::Channel,
    channel_state::is_in_doubt,
    eq::{CompletionEq, CqTable, Eq, Vectors},
    events::Dispatcher,
    object::Object,
};
use crate::wire::{
    adapter::{self as wire, AdapterOption, AdapterOptions, Feature},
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

/// The device's RoCE side, which owns the EQs.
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
        let dispatcher = Dispatcher::new(channel)?;
        let eq = Eq::new(channel, || gdma::Eq::for_errors(device, dispatcher))?;
        let command = wire::CreateAdapter {
            eq: eq.queue.id(),
            reserved: 0,
            options: match caps.has(Feature::ErrorCqes) {
                true => AdapterOption::ErrorCqes.into(),
                false => AdapterOptions::empty(),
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
        let adapter = Self {
            object,
            handle,
            vectors,
        };
        Ok(Arc::new(adapter, GFP_KERNEL)?)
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

    pub(crate) fn del_gid(&self, gid: &Gid) -> Result {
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
        let adapter = self.handle;
        self.channel().send(&wire::QueryPortCounters { adapter })
    }

    /// Returns the counters of congestion, in the order of the reply.
    pub(crate) fn device_counters(&self) -> Result<[u64; 6]> {
        let adapter = self.handle;
        let reply = self
            .channel()
            .send(&wire::QueryDeviceCounters { adapter })?;
        let ([a, b], [c, d, e, f]) = (reply.before_gap, reply.after_gap);
        Ok([a, b, c, d, e, f].map(u64::from))
    }
}
