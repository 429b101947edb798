// SPDX-License-Identifier: GPL-2.0

//! What the two devices of one PCI function share.

use super::{channel_state::ChannelState, qp_state::QpSink, queue_table::QueueTable};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc, Mutex},
};
use kernel_ext::ratelimit::RateLimit;

/// A PCI function's tables of queues, its counters, and its command channel.
#[pin_data]
pub(crate) struct Function {
    pub(crate) roce_queues: Arc<QueueTable<QpSink>>,
    /// The device may number these apart from the others. Their events reach the RoCE device.
    pub(super) packet_queues: Arc<QueueTable<QpSink>>,
    pub(crate) events_delivered: Atomic<u64>,
    pub(crate) events_unknown: Atomic<u64>,
    pub(crate) commands_failed: Atomic<u64>,
    /// Memory of objects that the device may still have.
    pub(crate) bytes_kept: Atomic<u64>,
    #[pin]
    pub(super) failure_log: RateLimit,
    #[pin]
    pub(super) channel: Mutex<ChannelState>,
}

impl Function {
    pub(crate) fn new() -> Result<Arc<Self>> {
        let function = try_pin_init!(Self {
            roce_queues: QueueTable::new()?,
            packet_queues: QueueTable::new()?,
            events_delivered: Atomic::new(0),
            events_unknown: Atomic::new(0),
            commands_failed: Atomic::new(0),
            bytes_kept: Atomic::new(0),
            failure_log <- RateLimit::new(),
            channel <- new_mutex!(ChannelState::new()?),
        });
        Arc::pin_init(function, GFP_KERNEL)
    }
}
