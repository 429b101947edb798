// SPDX-License-Identifier: GPL-2.0

//! Posting chains of work requests.

use crate::{
    bindings::{self, ib_recv_wr, ib_send_wr},
    records::{Completion, Posted, Request, BATCH},
    timed, Qp,
};
use core::ptr::{null, null_mut};
use kernel::prelude::*;

/// The most SGEs in a chain.
const SGES: usize = 4 * BATCH;

/// Room for any work request. Each kind starts with its link to the next.
#[derive(Clone, Copy)]
#[repr(C)]
union Slot {
    receive: ib_recv_wr,
    datagram: bindings::ib_ud_wr,
    transfer: bindings::ib_rdma_wr,
    register: bindings::ib_reg_wr,
}

/// Room for a chain or for completions, so that posting and polling need not allocate.
pub struct Chain {
    slots: KVVec<Slot>,
    sges: KVVec<bindings::ib_sge>,
    pub(crate) polled: KVVec<bindings::ib_wc>,
    pub(crate) completions: KVVec<Completion>,
}

// SAFETY: The pointers within are followed only during the call that wrote them.
unsafe impl Send for Chain {}

impl Chain {
    /// Allocates the room.
    pub fn new() -> Result<Self> {
        Ok(Self {
            slots: KVVec::with_capacity(BATCH, GFP_KERNEL)?,
            sges: KVVec::with_capacity(SGES, GFP_KERNEL)?,
            polled: KVVec::from_elem(Default::default(), BATCH, GFP_KERNEL)?,
            completions: KVVec::from_elem(Default::default(), BATCH, GFP_KERNEL)?,
        })
    }

    /// Links a slot for each request, and posts them with `verb`. Neither vector ever moves.
    fn post<W>(
        &mut self,
        qp: &Qp,
        requests: &[Request],
        mut encode: impl FnMut(&Request, *mut bindings::ib_sge, c_int) -> Result<Slot>,
        verb: impl FnOnce(*const W, &mut *const W) -> c_int,
    ) -> Result<Posted> {
        let domain = &qp.send_cq.domain;
        self.slots.clear();
        self.sges.clear();
        for request in requests {
            let first = self.sges.len();
            for address in domain.locate(request.pieces) {
                let sge = bindings::ib_sge {
                    addr: address?,
                    length: request.pieces.length,
                    lkey: match request.local_key {
                        0 => domain.dma_key(),
                        key => key,
                    },
                };
                self.sges.push_within_capacity(sge).map_err(|_| E2BIG)?;
            }
            let list = self.sges.as_mut_ptr().wrapping_add(first);
            let slot = encode(request, list, request.pieces.count.try_into()?)?;
            self.slots.push_within_capacity(slot).map_err(|_| E2BIG)?;
        }
        let (slots, count) = (self.slots.as_mut_ptr(), self.slots.len());
        for next in 1..count {
            // SAFETY: Both slots are within the vector, and a slot starts with its link.
            unsafe {
                slots
                    .add(next - 1)
                    .cast::<*mut Slot>()
                    .write(slots.add(next))
            };
        }
        let (head, mut bad) = (if count > 0 { slots } else { null_mut() }, null());
        let (result, nanoseconds) = timed(|| verb(head.cast(), &mut bad));
        let accepted = (0..count).position(|n| slots.wrapping_add(n).cast_const().cast() == bad);
        Ok(Posted {
            nanoseconds,
            errno: result.unsigned_abs(),
            accepted: accepted.unwrap_or(count).try_into()?,
        })
    }
}

