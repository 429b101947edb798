// SPDX-License-Identifier: GPL-2.0

//! The plain data that verbs take and give. The tests in user space compile this file too.
//!
//! Opcodes, flags, states, masks and statuses are the numbers of `ib_verbs.h`.

#![allow(missing_docs)]

/// Declares structures that can be copied to and from user space.
#[macro_export]
macro_rules! records {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq)]
        #[cfg_attr(target_os = "none", derive(zerocopy_derive::FromBytes))]
        #[cfg_attr(target_os = "none", derive(zerocopy_derive::IntoBytes))]
        #[cfg_attr(target_os = "none", derive(zerocopy_derive::Immutable))]
        #[repr(C)]
        $item
    )*};
}

/// The size of a domain's buffer.
pub const BUFFER_SIZE: usize = 1 << 20;
/// The most requests in a chain, and the most completions from one poll.
pub const BATCH: usize = 512;

records! {
    /// `count` pieces of the buffer, of `length` bytes each, which start `stride` bytes apart.
    pub struct Pieces {
        pub offset: u32,
        pub length: u32,
        pub count: u32,
        pub stride: u32,
    }

    /// A work request. A receive has only an id, pieces and a local key.
    pub struct Request {
        pub id: u64,
        pub remote_address: u64,
        pub pieces: Pieces,
        /// 0 stands for the PD's DMA key.
        pub local_key: u32,
        pub opcode: u32,
        pub flags: u32,
        /// The peer's key, the key to register, or a Q_Key.
        pub key: u32,
        /// The immediate value, the key to invalidate, the rights to register, or the peer's QP.
        pub extra: u32,
        /// The QP's region to register.
        pub region: u32,
    }

    /// What became of a chain.
    pub struct Posted {
        pub nanoseconds: u64,
        pub errno: u32,
        /// The place of `bad_wr` in the chain, or the chain's length if it was not set.
        pub accepted: u32,
    }

    pub struct Completion {
        pub id: u64,
        pub status: u32,
        pub opcode: u32,
        pub vendor_error: u32,
        pub length: u32,
        pub flags: u32,
        /// The immediate value, or the invalidated key.
        pub extra: u32,
        pub qp: u32,
        pub source_qp: u32,
    }

    /// The way from port 1 to a peer.
    pub struct Route {
        pub gid: [u8; 16],
        pub mac: [u8; 6],
        pub source_gid_index: u8,
        pub traffic_class: u8,
    }

    /// The attributes of a change of state that tests vary.
    pub struct Change {
        pub mask: u32,
        pub state: u32,
        pub qkey: u32,
        pub peer: u32,
        pub receive_psn: u32,
        pub send_psn: u32,
        pub route: Route,
    }

    pub struct Shape {
        pub kind: u32,
        pub signal_all: u32,
        pub depth: u32,
        pub sges: u32,
        /// Where a UD QP sends to.
        pub route: Route,
    }

    /// What a fast-registration MR maps.
    pub struct Mapping {
        pub address: u64,
        pub length: u64,
        pub pieces: u64,
    }

    /// The calls that the handlers of a CQ or a QP have had.
    pub struct Calls {
        /// Of the completion handler.
        pub notifications: u32,
        /// Of the event handler: `CQ_ERR`, `QP_FATAL`, `QP_REQ_ERR`, `QP_ACCESS_ERR`, any other.
        pub events: [u32; 5],
        /// Completions that the core has dispatched, and those of them that were flushed.
        pub dispatched: u32,
        pub flushed: u32,
        /// Handlers that have not returned.
        pub running: u32,
        /// Calls from within a consumer's verb, and events that named another object.
        pub misplaced: u32,
    }
}
