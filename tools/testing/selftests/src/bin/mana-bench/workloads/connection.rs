// SPDX-License-Identifier: GPL-2.0

//! Setting up a connection through librdmacm, with both ends on one adapter.

use crate::reading::Operation;
use nix::{Result, errno::Errno};
use selftests::{harness::Outcome, machine::ADDRESS, sys::*};
use std::ffi::{CString, c_int};
use std::{mem::ManuallyDrop, ptr::null_mut, sync::Arc, thread};

/// An id of the connection manager, in blocking mode. Unless it listens, it has an RC QP and CQs.
struct Endpoint(*mut rdma_cm_id);

// SAFETY: librdmacm is thread-safe.
unsafe impl Send for Endpoint {}
// SAFETY: As above.
unsafe impl Sync for Endpoint {}

fn check(code: c_int) -> Result<()> {
    Errno::result(code).map(drop)
}

impl Endpoint {
    fn new(port: u16, flags: u32) -> Result<Self> {
        let [node, service] = [ADDRESS.to_string(), port.to_string()]
            .map(|text| CString::new(text).expect("it has no NUL"));
        let hints = rdma_addrinfo {
            ai_flags: (flags | RAI_NUMERICHOST | RAI_NOROUTE) as c_int,
            ai_port_space: RDMA_PS_TCP as c_int,
            ..Default::default()
        };
        let mut qp = ibv_qp_init_attr::default();
        (qp.cap.max_send_wr, qp.cap.max_recv_wr) = (16, 16);
        (qp.cap.max_send_sge, qp.cap.max_recv_sge) = (1, 1);
        let (mut address, mut id) = (null_mut(), null_mut());
        // SAFETY: The inputs outlive the calls, and the address is freed after its last use.
        unsafe {
            check(rdma_getaddrinfo(
                node.as_ptr(),
                service.as_ptr(),
                &hints,
                &mut address,
            ))?;
            let created = check(rdma_create_ep(&mut id, address, null_mut(), &mut qp));
            rdma_freeaddrinfo(address);
            created.map(|()| Self(id))
        }
    }

    /// Returns a listener, and the port that it got.
    fn listen() -> Result<(Self, u16)> {
        let listener = Self::new(0, RAI_PASSIVE)?;
        // SAFETY: The id is alive.
        let port = unsafe {
            check(rdma_listen(listener.0, 1))?;
            rdma_get_src_port(listener.0)
        };
        Ok((listener, u16::from_be(port)))
    }

    fn accept(&self) -> Result<Self> {
        let mut id = null_mut();
        // SAFETY: The id is alive.
        check(unsafe { rdma_get_request(self.0, &mut id) })?;
        let server = Self(id);
        // SAFETY: The new id is alive, and the parameters are optional.
        check(unsafe { rdma_accept(server.0, null_mut()) }).map(|()| server)
    }

    fn connect(port: u16) -> Result<Self> {
        let client = Self::new(port, 0)?;
        // SAFETY: The id is alive, and the parameters are optional.
        check(unsafe { rdma_connect(client.0, null_mut()) }).map(|()| client)
    }
}

/// Destroys both ids, and only then their QPs. Another thread may get a QP's number at once, and the
/// connection manager refuses a number that an id still has as its peer's.
fn close(ends: [Endpoint; 2]) {
    // SAFETY: We own each id, and its destructor does not run. The copy names its QP and CQs, which
    // are all that `rdma_destroy_qp` uses. A listener keeps the device open.
    unsafe {
        let queues = ends.map(|end| {
            let id = ManuallyDrop::new(end).0;
            let copy = *id;
            rdma_destroy_id(id);
            copy
        });
        for mut copy in queues {
            rdma_destroy_qp(&mut copy);
        }
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        // SAFETY: We own the id, and this is its last use.
        unsafe { rdma_destroy_ep(self.0) };
    }
}

/// From resolving the address until both ends are established. Their teardown is counted in the
/// commands, but not timed.
pub fn prepare() -> Outcome<Operation> {
    let (listener, port) = Endpoint::listen()?;
    let listener = Arc::new(listener);
    Ok(Box::new(move |watch| {
        // Not a scoped thread: if the client fails, this one waits for ever.
        let listener = listener.clone();
        let server = thread::spawn(move || listener.accept());
        let ends = watch.time(|| {
            let client = Endpoint::connect(port)?;
            Ok([client, server.join().expect("the thread ends well")?])
        });
        ends.map(close)
    }))
}
