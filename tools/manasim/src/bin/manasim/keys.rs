// SPDX-License-Identifier: GPL-2.0

//! Memory keys: what each one maps, for whom, and with which rights.

use crate::function::Core;
use crate::memory::{Memory, Region};
use crate::ring::Sge;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};

pub const LOCAL_READ: u32 = 1 << 0;
pub const LOCAL_WRITE: u32 = 1 << 1;
pub const REMOTE_READ: u32 = 1 << 2;
pub const REMOTE_WRITE: u32 = 1 << 3;
/// Those above, remote atomics and window binding.
pub const ALL_RIGHTS: u32 = 0x3f;

pub type DeviceMemory = Arc<Mutex<Vec<u8>>>;

/// Why a key gives no access.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Denied {
    Key,
    Rights,
    Range,
}

/// What a key maps.
pub enum Mapping {
    /// Nothing: a window, or a fast-registration MR in the free state.
    Free,
    Physical,
    Virtual {
        region: Region,
        base: u64,
    },
    Device {
        bytes: DeviceMemory,
        offset: u64,
        length: u64,
    },
}

pub struct Mr {
    /// An index in bits 8 to 31, and a tag below.
    pub key: u32,
    pub pd: u32,
    pub rights: u32,
    pub mapping: Mapping,
    /// For fast registration: how many pages it may map.
    pub fast_pages: Option<u32>,
}

impl Mr {
    pub fn physical(key: u32, pd: u32) -> Self {
        Self {
            key,
            pd,
            rights: LOCAL_READ | LOCAL_WRITE,
            mapping: Mapping::Physical,
            fast_pages: None,
        }
    }

    /// Where `sge` starts in what the key maps.
    fn locate(&self, memory: &Memory, sge: Sge) -> Option<u64> {
        let within =
            |start: u64, size| (start.checked_add(sge.length.into())? <= size).then_some(start);
        match &self.mapping {
            Mapping::Free => None,
            Mapping::Physical => memory
                .contains(sge.address, sge.length as usize)
                .then_some(sge.address),
            Mapping::Virtual { region, base } => {
                within(sge.address.checked_sub(*base)?, region.length)
            }
            Mapping::Device { offset, length, .. } => Some(offset + within(sge.address, *length)?),
        }
    }
}

#[derive(Default)]
pub struct Keys(HashMap<u32, Mr>);

impl Keys {
    pub fn insert(&mut self, mr: Mr) {
        self.0.insert(mr.key >> 8, mr);
    }

    pub fn remove(&mut self, key: u32) {
        self.0.remove(&(key >> 8));
    }

    /// The MR that has this key's index, whatever its tag.
    pub fn by_index(&mut self, key: u32) -> Option<&mut Mr> {
        self.0.get_mut(&(key >> 8))
    }
}

impl Core {
    /// Reads the bytes that a list names. The caller bounds their number.
    pub fn gather(&self, pd: u32, sges: &[Sge], right: u32) -> Result<Vec<u8>, Denied> {
        let mut data = Vec::new();
        for &sge in sges.iter().filter(|sge| sge.length > 0) {
            let (mapping, start) = self.open(pd, sge, right)?;
            let filled = data.len();
            data.resize(filled + sge.length as usize, 0);
            let part = &mut data[filled..];
            match mapping {
                Mapping::Virtual { region, .. } => region.read(&self.memory, start, part),
                Mapping::Device { bytes, .. } => {
                    part.copy_from_slice(&bytes.lock().unwrap()[start as usize..][..part.len()])
                }
                _ => self.memory.read(start, part),
            }
        }
        Ok(data)
    }

    /// Writes as much of `data` as the list has room for.
    pub fn scatter(
        &self,
        pd: u32,
        sges: &[Sge],
        right: u32,
        mut data: &[u8],
    ) -> Result<(), Denied> {
        for sge in sges {
            let part;
            (part, data) = data.split_at(data.len().min(sge.length as usize));
            if part.is_empty() {
                continue;
            }
            let length = part.len() as u32;
            match self.open(pd, Sge { length, ..*sge }, right)? {
                (Mapping::Virtual { region, .. }, start) => region.write(&self.memory, start, part),
                (Mapping::Device { bytes, .. }, start) => {
                    bytes.lock().unwrap()[start as usize..][..part.len()].copy_from_slice(part)
                }
                (_, start) => self.memory.write(start, part),
            }
        }
        Ok(())
    }

    fn open(&self, pd: u32, sge: Sge, right: u32) -> Result<(&Mapping, u64), Denied> {
        let mr = self.keys.0.get(&(sge.key >> 8)).ok_or(Denied::Key)?;
        if mr.key != sge.key || mr.pd != pd || matches!(mr.mapping, Mapping::Free) {
            return Err(Denied::Key);
        }
        if mr.rights & right == 0 {
            return Err(Denied::Rights);
        }
        let start = mr.locate(&self.memory, sge).ok_or(Denied::Range)?;
        Ok((&mr.mapping, start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn key_pd_rights_and_range_are_checked() {
        let mut core = Core {
            memory: Memory::anonymous(),
            ..Core::default()
        };
        let (region, base) = (Region::page(0x3000), 0x7000_0000);
        core.keys.insert(Mr {
            mapping: Mapping::Virtual { region, base },
            ..Mr::physical(0x501, 9)
        });
        core.memory.write(0x3ffe, b"ok");
        let read = |key, pd, address, right| {
            let sge = Sge {
                address,
                key,
                length: 2,
            };
            core.gather(pd, &[sge], right)
        };
        assert_eq!(read(0x501, 9, base + 0xffe, LOCAL_READ).unwrap(), b"ok");
        assert_eq!(read(0x502, 9, base, LOCAL_READ), Err(Denied::Key));
        assert_eq!(read(0x601, 9, base, LOCAL_READ), Err(Denied::Key));
        assert_eq!(read(0x501, 8, base, LOCAL_READ), Err(Denied::Key));
        assert_eq!(read(0x501, 9, base, REMOTE_READ), Err(Denied::Rights));
        for address in [base - 1, base + 0xfff, u64::MAX] {
            assert_eq!(read(0x501, 9, address, LOCAL_READ), Err(Denied::Range));
        }
    }
}
