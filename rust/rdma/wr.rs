// SPDX-License-Identifier: GPL-2.0

//! Work requests, as a kernel consumer posts them.
//!
//! # Examples
//!
//! ```no_run
//! use kernel::prelude::*;
//! use rdma::wr::{RecvChain, WrId};
//!
//! fn post_recv(chain: &mut RecvChain<'_>, posted: &mut KVec<WrId>) -> Result {
//!     // A request that the closure refuses goes back to the consumer, with those after it.
//!     while let Some((id, ())) = chain.accept(|_wr| Ok(posted.reserve(1, GFP_ATOMIC)?))? {
//!         posted.push(id, GFP_ATOMIC)?;
//!     }
//!     Ok(())
//! }
//! ```

use crate::{
    access::Access,
    bindings,
    object::{device_of, OnDevice, WithHeader},
    sink::Sink,
};
use core::{marker::PhantomData, mem::offset_of};
use kernel::{
    impl_flags,
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// The sink of a QP.
pub type QpSink<S> = Sink<bindings::ib_qp, Ledger, S>;

/// Which requests of a QP may still be completed.
///
/// A consumer frees a request once it or a later one has completed, or the QP has been reset.
pub struct Ledger {
    /// No other QP has ever had this.
    serial: u64,
    /// The addresses of the send CQ and the receive CQ. No other can have them while the QP lives.
    cqs: [usize; 2],
    /// The number of the next request.
    posted: Atomic<u64>,
    /// The least number that each of the two queues may complete.
    outstanding: [Atomic<u64>; 2],
    pub(crate) signal_all: bool,
}

impl Ledger {
    pub(crate) fn new(cqs: [usize; 2], signal_all: bool) -> Self {
        static SERIAL: Atomic<u64> = Atomic::new(0);
        Self {
            serial: SERIAL.fetch_add(1, Relaxed),
            cqs,
            posted: Atomic::new(0),
            outstanding: [Atomic::new(0), Atomic::new(0)],
            signal_all,
        }
    }

    #[inline]
    fn issue(&self, value: u64, length: u32, is_recv: bool, signaled: bool) -> WrId {
        WrId {
            value,
            serial: self.serial,
            number: self.posted.fetch_add(1, Relaxed),
            length,
            is_recv,
            signaled,
        }
    }

    /// Tells whether `id` may complete on `cq`. If so, no earlier request of its queue may.
    #[inline]
    pub(crate) fn retire(&self, id: &WrId, cq: usize) -> bool {
        let queue = usize::from(id.is_recv);
        let (outstanding, is_ours) = (
            &self.outstanding[queue],
            id.serial == self.serial && cq == self.cqs[queue],
        );
        let least = outstanding.load(Relaxed);
        is_ours && id.number >= least && outstanding.cmpxchg(least, id.number + 1, Relaxed).is_ok()
    }

    /// Voids every request so far.
    pub(crate) fn reset(&self) {
        (self.outstanding.iter()).for_each(|it| it.store(self.posted.load(Relaxed), Relaxed));
    }
}

/// The right to complete one work request.
///
/// The consumer takes the value for a pointer. So it cannot be made up or copied, only accepting a
/// request gives one, and it counts only as long as its QP's [`Ledger`] says.
pub struct WrId {
    pub(crate) value: u64,
    serial: u64,
    number: u64,
    length: u32,
    is_recv: bool,
    pub(crate) signaled: bool,
}

impl WrId {
    /// Returns how many bytes the request's buffers hold, or `u32::MAX` if that is more.
    #[inline]
    pub fn length(&self) -> u32 {
        self.length
    }
}

/// A buffer of a work request: `struct ib_sge`. iSER keeps these in packed structures.
#[derive(Clone, Copy)]
#[repr(C, packed)]
#[allow(missing_docs)]
pub struct Sge {
    pub addr: u64,
    pub length: u32,
    pub lkey: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(offset_of!(Sge, length) == offset_of!(bindings::ib_sge, length));
static_assert!(offset_of!(Sge, lkey) == offset_of!(bindings::ib_sge, lkey));

/// Returns the buffers of a request, and their [length](WrId::length).
///
/// # Safety
///
/// `list` has `count` entries, which do not change during `'a`.
#[inline]
unsafe fn sg_list<'a>(list: *const bindings::ib_sge, count: c_int) -> Result<(&'a [Sge], u32)> {
    let list: &[Sge] = match usize::try_from(count)? {
        0 => &[],
        // SAFETY: By the caller's promise, and `Sge` has the fields of `ib_sge` at any alignment.
        count => unsafe { core::slice::from_raw_parts(list.cast(), count) },
    };
    Ok((
        list,
        list.iter()
            .fold(0, |sum, sge| sge.length.saturating_add(sum)),
    ))
}

/// What comes with a message besides its data: the union `ex`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ex {
    /// Nothing.
    None,
    /// An immediate value, in host order.
    ImmData(u32),
    /// A key of the receiver's, which the message invalidates.
    InvalidateRkey(u32),
}

