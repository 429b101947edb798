// SPDX-License-Identifier: GPL-2.0

//! Commands that make, modify and destroy RC, UC and UD QPs.

use super::Device;
use crate::function::Function;
use crate::ledger::Kind;
use crate::memory::PAGE_SIZE;
use crate::rdma::{Extended, GSI_QPN, Qp, State, Transport};
use crate::ring::{BASIC_UNIT, WorkQueue};
use crate::settings::{EXTENDED_WQES, MSN_IN_WQE, POWER_OF_TWO_SQ, REGISTER_AS_OOB};
use crate::wire::requests::*;
use crate::wire::{Outcome, Refusal, Reply, require};
use manasim::{FieldKind, Id, Side};

const NO_MEMORY_QUEUE: u64 = 1 << 1;
const FIXED_SIZE_WQES: u64 = 1 << 3;
const WITH_MSN: u64 = 1 << 4;
const GSI: u32 = 1;
const UD: u32 = 4;
const ROLLBACK_BLOCK: u64 = 16;

/// What one of a QP's queues is for.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Send,
    ReadResponses,
    MemoryOperations,
    Reads,
    Receive,
}

/// A QP as asked for, of any transport.
struct Plan<'a> {
    transport: Transport,
    gsi: bool,
    parents: QpParents,
    shape: QpShape,
    /// In the order of the request and of the reply.
    roles: &'a [Role],
    /// 0 for a memory queue that is left out.
    regions: &'a [u64],
    extended: Option<Extended>,
}

impl Function {
    pub(super) fn create_rc_qp(&mut self, _: Device, request: CreateRcQp) -> Outcome {
        use Role::*;
        let CreateRcQp { flags, regions, .. } = request;
        let extended = match flags {
            NO_MEMORY_QUEUE => {
                require!(
                    regions[2] == 0,
                    "a region for the memory queue that is left out"
                );
                require!(
                    request.send_slot_units == 0,
                    "a slot size without fixed-size WQEs"
                );
                None
            }
            _ => Some(self.check_extended(&request)?),
        };
        self.create_qp(Plan {
            transport: Transport::Rc,
            gsi: false,
            parents: request.parents,
            shape: request.shape,
            roles: &[Send, ReadResponses, MemoryOperations, Reads, Receive],
            regions: &regions,
            extended,
        })
    }

    /// Checks the flags, slot size and ring sizes of a kernel RC QP.
    fn check_extended(&self, request: &CreateRcQp) -> Outcome<Extended> {
        let offered = |feature| self.rnic.features & feature != 0;
        let flags = FIXED_SIZE_WQES | if offered(MSN_IN_WQE) { WITH_MSN } else { 0 };
        require!(request.flags == flags, "flags {:#x}", request.flags);
        require!(
            offered(EXTENDED_WQES) && offered(POWER_OF_TWO_SQ),
            "features 9 and 14 were not offered"
        );

        let QpShape {
            max_send_wr,
            max_recv_wr,
            max_send_sge,
            max_recv_sge,
            ..
        } = request.shape;
        let [sends, receives, send_sges, receive_sges] =
            [max_send_wr, max_recv_wr, max_send_sge, max_recv_sge].map(u64::from);
        let slot = u32::from(request.send_slot_units) * BASIC_UNIT;
        let expected = (40 + 16 * send_sges).next_power_of_two();
        require!(
            expected == u64::from(slot) && slot <= 512,
            "slots of {slot} bytes for {send_sges} SGEs"
        );
        let receive_entry = |sges: u64| (16 + 16 * sges).next_multiple_of(BASIC_UNIT.into());
        let needs = [
            sends * expected,
            0,
            sends * 64,
            sends * receive_entry(send_sges.min(self.core.settings.max_recv_sge)),
            receives.saturating_mul(receive_entry(receive_sges)),
        ];
        for (index, (region, need)) in request.regions.into_iter().zip(needs).enumerate() {
            let length = self.ring_length(region)?;
            let fits = length.is_power_of_two() && length >= need.max(PAGE_SIZE);
            require!(fits, "queue {index} has {length} bytes, and needs {need}");
        }
        Ok(Extended::new(slot, offered(REGISTER_AS_OOB)))
    }

    pub(super) fn create_uc_qp(&mut self, _: Device, request: CreateUcQp) -> Outcome {
        self.ring_length(request.regions[2])?;
        self.create_qp(Plan {
            transport: Transport::Uc,
            gsi: false,
            parents: request.parents,
            shape: request.shape,
            roles: &[Role::Send, Role::Receive, Role::MemoryOperations],
            regions: &request.regions,
            extended: None,
        })
    }

    pub(super) fn create_ud_qp(&mut self, _: Device, request: CreateUdQp) -> Outcome {
        require!(
            matches!(request.qp_type, GSI | UD),
            "QP type {}",
            request.qp_type
        );
        let gsi = request.qp_type == GSI;
        Refusal::unless(!gsi || !self.rnic.qps.contains_key(&GSI_QPN))?;
        self.create_qp(Plan {
            transport: Transport::Ud,
            gsi,
            parents: request.parents,
            shape: request.shape,
            roles: &[Role::Send, Role::Receive],
            regions: &request.regions,
            extended: None,
        })
    }

