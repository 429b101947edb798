// SPDX-License-Identifier: GPL-2.0

//! Reliable datagram sockets, from the first adapter to the second and back.

use super::protocols::{TOO_LARGE, fail_connections, reload_driver};
use crate::fixtures::{ADAPTER, carries};
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, SockaddrStorage, bind, sendto, setsockopt, socket,
    sockopt,
};
use selftests::harness::{Outcome, Test};
use selftests::machine::{ADDRESS, Adapter, KernelLog, PEER_ADDRESS, write};
use selftests::process::run;
use selftests::{PATIENCE, pattern, test, wait_for};
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::AsRawFd;

pub const TESTS: &[Test] = &[test!(rds)];

const PORT: u16 = 4000;
/// RDS's own limit.
const LARGEST: usize = 1 << 20;

fn at(address: IpAddr) -> SockaddrStorage {
    SocketAddr::new(address, PORT).into()
}

/// An RDS socket receives as a UDP socket does.
fn open(address: IpAddr) -> Outcome<UdpSocket> {
    let rds = socket(
        AddressFamily::Rds,
        SockType::SeqPacket,
        SockFlag::SOCK_CLOEXEC,
        None,
    )?;
    setsockopt(&rds, sockopt::SndBufForce, &(2 * LARGEST))?;
    setsockopt(&rds, sockopt::RcvBufForce, &(2 * LARGEST))?;
    bind(rds.as_raw_fd(), &at(address))?;
    let rds = UdpSocket::from(rds);
    rds.set_read_timeout(Some(4 * PATIENCE))?;
    Ok(rds)
}

/// Sends `size` bytes each way, and calls `meanwhile` before they are received.
fn exchange(ends: &[UdpSocket; 2], size: usize, meanwhile: impl FnOnce() -> Outcome) -> Outcome {
    let messages = [0, 1].map(|end| pattern(size as u32 + end, size));

    // RDS refuses the flag that the standard library sends with.
    sendto(
        ends[0].as_raw_fd(),
        &messages[1],
        &at(PEER_ADDRESS),
        MsgFlags::empty(),
    )?;
    sendto(
        ends[1].as_raw_fd(),
        &messages[0],
        &at(ADDRESS),
        MsgFlags::empty(),
    )?;
    meanwhile()?;
    for (end, message) in ends.iter().zip(messages) {
        let mut buffer = vec![0; 2 * size];
        let length = end.recv(&mut buffer)?;
        assert!(
            buffer[..length] == message,
            "other bytes than these {size} arrived"
        );
    }
    Ok(())
}

/// RDS has no call that connects. It tries for as long as a message waits, and logs each failure.
fn is_refused(ends: &[UdpSocket; 2]) -> Outcome {
    let mut log = KernelLog::from_now();
    sendto(
        ends[0].as_raw_fd(),
        b"hello",
        &at(PEER_ADDRESS),
        MsgFlags::empty(),
    )?;
    wait_for("the refusal", || log.lines_with(TOO_LARGE).pop());
    Ok(())
}

fn works(ends: &[UdpSocket; 2]) -> Outcome {
    for size in [512, 4096, 4097, 100_000, LARGEST] {
        carries(size, || exchange(ends, size, || Ok(())))?;
    }
    for adapter in Adapter::all() {
        // The messages are still in their queue when it fails.
        adapter.sim.hold(true)?;
        exchange(ends, 100_000, || {
            fail_connections(adapter)?;
            Ok(adapter.sim.hold(false)?)
        })?;
    }
    Ok(())
}

fn rds() -> Outcome {
    run("modprobe rds_rdma");
    // Ends that connect at once reject each other, and try again after a random delay. On the debug
    // kernel a try takes longer than the default's second.
    write("/proc/sys/net/rds/reconnect_max_delay_ms", "10000");
    let ends = [open(ADDRESS)?, open(PEER_ADDRESS)?];
    if ADAPTER.has_few_sges() {
        is_refused(&ends)?
    } else {
        works(&ends)?
    }
    reload_driver(|| {
        drop(ends);
        // With a device, its exit would miss a connection that is being made, and leak that.
        run("rmmod rds_rdma");
    });
    Ok(())
}