impl Qp {
    /// Posts `requests` with one `ib_post_recv`.
    pub fn post_recv(&self, chain: &mut Chain, requests: &[Request]) -> Result<Posted> {
        let ledger = self.is_drainable().then(|| self.ledger.lock());
        let encode = |request: &Request, sg_list, num_sge| {
            let mut receive = ib_recv_wr {
                sg_list,
                num_sge,
                ..Default::default()
            };
            receive.__bindgen_anon_1.wr_id = self.receive_cq.wr_id(request.id);
            Ok(Slot { receive })
        };
        // SAFETY: The QP is live, and the chain names only the domain's buffer.
        let verb = |head, bad: &mut _| unsafe { bindings::ib_post_recv(self.qp.raw, head, bad) };
        let posted = chain.post(self, requests, encode, verb)?;
        if let Some(mut ledger) = ledger {
            ledger.posted[1] = ledger.posted[1].saturating_add(posted.accepted);
        }
        Ok(posted)
    }

    /// Posts `requests` with one `ib_post_send`. Takes no lock, unless one is a registration or the
    /// QP can be drained.
    pub fn post_send(&self, chain: &mut Chain, requests: &[Request]) -> Result<Posted> {
        let registers = |request: &&Request| request.opcode == bindings::IB_WR_REG_MR;
        let locks = self.is_drainable() || requests.iter().any(|it| registers(&it));
        let ledger = locks.then(|| self.ledger.lock());
        let regions = ledger.as_ref().map_or(&[][..], |ledger| &ledger.regions);
        let encode = |request: &Request, sg_list, num_sge| {
            let mut wr = ib_send_wr {
                sg_list,
                num_sge,
                opcode: request.opcode,
                send_flags: request.flags.try_into()?,
                ..Default::default()
            };
            wr.__bindgen_anon_1.wr_id = self.send_cq.wr_id(request.id);
            wr.ex.imm_data = match request.opcode {
                bindings::IB_WR_SEND_WITH_INV | bindings::IB_WR_LOCAL_INV => request.extra,
                _ => request.extra.to_be(),
            };
            // Inline data would make the driver take the device's addresses for the kernel's.
            if request.flags & bindings::IB_SEND_INLINE as u32 != 0 {
                return Err(EPERM);
            }
            Ok(match (&self.ah, request.opcode) {
                (None, bindings::IB_WR_REG_MR) => Slot {
                    register: bindings::ib_reg_wr {
                        wr,
                        mr: regions.get(request.region as usize).ok_or(ENOENT)?.mr.raw,
                        key: request.key,
                        access: request.extra.try_into()?,
                    },
                },
                (_, opcode) if !is_plain(opcode) => return Err(EPERM),
                (Some(ah), _) => Slot {
                    datagram: bindings::ib_ud_wr {
                        wr,
                        ah: ah.raw,
                        remote_qpn: request.extra,
                        remote_qkey: request.key,
                        ..Default::default()
                    },
                },
                (None, _) => Slot {
                    transfer: bindings::ib_rdma_wr {
                        wr,
                        remote_addr: request.remote_address,
                        rkey: request.key,
                    },
                },
            })
        };
        // SAFETY: The QP is live. Each request has the structure that its QP and opcode call for, and
        // names only the domain's buffer and what the QP owns. The lock covers any region in it.
        let verb = |head, bad: &mut _| unsafe { bindings::ib_post_send(self.qp.raw, head, bad) };
        let posted = chain.post(self, requests, encode, verb)?;
        if let Some(mut ledger) = ledger {
            ledger.posted[0] = ledger.posted[0].saturating_add(posted.accepted);
            for request in requests[..posted.accepted as usize]
                .iter()
                .filter(registers)
            {
                // Completions come in order, so the next signalled registration vouches for this one.
                let next = ledger.registrations + 1;
                ledger.regions[request.region as usize].busy_until = next;
                if self.shape.signal_all != 0
                    || request.flags & bindings::IB_SEND_SIGNALED as u32 != 0
                {
                    ledger.registrations = next;
                }
            }
        }
        Ok(posted)
    }
}

/// Tells whether the structure for `opcode` adds nothing but numbers to a send.
fn is_plain(opcode: u32) -> bool {
    matches!(
        opcode,
        bindings::IB_WR_RDMA_WRITE
            ..=bindings::IB_WR_RDMA_READ
                | bindings::IB_WR_SEND_WITH_INV
                | bindings::IB_WR_LOCAL_INV
    )
}
