// SPDX-License-Identifier: GPL-2.0

//! Tests that drive a whole function, with bytes written out as a driver would.

mod commands;
mod kernel_rc;

use crate::fields::{quad, word};
use crate::function::Function;
use crate::memory::Memory;
use crate::network::Shared;

/// A command's opcode, device id, request and reply versions, and the size of its reply.
type Header = (u32, u32, [u16; 2], u32);

const ETHERNET: u32 = 0x1_0002;
const RDMA: u32 = 0x1_0003;
const CREATE_REGION: Header = (25, 0, [1, 1], 40);
const CREATE_PD: Header = (29, 0, [1, 1], 48);
const CREATE_MR: Header = (31, 0, [2, 1], 48);

/// The doorbell page of the RDMA device.
const KERNEL_PAGE: u32 = 3;

/// Little-endian bytes of numbers, each of its own width.
macro_rules! bytes {
    ($($value:expr),* $(,)?) => { [$(&$value.to_le_bytes()[..]),*].concat() };
}
use bytes;

struct Bench {
    shared: Shared,
    next_page: u64,
}

impl Bench {
    /// A function with its command channel up, and both devices registered.
    fn new() -> Self {
        let bench = Self {
            shared: Shared::new(1, &Default::default()),
            next_page: 0x1_0000,
        };
        bench.with(|function| {
            function.core.memory = Memory::anonymous();
            function.write_bar(0x11c, &1u32.to_le_bytes());
        });
        for device in [ETHERNET, RDMA] {
            bench.run((4, device, [1, 1], 44), &[]);
        }
        bench
    }

    fn with<T>(&self, action: impl FnOnce(&mut Function) -> T) -> T {
        self.shared
            .with(|network| action(&mut network.functions[0]))
    }

    fn send(&self, (opcode, device, versions, reply_size): Header, body: &[u8]) -> Vec<u8> {
        let size = 40 + body.len() as u32;
        let mut request = bytes![0u32, opcode, versions[0], 0u16, size];
        request.extend(bytes![
            0u32,
            opcode,
            versions[1],
            0u16,
            reply_size,
            device,
            0u32
        ]);
        request.extend(body);
        self.with(|function| function.execute(&request).unwrap().0)
    }

    /// The reply to a command that must succeed.
    fn run(&self, header: Header, body: &[u8]) -> Vec<u8> {
        let reply = self.send(header, body);
        assert_eq!((self.violations(), word(&reply, 24)), (String::new(), 0));
        reply
    }

    /// The handle that a command returns.
    fn create(&self, header: Header, body: &[u8]) -> u64 {
        quad(&self.run(header, body), 32)
    }

    /// The violations since the last call.
    fn violations(&self) -> String {
        self.with(|function| std::mem::take(&mut function.core.stats.violations).join("; "))
    }

    /// The handle and address of a new region of one page.
    fn region(&mut self) -> (u64, u64) {
        self.next_page += 0x1000;
        let body = bytes![4096u64, 0u32, 0u32, 1u32, 1u32, self.next_page];
        (self.create(CREATE_REGION, &body), self.next_page)
    }

    fn write(&self, address: u64, data: &[u8]) {
        self.with(|function| function.core.memory.write(address, data));
    }

    fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let mut data = vec![0; length];
        self.with(|function| function.core.memory.read(address, &mut data));
        data
    }

    fn ring(&self, page: u32, offset: u64, low: u32, high: u32) {
        let address = 0x1_0000 + 0x1000 * u64::from(page) + offset;
        self.with(|function| function.write_bar(address, &bytes![low, high]));
    }
}
