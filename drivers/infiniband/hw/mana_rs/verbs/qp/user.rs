// SPDX-License-Identifier: GPL-2.0

//! The RC and UC QPs of a process, which owns their rings.

use super::{parents, QpInit};
use crate::{
    device::Mana,
    hw::{
        memory::Memory,
        qp::{Qp, Rings, Transport},
        qp_state::QpSink,
    },
    verbs::{check_flags, pin_ring, User},
    wire::queue::{rc_flag, Slot},
};
use kernel::{prelude::*, sync::Arc};
use mana_abi as abi;

/// The queues of an RC QP, in the order of the ABI.
const RC: [Slot; 4] = [Slot::Send, Slot::Responses, Slot::Reads, Slot::Receive];

pub(super) fn create_rc(
    device: &Mana,
    init: &QpInit<'_>,
    user: &User<'_>,
    sink: &Arc<QpSink>,
) -> Result<Qp> {
    let request: abi::mana_ib_create_rc_qp = user.whole_request()?;
    let rings = pin_rings(
        device,
        init,
        user,
        RC,
        request.queue_buf,
        request.queue_size,
    )?;
    let transport = Transport::Rc {
        flags: rc_flag::NO_MEMORY_QUEUE,
        send_slot: 0,
    };
    let qp = create(device, init, user, sink, transport, rings)?;
    user.respond(&abi::mana_ib_create_rc_qp_resp {
        queue_id: RC.map(|slot| qp.ids.of(slot)),
    })?;
    Ok(qp)
}

pub(super) fn create_uc(
    device: &Mana,
    init: &QpInit<'_>,
    user: &User<'_>,
    sink: &Arc<QpSink>,
) -> Result<Qp> {
    let request: abi::mana_ib_create_uc_qp = user.whole_request()?;
    check_flags(request.comp_mask, 0)?;
    let (addresses, sizes) = (request.queue_buf, request.queue_size);
    let rings = pin_rings(device, init, user, Slot::UC, addresses, sizes)?;
    let qp = create(device, init, user, sink, Transport::Uc, rings)?;
    user.respond(&abi::mana_ib_create_uc_qp_resp {
        queue_id: Slot::UC.map(|slot| qp.ids.of(slot)),
        reserved: 0,
    })?;
    Ok(qp)
}

fn create(
    device: &Mana,
    init: &QpInit<'_>,
    user: &User<'_>,
    sink: &Arc<QpSink>,
    transport: Transport,
    rings: Rings,
) -> Result<Qp> {
    let (adapter, parents) = (&device.roce()?.adapter, parents(device, init, Some(user))?);
    Qp::new(adapter, transport, parents, rings, &init.caps, sink)
}

fn pin_rings<const N: usize>(
    device: &Mana,
    init: &QpInit<'_>,
    user: &User<'_>,
    slots: [Slot; N],
    addresses: [u64; N],
    sizes: [u32; N],
) -> Result<Rings> {
    (device.caps).check_sges(init.caps.max_send_sge, init.caps.max_recv_sge)?;
    let mut rings = Rings::default();
    for ((slot, address), size) in slots.into_iter().zip(addresses).zip(sizes) {
        device.caps.check_ring(slot, size)?;
        rings[slot as usize] = Some(Memory::User(pin_ring(device, user, address, size)?));
    }
    Ok(rings)
}
