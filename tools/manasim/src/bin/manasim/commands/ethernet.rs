// SPDX-License-Identifier: GPL-2.0

//! Commands about ports: their configuration, queues and steering.

use super::Device;
use crate::ethernet::{LARGEST_FRAME, LINK_MBPS, Owner, Port, Queue, TABLE_LENGTH};
use crate::function::Function;
use crate::ledger::Kind;
use crate::notify::{CQE_SIZE, Cq};
use crate::ring::{BASIC_UNIT, WorkQueue};
use crate::wire::requests::*;
use crate::wire::{Outcome, Refusal, Reply, require, violation};
use manasim::{FieldKind, Id, Side};

const FIRST_VPORT: u64 = 0x5650_0000_0000_0000;
const SEND: u32 = 1;
const RECEIVE: u32 = 2;
const NO_EQ: u32 = 0xffff;
const TABLE_OFFSET: u16 = 120;
const QUEUES_PER_PORT: u64 = 32;

fn side(wq_type: u32) -> Side {
    match wq_type {
        SEND => Side::Send,
        _ => Side::Receive,
    }
}

/// A switch that a request may leave as it is.
fn tristate(value: u32, now: bool) -> Outcome<bool> {
    match value {
        0 | 1 => Ok(value == 1),
        u32::MAX => Ok(now),
        _ => violation!("{value} is neither on, off nor unchanged"),
    }
}

impl Function {
    fn port(&self, vport: u64) -> Outcome<usize> {
        let index = vport.wrapping_sub(FIRST_VPORT) as usize;
        require!(
            index < self.ethernet.ports.len(),
            "there is no vport {vport:#x}"
        );
        Ok(index)
    }

    pub(super) fn query_dev_config(&mut self, _: Device, _: QueryDeviceConfig) -> Outcome {
        Ok(Reply::default()
            .skip(32)
            .value("ports", self.ethernet.ports.len() as u16)
            .skip(2)
            .limits(&[("max_eq", self.core.settings.max_eq)])
            .value("mtu", LARGEST_FRAME))
    }

    pub(super) fn query_vport_config(&mut self, _: Device, request: QueryVport) -> Outcome {
        let vport = FIRST_VPORT + u64::from(request.index);
        let mac = self.ethernet.ports[self.port(vport)?].mac;
        Ok(Reply::default()
            .limits(&[("max_sq", QUEUES_PER_PORT), ("max_rq", QUEUES_PER_PORT)])
            .value("table_length", TABLE_LENGTH as u32)
            .skip(4)
            .array("mac", FieldKind::Value, &mac)
            .skip(2)
            .handle("vport", vport))
    }

    pub(super) fn query_link_config(&mut self, _: Device, request: QueryLink) -> Outcome {
        let speed = self.ethernet.ports[self.port(request.vport)?].speed_mbps;
        Ok(Reply::default()
            .value("most_mbps", LINK_MBPS)
            .skip(4)
            .value("speed_mbps", speed))
    }

    pub(super) fn set_bw_clamp(&mut self, _: Device, request: ClampBandwidth) -> Outcome {
        let port = self.port(request.vport)?;
        let clamp = tristate(request.enable, false)?.then_some(request.speed_mbps);
        self.ethernet.ports[port].speed_mbps = clamp.unwrap_or(LINK_MBPS);
        Ok(Reply::default())
    }

    pub(super) fn query_gf_stat(&mut self, _: Device, request: QueryStatistics) -> Outcome {
        Ok(Reply::default()
            .value("reported", request.wanted & 1)
            .value("discards_no_wqe", self.ethernet.discards))
    }

    /// There is no PHY, so the reply reports no statistic.
    pub(super) fn query_phy_stat(&mut self, _: Device, _: QueryStatistics) -> Outcome {
        Ok(Reply::default())
    }

    pub(super) fn config_vport_tx(&mut self, device: Device, request: ConfigureTx) -> Outcome {
        let ConfigureTx {
            vport,
            pd_id: pd,
            doorbell,
        } = request;
        let port = self.port(vport)?;
        let pd_handle = match self.objects.pds.get(&pd) {
            Some(pd) => pd.handle,
            None if pd == device.pd() => self.registered(device)?,
            None => return violation!("there is no PD {pd}"),
        };
        let handles = [pd_handle, self.doorbell_page(device, doorbell)?];
        self.ethernet.ports[port].owner = Some(Owner {
            pd,
            doorbell,
            handles,
        });
        Ok(Reply::default()
            .value("tx_vport_offset", Port::offset(port))
            .value("short_form_allowed", 1u8))
    }