/// A buffer of the peer.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Remote {
    pub addr: u64,
    pub rkey: u32,
}

/// A fast registration of the pages that `map_mr_sg` last gave to `mr`: `struct ib_reg_wr`.
#[allow(missing_docs)]
pub struct RegWr<'a, M> {
    pub mr: &'a M,
    pub page_size: u32,
    pub iova: u64,
    pub length: u64,
    pub key: u32,
    pub access: Access,
}

/// What a request on a send queue asks for. `A` and `M` are the driver's data for an AH and an MR.
pub enum Operation<'a, A, M> {
    /// A send on a UD or GSI QP, with the peer's QP number and Q_Key.
    UdSend(&'a A, u32, u32),
    /// A send on a connected QP.
    Send(Ex),
    /// A write, with or without an immediate value.
    RdmaWrite(Remote, Option<u32>),
    /// A read.
    RdmaRead(Remote),
    /// A fast registration.
    RegMr(RegWr<'a, M>),
    /// The invalidation of a local key.
    LocalInv(u32),
    /// An `enum ib_wr_opcode` that is not wrapped, or that the QP's type does not have.
    Other(u32),
}

impl_flags!(
    /// A set of [`SendFlag`]s.
    #[derive(Clone, Copy)]
    pub struct SendFlags(i32);

    /// `enum ib_send_flags`
    #[derive(Clone, Copy)]
    #[allow(missing_docs)]
    pub enum SendFlag {
        Fence = bindings::IB_SEND_FENCE,
        /// Also set if the QP signals every send. Only such a request can complete as a success.
        Signaled = bindings::IB_SEND_SIGNALED,
        Solicited = bindings::IB_SEND_SOLICITED,
        Inline = bindings::IB_SEND_INLINE,
        IpCsum = bindings::IB_SEND_IP_CSUM,
    }
);

/// A request on a send queue.
#[allow(missing_docs)]
pub struct SendWr<'a, A, M> {
    pub operation: Operation<'a, A, M>,
    pub sg_list: &'a [Sge],
    /// As [`WrId::length`].
    pub length: u32,
    pub flags: SendFlags,
}

/// The requests of one post, of type `W`. Those not accepted go back to the consumer.
///
/// # Invariants
///
/// `qp` is live and has `ledger`, and `next` is null or heads a list of requests for it. Until it
/// is accepted, a request does not change, and the objects that it names are live. A send is within
/// the structure that its opcode and the QP's type call for. The AHs and MRs of the QP's device have
/// data of the types in `T`. A request need not be aligned: that of iSER's target is not.
pub struct Chain<'a, W, T> {
    qp: *mut bindings::ib_qp,
    ledger: &'a Ledger,
    next: *const W,
    _types: PhantomData<*mut T>,
}

/// The requests of one `ib_post_send`.
pub type SendChain<'a, A, M> = Chain<'a, bindings::ib_send_wr, (A, M)>;

/// The requests of one `ib_post_recv`.
pub type RecvChain<'a> = Chain<'a, bindings::ib_recv_wr, ()>;

impl<'a, W, T> Chain<'a, W, T> {
    /// # Safety
    ///
    /// The arguments meet the type invariant.
    #[inline]
    pub(crate) unsafe fn new(qp: *mut bindings::ib_qp, ledger: &'a Ledger, next: *const W) -> Self {
        Self {
            qp,
            ledger,
            next,
            _types: PhantomData,
        }
    }

