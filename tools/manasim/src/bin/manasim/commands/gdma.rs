// SPDX-License-Identifier: GPL-2.0

//! Commands about the function itself: its devices, EQs and doorbell pages.

use super::{Device, FIRST_USER_DOORBELL};
use crate::channel::CHANNEL;
use crate::function::{DOORBELL_PAGES, Function};
use crate::keys::Mr;
use crate::ledger::Kind;
use crate::memory::PAGE_SIZE;
use crate::notify::{Eq, VECTORS};
use crate::wire::requests::*;
use crate::wire::{Outcome, Reply, require, violation};
use manasim::{Event, FieldKind, Id};

const PROTOCOL: u64 = 1;
/// Ports share EQs, NAPI's budget is respected, and the device sets the command time-out.
const CAPABILITIES: u64 = (1 << 0) | (1 << 2) | (1 << 3);
const HUGE_PAGES_BIT: u32 = 4;
const EQ: u32 = 4;
const DOORBELL_PAGE: u32 = 27;
const TEST_EVENT: Event = Event(64, [0; 3]);

impl Function {
    pub(super) fn verify_vf_driver_version(
        &mut self,
        _: Device,
        request: VerifyVersion,
    ) -> Outcome {
        let versions = request.protocol_min..=request.protocol_max;
        require!(
            versions.contains(&PROTOCOL),
            "the protocols are {versions:?}"
        );
        let capabilities =
            CAPABILITIES | (u64::from(self.core.settings.huge_pages) << HUGE_PAGES_BIT);
        Ok(Reply::default()
            .value("protocol", PROTOCOL)
            .value("capabilities", capabilities))
    }

    pub(super) fn query_hwc_timeout(&mut self, _: Device, _: QueryTimeout) -> Outcome {
        Ok(Reply::default().limits(&[("timeout_ms", self.core.settings.command_timeout_ms)]))
    }

    pub(super) fn query_max_resources(&mut self, _: Device, _: Empty) -> Outcome {
        let settings = &self.core.settings;
        Ok(Reply::default().skip(4).limits(&[
            ("max_sq", settings.max_wq / 2),
            ("max_rq", settings.max_wq / 2),
            ("max_cq", settings.max_wq),
            ("max_eq", settings.max_eq),
            ("max_doorbell", settings.max_doorbell),
            ("max_mr", settings.max_mr),
            ("max_cq_moderation_contexts", 0),
            ("max_moderated_cq", 0),
            ("max_msix", VECTORS.into()),
        ]))
    }

    pub(super) fn list_devices(&mut self, _: Device, _: Empty) -> Outcome {
        let devices = [Device::Channel, Device::Ethernet, Device::Rdma].map(Device::id);
        Ok(Reply::default()
            .value("count", devices.len() as u32)
            .skip(4)
            .array("devices", FieldKind::Value, &devices))
    }

    pub(super) fn register_device(&mut self, device: Device, _: Empty) -> Outcome {
        require!(
            self.registered(device).is_err(),
            "{device:?} is registered already"
        );
        let handle = self.ledger.add(Kind::Device, 0, &[], 0);
        self.objects.devices.insert(device, handle);
        self.core
            .keys
            .insert(Mr::physical(device.key(), device.pd()));
        Ok(Reply::default()
            .handle("pd_id", device.pd())
            .handle("key", device.key())
            .handle("doorbell", device.doorbell()))
    }

    pub(super) fn deregister_device(&mut self, device: Device, _: Empty) -> Outcome {
        let handle = self.registered(device)?;
        self.ledger.remove(Kind::Device, handle)?;
        self.ethernet.disown(handle);
        self.objects.devices.remove(&device);
        self.core.keys.remove(device.key());
        Ok(Reply::default())
    }

    pub(super) fn create_queue(&mut self, device: Device, request: CreateQueue) -> Outcome {
        let CreateQueue {
            queue_type,
            pd_id,
            doorbell,
            queue_size,
            vector,
            ..
        } = request;
        let parent = self.registered(device)?;
        require!(queue_type == EQ, "queue type {queue_type} is not an EQ");
        require!(pd_id == device.pd(), "PD {pd_id} is not the device's");
        require!(
            doorbell == device.doorbell(),
            "doorbell {doorbell} is not the device's"
        );
        require!(vector < VECTORS, "there is no vector {vector}");
        let size = self.ring_length(request.region)?;
        let fits = size == u64::from(queue_size) && size.is_power_of_two() && size >= PAGE_SIZE;
        require!(fits, "an EQ of {queue_size} bytes in a region of {size}");
        let room = self.ledger.admit(Kind::Eq, self.core.settings.max_eq);
        room.inspect_err(|_| self.forgive(request.region))?;

        let id = self.objects.eq_ids.take();
        let eq = Eq::new(self.take_region(request.region), vector, doorbell);
        self.forgive(request.region);
        self.core.eqs.insert(id, eq);
        let handle = self.ledger.add(Kind::Eq, id, &[parent], size);
        self.objects.eqs.insert(id, handle);
        Ok(Reply::default().handle("eq_id", id))
    }

