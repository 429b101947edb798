// SPDX-License-Identifier: GPL-2.0

//! Guest memory, and the page lists through which the device sees it.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::{Arc, atomic::Ordering};
use vm_memory::{
    Bytes, FileOffset, GuestAddress, GuestMemory, GuestMemoryMmap, GuestRegionMmap, Permissions,
};

pub const PAGE_SIZE: u64 = 4096;

/// The guest's RAM. As on a PCI bus, reads from elsewhere give ones and writes go nowhere.
#[derive(Default)]
pub struct Memory(GuestMemoryMmap);

impl Memory {
    pub fn map(&mut self, address: u64, size: u64, file: File, offset: u64) -> io::Result<()> {
        let file = Some(FileOffset::new(file, offset));
        let range = GuestRegionMmap::from_range(GuestAddress(address), size as usize, file);
        let range = Arc::new(range.map_err(io::Error::other)?);
        self.0 = self.0.insert_region(range).map_err(io::Error::other)?;
        Ok(())
    }

    pub fn unmap(&mut self, address: u64, size: u64) {
        if let Ok((rest, _)) = self.0.remove_region(GuestAddress(address), size) {
            self.0 = rest;
        }
    }

    pub fn contains(&self, address: u64, length: usize) -> bool {
        self.0
            .check_range(GuestAddress(address), length, Permissions::ReadWrite)
    }

    pub fn read(&self, address: u64, data: &mut [u8]) {
        if self.0.read_slice(data, GuestAddress(address)).is_err() {
            data.fill(0xff);
        }
    }

    pub fn write(&self, address: u64, data: &[u8]) {
        let _ = self.0.write_slice(data, GuestAddress(address));
    }

    /// Writes a word that the guest sees whole, and only after all earlier writes.
    fn publish(&self, address: u64, word: u32) {
        let _ = self
            .0
            .store(word.to_le(), GuestAddress(address), Ordering::Release);
    }

    #[cfg(test)]
    pub fn anonymous() -> Self {
        Self(GuestMemoryMmap::from_ranges(&[(GuestAddress(0), 1 << 20)]).unwrap())
    }
}

/// `length` bytes that start `offset` bytes into the first of `pages`.
pub struct Region {
    pub pages: Vec<u64>,
    pub page_size: u64,
    pub offset: u64,
    pub length: u64,
}

impl Region {
    /// One page of the smallest size.
    pub fn page(address: u64) -> Self {
        Self {
            pages: vec![address],
            page_size: PAGE_SIZE,
            offset: 0,
            length: PAGE_SIZE,
        }
    }

    pub fn pages_needed(&self) -> u64 {
        let end = self.offset.saturating_add(self.length);
        end.div_ceil(self.page_size)
    }

    /// Whether the list is complete, its pages are aligned, and each of its bytes is in RAM.
    pub fn is_sound(&self, memory: &Memory) -> bool {
        self.pages.len() as u64 == self.pages_needed()
            && self.pages.iter().all(|page| page % self.page_size == 0)
            && self
                .spans(0, self.length as usize)
                .all(|(address, part)| memory.contains(address, part.len()))
    }

    pub fn read(&self, memory: &Memory, start: u64, data: &mut [u8]) {
        for (address, part) in self.spans(start, data.len()) {
            memory.read(address, &mut data[part]);
        }
    }

    pub fn write(&self, memory: &Memory, start: u64, data: &[u8]) {
        for (address, part) in self.spans(start, data.len()) {
            memory.write(address, &data[part]);
        }
    }

    /// Writes a ring entry. Its last word, which hands it to the guest, goes last.
    pub fn write_entry(&self, memory: &Memory, start: u64, body: &[u32], last: u32) {
        let body: Vec<u8> = body.iter().flat_map(|word| word.to_le_bytes()).collect();
        self.write(memory, start, &body);
        memory.publish(self.address(start + body.len() as u64), last);
    }

    fn address(&self, position: u64) -> u64 {
        let position = self.offset + position;
        self.pages[(position / self.page_size) as usize] + position % self.page_size
    }

    /// Cuts `length` bytes from `start` at page ends: each part's address and place.
    fn spans(&self, start: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> + '_ {
        let mut done = 0;
        std::iter::from_fn(move || {
            (done < length).then(|| {
                let address = self.address(start + done as u64);
                let room = (self.page_size - address % self.page_size) as usize;
                let part = done..length.min(done + room);
                done = part.end;
                (address, part)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scattered(pages: &[u64]) -> Region {
        Region {
            pages: pages.to_vec(),
            page_size: 0x2000,
            offset: 0x1ffe,
            length: 6,
        }
    }

    #[test]
    fn bytes_follow_the_page_list() {
        let memory = Memory::anonymous();
        scattered(&[0x8000, 0x2000]).write(&memory, 1, b"abcd");
        let (mut first, mut second) = ([0; 2], [0; 4]);
        memory.read(0x9ffe, &mut first);
        memory.read(0x2000, &mut second);
        assert_eq!((&first, &second), (b"\0a", b"bcd\0"));
    }

    #[test]
    fn unsound_lists_are_recognised() {
        let memory = Memory::anonymous();
        assert!(scattered(&[0x8000, 0x2000]).is_sound(&memory));
        for pages in [
            &[0x8000][..],
            &[0x8000, 0x2000, 0x4000],
            &[0x8000, 0x1000],
            &[0x8000, 1 << 20],
        ] {
            assert!(!scattered(pages).is_sound(&memory), "{pages:x?}");
        }
    }
}
