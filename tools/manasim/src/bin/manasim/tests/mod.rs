// SPDX-License-Identifier: GPL-2.0

//! Tests that drive a whole function, with bytes written out as a driver would.

mod commands;
mod kernel_rc;
mod queue_ids;
mod rnic;
mod settings;
mod unreliable;

use crate::fields::{quad, word};
use crate::function::Function;
use crate::memory::Memory;
use crate::network::Shared;
use manasim::Request;

/// A command's opcode, device id, request and reply versions, and the size of its reply.
type Header = (u32, u32, [u16; 2], u32);

const ETHERNET: u32 = 0x1_0002;
const RDMA: u32 = 0x1_0003;
const ALLOCATE_PAGE: Header = (22, 0, [1, 1], 36);
const CREATE_REGION: Header = (25, 0, [1, 1], 40);
const DESTROY_REGION: Header = (27, 0, [1, 1], 32);
const CREATE_PD: Header = (29, 0, [1, 1], 48);
const CREATE_MR: Header = (31, 0, [2, 1], 48);
const CREATE_WQ: Header = (0x20004, ETHERNET, [3, 2], 56);
const QUERY_VPORT: Header = (0x20008, ETHERNET, [1, 1], 64);
const CAPABILITIES: Header = (0x30001, RDMA, [1, 4], 112);
const CREATE_CQ: Header = (0x30008, RDMA, [1, 1], 48);

/// The activity id of every request.
const ACTIVITY: u32 = 77;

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

    fn control(&self, request: Request) {
        self.with(|function| function.control(request)).unwrap();
    }

    fn set(&self, name: &str, value: impl Into<u64>) {
        self.control(Request::Set(name.into(), value.into()));
    }

    /// How many events this EQ has been given.
    fn events(&self, eq: u32) -> u64 {
        self.with(|function| function.core.eqs[&eq].pending())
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
            ACTIVITY
        ]);
        request.extend(body);
        match self.with(|function| function.execute(&request)) {
            crate::commands::Response::After(_, reply) => reply,
            _ => panic!("no reply"),
        }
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

    /// The vport's handle, and the handle and id of a new receive queue on it.
    fn receive_queue(&mut self) -> (u64, u64, u32) {
        self.receive_queue_on(2)
    }

    fn receive_queue_on(&mut self, page: u32) -> (u64, u64, u32) {
        let vport = quad(&self.run(QUERY_VPORT, &bytes![0u32]), 56);
        self.run((0x20003, ETHERNET, [1, 1], 36), &bytes![vport, 2u32, page]);
        let body = self.receive_queue_request(vport);
        let reply = self.run(CREATE_WQ, &body);
        (vport, quad(&reply, 40), word(&reply, 32))
    }

    fn receive_queue_request(&mut self, vport: u64) -> Vec<u8> {
        let (wq, cq) = (self.region().0, self.region().0);
        bytes![vport, 2u64, wq, cq, 4096u32, 4096u32, 0u32, 0xffffu32, 0u64]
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