    /// Checks a plan's regions, and returns how many bytes they have.
    fn check_rings(&self, plan: &Plan) -> Outcome<u64> {
        let mut bytes = 0;
        for (index, (&role, &region)) in plan.roles.iter().zip(plan.regions).enumerate() {
            if (role, region) == (Role::MemoryOperations, 0) {
                continue;
            }
            require!(
                !plan.regions[..index].contains(&region),
                "one region is named twice"
            );
            let length = self.ring_length(region)?;
            let ring = 1 << length.ilog2();
            let trailers: &[u64] = match (role, plan.transport) {
                (Role::Send, Transport::Rc) if plan.extended.is_none() => &[ROLLBACK_BLOCK],
                (Role::Send, Transport::Uc) => &[0, ROLLBACK_BLOCK],
                _ => &[0],
            };
            let most = match role {
                Role::Reads | Role::Receive => self.core.settings.max_rq_bytes,
                _ => self.core.settings.max_sq_bytes,
            };
            Refusal::unless(
                (PAGE_SIZE..=most).contains(&ring) && trailers.contains(&(length - ring)),
            )?;
            bytes += length;
        }
        Ok(bytes)
    }

    fn create_qp(&mut self, plan: Plan) -> Outcome {
        let QpParents {
            adapter,
            pd,
            send_cq,
            recv_cq,
        } = plan.parents;
        let QpShape {
            doorbell,
            max_send_sge,
            max_recv_sge,
            ..
        } = plan.shape;
        let parents = [
            adapter,
            pd,
            send_cq,
            recv_cq,
            self.doorbell_page(Device::Rdma, doorbell)?,
        ];
        let adapter = self.adapter(adapter)?;
        let pd = self.ledger.id(Kind::Pd, pd)?;
        let send_cq = self.ledger.id(Kind::Cq, send_cq)?;
        let receive_cq = self.ledger.id(Kind::Cq, recv_cq)?;
        require!(
            self.core.settings.max_send_sge >= max_send_sge.into(),
            "{max_send_sge} send SGEs"
        );
        require!(
            self.core.settings.max_recv_sge >= max_recv_sge.into(),
            "{max_recv_sge} receive SGEs"
        );
        let bytes = self.check_rings(&plan)?;
        self.ledger.admit(Kind::Qp, self.core.settings.max_qp)?;

        let send_id = self.take_roce_id(Side::Send, doorbell);
        let qpn = match plan.gsi {
            true => GSI_QPN,
            false => self.take_roce_id(Side::Receive, doorbell),
        };
        let id_of = |role| match role {
            Role::Send => send_id,
            Role::ReadResponses => send_id | 1,
            Role::MemoryOperations => send_id | 2,
            Role::Reads => qpn | 1,
            Role::Receive => qpn,
        };
        let mut queue = |role| {
            let region = plan.regions[plan.roles.iter().position(|&r| r == role)?];
            (region != 0).then(|| WorkQueue::new(id_of(role), self.take_region(region)))
        };
        // Only the device would use it, and the model needs no ring to answer a read.
        queue(Role::ReadResponses);
        let qp = Qp {
            transport: plan.transport,
            adapter,
            pd,
            doorbell,
            send_cq,
            receive_cq,
            sends: queue(Role::Send).expect("every QP has one"),
            receives: queue(Role::Receive).expect("every QP has one"),
            reads: queue(Role::Reads),
            memory_operations: queue(Role::MemoryOperations),
            extended: plan.extended,
            state: State::Reset,
            attributes: Default::default(),
            progress: Default::default(),
        };
        self.rnic.insert(qp);

        let forged = self.faults.forged(Id::Queue);
        let ids: Vec<u32> = plan
            .roles
            .iter()
            .map(|&role| forged.unwrap_or(id_of(role)))
            .collect();
        Ok(Reply::default()
            .handle("qp", self.ledger.add(Kind::Qp, qpn, &parents, bytes))
            .array("queue_ids", FieldKind::Handle, &ids))
    }

    pub(super) fn destroy_rnic_qp(&mut self, _: Device, request: DestroyQp) -> Outcome {
        self.destroy_qp(request, &[Transport::Rc, Transport::Uc])
    }

    pub(super) fn destroy_ud_qp(&mut self, _: Device, request: DestroyQp) -> Outcome {
        self.destroy_qp(request, &[Transport::Ud])
    }

    fn destroy_qp(&mut self, request: DestroyQp, transports: &[Transport]) -> Outcome {
        self.ledger.id(Kind::Adapter, request.adapter)?;
        let transport = self.rnic.qps[&self.ledger.id(Kind::Qp, request.qp)?].transport;
        require!(transports.contains(&transport), "the QP is {transport:?}");
        let qpn = self.ledger.remove(Kind::Qp, request.qp)?;
        let qp = self.rnic.remove(qpn);
        self.objects.queue_ids.give_back(Side::Send, qp.sends.id);
        if qpn != GSI_QPN {
            self.objects.queue_ids.give_back(Side::Receive, qpn);
        }
        Ok(Reply::default())
    }

    pub(super) fn set_qp_state(&mut self, _: Device, request: SetQpState) -> Outcome {
        self.ledger.id(Kind::Adapter, request.adapter)?;
        let qpn = self.ledger.id(Kind::Qp, request.qp)?;
        let qp = self.rnic.qps.get_mut(&qpn).expect("in the ledger");
        qp.modify(&mut self.core, &request, &self.ethernet.ports)?;
        Ok(Reply::default())
    }
}
