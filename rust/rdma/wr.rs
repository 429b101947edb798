// SPDX-License-Identifier: GPL-2.0

//! Work requests, as a kernel consumer posts them.

use crate::{
    ah,
    completion::Extra,
    device::Device,
    event::Serial,
    mr::{self, Access, Mapping},
    qp::QpType,
};
use core::marker::PhantomData;
use kernel::prelude::*;
use rdma_bindings as bindings;

/// Which QP a request was posted on, since its last reset, and which CQ it must complete on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Origin {
    pub(crate) qp: Serial,
    /// The CQ's address. No other CQ can have it while the QP lives.
    pub(crate) cq: usize,
}

/// The right to complete one work request.
///
/// The consumer takes the value for a pointer. So it cannot be made up or copied, only accepting a
/// request gives one, and it is void for any other QP or CQ, or after a reset.
pub struct WrId {
    pub(crate) value: u64,
    pub(crate) origin: Origin,
}

/// A buffer of a work request: `struct ib_sge`.
#[derive(Clone, Copy)]
#[repr(C)]
#[allow(missing_docs)]
pub struct Sge {
    pub address: u64,
    pub len: u32,
    pub key: u32,
}

static_assert!(size_of::<Sge>() == size_of::<bindings::ib_sge>());
static_assert!(core::mem::offset_of!(Sge, len) == core::mem::offset_of!(bindings::ib_sge, length));
static_assert!(core::mem::offset_of!(Sge, key) == core::mem::offset_of!(bindings::ib_sge, lkey));

/// # Safety
///
/// `list` has `count` entries, which do not change during `'a`.
#[inline]
unsafe fn sges<'a>(list: *const bindings::ib_sge, count: c_int) -> Result<&'a [Sge]> {
    match usize::try_from(count)? {
        0 => Ok(&[]),
        // SAFETY: By the caller's promise, and `Sge` has the layout of `ib_sge`.
        count => Ok(unsafe { core::slice::from_raw_parts(list.cast(), count) }),
    }
}

/// A buffer of the peer.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct Remote {
    pub address: u64,
    pub key: u32,
}

/// What a request on a send queue asks for.
#[allow(missing_docs)]
pub enum Operation<'a, D: Device> {
    /// A send on a UD or GSI QP. `local_key` is the DMA key of the QP's PD.
    Datagram {
        ah: &'a D::Ah,
        remote_qp: u32,
        qkey: u32,
        local_key: u32,
    },
    Send(Extra),
    Write {
        to: Remote,
        immediate: Option<u32>,
    },
    Read {
        from: Remote,
    },
    /// A fast registration. `local_key` is the DMA key of the QP's PD.
    Register {
        mr: &'a D::Mr,
        mapping: Mapping,
        key: u32,
        access: Access,
        local_key: u32,
    },
    Invalidate {
        key: u32,
    },
    /// Anything else, or something that the QP's type does not have.
    Other,
}

/// A request on a send queue.
#[allow(missing_docs)]
pub struct SendWr<'a, D: Device> {
    pub operation: Operation<'a, D>,
    pub sges: &'a [Sge],
    pub signaled: bool,
    pub fenced: bool,
    pub solicited: bool,
}

/// The requests of one post, of type `W`. Those not accepted go back to the consumer.
///
/// # Invariants
///
/// `qp` is a live QP of a `D`, and `next` is null or heads a list of requests for it. Until it is
/// accepted, a request does not change, and the objects that it names are live. A send is within
/// the structure that its opcode and the QP's type call for.
pub struct Chain<'a, D, W> {
    qp: *mut bindings::ib_qp,
    origin: Origin,
    next: *const W,
    _call: PhantomData<&'a D>,
}

/// The requests of one `ib_post_send`.
pub type SendChain<'a, D> = Chain<'a, D, bindings::ib_send_wr>;

/// The requests of one `ib_post_recv`.
pub type RecvChain<'a, D> = Chain<'a, D, bindings::ib_recv_wr>;

impl<'a, D, W> Chain<'a, D, W> {
    /// # Safety
    ///
    /// The arguments meet the type invariant.
    #[inline]
    pub(crate) unsafe fn new(qp: *mut bindings::ib_qp, origin: Origin, next: *const W) -> Self {
        Self {
            qp,
            origin,
            next,
            _call: PhantomData,
        }
    }

    #[inline]
    pub(crate) fn rest(self) -> *const W {
        self.next
    }

    /// Returns the first request that has not been accepted.
    #[inline]
    pub fn peek(&mut self) -> Option<Offer<'_, 'a, D, W>> {
        (!self.next.is_null()).then_some(Offer(self))
    }
}

/// A work request that the driver may take on.
///
/// Once it has, another CPU may complete and free the request. So what it lends ends there.
///
/// # Invariants
///
/// The chain is not empty.
pub struct Offer<'c, 'a, D, W>(&'c mut Chain<'a, D, W>);

