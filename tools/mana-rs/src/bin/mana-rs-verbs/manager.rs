// SPDX-License-Identifier: GPL-2.0

//! Connecting QPs through the RDMA connection manager.

use std::{
    ffi::c_int,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    ptr, thread,
    time::Duration,
};

use mana_rs::{Failure, no_answer};
use nix::{
    errno::Errno,
    sys::socket::{SockaddrLike, SockaddrStorage},
};
use verbs::{Qp, eventually, sys::*};

use crate::{
    end::End,
    steps::{Explain, Outcome},
};

/// An identifier whose calls block. Its QP is not its own, so either can be dropped first.
pub struct Id(*mut rdma_cm_id);

// SAFETY: librdmacm ties no identifier to a thread.
unsafe impl Send for Id {}

impl Drop for Id {
    fn drop(&mut self) {
        // SAFETY: The identifier is live, and is not used again.
        unsafe { rdma_destroy_id(self.0) };
    }
}

fn status(code: c_int) -> Outcome {
    let (cause, remedy) = match Errno::result(code) {
        Ok(_) => return Ok(()),
        Err(Errno::ECONNREFUSED) => (
            "The peer is not listening.",
            "Start `mana-rs check --listen` there first.",
        ),
        Err(Errno::ETIMEDOUT | Errno::EHOSTUNREACH | Errno::ENETUNREACH) => return Err(no_answer()),
        Err(Errno::EADDRINUSE) => ("Another check is listening.", "Stop that one."),
        Err(Errno::ENODEV | Errno::ENOENT) => (
            "The connection manager finds no device.",
            "Run: modprobe rdma_ucm",
        ),
        Err(errno) => return Err(errno).explain(),
    };
    Err(Failure::new(cause, remedy))
}

impl Id {
    /// Makes an identifier that is bound to `address`.
    fn bound(address: SocketAddr) -> Outcome<Self> {
        let mut id = ptr::null_mut();
        // SAFETY: Without a channel, the library makes one of its own.
        status(unsafe { rdma_create_id(ptr::null_mut(), &mut id, ptr::null_mut(), RDMA_PS_TCP) })?;
        let (id, address) = (Self(id), SockaddrStorage::from(address));
        // SAFETY: The identifier is live, and the address is only read.
        status(unsafe { rdma_bind_addr(id.0, address.as_ptr().cast_mut().cast()) })?;
        Ok(id)
    }

    /// Moves `qp` through `states`, with the attributes that the connection has for each.
    fn advance(&self, qp: &Qp, states: &[ibv_qp_state]) -> Outcome {
        states.iter().try_for_each(|&qp_state| {
            let (mut attr, mut mask) = (
                ibv_qp_attr {
                    qp_state,
                    ..Default::default()
                },
                0,
            );
            // SAFETY: The identifier is live.
            status(unsafe { rdma_init_qp_attr(self.0, &mut attr, &mut mask) })?;
            attr.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
            qp.modify(attr, mask as u32).explain()
        })
    }

    /// Answers the request that this identifier came with.
    pub fn accept(self, qp: &Qp) -> Outcome<Self> {
        self.advance(qp, &[IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS])?;
        // SAFETY: The identifier is live.
        status(unsafe { rdma_accept(self.0, &mut parameters(qp)) })?;
        Ok(self)
    }
}

fn parameters(qp: &Qp) -> rdma_conn_param {
    rdma_conn_param {
        responder_resources: 1,
        initiator_depth: 1,
        retry_count: 7,
        // For ever: one end may send before the other has posted its receive.
        rnr_retry_count: 7,
        qp_num: qp.qp_num,
        ..Default::default()
    }
}

pub struct Listener(Id);

impl Listener {
    pub fn new(address: IpAddr, port: u16) -> Outcome<Self> {
        let id = Id::bound((address, port).into())?;
        // SAFETY: The identifier is live.
        status(unsafe { rdma_listen(id.0, 1) })?;
        Ok(Self(id))
    }

    /// Waits for a request.
    pub fn next(&self) -> Outcome<Id> {
        let mut id = ptr::null_mut();
        // SAFETY: The identifier is live.
        status(unsafe { rdma_get_request(self.0.0, &mut id) })?;
        Ok(Id(id))
    }
}

/// Connects `qp`, from `source`, to the listener on `host`.
pub fn connect(source: IpAddr, host: &str, port: u16, qp: &Qp) -> Outcome<Id> {
    const MILLISECONDS: c_int = 5000;
    let unknown = Failure::new(
        "The peer has no address of the port's family.",
        "Check its name or address.",
    );
    let mut addresses = (host.trim_matches(['[', ']']), port)
        .to_socket_addrs()
        .into_iter()
        .flatten();
    let peer = addresses
        .find(|it| it.is_ipv4() == source.is_ipv4())
        .ok_or(unknown)?;
    let (id, peer) = (Id::bound((source, 0).into())?, SockaddrStorage::from(peer));
    let peer = peer.as_ptr().cast_mut().cast();
    // SAFETY: The identifier is live, and the address is only read.
    status(unsafe { rdma_resolve_addr(id.0, ptr::null_mut(), peer, MILLISECONDS) })?;
    // SAFETY: The identifier is live.
    status(unsafe { rdma_resolve_route(id.0, MILLISECONDS) })?;
    id.advance(qp, &[IBV_QPS_INIT])?;
    // SAFETY: The identifier is live.
    status(unsafe { rdma_connect(id.0, &mut parameters(qp)) })?;
    id.advance(qp, &[IBV_QPS_RTR, IBV_QPS_RTS])?;
    // SAFETY: The identifier is live.
    status(unsafe { rdma_establish(id.0) })?;
    Ok(id)
}

/// Connects two ends of this process to each other.
pub fn connect_locally(address: IpAddr, [client, server]: &[End; 2]) -> Outcome<[Id; 2]> {
    let listener = Listener::new(address, 0)?;
    // SAFETY: The identifier is live.
    let port = u16::from_be(unsafe { rdma_get_src_port(listener.0.0) });
    let qp = server.qp.clone();
    // If the request never comes, this thread ends with the process.
    let accepted = thread::spawn(move || listener.next()?.accept(&qp));
    let connected = connect(address, &address.to_string(), port, &client.qp);
    // A failure of the server reaches the client as a mere rejection.
    let has_ended = eventually(Duration::from_secs(1), || {
        accepted.is_finished().then_some(())
    });
    match connected {
        Err(failure) if has_ended.is_none() => Err(failure),
        connected => Ok([accepted.join().expect("it does not panic")?, connected?]),
    }
}