    /// Returns a copy of the next request, if there is one.
    #[inline]
    fn peek(&self) -> Option<W>
    where
        W: Copy,
    {
        // SAFETY: By the type invariant.
        (!self.next.is_null()).then(|| unsafe { self.next.read_unaligned() })
    }

    /// Runs `post`, which has failed exactly if a request is left. Returns that, and the error.
    #[inline]
    pub(crate) fn post(
        mut self,
        post: impl FnOnce(&mut Self) -> Result,
    ) -> Option<(*const W, Error)> {
        let error = post(&mut self).err().unwrap_or(EINVAL);
        (!self.next.is_null()).then_some((self.next, error))
    }
}

impl RecvChain<'_> {
    /// Shows `take` the buffers of the next request, if there is one, and accepts that unless
    /// `take` fails. Another CPU may then complete and free it, which is why it is only lent.
    #[inline]
    pub fn accept<R>(
        &mut self,
        take: impl FnOnce(&[Sge]) -> Result<R>,
    ) -> Result<Option<(WrId, R)>> {
        let Some(raw) = self.peek() else {
            return Ok(None);
        };
        // SAFETY: By the type invariant.
        let (list, length) = unsafe { sg_list(raw.sg_list, raw.num_sge) }?;
        // SAFETY: The union holds plain bits.
        let (taken, value) = (take(list)?, unsafe { raw.__bindgen_anon_1.wr_id });
        self.next = raw.next;
        Ok(Some((self.ledger.issue(value, length, true, true), taken)))
    }
}

impl<A, M> SendChain<'_, A, M> {
    /// As for a [`RecvChain`].
    #[inline]
    pub fn accept<R>(
        &mut self,
        take: impl FnOnce(&SendWr<'_, A, M>) -> Result<R>,
    ) -> Result<Option<(WrId, R)>> {
        let Some(raw) = self.peek() else {
            return Ok(None);
        };
        let (operation, mut flags) = (self.operation(&raw)?, SendFlags(raw.send_flags));
        if self.ledger.signal_all {
            flags |= SendFlag::Signaled;
        }
        let (sg_list, length) = match operation {
            // Consumers need not set the list of a request that has no buffers.
            Operation::RegMr(_) | Operation::LocalInv(_) | Operation::Other(_) => (&[][..], 0),
            // SAFETY: By the type invariant.
            _ => unsafe { sg_list(raw.sg_list, raw.num_sge) }?,
        };
        let taken = take(&SendWr {
            operation,
            sg_list,
            length,
            flags,
        })?;
        // SAFETY: The union holds plain bits.
        let value = unsafe { raw.__bindgen_anon_1.wr_id };
        let signaled = flags.contains(SendFlag::Signaled);
        self.next = raw.next;
        Ok(Some((
            self.ledger.issue(value, length, false, signaled),
            taken,
        )))
    }

    /// Decodes `raw`, which is the next request.
    #[inline]
    fn operation(&self, raw: &bindings::ib_send_wr) -> Result<Operation<'_, A, M>> {
        // SAFETY: The opcodes that call this have set the union, and both members are plain bits.
        let ex = || unsafe { raw.ex.invalidate_rkey };
        let remote = || {
            // SAFETY: By the type invariant, for the opcodes that call this.
            let wr = unsafe { self.next.cast::<bindings::ib_rdma_wr>().read_unaligned() };
            Remote {
                addr: wr.remote_addr,
                rkey: wr.rkey,
            }
        };
        // SAFETY: The QP is live by the type invariant, and its type never changes.
        let qp_type = unsafe { (*self.qp).qp_type };
        let is_connected = matches!(qp_type, bindings::IB_QPT_RC | bindings::IB_QPT_UC);
        Ok(match raw.opcode {
            bindings::IB_WR_SEND
                if matches!(qp_type, bindings::IB_QPT_UD | bindings::IB_QPT_GSI) =>
            {
                // SAFETY: By the type invariant.
                let wr = unsafe { self.next.cast::<bindings::ib_ud_wr>().read_unaligned() };
                // SAFETY: By the type invariant.
                Operation::UdSend(unsafe { self.data(wr.ah) }?, wr.remote_qpn, wr.remote_qkey)
            }
            opcode if !is_connected => Operation::Other(opcode),
            bindings::IB_WR_SEND => Operation::Send(Ex::None),
            bindings::IB_WR_SEND_WITH_IMM => Operation::Send(Ex::ImmData(u32::from_be(ex()))),
            bindings::IB_WR_SEND_WITH_INV => Operation::Send(Ex::InvalidateRkey(ex())),
            bindings::IB_WR_RDMA_WRITE => Operation::RdmaWrite(remote(), None),
            bindings::IB_WR_RDMA_WRITE_WITH_IMM => {
                Operation::RdmaWrite(remote(), Some(u32::from_be(ex())))
            }
            bindings::IB_WR_RDMA_READ => Operation::RdmaRead(remote()),
            bindings::IB_WR_LOCAL_INV => Operation::LocalInv(ex()),
            bindings::IB_WR_REG_MR => {
                // SAFETY: By the type invariant.
                let wr = unsafe { self.next.cast::<bindings::ib_reg_wr>().read_unaligned() };
                Operation::RegMr(RegWr {
                    // SAFETY: By the type invariant.
                    mr: unsafe { self.data(wr.mr) }?,
                    // SAFETY: The region is live, and its consumer does not map it during a post.
                    page_size: unsafe { (*wr.mr).page_size },
                    // SAFETY: As above.
                    iova: unsafe { (*wr.mr).iova },
                    // SAFETY: As above.
                    length: unsafe { (*wr.mr).length },
                    key: wr.key,
                    access: Access::from_raw(wr.access)?,
                })
            }
            opcode => Operation::Other(opcode),
        })
    }

    /// Returns the data of an object that a request names, unless it is of another device.
    ///
    /// # Safety
    ///
    /// `object` is null or live, and those of its kind on the QP's device have a `T`.
    #[inline]
    unsafe fn data<C: OnDevice, T>(&self, object: *mut C) -> Result<&T> {
        // SAFETY: The QP is live by the type invariant.
        let device = unsafe { device_of(self.qp) };
        // SAFETY: By the caller's promise.
        let is_ours = !object.is_null() && unsafe { device_of(object) } == device;
        // SAFETY: By the caller's promise.
        let data = || unsafe { WithHeader::data(object) };
        is_ours.then(data).ok_or(EINVAL)
    }
}