impl<D, W> Offer<'_, '_, D, W> {
    #[inline]
    fn advance(self, value: u64, following: *const W) -> WrId {
        self.0.next = following;
        WrId {
            value,
            origin: self.0.origin,
        }
    }
}

impl<D> Offer<'_, '_, D, bindings::ib_recv_wr> {
    /// Returns the request's buffers.
    #[inline]
    pub fn sges(&self) -> Result<&[Sge]> {
        // SAFETY: By the invariants of `self` and its chain.
        unsafe { sges((*self.0.next).sg_list, (*self.0.next).num_sge) }
    }

    /// Takes on the request, and moves its chain to the next one.
    #[inline]
    pub fn accept(self) -> WrId {
        let raw = self.0.next;
        // SAFETY: By the invariants of `self` and its chain. The union holds plain bits.
        unsafe { self.advance((*raw).__bindgen_anon_1.wr_id, (*raw).next) }
    }
}

impl<D: Device> Offer<'_, '_, D, bindings::ib_send_wr> {
    /// Takes on the request, and moves its chain to the next one.
    #[inline]
    pub fn accept(self) -> WrId {
        let raw = self.0.next;
        // SAFETY: By the invariants of `self` and its chain. The union holds plain bits.
        unsafe { self.advance((*raw).__bindgen_anon_1.wr_id, (*raw).next) }
    }

    /// Returns what the request asks for.
    #[inline(always)]
    pub fn request(&self) -> Result<SendWr<'_, D>> {
        let (qp, raw) = (self.0.qp, self.0.next);
        // SAFETY: By the invariants of `self` and its chain. The opcode decides which structure and
        // union member is read. An object of the QP's own device belongs to a `D`.
        unsafe {
            let flag = |flag: c_int| (*raw).send_flags & flag != 0;
            let remote = || {
                let raw = raw.cast::<bindings::ib_rdma_wr>();
                Remote {
                    address: (*raw).remote_addr,
                    key: (*raw).rkey,
                }
            };
            let immediate = || u32::from_be((*raw).ex.imm_data);
            let local_key = || (*(*qp).pd).local_dma_lkey;
            let kind = QpType::try_from((*qp).qp_type)?;

            let operation = match (kind, (*raw).opcode) {
                _ if flag(bindings::IB_SEND_INLINE) => Operation::Other,
                (QpType::Ud | QpType::Gsi, bindings::IB_WR_SEND) => {
                    let raw = raw.cast::<bindings::ib_ud_wr>();
                    if (*raw).ah.is_null() || (*(*raw).ah).device != (*qp).device {
                        return Err(EINVAL);
                    }
                    Operation::Datagram {
                        ah: ah::Object::<D>::data((*raw).ah),
                        remote_qp: (*raw).remote_qpn,
                        qkey: match kind {
                            QpType::Gsi => bindings::IB_QP1_QKEY,
                            _ => (*raw).remote_qkey,
                        },
                        local_key: local_key(),
                    }
                }
                (QpType::Rc, bindings::IB_WR_SEND) => Operation::Send(Extra::None),
                (QpType::Rc, bindings::IB_WR_SEND_WITH_IMM) => {
                    Operation::Send(Extra::Immediate(immediate()))
                }
                (QpType::Rc, bindings::IB_WR_SEND_WITH_INV) => {
                    Operation::Send(Extra::Invalidate((*raw).ex.invalidate_rkey))
                }
                (QpType::Rc, bindings::IB_WR_RDMA_WRITE) => Operation::Write {
                    to: remote(),
                    immediate: None,
                },
                (QpType::Rc, bindings::IB_WR_RDMA_WRITE_WITH_IMM) => Operation::Write {
                    to: remote(),
                    immediate: Some(immediate()),
                },
                (QpType::Rc, bindings::IB_WR_RDMA_READ) => Operation::Read { from: remote() },
                (QpType::Rc, bindings::IB_WR_LOCAL_INV) => Operation::Invalidate {
                    key: (*raw).ex.invalidate_rkey,
                },
                (QpType::Rc, bindings::IB_WR_REG_MR) => {
                    let raw = raw.cast::<bindings::ib_reg_wr>();
                    if (*raw).mr.is_null() || (*(*raw).mr).device != (*qp).device {
                        return Err(EINVAL);
                    }
                    let (mr, mapping) = mr::mapped::<D>((*raw).mr);
                    Operation::Register {
                        mr,
                        mapping,
                        key: (*raw).key,
                        access: Access::new((*raw).access)?,
                        local_key: local_key(),
                    }
                }
                _ => Operation::Other,
            };
            // Consumers need not set the list of a request that has no buffers.
            let sges = match operation {
                Operation::Register { .. } | Operation::Invalidate { .. } | Operation::Other => &[],
                _ => sges((*raw).sg_list, (*raw).num_sge)?,
            };
            Ok(SendWr {
                operation,
                sges,
                signaled: flag(bindings::IB_SEND_SIGNALED),
                fenced: flag(bindings::IB_SEND_FENCE),
                solicited: flag(bindings::IB_SEND_SOLICITED),
            })
        }
    }
}
