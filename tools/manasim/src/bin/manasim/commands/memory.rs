// SPDX-License-Identifier: GPL-2.0

//! Commands about memory: DMA regions, PDs, MRs, windows and device memory.

use super::Device;
use crate::function::Function;
use crate::keys::{ALL_RIGHTS, LOCAL_READ, Mapping, Mr};
use crate::ledger::{Kind, Pool};
use crate::memory::{PAGE_SIZE, Region};
use crate::settings::EXTENDED_WQES;
use crate::wire::requests::*;
use crate::wire::{Outcome, Refusal, Reply, require, violation};
use std::sync::{Arc, Mutex};

const MORE_ENTRIES: u32 = 0x105;
const ALLOW_PHYSICAL: u32 = 1 << 0;
const ALLOW_FAST: u32 = 1 << 1;
const SHORT_ID: u32 = 1 << 2;
/// Only a PD that asks for it gets an id of 16 bits.
pub const FIRST_LONG_PD: u32 = 1 << 16;
const MOST_FAST_PAGES: u32 = 504;

pub struct Pd {
    pub handle: u64,
    flags: u32,
}

impl Function {
    pub(super) fn create_dma_region(&mut self, _: Device, request: CreateRegion) -> Outcome {
        let CreateRegion {
            length,
            page_type,
            page_count,
            ..
        } = request;
        let huge = self.core.settings.huge_pages && matches!(page_type, 10 | 18 | 19);
        require!(page_type <= 9 || huge, "there is no page type {page_type}");
        let mut region = Region {
            pages: Vec::new(),
            page_size: PAGE_SIZE << page_type,
            offset: request.offset_in_page.into(),
            length,
        };
        require!(length > 0, "the region is empty");
        require!(
            region.offset < region.page_size,
            "the offset is past the first page"
        );
        let needed = region.pages_needed();
        require!(
            needed == u64::from(page_count),
            "{page_count} pages where {needed} are needed"
        );
        let status = self.extend(&mut region, request.list_length, request.pages)?;
        let handle = self.ledger.add(Kind::Region, 0, &[], length);
        self.objects.regions.insert(handle, region);
        Ok(Reply::with_status(status).handle("region", handle))
    }

    pub(super) fn dma_region_add_pages(&mut self, _: Device, request: AddPages) -> Outcome {
        self.ledger.id(Kind::Region, request.region)?;
        let mut region = self
            .objects
            .regions
            .remove(&request.region)
            .expect("in the ledger");
        let status = self.extend(&mut region, request.list_length, request.pages);
        self.objects.regions.insert(request.region, region);
        status.map(Reply::with_status)
    }

    /// Adds pages, and returns the status that says whether more are to come.
    fn extend(&self, region: &mut Region, claimed: u32, pages: Vec<u64>) -> Outcome<u32> {
        let (had, given) = (region.pages.len(), pages.len());
        let missing = region.pages_needed() as usize - had;
        require!(
            given == claimed as usize,
            "a list of {given} pages claims {claimed}"
        );
        require!(
            (1..=missing).contains(&given),
            "{given} pages where {missing} are missing"
        );
        region.pages.extend(pages);
        if given < missing {
            return Ok(MORE_ENTRIES);
        }
        if !region.is_sound(&self.core.memory) {
            region.pages.truncate(had);
            return violation!("a page is misaligned, or outside memory");
        }
        Ok(0)
    }

    pub(super) fn destroy_dma_region(&mut self, _: Device, request: DestroyRegion) -> Outcome {
        if !self.objects.forgiven_regions.remove(&request.region) {
            self.ledger.id(Kind::Region, request.region)?;
            self.take_region(request.region);
        }
        Ok(Reply::default())
    }

    /// A region that has all its pages.
    fn region(&self, handle: u64) -> Outcome<&Region> {
        self.ledger.id(Kind::Region, handle)?;
        let region = &self.objects.regions[&handle];
        let complete = region.pages.len() as u64 == region.pages_needed();
        require!(complete, "region {handle:#x} lacks pages");
        Ok(region)
    }

    /// The length of a region that is fit to hold a ring.
    pub(super) fn ring_length(&self, handle: u64) -> Outcome<u64> {
        let region = self.region(handle)?;
        require!(
            region.offset == 0,
            "region {handle:#x} starts inside a page"
        );
        Ok(region.length)
    }

    /// Spends the handle of a region that has been checked.
    pub(super) fn take_region(&mut self, handle: u64) -> Region {
        self.ledger.remove(Kind::Region, handle).expect("checked");
        self.objects.regions.remove(&handle).expect("in the ledger")
    }

    /// Drops a region of mana.ko's, which may or may not go on to destroy it.
    pub(super) fn forgive(&mut self, handle: u64) {
        if self.objects.regions.contains_key(&handle) {
            self.take_region(handle);
        }
        self.objects.forgiven_regions.insert(handle);
        // That destroy must not hit another region.
        self.ledger.withhold(Kind::Region, handle);
    }

    pub(super) fn create_pd(&mut self, _: Device, CreatePd { flags, .. }: CreatePd) -> Outcome {
        require!(
            flags & !(ALLOW_PHYSICAL | ALLOW_FAST | SHORT_ID) == 0,
            "flags {flags:#x}"
        );
        self.ledger.admit(Kind::Pd, self.core.settings.max_pd)?;
        let id = self.pd_ids(flags).take();
        let handle = self.ledger.add(Kind::Pd, id, &[], 0);
        self.objects.pds.insert(id, Pd { handle, flags });
        Ok(Reply::default().handle("pd", handle).handle("pd_id", id))
    }

