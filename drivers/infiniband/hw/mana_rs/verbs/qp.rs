// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: what all kinds share, which is their attributes and their state machine.

mod kernel_qp;
mod raw;
mod rss;
mod user;

use self::{kernel_qp::KernelQp, raw::RawQp, rss::RssQp};
use super::{
    check_flags,
    device::{Mana, User},
    expect_empty,
};
use crate::{
    datapath::{layout::Layout, queues::Queues},
    hw::{
        self,
        ah::Ah,
        mr::Mr,
        qp::{Change, Parents},
        qp_state::{QpSink, SharedState, State, Transition},
    },
    wire::{address::Route, queue::QueueKind, QueueId},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    qp::{Created, QpInitAttr},
    qp_attr::{QpAttr, QpAttrFlag, QpAttrMask, QpState, QpType},
    restrack::ResEntry,
    udata::Udata,
    wr::{RecvChain, SendChain},
};

/// What a QP has in the device.
enum Body {
    User(hw::qp::Qp),
    Kernel(KernelQp),
    Raw(RawQp),
    Rss(RssQp),
}

impl Body {
    fn new(
        device: &Mana,
        attr: &QpInitAttr<'_, Mana>,
        sink: &Arc<QpSink>,
        user: Option<&User<'_>>,
    ) -> Result<Self> {
        let parents = || -> Result<_> {
            let cq = |cq: Option<&super::cq::Cq>| cq.ok_or(EINVAL)?.roce().cloned();
            let (roce, cqs) = (device.roce()?, [cq(attr.send_cq)?, cq(attr.recv_cq)?]);
            let (adapter, pd, doorbell) = (&roce.adapter, attr.pd, roce.doorbell_of(user));
            Ok(Parents {
                adapter,
                pd,
                cqs,
                doorbell,
            })
        };
        Ok(match (attr.qp_type, &attr.rwq_ind_tbl, user) {
            (QpType::RawPacket, Some(table), Some(user)) => {
                Self::Rss(RssQp::new(device, attr, table, user, sink)?)
            }
            (QpType::RawPacket, None, Some(user)) => Self::Raw(RawQp::new(device, attr, user)?),
            (_, Some(_), _) => return Err(EINVAL),
            (QpType::Rc, _, Some(user)) => {
                Self::User(user::create_rc(device, parents()?, &attr.cap, user, sink)?)
            }
            (QpType::Uc, _, Some(user)) => {
                Self::User(user::create_uc(device, parents()?, &attr.cap, user, sink)?)
            }
            (QpType::Rc | QpType::Ud | QpType::Gsi, _, None) => {
                Self::Kernel(KernelQp::new(device, parents()?, attr, sink)?)
            }
            _ => return Err(EOPNOTSUPP),
        })
    }
}

/// A QP of either device.
#[pin_data]
pub(crate) struct Qp {
    /// The device's QP, and the attributes that were last set. The state is in `sink`.
    #[pin]
    body: Mutex<(Body, QpAttr)>,
    /// A kernel QP's queues. They are outside the mutex, as a post cannot sleep.
    queues: Option<Arc<Queues>>,
    sink: Arc<QpSink>,
    qp_type: QpType,
    qp_num: QueueId,
}

impl Qp {
    fn with_state(&self, mut told: QpAttr) -> QpAttr {
        told.qp_state = self.sink.state().reported();
        told.cur_qp_state = told.qp_state;
        told
    }

    /// Returns the attributes after a change, or `EINVAL` if the state machine does not allow it.
    fn apply(&self, before: &QpAttr, new: &QpAttr, mask: QpAttrMask) -> Result<QpAttr> {
        let mut after = *before;
        after.update(new, mask);
        // A failed send shows in a completion, so the caller may know of that state first.
        let from = match (before.qp_state, after.cur_qp_state) {
            (QpState::Rts | QpState::Err, QpState::Sqe) => QpState::Sqe,
            (state, _) => state,
        };
        if !mask.is_ok(self.qp_type, from, after.qp_state) {
            return Err(EINVAL);
        }
        let (port_num, cap) = (after.port_num, before.cap);
        let reset = QpAttr {
            port_num,
            cap,
            ..Default::default()
        };
        Ok(if after.qp_state == QpState::Reset {
            reset
        } else {
            after
        })
    }
}

impl rdma::qp::Qp<Mana> for Qp {
    type Shared = SharedState;

