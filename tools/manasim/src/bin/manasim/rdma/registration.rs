// SPDX-License-Identifier: GPL-2.0

//! The memory-management queue: fast registration and local invalidation.

use super::codes::{self, cqe, opcode};
use super::qp::Culprit;
use super::{Extended, Qp, State};
use crate::fields::{bits, quad, word};
use crate::function::Core;
use crate::keys::{ALL_RIGHTS, Keys, Mapping, Mr};
use crate::memory::{PAGE_SIZE, Region};
use crate::notify::Origin;
use crate::ring::Wqe;

const DESCRIPTOR_SIZE: usize = 64;
const VALID_PAGE: u64 = 1;
/// In the descriptor's word at 4: local read, can be invalidated, fast-registered, virtual address.
const ALWAYS_SET: u32 = (1 << 16) | (1 << 22) | (1 << 23) | (2 << 24);
/// In the same word: the page size, and the rights.
const CHOICES: u32 = (0x1f << 8) | (ALL_RIGHTS << 16);

/// The fast-registration MR that has this key's index.
fn fast_mr(keys: &mut Keys, pd: u32, key: u32) -> Result<&mut Mr, u32> {
    match keys.by_index(key) {
        None => Err(codes::KEY_INDEX),
        Some(mr) if mr.pd != pd => Err(codes::KEY_PD),
        Some(mr) if mr.fast_pages.is_none() => Err(codes::ILLEGAL_KEY_OPERATION),
        Some(mr) => Ok(mr),
    }
}

/// As the verbs specification says, an MR that is free already may be invalidated.
pub fn invalidate(keys: &mut Keys, pd: u32, key: u32) -> Result<(), u32> {
    let mr = fast_mr(keys, pd, key)?;
    if mr.key != key && !matches!(mr.mapping, Mapping::Free) {
        return Err(codes::KEY_TAG);
    }
    mr.mapping = Mapping::Free;
    Ok(())
}

impl Qp {
    /// Runs as far ahead of the sends as the fences allow, which is the hardest case for a driver.
    pub(super) fn run_memory_operations(&mut self, core: &mut Core) {
        while let (State::ReadyToSend, Some(extended)) = (self.state, &self.extended) {
            let fsn = extended.fsn;
            match self.run_memory_operation(core) {
                Ok(true) => {}
                Ok(false) => return,
                Err(code) => self.fail(core, Culprit::MemoryOperation(fsn), code),
            }
        }
    }

    /// Returns whether there was one to run.
    fn run_memory_operation(&mut self, core: &mut Core) -> Result<bool, u32> {
        let (Some(queue), Some(extended)) = (&self.memory_operations, &self.extended) else {
            return Ok(false);
        };
        let (psn, ssn) = (
            self.progress.unacknowledged_psn,
            self.progress.messages_sent.plus(1),
        );
        let wqe = queue.peek(&core.memory).map_err(|_| codes::BAD_WQE_SIZE)?;
        let Some(wqe) = wqe.filter(|wqe| !Extended::is_fenced(wqe, psn)) else {
            return Ok(false);
        };
        extended
            .check_memory_operation(&wqe, ssn)
            .map_err(|why| self.blame(core, why))?;
        match bits(wqe.word(8), 0, 5) {
            opcode::REGISTER => self.register(core, &wqe)?,
            opcode::INVALIDATE => invalidate(&mut core.keys, self.pd, wqe.word(16))?,
            _ => return Err(codes::UNSUPPORTED_WQE),
        }
        if Extended::is_signaled(&wqe) {
            let words = [cqe::MEMORY_OPERATION, wqe.word(36), extended.fsn.0];
            core.complete(self.send_cq, Origin::Send(queue.id), &words);
        }
        if let (Some(queue), Some(extended)) = (&mut self.memory_operations, &mut self.extended) {
            queue.consume(&wqe);
            extended.memory_operation_done(&wqe);
        }
        Ok(true)
    }

    fn register(&self, core: &mut Core, wqe: &Wqe) -> Result<(), u32> {
        let size = wqe.length() as usize;
        if !(DESCRIPTOR_SIZE..=PAGE_SIZE as usize).contains(&size)
            || !size.is_multiple_of(DESCRIPTOR_SIZE)
        {
            return Err(self.blame(core, format!("a page list and descriptor of {size} bytes")));
        }
        let payload = self.fetch(core, &wqe.sges)?;
        let (list, descriptor) = payload.split_at(size - DESCRIPTOR_SIZE);
        let (options, base) = (word(descriptor, 4), quad(descriptor, 16));
        let mut unused = [0..4, 8..16, 32..64]
            .into_iter()
            .flat_map(|part| &descriptor[part]);
        if options & !(CHOICES & !ALWAYS_SET) != ALWAYS_SET || unused.any(|&byte| byte != 0) {
            return Err(self.blame(core, format!("the descriptor is {descriptor:02x?}")));
        }

        let page_size = PAGE_SIZE << bits(options, 8, 5);
        let mut region = Region {
            pages: Vec::new(),
            page_size,
            offset: base % page_size,
            length: quad(descriptor, 24),
        };
        let count = region.pages_needed();
        if count.div_ceil(8) != (list.len() / DESCRIPTOR_SIZE) as u64 {
            return Err(codes::PAGES_DISAGREE);
        }
        // An entry without its valid bit comes out misaligned.
        region.pages = (0..count as usize)
            .map(|n| quad(list, 8 * n) ^ VALID_PAGE)
            .collect();
        if !region.is_sound(&core.memory) {
            return Err(codes::PAGES_DISAGREE);
        }

        let key = wqe.word(16);
        let mr = fast_mr(&mut core.keys, self.pd, key)?;
        if !matches!(mr.mapping, Mapping::Free) {
            return Err(codes::ILLEGAL_KEY_OPERATION);
        }
        if mr.fast_pages.is_some_and(|most| count > most.into()) {
            return Err(codes::TOO_MANY_PAGES);
        }
        (mr.key, mr.rights) = (key, bits(options, 16, 8) & ALL_RIGHTS);
        mr.mapping = Mapping::Virtual { region, base };
        Ok(())
    }
}
