// SPDX-License-Identifier: GPL-2.0

//! The way from an entry of the fatal-error EQ to the one QP that it names.

use super::{
    channel::Channel,
    qp_state::{self, Transition},
};
use crate::wire::eqe;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
};
use kernel_ext::ratelimit::RateLimit;
use rdma::sink::QpEvent;

/// The handler of a function's fatal-error EQ.
#[pin_data]
pub(super) struct Dispatcher {
    channel: Arc<Channel>,
    #[pin]
    unknown_log: RateLimit,
}

impl Dispatcher {
    pub(super) fn new(channel: &Arc<Channel>) -> Result<Arc<Self>> {
        let channel = channel.clone();
        Arc::pin_init(
            pin_init!(Self { channel, unknown_log <- RateLimit::new() }),
            GFP_KERNEL,
        )
    }
}

impl gdma::EventHandler for Dispatcher {
    fn handle(&self, event: &gdma::Event) {
        let Channel { function, device } = &*self.channel;
        let queue = eqe::failed_queue(event);
        let qp_num = queue.and_then(|id| {
            let sink =
                (function.roce_queues.find(id)).or_else(|| function.packet_queues.find(id))?;
            qp_state::change_and_defer(&sink, Transition::Failure);
            sink.event_handler(QpEvent::Fatal)
        });
        gdma::trace_event(device.as_ref(), event, qp_num);

        let [a, b, c] = event.words;
        if let Some(number) = qp_num {
            function.events_delivered.add(1, Relaxed);
            self.channel.warn(fmt!(
                "QP {number} failed: event words {a:#010x} {b:#010x} {c:#010x}"
            ));
        } else if let Some(id) = queue {
            function.events_unknown.add(1, Relaxed);
            if self
                .unknown_log
                .allows(c"mana_rs: events for unknown queues")
            {
                dev_info!(
                    device,
                    "event for unknown queue {id}: words {a:#010x} {b:#010x} {c:#010x}\n"
                );
            }
        }
    }
}
