// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: what all kinds share, which is their state.

mod kernel_qp;
mod raw;
mod rss;
mod user;

use super::{check_untagged, User};
use crate::{
    datapath::{layout::Layout, queues::Queues},
    device::Mana,
    hw::{
        self,
        qp::Parents,
        qp_state::{Event, QpSink, SharedState, State},
    },
    wire::{address::Route, queue::Slot},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use kernel_qp::KernelQp;
use raw::RawQp;
use rdma::{
    details::Details,
    qp::{QpInfo, QpType},
    qp_attr::{QpAttributes, QpCaps, QpChange, QpState},
    wr::{RecvChain, SendChain},
};
use rss::RssQp;

type QpInit<'a> = rdma::qp::QpInit<'a, Mana>;

enum Body {
    User(hw::qp::Qp),
    Kernel(KernelQp),
    Raw(RawQp),
    Rss(RssQp),
}

#[pin_data]
pub(crate) struct Qp {
    /// Apart, as the two allocations are smaller than the one that both would round up to.
    body: KBox<Body>,
    /// What the device was last told, but for the state, which is in the sink.
    #[pin]
    attributes: Mutex<QpAttributes>,
    sink: Arc<QpSink>,
    caps: QpCaps,
    kind: QpType,
    signal_all: bool,
}

/// Returns the objects that a RoCE QP belongs to.
fn parents(device: &Mana, init: &QpInit<'_>, user: Option<&User<'_>>) -> Result<Parents> {
    Ok(Parents {
        page: device.roce()?.page(user),
        pd: init.pd.0.clone(),
        send_cq: init.send_cq.ok_or(EINVAL)?.roce()?.clone(),
        recv_cq: init.recv_cq.ok_or(EINVAL)?.roce()?.clone(),
    })
}

impl Qp {
    fn number(&self) -> u32 {
        match &*self.body {
            Body::User(hw::qp::Qp { ids, .. }) | Body::Kernel(KernelQp { ids, .. }) => {
                ids.of(Slot::Receive)
            }
            Body::Raw(qp) => qp.number(),
            Body::Rss(qp) => qp.number(),
        }
    }

    fn queues(&self) -> Result<&Queues> {
        match &*self.body {
            Body::Kernel(qp) => Ok(&qp.queues),
            _ => Err(EINVAL),
        }
    }

    fn with_state(&self, told: &QpAttributes) -> QpAttributes {
        let state = self.sink.state().reported();
        QpAttributes { state, ..*told }
    }

    fn route(
        &self,
        device: &Mana,
        change: &QpChange,
        after: &QpAttributes,
    ) -> Result<Option<Route>> {
        let Some(path) = &change.values().path else {
            return Ok(None);
        };
        check_untagged(device, path)?;
        let source = device.roce()?.port(after.port)?.address();
        Ok(Some(Route::new(
            path,
            source,
            path.connection_port(self.number(), after.dest_qp_num),
        )))
    }
}

impl rdma::qp::Qp<Mana> for Qp {
    type Shared = SharedState;

    fn create(
        device: &Mana,
        init: &QpInit<'_>,
        sink: Arc<QpSink>,
        user: Option<&User<'_>>,
    ) -> Result<impl PinInit<Self>> {
        if (init.kind == QpType::RawPacket) != device.ethernet().is_ok() {
            return Err(EOPNOTSUPP);
        }
        // Neither libmana nor this driver sends inline data, whatever the device could take.
        // Programs guess how much to ask for, and then read what they got.
        let mut caps = QpCaps {
            max_inline_data: 0,
            ..init.caps
        };
        if init.kind == QpType::Rc && user.is_none() {
            caps.max_send_wr = Layout::connected_depth(device, &caps)?;
        }
        let body = match (init.kind, &init.table, user) {
            (QpType::RawPacket, Some(table), Some(user)) => {
                Body::Rss(RssQp::new(device, init, table, user, &sink)?)
            }
            (QpType::RawPacket, None, Some(user)) => Body::Raw(RawQp::new(device, init, user)?),
            (_, Some(_), _) => return Err(EINVAL),
            (QpType::Rc, _, Some(user)) => Body::User(user::create_rc(device, init, user, &sink)?),
            (QpType::Uc, _, Some(user)) => Body::User(user::create_uc(device, init, user, &sink)?),
            (QpType::Rc | QpType::Ud | QpType::Gsi, _, None) => {
                Body::Kernel(KernelQp::new(device, init, caps, &sink)?)
            }
            _ => return Err(EOPNOTSUPP),
        };
        let port = match &body {
            // A packet QP has no state machine, and works at once.
            Body::Raw(RawQp { port, .. }) | Body::Rss(RssQp { port, .. }) => {
                sink.change(Event::Entered(QpState::ReadyToSend));
                *port
            }
            _ => init.port,
        };
        let body = KBox::new(body, GFP_KERNEL)?;
        let (kind, signal_all) = (init.kind, init.signal_all);
        Ok(pin_init!(Self {
            body,
            attributes <- new_mutex!(QpAttributes { port, ..Default::default() }),
            sink,
            caps,
            kind,
            signal_all,
        }))
    }

    fn query(&self) -> QpInfo {
        QpInfo {
            number: self.number(),
            caps: self.caps,
            signal_all: self.signal_all,
            attributes: self.with_state(&self.attributes.lock()),
        }
    }

    fn modify(&self, device: &Mana, change: &QpChange) -> Result {
        let mut attributes = self.attributes.lock();
        let roce = device.roce()?;
        let before = self.with_state(&attributes);
        let after = change.apply(self.kind, &before)?;
        device.caps.check_attributes(&after)?;
        if after.port != attributes.port {
            roce.port(after.port)?;
        }
        let route = self.route(device, change, &after)?;
        match &*self.body {
            Body::User(qp) => qp.modify(change, route, after.qkey).map(|()| {
                self.sink.change(Event::Entered(after.state));
            }),
            Body::Kernel(qp) => qp.modify(change, route, &after),
            Body::Raw(_) | Body::Rss(_) => Err(EOPNOTSUPP),
        }?;
        // A failure of the GSI QP is left for its deferred work.
        let is_mended = before.state == QpState::Error && after.state != QpState::Error;
        if is_mended && self.kind != QpType::Gsi {
            self.sink.change(Event::Mended);
        }
        *attributes = after;
        Ok(())
    }

    #[inline]
    fn post_send(&self, chain: &mut SendChain<'_, Mana>) -> Result {
        self.queues()?.post_send(chain)
    }

    fn post_recv(&self, chain: &mut RecvChain<'_, Mana>) -> Result {
        self.queues()?.post_recv(chain)
    }

    fn run_deferred(&self) {
        let attributes = self.attributes.lock();
        let Body::Kernel(qp) = &*self.body else {
            return;
        };
        match self.sink.state() {
            State::Failed if self.kind == QpType::Gsi => qp.mend(attributes.qkey),
            // Otherwise a reset since the failure has cancelled what was to follow it.
            state if state.reported() == QpState::Error => {
                qp.halt(attributes.qkey);
                qp.report_failures();
            }
            _ => {}
        }
    }

    fn describe(&self, details: &mut Details) -> Result {
        match &*self.body {
            Body::User(hw::qp::Qp { ids, .. }) | Body::Kernel(KernelQp { ids, .. }) => {
                for (slot, name) in [
                    (Slot::Send, c"sq_id"),
                    (Slot::Responses, c"responder_sq_id"),
                    (Slot::Memory, c"memory_sq_id"),
                    (Slot::Reads, c"read_rq_id"),
                    (Slot::Receive, c"rq_id"),
                ] {
                    if ids.of(slot) != 0 {
                        details.add(name, ids.of(slot))?;
                    }
                }
                Ok(())
            }
            Body::Raw(qp) => qp.describe(details),
            Body::Rss(qp) => qp.describe(details),
        }
    }
}
