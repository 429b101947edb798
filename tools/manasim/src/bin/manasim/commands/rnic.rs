// SPDX-License-Identifier: GPL-2.0

//! Commands about the RDMA adapter: its capabilities, addresses, counters and CQs.

use super::Device;
use crate::function::Function;
use crate::ledger::Kind;
use crate::notify::{CQE_SIZE, Cq};
use crate::rdma::{Adapter, gid_type, ip_address, mac_address};
use crate::settings::{CQ_IDS, ERROR_CQES, Settings};
use crate::wire::requests::*;
use crate::wire::{Outcome, Refusal, Reply, require, violation};
use manasim::{FieldKind, Id};
use std::collections::HashMap;
use std::hash::Hash;

const WANTS_ERROR_CQES: u64 = 1 << 1;
const ADD: u32 = 1;
const REMOVE: u32 = 2;

/// Several ports may have the same address, so each is counted.
fn configure<A: Eq + Hash>(addresses: &mut HashMap<A, u64>, operation: u32, address: A) -> Outcome {
    match (operation, addresses.get_mut(&address)) {
        (ADD, _) => *addresses.entry(address).or_default() += 1,
        (REMOVE, Some(1)) => drop(addresses.remove(&address)),
        (REMOVE, Some(users)) => *users -= 1,
        (REMOVE, None) => return violation!("the address was never added"),
        _ => return violation!("there is no operation {operation}"),
    }
    Ok(Reply::default())
}

impl Function {
    pub(super) fn get_adapter_cap(&mut self, _: Device, _: Empty) -> Outcome {
        let (settings, most) = (&self.core.settings, Settings::default());
        let queue_ids = 4 * (most.max_qp + most.max_wq + 4);
        self.rnic.features = settings.features;
        let limits = Reply::default().limits(&[
            ("max_sq_id", queue_ids),
            ("max_rq_id", queue_ids),
            ("max_cq_id", CQ_IDS.into()),
            ("max_qp", settings.max_qp),
            ("max_cq", settings.max_cq),
            ("max_mr", settings.max_mr),
            ("max_pd", settings.max_pd),
            ("max_inbound_reads", settings.max_inbound_reads),
            ("max_outbound_reads", settings.max_outbound_reads),
            ("max_mw", settings.max_mw),
            ("max_srq", 0),
            ("max_requester_sq_bytes", settings.max_sq_bytes),
            ("max_responder_sq_bytes", settings.max_sq_bytes),
            ("max_requester_rq_bytes", settings.max_rq_bytes),
            ("max_responder_rq_bytes", settings.max_rq_bytes),
            ("max_send_sge", settings.max_send_sge),
            ("max_recv_sge", settings.max_recv_sge),
            ("max_inline_data", settings.max_inline_data),
        ]);
        Ok(limits.value("features", settings.features))
    }

    pub(super) fn create_adapter(&mut self, device: Device, request: CreateAdapter) -> Outcome {
        let CreateAdapter {
            eq_id, features, ..
        } = request;
        let eq = self.eq(device, eq_id)?;
        let offered = match self.rnic.features & ERROR_CQES {
            0 => 0,
            _ => WANTS_ERROR_CQES,
        };
        require!(
            features & !offered == 0,
            "features {features:#x} were not offered"
        );
        let vacant = self
            .rnic
            .adapter
            .is_none_or(|old| self.ledger.is_stranded(old.handle));
        require!(vacant, "there is an adapter already");
        let handle = self.ledger.add(Kind::Adapter, 0, &[eq], 0);
        self.rnic.replace_adapter(Some(Adapter {
            handle,
            fatal_eq: eq_id,
            error_cqes: features != 0,
        }));
        self.core.counters = Default::default();
        Ok(Reply::default().handle("adapter", handle))
    }

    pub(super) fn destroy_adapter(&mut self, _: Device, request: OnAdapter) -> Outcome {
        self.ledger.remove(Kind::Adapter, request.adapter)?;
        if self
            .rnic
            .adapter
            .is_some_and(|adapter| adapter.handle == request.adapter)
        {
            self.rnic.replace_adapter(None);
        }
        Ok(Reply::default())
    }

    /// The adapter in use. One that the device refused to destroy can only be emptied.
    pub(super) fn adapter(&self, handle: u64) -> Outcome<Adapter> {
        self.ledger.id(Kind::Adapter, handle)?;
        let current = self.rnic.adapter.filter(|adapter| adapter.handle == handle);
        current.ok_or(Refusal::Declined)
    }

    pub(super) fn config_ip_addr(&mut self, _: Device, request: ConfigureIp) -> Outcome {
        self.adapter(request.adapter)?;
        let (ip, kind) = (ip_address(request.ip), request.gid_type);
        require!(
            kind == u32::from(gid_type(ip)),
            "{ip} is not of type {kind}"
        );
        configure(&mut self.rnic.gids, request.operation, ip)
    }

    pub(super) fn config_mac_addr(&mut self, _: Device, request: ConfigureMac) -> Outcome {
        self.adapter(request.adapter)?;
        configure(
            &mut self.rnic.macs,
            request.operation,
            mac_address(request.mac),
        )
    }

    pub(super) fn query_vf_counters(&mut self, _: Device, request: OnAdapter) -> Outcome {
        self.adapter(request.adapter)?;
        Ok(Reply::default().array("counters", FieldKind::Value, &self.core.counters.0))
    }

    /// All of them count congestion, of which the model has none.
    pub(super) fn query_device_counters(&mut self, _: Device, request: OnAdapter) -> Outcome {
        self.adapter(request.adapter).map(|_| Reply::default())
    }

    pub(super) fn create_cq(&mut self, device: Device, request: CreateCq) -> Outcome {
        let CreateCq {
            adapter,
            region,
            eq_id,
            doorbell,
        } = request;
        self.adapter(adapter)?;
        let parents = [
            adapter,
            self.eq(device, eq_id)?,
            self.doorbell_page(device, doorbell)?,
        ];
        let length = self.ring_length(region)?;
        Refusal::unless(length % CQE_SIZE == 0)?;
        Refusal::unless(length / CQE_SIZE <= self.core.settings.max_cq_entries)?;
        self.ledger.admit(Kind::Cq, self.core.settings.max_cq)?;

        let id = self.objects.cq_ids.take();
        let mut cq = Cq::new(self.take_region(region), Some(eq_id), doorbell);
        cq.is_roce = true;
        self.core.cqs.insert(id, cq);
        self.rnic.cqs.insert(id);
        Ok(Reply::default()
            .handle("cq", self.ledger.add(Kind::Cq, id, &parents, length))
            .handle("cq_id", self.faults.forged(Id::Cq).unwrap_or(id)))
    }

    pub(super) fn destroy_cq(&mut self, _: Device, request: DestroyCq) -> Outcome {
        self.ledger.id(Kind::Adapter, request.adapter)?;
        let id = self.ledger.remove(Kind::Cq, request.cq)?;
        self.core.cqs.remove(&id);
        self.rnic.cqs.remove(&id);
        self.objects.cq_ids.give_back(id);
        Ok(Reply::default())
    }
}