    pub(super) fn disable_queue(&mut self, device: Device, request: DisableQueue) -> Outcome {
        require!(
            request.queue_type == EQ && request.id_from_creation == 1,
            "not about an EQ"
        );
        self.remove_eq(self.eq(device, request.eq_id)?)
    }

    pub(super) fn abandon_eq(&mut self, id: u32) {
        if let Some(&handle) = self.objects.eqs.get(&id)
            && self.remove_eq(handle).is_err()
        {
            self.ledger.strand(handle);
        }
    }

    fn remove_eq(&mut self, handle: u64) -> Outcome {
        let id = self.ledger.remove(Kind::Eq, handle)?;
        self.objects.eqs.remove(&id);
        self.core.eqs.remove(&id);
        self.objects.eq_ids.give_back(id);
        Ok(Reply::default())
    }

    pub(super) fn generate_test_eqe(&mut self, device: Device, request: TestEq) -> Outcome {
        if (device, request.eq_id) != (Device::Channel, CHANNEL) {
            self.eq(device, request.eq_id)?;
        }
        self.core.raise(request.eq_id, [TEST_EVENT]);
        Ok(Reply::default())
    }

    pub(super) fn allocate_resource_range(&mut self, _: Device, request: AllocateRange) -> Outcome {
        let asked = (request.resource_type, request.count, request.alignment);
        // A client aligns to its own pages, of 4, 16 or 64 KiB.
        require!(
            matches!(asked, (DOORBELL_PAGE, 1, 1 | 4 | 16)),
            "type, count and alignment are {asked:?}"
        );
        let room = (DOORBELL_PAGES - FIRST_USER_DOORBELL) / request.alignment;
        let limit = self.core.settings.max_doorbell.min(room.into());
        self.ledger.admit(Kind::Doorbell, limit)?;
        let page = self
            .objects
            .doorbell_ids
            .take_suitable(|page| page % request.alignment == 0);
        let reported = self.faults.forged(Id::Doorbell).unwrap_or(page);
        let handle = self.ledger.add(Kind::Doorbell, page, &[], 0);
        self.objects.doorbells.insert(reported, handle);
        Ok(Reply::default().handle("doorbell", reported))
    }

    pub(super) fn destroy_resource_range(&mut self, _: Device, request: DestroyRange) -> Outcome {
        let asked = (request.resource_type, request.count);
        require!(asked == (DOORBELL_PAGE, 1), "type and count are {asked:?}");
        let handle = self.allocated_page(request.doorbell)?;
        let page = self.ledger.remove(Kind::Doorbell, handle)?;
        self.ethernet.disown(handle);
        self.objects.doorbells.remove(&request.doorbell);
        self.objects.doorbell_ids.give_back(page);
        Ok(Reply::default())
    }

    pub(super) fn registered(&self, device: Device) -> Outcome<u64> {
        match self.objects.devices.get(&device) {
            Some(&handle) => Ok(handle),
            None => violation!("{device:?} is not registered"),
        }
    }

    /// The handle of one of this device's EQs.
    pub(super) fn eq(&self, device: Device, id: u32) -> Outcome<u64> {
        let owner = self.registered(device)?;
        match self.objects.eqs.get(&id) {
            Some(&handle) if self.ledger.depends_on(handle, owner) => Ok(handle),
            _ => violation!("{device:?} has no EQ {id}"),
        }
    }

    /// The handle of an allocated doorbell page, or of the device if the page is its own.
    pub(super) fn doorbell_page(&self, device: Device, page: u32) -> Outcome<u64> {
        match page == device.doorbell() {
            true => self.registered(device),
            false => self.allocated_page(page),
        }
    }

    fn allocated_page(&self, page: u32) -> Outcome<u64> {
        match self.objects.doorbells.get(&page) {
            Some(&handle) => Ok(handle),
            None => violation!("doorbell page {page} is not allocated"),
        }
    }
}
