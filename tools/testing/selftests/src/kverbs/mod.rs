// SPDX-License-Identifier: GPL-2.0

//! The kernel's verbs, as the module `kverbs_test` offers them.
//!
//! The objects of a [`Domain`] live until the last handle to any of them is dropped. Unbinding or
//! unloading the driver waits for that.

#[path = "../../kernel/commands.rs"]
mod commands;
mod cq;
mod qp;
#[path = "../../../../../rust/consumer/records.rs"]
mod records;
mod requests;
mod timing;

pub use cq::{Cq, PollContext};
pub use qp::{Qp, Region};
pub use records::*;
pub use requests::{IB_WC_REG_MR, QKEY};
pub use timing::Bench;

use crate::machine::{ADDRESS, Adapter, PEER_ADDRESS};
use crate::{process::run, records, verbs, wait_for};
use commands::{Command, Destroy, Observe, Open, Stall, Transfer};
use nix::{Result, errno::Errno};
use std::{fs::File, net::IpAddr, os::fd::AsRawFd, path::Path, sync::Arc, time::Duration};

const DEVICE: &str = "/dev/kverbs_test";

/// A kernel PD on port 1 of an adapter, with a buffer of [`BUFFER_SIZE`] bytes.
#[derive(Clone)]
pub struct Domain {
    file: Arc<File>,
    pub adapter: Adapter,
    /// The device's `max_fast_reg_page_list_len`.
    pub max_fast_pages: u32,
    /// The way from here to here.
    route: Route,
}

fn call<C: Command>(file: &File, mut command: C) -> Result<C> {
    // SAFETY: The module reads and writes a `C`, for which any bytes are valid. Each caller keeps
    // the arrays that its command names alive, and large enough.
    Errno::result(unsafe { nix::libc::ioctl(file.as_raw_fd(), C::NUMBER.into(), &mut command) })?;
    Ok(command)
}

impl Domain {
    /// A domain on the first adapter.
    pub fn first() -> Result<Self> {
        Self::open(Adapter::first(), ADDRESS)
    }

    /// A domain on the adapter at the other end of the link.
    pub fn second() -> Result<Self> {
        Self::open(Adapter::second(), PEER_ADDRESS)
    }

    fn open(adapter: Adapter, ip: IpAddr) -> Result<Self> {
        if !Path::new(DEVICE).exists() {
            run("modprobe kverbs_test");
        }
        let context = verbs::Context::open(&adapter.rdma_device())?;
        let gid = wait_for("the address's GID", || context.gid(1, ip));
        let IpAddr::V4(ip) = ip else {
            return Err(Errno::EAFNOSUPPORT);
        };
        let mac = u64::from_str_radix(&adapter.mac(1).replace(':', ""), 16).expect("a MAC address");
        let [_, _, mac @ ..] = mac.to_be_bytes();
        let file = File::open(DEVICE).expect("the module has its device");
        let open = Open {
            address: ip.octets(),
            max_fast_pages: 0,
        };
        Ok(Self {
            max_fast_pages: call(&file, open)?.max_fast_pages,
            file: Arc::new(file),
            adapter,
            route: Route {
                gid: ip.to_ipv6_mapped().octets(),
                mac,
                source_gid_index: gid.gid_index as u8,
                traffic_class: 0,
            },
        })
    }

    fn call<C: Command>(&self, command: C) -> Result<C> {
        call(&self.file, command)
    }

    /// The way from here to the port of `peer`.
    pub fn route_to(&self, peer: &Self) -> Route {
        Route {
            source_gid_index: self.route.source_gid_index,
            ..peer.route
        }
    }

    /// Writes to the buffer.
    pub fn write(&self, offset: u32, bytes: &[u8]) {
        self.transfer(offset, &mut bytes.to_vec(), true);
    }

    /// Reads from the buffer.
    pub fn read(&self, offset: u32, length: u32) -> Vec<u8> {
        let mut bytes = vec![0; length as usize];
        self.transfer(offset, &mut bytes, false);
        bytes
    }

    fn transfer(&self, offset: u32, bytes: &mut [u8], fill: bool) {
        let transfer = Transfer {
            user: bytes.as_mut_ptr() as u64,
            offset,
            length: bytes.len() as u32,
            fill: fill.into(),
        };
        self.call(transfer).expect("the range is in the buffer");
    }
}

/// What a CQ and a QP have in common: handlers, which count their calls.
#[derive(Clone)]
pub struct Object {
    pub domain: Domain,
    index: u32,
}

impl Object {
    /// The calls so far. It works after [`Object::destroy`] too.
    pub fn calls(&self) -> Calls {
        let observe = Observe {
            object: self.index,
            ..Default::default()
        };
        self.domain.call(observe).expect("the object exists").calls
    }

    /// Makes each call of a handler take this long.
    pub fn stall(&self, time: Duration) {
        let stall = Stall {
            object: self.index,
            milliseconds: time.as_millis() as u32,
        };
        self.domain.call(stall).expect("the object exists");
    }

    /// Destroys it, or a CQ once its QPs have gone. Returns the calls just before and just after.
    pub fn destroy(&self) -> (Calls, Calls) {
        let destroy = Destroy {
            object: self.index,
            ..Default::default()
        };
        let done = self.domain.call(destroy).expect("the object exists");
        (done.before, done.after)
    }
}
