// SPDX-License-Identifier: GPL-2.0

//! The RC and UC QPs of a process, which owns their rings.

use super::{parents, QpInit};
use crate::{
    device::Mana,
    hw::{
        events::QpSink,
        qp::{Qp, Rings, Transport},
        region::Memory,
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
    let rings = pin_rings(device, user, RC, request.queue_buf, request.queue_size)?;
    let transport = Transport::Rc {
        flags: rc_flag::NO_MEMORY_QUEUE,
        send_slot: 0,
    };
    let parents = parents(device, init, Some(user))?;
    let qp = Qp::new(
        &device.roce()?.adapter,
        transport,
        parents,
        rings,
        &init.caps,
        sink,
    )?;
    user.respond(&abi::mana_ib_create_rc_qp_resp {
        queue_id: RC.map(|slot| qp.id(slot)),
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
    let rings = pin_rings(
        device,
        user,
        Slot::UC,
        request.queue_buf,
        request.queue_size,
    )?;
    let parents = parents(device, init, Some(user))?;
    let qp = Qp::new(
        &device.roce()?.adapter,
        Transport::Uc,
        parents,
        rings,
        &init.caps,
        sink,
    )?;
    user.respond(&abi::mana_ib_create_uc_qp_resp {
        queue_id: Slot::UC.map(|slot| qp.id(slot)),
        reserved: 0,
    })?;
    Ok(qp)
}

fn pin_rings<const N: usize>(
    device: &Mana,
    user: &User<'_>,
    slots: [Slot; N],
    addresses: [u64; N],
    sizes: [u32; N],
) -> Result<Rings> {
    let mut rings = Rings::default();
    for ((slot, address), size) in slots.into_iter().zip(addresses).zip(sizes) {
        device.caps.check_ring(slot, size)?;
        rings[slot as usize] = Some(Memory::User(pin_ring(device, user, address, size)?));
    }
    Ok(rings)
}