    pub(super) fn create_wq_obj(&mut self, device: Device, request: CreateWq) -> Outcome {
        let CreateWq {
            wq_type,
            wq_region,
            cq_region,
            wq_size,
            cq_size,
            ..
        } = request;
        let port = self.port(request.vport)?;
        require!(
            matches!(wq_type, SEND | RECEIVE),
            "there is no WQ type {wq_type}"
        );
        let Some(owner) = self.ethernet.ports[port].owner else {
            return violation!("the vport has no PD and doorbell page");
        };
        let mut parents = owner.handles.to_vec();
        let eq = Some(request.eq_id).filter(|&id| id != NO_EQ);
        parents.extend(eq.map(|id| self.eq(device, id)).transpose()?);
        require!(wq_region != cq_region, "one region is named twice");
        let lengths = (self.ring_length(wq_region)?, self.ring_length(cq_region)?);
        let sizes = (wq_size.into(), cq_size.into());
        require!(
            sizes == lengths,
            "rings of {sizes:?} bytes in regions of {lengths:?}"
        );
        Refusal::unless(wq_size.is_power_of_two() && wq_size >= BASIC_UNIT)?;
        Refusal::unless(lengths.1 % CQE_SIZE == 0)?;
        self.ledger.admit(Kind::Wq, self.core.settings.max_wq)?;

        let cq = self.objects.cq_ids.take();
        let cq_ring = Cq::new(self.take_region(cq_region), eq, owner.doorbell);
        self.core.cqs.insert(cq, cq_ring);
        let id = self.take_ethernet_id(side(wq_type), owner.doorbell);
        let ring = WorkQueue::new(id, self.take_region(wq_region));
        let handle = self
            .ledger
            .add(Kind::Wq, id, &parents, lengths.0 + lengths.1);
        let shared_id = self.core.settings.shared_queue_ids;
        let queue = Queue::new(handle, ring, shared_id, cq, port, owner);
        self.ethernet.queues(side(wq_type)).insert(id, queue);
        if owner.pd == device.pd() {
            self.forgive(wq_region);
            self.forgive(cq_region);
        }
        Ok(Reply::default()
            .handle("wq_id", self.faults.forged(Id::Queue).unwrap_or(id))
            .handle("cq_id", self.faults.forged(Id::Cq).unwrap_or(cq))
            .handle("wq", handle))
    }

    pub(super) fn destroy_wq_obj(&mut self, _: Device, request: DestroyWq) -> Outcome {
        let Queue {
            port,
            cq,
            shared_id,
            ..
        } = *self.wq(request.wq_type, request.wq)?;
        let steering = &self.ethernet.ports[port].steering;
        let named = steering.default == request.wq || steering.table.contains(&request.wq);
        require!(
            !(steering.on && named) || steering.excused,
            "steering still names the queue"
        );
        let id = self.ledger.remove(Kind::Wq, request.wq)?;
        self.ethernet.ports[port].steering.forget(request.wq);
        self.ethernet.queues(side(request.wq_type)).remove(&id);
        if shared_id {
            self.objects.queue_ids.give_back(side(request.wq_type), id);
        }
        self.core.cqs.remove(&cq);
        self.objects.cq_ids.give_back(cq);
        Ok(Reply::default())
    }

    pub(super) fn fence_rq(&mut self, _: Device, request: FenceRq) -> Outcome {
        let id = self.wq(RECEIVE, request.wq)?.ring.id;
        self.ethernet.receivers[&id].fence(&mut self.core);
        Ok(Reply::default())
    }

    pub(super) fn config_vport_rx(&mut self, _: Device, request: ConfigureRx) -> Outcome {
        let ConfigureRx {
            table_length,
            table_offset,
            ..
        } = request;
        let port = self.port(request.vport)?;
        let table = (table_offset, usize::from(table_length), request.table.len());
        let expected = (TABLE_OFFSET, TABLE_LENGTH, TABLE_LENGTH);
        require!(
            table == expected,
            "the table's offset, length and entries are {table:?}"
        );

        let mut steering = self.ethernet.ports[port].steering.clone();
        steering.on = tristate(request.rx_enable, steering.on)?;
        steering.rss = tristate(request.rss_enable, steering.rss)?;
        steering.excused = false;
        if request.update_default != 0 {
            steering.default = request.default_queue;
        }
        if request.update_key != 0 {
            steering.key = request.hash_key;
        }
        if request.update_table != 0 {
            steering.table = request.table;
        }
        if steering.on {
            require!(
                !steering.rss || !steering.table.is_empty(),
                "RSS has no table"
            );
            for &handle in steering.table.iter().chain([&steering.default]) {
                require!(
                    self.wq(RECEIVE, handle)?.port == port,
                    "{handle:#x} is another port's"
                );
            }
        }
        self.ethernet.ports[port].steering = steering;
        Ok(Reply::default())
    }

    /// A client that was refused when it turned steering off has to destroy its queues regardless.
    pub(super) fn excuse_steering(&mut self, request: ConfigureRx) {
        if let (Ok(port), 0) = (self.port(request.vport), request.rx_enable) {
            self.ethernet.ports[port].steering.excused = true;
        }
    }

    fn wq(&self, wq_type: u32, handle: u64) -> Outcome<&Queue> {
        let id = self.ledger.id(Kind::Wq, handle)?;
        let queue = match wq_type {
            SEND => self.ethernet.senders.get(&id),
            RECEIVE => self.ethernet.receivers.get(&id),
            _ => None,
        };
        match queue {
            Some(queue) if queue.handle == handle => Ok(queue),
            _ => violation!("queue {handle:#x} is not of type {wq_type}"),
        }
    }
}
