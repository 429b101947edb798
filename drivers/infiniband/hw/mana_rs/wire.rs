// SPDX-License-Identifier: GPL-2.0

//! What the driver and the device say to each other, as plain little-endian data.
//!
//! Nothing here has state, or talks to the device.

use kernel::{
    bits::genmask_u64,
    num::{casts::usize_into_u32, Bounded},
    prelude::*,
    sizes::{SZ_16M, SZ_4K},
};
use zerocopy::{FromZeros, Immutable};

/// Declares the bodies of messages. The derives refuse a structure with padding.
macro_rules! bodies {
    ($($(#[$attr:meta])* struct $name:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* })*) => {$(
        $(#[$attr])*
        #[derive(Clone, Copy, FromBytes, IntoBytes, zerocopy_derive::Immutable)]
        #[repr(C)]
        pub(crate) struct $name {
            $($(#[$doc])* pub(crate) $field: $type,)*
        }
    )*};
}

/// Declares a set of flags that can be a field of a body.
macro_rules! flags {
    ($(#[$doc:meta])* $set:ident($type:ident) of $flag:ident { $($flags:tt)* }) => {
        kernel::impl_flags!(
            $(#[$doc])*
            #[derive(Clone, Copy, FromBytes, IntoBytes, zerocopy_derive::Immutable)]
            pub(crate) struct $set($type);

            #[derive(Clone, Copy)]
            pub(crate) enum $flag { $($flags)* }
        );
    };
}

/// Makes commands of bodies. `bytes` are the sizes of the request and the reply with their headers.
macro_rules! commands {
    ($($body:ident => $reply:ty {
        code: $c_name:ident = $code:expr, to: $to:ident, versions: $versions:expr, bytes: $bytes:expr
        $(, missing: $missing:ident)?
    })*) => {$(
        impl $crate::wire::Command for $body {
            const NAME: &'static CStr = kernel::c_str!(stringify!($body));
            #[doc = stringify!($c_name)]
            const CODE: u32 = $code;
            const TO: $crate::wire::Recipient = $crate::wire::Recipient::$to;
            const VERSIONS: (u16, u16) = $versions;
            const BYTES: (u32, u32) = $bytes;
            $(const MISSING: $crate::wire::Missing = $crate::wire::Missing::$missing;)?
            type Reply = $reply;
        }
        static_assert!(size_of::<$crate::wire::Request<$body>>() == $bytes.0);
        static_assert!(size_of::<$crate::wire::Reply<$reply>>() == $bytes.1);
    )*};
}

pub(crate) mod adapter;
pub(crate) mod address;
pub(crate) mod cqe;
pub(crate) mod dma_region;
pub(crate) mod doorbell;
pub(crate) mod eqe;
pub(crate) mod memory;
pub(crate) mod queue;
pub(crate) mod vport;
pub(crate) mod wqe;

static_assert!(cfg!(target_endian = "little"));

/// The unit of the device's memory, whatever the system's page size.
pub(crate) const PAGE_SIZE: usize = SZ_4K;

/// The length of the longest RoCE message.
pub(crate) const MAX_MESSAGE: u32 = usize_into_u32::<SZ_16M>();

const QUEUE_ID_BITS: u32 = 24;

/// The device's name for a queue in doorbells, CQEs and events.
pub(crate) type QueueId = Bounded<u32, QUEUE_ID_BITS>;

/// Returns the low `N` bits of `value`, which is how the device's counters wrap.
#[inline]
pub(crate) fn low<const N: u32>(value: impl Into<u64>) -> Bounded<u64, N> {
    Bounded::try_new(value.into() & const { genmask_u64(0..=N - 1) }).unwrap_or_default()
}

/// `GDMA_STANDARD_HEADER_TYPE`
const STANDARD_HEADER: u32 = 0;

pub(crate) const STATUS_OK: u32 = 0;

/// The status of each message of a command but the last.
pub(crate) const STATUS_MORE_ENTRIES: u32 = 0x105;

/// Stands in a reply that has not come. No source shows the device using it.
pub(crate) const STATUS_UNWRITTEN: u32 = u32::MAX - 1;

/// The body of a request.
pub(crate) trait Command:
    FromBytes + IntoBytes + Immutable + Copy + Send + Sync + 'static
{
    const NAME: &'static CStr;
    const CODE: u32;
    const TO: Recipient;
    /// The versions of the request and of the reply.
    const VERSIONS: (u16, u16);
    /// Their sizes, with their headers.
    const BYTES: (u32, u32);
    const MISSING: Missing = Missing::Invalid;
    type Reply: FromBytes + IntoBytes + Copy;
}

/// Who carries out a command.
#[derive(Clone, Copy)]
pub(crate) enum Recipient {
    /// The PCI function as a whole.
    Function,
    /// The GDMA device that the driver is bound to.
    Device,
}

/// How to read the part of a reply that the device left out.
#[derive(Clone, Copy)]
#[repr(u8)]
pub(crate) enum Missing {
    /// As zeros: older firmware answers a query with fewer fields.
    Zero = 0,
    /// As all ones, which no handle, id or key is.
    Invalid = 0xff,
}

/// The device's name for an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, zerocopy_derive::Immutable)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) u64);

impl Handle {
    /// Stands where a command has no object to name.
    pub(crate) const NONE: Self = Self(0);

    /// Fails with `EIO` if the reply did not have the handle.
    pub(crate) fn checked(self) -> Result<Self> {
        (self.0 != u64::MAX).then_some(self).ok_or(EIO)
    }
}

/// Fails with `EPROTO` unless `id` fits the doorbells and entries that name a queue.
pub(crate) fn queue_id(id: u32) -> Result<QueueId> {
    Bounded::try_new(id).ok_or(EPROTO)
}

bodies! {
    /// `struct gdma_msg_hdr`
    struct MessageHeader {
        kind: u32,
        code: u32,
        version: u16,
        // Set by mana.ko.
        id: u16,
        bytes: u32,
    }

    /// `struct gdma_req_hdr`
    struct RequestHeader {
        request: MessageHeader,
        reply: MessageHeader,
        device: u32,
        activity: u32,
    }

    /// `struct gdma_resp_hdr`
    struct ReplyHeader {
        reply: MessageHeader,
        device: u32,
        activity: u32,
        status: u32,
        reserved: u32,
    }

    /// The reply of most commands that make an object.
    struct Created {
        handle: Handle,
    }
}

/// A command with its header.
#[derive(FromBytes, IntoBytes, zerocopy_derive::Immutable)]
#[repr(C, packed)]
pub(crate) struct Request<C> {
    header: RequestHeader,
    body: C,
}

impl<C: Command> Request<C> {
    /// Frames `body` for GDMA device `device`. A list of `trailing` bytes will follow it.
    pub(crate) fn new(body: &C, device: u32, trailing: u16) -> Self {
        let header = |version, bytes| MessageHeader {
            kind: STANDARD_HEADER,
            code: C::CODE,
            version,
            id: 0,
            bytes,
        };
        Self {
            header: RequestHeader {
                request: header(C::VERSIONS.0, C::BYTES.0 + u32::from(trailing)),
                reply: header(C::VERSIONS.1, C::BYTES.1),
                device: match C::TO {
                    Recipient::Function => 0,
                    Recipient::Device => device,
                },
                activity: 0,
            },
            body: *body,
        }
    }

    /// Sets the number that the reply to an Ethernet command repeats.
    pub(crate) fn with_activity(mut self, activity: u32) -> Self {
        self.header.activity = activity;
        self
    }
}

/// The answer to a command, with its header.
#[derive(FromBytes, IntoBytes)]
#[repr(C, packed)]
pub(crate) struct Reply<R> {
    pub(crate) header: ReplyHeader,
    pub(crate) body: R,
}

impl<R: FromBytes + IntoBytes> Reply<R> {
    /// Returns a buffer for the device to overwrite. Its status is [`STATUS_UNWRITTEN`] until then.
    pub(crate) fn blank(missing: Missing) -> Self {
        let mut reply = Self::new_zeroed();
        reply.as_mut_bytes()[size_of::<ReplyHeader>()..].fill(missing as u8);
        reply.header.status = STATUS_UNWRITTEN;
        reply
    }
}

/// Returns the 32-bit field at `offset`, for tests of layouts.
#[cfg(CONFIG_KUNIT = "y")]
pub(crate) fn field(bytes: &(impl IntoBytes + Immutable + ?Sized), offset: usize) -> Option<u32> {
    Some(
        u32::read_from_prefix(bytes.as_bytes().get(offset..)?)
            .ok()?
            .0,
    )
}

#[kunit_tests(mana_rs_wire)]
mod tests {
    use super::*;

    #[test]
    fn a_header_has_both_versions_and_sizes() {
        let request = Request::new(&adapter::QueryAdapter {}, 0x0005_0003, 0);
        let expected: [u32; 10] = [0, 0x30001, 1, 40, 0, 0x30001, 4, 112, 0x0005_0003, 0];
        assert_eq!(request.as_bytes(), expected.as_bytes());
    }

    #[test]
    fn a_command_to_the_function_names_no_device() {
        let request = Request::new(&memory::DestroyPd { pd: Handle(9) }, 0x0005_0003, 0);
        assert_eq!(field(&request, 32), Some(0));
        assert_eq!(field(&request, 40), Some(9));
    }

    #[test]
    fn a_reply_without_its_body_has_no_valid_handle() {
        let reply = Reply::<Created>::blank(Missing::Invalid);
        assert_eq!({ reply.header.status }, STATUS_UNWRITTEN);
        assert_eq!({ reply.body }.handle.checked(), Err(EIO));
    }

    #[test]
    fn queue_ids_have_24_bits() {
        assert_eq!(queue_id(0xff_ffff).map(Bounded::get), Ok(0xff_ffff));
        assert_eq!(queue_id(0x100_0000), Err(EPROTO));
    }
}
