// SPDX-License-Identifier: GPL-2.0

//! The RC and UC QPs of a process, which owns their rings.

use crate::{
    hw::{
        memory::Memory,
        qp::{Parents, PerQueue, Qp, Transport},
        qp_state::QpSink,
    },
    verbs::{
        check_flags,
        device::{Mana, User},
    },
    wire::queue::{QueueKind, RcFlag},
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;
use rdma::qp_attr::QpCap;

/// The queues of an RC QP, in the order of the ABI.
const ABI_ORDER: [QueueKind; 4] = [
    QueueKind::Send,
    QueueKind::Responses,
    QueueKind::Reads,
    QueueKind::Receive,
];

pub(super) fn create_rc(
    device: &Mana,
    parents: Parents<'_>,
    cap: &QpCap,
    user: &User<'_>,
    sink: &Arc<QpSink>,
) -> Result<Qp> {
    let request: abi::mana_ib_create_rc_qp = user.whole_request()?;
    let rings = pin_rings(
        device,
        cap,
        user,
        ABI_ORDER,
        (request.queue_buf, request.queue_size),
    )?;
    let (flags, fixed_wqe_units) = (RcFlag::NoKeyQueue.into(), 0);
    let transport = Transport::Rc {
        flags,
        fixed_wqe_units,
    };
    let qp = Qp::new(parents, transport, rings, cap, sink)?;
    let queue_id = ABI_ORDER.map(|kind| qp.ids.of(kind).get());
    user.respond(&abi::mana_ib_create_rc_qp_resp { queue_id })?;
    Ok(qp)
}

pub(super) fn create_uc(
    device: &Mana,
    parents: Parents<'_>,
    cap: &QpCap,
    user: &User<'_>,
    sink: &Arc<QpSink>,
) -> Result<Qp> {
    let request: abi::mana_ib_create_uc_qp = user.whole_request()?;
    check_flags(request.comp_mask, 0)?;
    let buffers = (request.queue_buf, request.queue_size);
    let rings = pin_rings(device, cap, user, QueueKind::UC, buffers)?;
    let qp = Qp::new(parents, Transport::Uc, rings, cap, sink)?;
    let (queue_id, reserved) = (QueueKind::UC.map(|kind| qp.ids.of(kind).get()), 0);
    user.respond(&abi::mana_ib_create_uc_qp_resp { queue_id, reserved })?;
    Ok(qp)
}

fn pin_rings<const N: usize>(
    device: &Mana,
    cap: &QpCap,
    user: &User<'_>,
    kinds: [QueueKind; N],
    (addresses, sizes): ([u64; N], [u32; N]),
) -> Result<PerQueue<Memory>> {
    device.caps.check_sges(cap.max_send_sge, cap.max_recv_sge)?;
    let mut rings = PerQueue::default();
    for ((kind, address), size) in kinds.into_iter().zip(addresses).zip(sizes) {
        device.caps.check_ring(kind, size)?;
        rings[kind as usize] = Some(Memory::User(device.pin_ring(user, address, size)?));
    }
    Ok(rings)
}