#[kunit_tests(rust_rdma_ledger)]
mod tests {
    use super::*;

    const SEND_CQ: usize = 64;
    const RECV_CQ: usize = 128;

    #[test]
    fn a_list_of_buffers_may_have_any_alignment() {
        let words = [u64::from_ne_bytes([1; 8]); 3];
        for offset in 0..8 {
            let list = words.as_ptr().wrapping_byte_add(offset).cast();
            // SAFETY: The words have room for one entry from there on, and do not change.
            let length = unsafe { sg_list(list, 1) }.map(|(_, length)| length);
            assert_eq!(length, Ok(0x0101_0101));
        }
    }

    #[test]
    fn a_request_completes_only_on_its_own_qp_and_cq() {
        let [ours, other] = [(); 2].map(|()| Ledger::new([SEND_CQ, RECV_CQ], false));
        let id = ours.issue(0, 0, true, true);
        assert!(!other.retire(&id, RECV_CQ) && !ours.retire(&id, SEND_CQ));
        assert!(ours.retire(&id, RECV_CQ));
    }

    #[test]
    fn a_later_completion_of_its_queue_or_a_reset_voids_a_request() {
        let ledger = Ledger::new([SEND_CQ, RECV_CQ], false);
        let [receive, first, second, third] =
            [true, false, false, false].map(|it| ledger.issue(0, 0, it, true));
        assert!(ledger.retire(&second, SEND_CQ) && !ledger.retire(&first, SEND_CQ));
        assert!(ledger.retire(&receive, RECV_CQ));
        ledger.reset();
        assert!(!ledger.retire(&third, SEND_CQ));
        assert!(ledger.retire(&ledger.issue(0, 0, false, true), SEND_CQ));
    }
}