    pub(super) fn destroy_pd(&mut self, _: Device, request: DestroyPd) -> Outcome {
        let id = self.ledger.remove(Kind::Pd, request.pd)?;
        self.ethernet.disown(request.pd);
        let pd = self.objects.pds.remove(&id).expect("in the ledger");
        self.pd_ids(pd.flags).give_back(id);
        Ok(Reply::default())
    }

    fn pd_ids(&mut self, flags: u32) -> &mut Pool {
        match flags & SHORT_ID {
            0 => &mut self.objects.long_pd_ids,
            _ => &mut self.objects.short_pd_ids,
        }
    }

    pub(super) fn create_mr(&mut self, _: Device, request: CreateMr) -> Outcome {
        let pd = self.ledger.id(Kind::Pd, request.pd)?;
        let mut parents = vec![request.pd];
        let (kind, limit) = match request.source {
            MrSource::Window => (Kind::Mw, self.core.settings.max_mw),
            _ => (Kind::Mr, self.core.settings.max_mr),
        };
        self.ledger.admit(kind, limit)?;
        if let MrSource::Device(source) = &request.source {
            parents.push(source.dm);
        }
        let mut mr = self.build_mr(pd, request.source)?;

        // A new tag keeps the key of the index's last owner from working.
        self.objects.last_key_tag = self.objects.last_key_tag.wrapping_add(1);
        let key = (self.objects.key_indices.take() << 8) | u32::from(self.objects.last_key_tag);
        mr.key = key;
        let bytes = match &mr.mapping {
            Mapping::Virtual { region, .. } => region.length,
            _ => 0,
        };
        self.core.keys.insert(mr);
        Ok(Reply::default()
            .handle("mr", self.ledger.add(kind, key, &parents, bytes))
            .handle("lkey", key)
            .handle("rkey", key))
    }

    fn build_mr(&mut self, pd: u32, source: MrSource) -> Outcome<Mr> {
        let allowed = self.objects.pds[&pd].flags;
        let mut mr = Mr::physical(0, pd);
        match source {
            MrSource::Physical => {
                require!(
                    allowed & ALLOW_PHYSICAL != 0,
                    "the PD allows no physical addresses"
                )
            }
            MrSource::Window => mr.mapping = Mapping::Free,
            MrSource::Fast(FastMr { page_entries, .. }) => {
                require!(
                    allowed & ALLOW_FAST != 0,
                    "the PD allows no fast registration"
                );
                require!(
                    self.rnic.features & EXTENDED_WQES != 0,
                    "feature 9 was not offered"
                );
                require!(page_entries <= MOST_FAST_PAGES, "{page_entries} pages");
                (mr.mapping, mr.fast_pages) = (Mapping::Free, Some(page_entries));
            }
            MrSource::Virtual(VirtualMr {
                region,
                virtual_address: base,
                access,
                ..
            }) => {
                mr.rights = rights(access)?;
                let Region {
                    page_size, offset, ..
                } = self.region(region)?;
                require!(
                    base % page_size == *offset,
                    "{base:#x} is not {offset} into a page"
                );
                let region = self.take_region(region);
                mr.mapping = Mapping::Virtual { region, base };
            }
            MrSource::ZeroBased(ZeroBasedMr { region, access, .. }) => {
                mr.rights = rights(access)?;
                self.region(region)?;
                let region = self.take_region(region);
                mr.mapping = Mapping::Virtual { region, base: 0 };
            }
            MrSource::Device(DeviceMr {
                dm,
                offset,
                access,
                length,
                ..
            }) => {
                mr.rights = rights(access)?;
                let size = self.ledger.id(Kind::Dm, dm)?;
                Refusal::unless(length > 0 && offset.saturating_add(length) <= size.into())?;
                let bytes = self.objects.dms[&dm].clone();
                mr.mapping = Mapping::Device {
                    bytes,
                    offset,
                    length,
                };
            }
            MrSource::Unknown(kind) => return violation!("there is no MR type {kind}"),
        }
        Ok(mr)
    }

    pub(super) fn destroy_mr(&mut self, _: Device, request: DestroyMr) -> Outcome {
        let kind = self
            .ledger
            .kind(request.mr)
            .filter(|&kind| kind == Kind::Mw);
        let key = self.ledger.remove(kind.unwrap_or(Kind::Mr), request.mr)?;
        self.core.keys.remove(key);
        self.objects.key_indices.give_back(key >> 8);
        Ok(Reply::default())
    }

    /// Device memory has no id, so the ledger keeps its size there.
    pub(super) fn alloc_dm(&mut self, _: Device, AllocDm { length, .. }: AllocDm) -> Outcome {
        let free = self
            .core
            .settings
            .max_dm_bytes
            .saturating_sub(self.objects.dm_bytes);
        Refusal::unless((1..=free).contains(&length))?;
        self.objects.dm_bytes += length;
        let handle = self.ledger.add(Kind::Dm, length as u32, &[], 0);
        let bytes = Arc::new(Mutex::new(vec![0; length as usize]));
        self.objects.dms.insert(handle, bytes);
        Ok(Reply::default().handle("dm", handle))
    }

    pub(super) fn destroy_dm(&mut self, _: Device, request: DestroyDm) -> Outcome {
        self.objects.dm_bytes -= u64::from(self.ledger.remove(Kind::Dm, request.dm)?);
        self.objects.dms.remove(&request.dm);
        Ok(Reply::default())
    }
}

fn rights(access: u32) -> Outcome<u32> {
    require!(
        access & !ALL_RIGHTS == 0 && access & LOCAL_READ != 0,
        "access {access:#x}"
    );
    Ok(access)
}
