// SPDX-License-Identifier: GPL-2.0

//! The page list of a DMA region, which may take several messages.

use crate::wire::{
    dma_region::{AddPages, CreateRegion},
    Command, Handle, Request, PAGE_SIZE, STATUS_MORE_ENTRIES,
};
use kernel::prelude::*;
use zerocopy::FromZeros;

const WORD: usize = size_of::<u64>();

/// How a region's bytes lie in its pages.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) len: usize,
    /// Where the first byte is in the first page.
    pub(super) offset: usize,
    pub(super) page_size: usize,
}

/// One message of a region.
pub(super) struct Message<'a> {
    pub(super) bytes: &'a mut [u8],
    /// What the device answers if all is well.
    pub(super) status: u32,
}

/// Cuts the page list of a region into messages, in one buffer.
pub(super) struct Messages<I> {
    pages: I,
    buffer: KVec<u64>,
}

impl<I: ExactSizeIterator<Item: Into<Option<u64>>>> Messages<I> {
    /// Prepares messages of at most `limit` bytes.
    pub(super) fn new(pages: I, limit: usize) -> Result<Self> {
        let header = size_of::<Request<CreateRegion>>() / WORD;
        let words = (limit.min(u16::MAX.into()) / WORD).min(pages.len().saturating_add(header));
        if words <= header {
            return Err(EINVAL);
        }
        let buffer = KVec::zeroed(words, GFP_KERNEL)?;
        Ok(Self { pages, buffer })
    }

    /// Returns the message that makes the region.
    pub(super) fn first(&mut self, shape: Shape) -> Result<Message<'_>> {
        let command = CreateRegion {
            len: shape.len.try_into()?,
            offset: shape.offset.try_into()?,
            page_order: (shape.page_size / PAGE_SIZE)
                .checked_ilog2()
                .ok_or(EINVAL)?,
            pages: self.pages.len().try_into()?,
            listed: 0,
        };
        self.fill(|listed| CreateRegion { listed, ..command })
    }

    /// Returns a message with more pages for `region`, if any are left.
    pub(super) fn next(&mut self, region: Handle) -> Result<Option<Message<'_>>> {
        if self.pages.len() == 0 {
            return Ok(None);
        }
        let zeroed = AddPages::new_zeroed();
        self.fill(|listed| AddPages {
            region,
            listed,
            ..zeroed
        })
        .map(Some)
    }

    fn fill<C: Command>(&mut self, command: impl FnOnce(u32) -> C) -> Result<Message<'_>> {
        let (header, list) = self.buffer.split_at_mut(size_of::<Request<C>>() / WORD);
        let listed = list.len().min(self.pages.len());
        for place in &mut list[..listed] {
            *place = self.pages.next().and_then(Into::into).ok_or(EIO)?;
        }
        let request = Request::new(&command(listed.try_into()?), 0, (listed * WORD).try_into()?);
        header.as_mut_bytes().copy_from_slice(request.as_bytes());
        let words = header.len() + listed;
        Ok(Message {
            bytes: self.buffer[..words].as_mut_bytes(),
            status: STATUS_MORE_ENTRIES * u32::from(self.pages.len() != 0),
        })
    }
}

/// Lists the device's pages in `len` bytes, given the DMA address of each offset.
pub(super) fn device_pages(
    len: usize,
    address: impl Fn(usize) -> u64,
) -> impl ExactSizeIterator<Item = u64> {
    (0..len).step_by(PAGE_SIZE).map(address)
}

#[kunit_tests(mana_rs_page_list)]
mod tests {
    use super::*;
    use crate::{random::Random, wire::field};

    const LIMIT: usize = 4096;
    const REGION: Handle = Handle(0x77);

    /// Reads the messages back as the device would, and returns the pages and the message count.
    fn reassemble(
        shape: Shape,
        pages: impl ExactSizeIterator<Item = u64>,
        limit: usize,
    ) -> Result<(KVVec<u64>, usize)> {
        let total = pages.len();
        let mut found = KVVec::new();
        let mut read = |message: Message<'_>, count_at, list_at: usize| -> Result {
            let list = message.bytes[list_at..].chunks(WORD);
            let sound = field(message.bytes, count_at) == Some(list.len().try_into()?)
                && field(message.bytes, 12) == Some(message.bytes.len().try_into()?)
                && message.bytes.len() <= limit;
            for page in list {
                found.push(u64::read_from_bytes(page).map_err(|_| EBADMSG)?, GFP_KERNEL)?;
            }
            let status = if found.len() < total { 0x105 } else { 0 };
            (sound && message.status == status)
                .then_some(())
                .ok_or(EBADMSG)
        };

        let mut messages = Messages::new(pages, limit)?;
        let first = messages.first(shape)?;
        let order = shape.page_size.ilog2() as usize - 12;
        let described = [40, 44, 48, 52, 56].map(|at| field(first.bytes, at));
        let expected = [shape.len, shape.len >> 32, shape.offset, order, total];
        if described != expected.map(|value| Some(value as u32)) {
            return Err(EBADMSG);
        }
        read(first, 60, 64)?;
        let mut count = 1;
        while let Some(message) = messages.next(REGION)? {
            if field(message.bytes, 40) != Some(0x77) {
                return Err(EBADMSG);
            }
            read(message, 48, 56)?;
            count += 1;
        }
        Ok((found, count))
    }

    #[test]
    fn a_message_is_filled_before_the_next_starts() -> Result {
        for (pages, expected) in [
            (1, 1),
            (504, 1),
            (505, 2),
            (1009, 2),
            (1010, 3),
            (51200, 102),
        ] {
            let shape = Shape {
                len: pages * 4096,
                offset: 0,
                page_size: 4096,
            };
            let list = (0..pages).map(|page| page as u64);
            assert_eq!(reassemble(shape, list, LIMIT)?.1, expected);
        }
        Ok(())
    }

    #[test]
    fn any_region_arrives_whole_and_in_order() -> Result {
        let mut random = Random::new(1);
        for _ in 0..200 {
            let page_size = 4096 << random.below(20);
            let pages = 1 + random.below(1600);
            let offset = random.below(page_size);
            let len = pages * page_size - offset;
            let limit = [LIMIT, 72 + random.below(LIMIT)][random.below(2)];
            let list = (0..pages).map(|page| ((page ^ 0x155) * page_size) as u64);
            let (found, _) = reassemble(
                Shape {
                    len,
                    offset,
                    page_size,
                },
                list.clone(),
                limit,
            )?;
            assert!(list.eq(found));
        }
        Ok(())
    }

    #[test]
    fn a_system_page_of_64_kib_is_16_device_pages() -> Result {
        let mut random = Random::new(2);
        for _ in 0..20 {
            let len = 4096 << random.below(10);
            let system_pages: [u64; 32] = core::array::from_fn(|_| random.below(1 << 20) as u64);
            let address =
                |offset: usize| (system_pages[offset >> 16] << 16) | (offset as u64 & 0xffff);
            let shape = Shape {
                len,
                offset: 0,
                page_size: PAGE_SIZE,
            };
            let (found, _) = reassemble(shape, device_pages(len, address), LIMIT)?;
            assert_eq!(found.len(), len / 4096);
            for (index, page) in found.iter().enumerate() {
                assert_eq!(
                    *page,
                    (system_pages[index / 16] << 16) + (index as u64 % 16) * 4096
                );
            }
        }
        Ok(())
    }

    #[test]
    fn a_message_must_have_room_for_a_page() {
        assert!(Messages::new([1].into_iter(), 71).is_err());
        assert!(Messages::new([0u64; 0].into_iter(), LIMIT).is_err());
    }
}