    fn create(
        device: &Mana,
        mut attr: QpInitAttr<'_, Mana>,
        sink: Arc<QpSink>,
        user: Option<&User<'_>>,
    ) -> Result<Created<impl PinInit<Self>>> {
        check_flags(attr.create_flags, 0)?;
        if (attr.qp_type == QpType::RawPacket) != device.ethernet().is_ok() {
            return Err(EOPNOTSUPP);
        }
        // Neither libmana nor this driver sends inline data, whatever the device could take.
        // Programs guess how much to ask for, and then read what they got.
        attr.cap.max_inline_data = 0;
        if attr.qp_type == QpType::Rc && user.is_none() {
            attr.cap.max_send_wr = Layout::connected_depth(&device.caps, &attr.cap)?;
        }
        let body = Body::new(device, &attr, &sink, user)?;
        let (qp_num, port_num) = match &body {
            Body::User(hw::qp::Qp { ids, .. }) | Body::Kernel(KernelQp { ids, .. }) => {
                (ids.of(QueueKind::Receive), attr.port_num)
            }
            // A packet QP has no state machine, and works at once.
            Body::Raw(RawQp { qp_num, port, .. }) | Body::Rss(RssQp { qp_num, port, .. }) => {
                sink.change(Transition::Entered(QpState::Rts));
                (*qp_num, *port)
            }
        };
        let queues = match &body {
            Body::Kernel(qp) => Some(qp.queues.clone()),
            _ => None,
        };
        let (qp_type, cap) = (attr.qp_type, attr.cap);
        let body = new_mutex!((
            body,
            QpAttr {
                port_num,
                cap,
                ..Default::default()
            }
        ));
        let qp = pin_init!(Self { body <- body, queues, sink, qp_type, qp_num });
        Ok(Created {
            qp,
            qp_num,
            port_num,
            cap,
        })
    }

    fn query(&self, _mask: QpAttrMask) -> Result<QpAttr> {
        Ok(self.with_state(self.body.lock().1))
    }

    fn modify(
        &self,
        device: &Mana,
        new: &QpAttr,
        mask: QpAttrMask,
        udata: Option<&Udata<'_>>,
    ) -> Result {
        expect_empty(udata).and(device.roce())?;
        let (body, told) = &mut *self.body.lock();
        let before = self.with_state(*told);
        let after = self.apply(&before, new, mask)?;
        device.caps.check_qp_attr(&after)?;
        if mask.contains(QpAttrFlag::Port) && after.port_num != before.port_num {
            device.port(after.port_num)?;
        }
        let route = new.ah_attr.as_ref().map(|path| {
            device.check_untagged(path)?;
            let sport = path.connection_sport(self.qp_num.get(), after.dest_qp_num);
            device
                .port(after.port_num)
                .map(|port| Route::new(path, port.address(), sport))
        });
        let (attr, route) = (
            QpAttr {
                qkey: after.qkey,
                ..*new
            },
            route.transpose()?,
        );
        let change = Change { attr, mask, route };
        match body {
            Body::User(qp) => {
                qp.modify(&change)?;
                self.sink.change(Transition::Entered(after.qp_state));
            }
            Body::Kernel(qp) => qp.modify(&change, &after)?,
            Body::Raw(_) | Body::Rss(_) => return Err(EOPNOTSUPP),
        }
        // A failure of the GSI QP is left for its deferred work.
        let is_mended = before.qp_state == QpState::Err && after.qp_state != QpState::Err;
        if is_mended && self.qp_type != QpType::Gsi {
            self.sink.change(Transition::Mended);
        }
        *told = after;
        Ok(())
    }

    #[inline]
    fn post_send(&self, chain: &mut SendChain<'_, Ah, Mr>) -> Result {
        self.queues.as_ref().ok_or(EINVAL)?.post_send(chain)
    }

    fn post_recv(&self, chain: &mut RecvChain<'_>) -> Result {
        self.queues.as_ref().ok_or(EINVAL)?.post_recv(chain)
    }

    fn run_deferred(&self) {
        let (Body::Kernel(qp), told) = &mut *self.body.lock() else {
            return;
        };
        match self.sink.state() {
            State::Failed if self.qp_type == QpType::Gsi => qp.mend(told.qkey),
            state if state.reported() == QpState::Err => {
                qp.halt(told.qkey);
                qp.report_failures();
            }
            // The QP has been reset since this work was queued.
            _ => {}
        }
    }

    fn fill_res_entry(&self, entry: &ResEntry) -> Result {
        const NAMES: [&CStr; QueueKind::COUNT] = [
            c"sq_id",
            c"responder_sq_id",
            c"memory_sq_id",
            c"read_rq_id",
            c"rq_id",
        ];
        let gsi = self.queues.as_ref().filter(|_| self.qp_type == QpType::Gsi);
        if let Some(has_header) = gsi.and_then(|queues| queues.lengths.has_header()) {
            entry.put(c"length_has_grh", has_header.into())?;
        }
        match &self.body.lock().0 {
            Body::User(hw::qp::Qp { ids, .. }) | Body::Kernel(KernelQp { ids, .. }) => {
                let named = NAMES
                    .into_iter()
                    .zip(QueueKind::RC.map(|kind| ids.of(kind).get()));
                named
                    .filter(|&(_, id)| id != 0)
                    .try_for_each(|(name, id)| entry.put(name, id))
            }
            Body::Raw(RawQp { queue, .. }) => {
                entry.put(c"sq_id", queue.id.get())?;
                entry.put(c"cq_id", queue.cq_id.get())
            }
            Body::Rss(qp) => entry.put(c"receive_queues", qp.queues),
        }
    }
}
