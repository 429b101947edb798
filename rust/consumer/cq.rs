// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{bindings, records::Completion, timed, Chain, Domain, Observer, Owned, OWNER};
use core::ptr::null_mut;
use kernel::{
    error::to_result,
    prelude::*,
    sync::{atomic::Release, Arc},
};

/// A completion queue.
pub struct Cq {
    // Field order is teardown order.
    pub(crate) cq: Owned<bindings::ib_cq>,
    observer: Arc<Observer>,
    pub(crate) domain: Arc<Domain>,
    /// Whether the core polls it.
    pub(crate) managed: bool,
}

impl Cq {
    /// Makes a CQ. The core polls it in `poll_context`; without one, [`Cq::poll`] does.
    pub fn new(
        domain: &Arc<Domain>,
        entries: u32,
        vector: u32,
        poll_context: Option<u32>,
    ) -> Result<Arc<Self>> {
        let observer = Observer::new()?;
        let (device, context, owner) = (domain.device.raw, observer.context(), OWNER.as_char_ptr());
        let attributes = bindings::ib_cq_init_attr {
            cqe: entries,
            comp_vector: vector,
            flags: 0,
        };
        let (size, vector) = (entries.try_into()?, vector.try_into()?);
        // SAFETY: The device and the observer outlive the CQ, and each QP holds its CQs.
        let cq = unsafe {
            match poll_context {
                _ if entries == 0 => Err(EINVAL),
                Some(poll) => Owned::new(
                    bindings::__ib_alloc_cq(device, context, size, vector, poll, owner),
                    |cq| bindings::ib_free_cq(cq),
                ),
                None => Owned::new(
                    bindings::__ib_create_cq(
                        device,
                        Some(Observer::on_completion),
                        Some(Observer::on_event),
                        context,
                        &attributes,
                        owner,
                    ),
                    |cq| _ = bindings::ib_destroy_cq_user(cq, null_mut()),
                ),
            }
        }?;
        observer.watch(cq.raw);
        let cq = Self {
            cq,
            observer,
            domain: domain.clone(),
            managed: poll_context.is_some(),
        };
        Ok(Arc::new(cq, GFP_KERNEL)?)
    }

    /// Returns what counts the calls of its handlers.
    pub fn observer(&self) -> &Arc<Observer> {
        &self.observer
    }

    /// Asks for a notification. Returns whether completions may be waiting already.
    pub fn arm(&self) -> Result<bool> {
        // SAFETY: The CQ is live.
        let result = unsafe { bindings::ib_req_notify_cq(self.own()?) };
        to_result(result).map(|()| result > 0)
    }

    /// Polls `times` times with `room` entries each. Returns the completions, and the nanoseconds
    /// that the polls took. Does not allocate.
    pub fn poll<'a>(
        &self,
        scratch: &'a mut Chain,
        room: u32,
        times: u32,
    ) -> Result<(&'a [Completion], u64)> {
        let cq = self.own()?;
        let Chain {
            polled,
            completions,
            ..
        } = scratch;
        let array = polled
            .get_mut(..room as usize * times as usize)
            .ok_or(E2BIG)?;
        let _naming = self.domain.naming.lock();
        let (count, nanoseconds) = timed(|| {
            (0..times).try_fold(0, |count, _| {
                let rest = array[count..].as_mut_ptr();
                // SAFETY: The CQ is live. No poll gives more than `room`, so as many are left.
                let found = unsafe { bindings::ib_poll_cq(cq, room as c_int, rest) };
                to_result(found).map(|()| count + found as usize)
            })
        });
        let count = count?;
        for (wc, completion) in array[..count].iter().zip(completions.iter_mut()) {
            // SAFETY: The unions hold plain bits. The lock keeps the QP from being destroyed, and
            // its context is its observer.
            let (id, extra, qp, observer) = unsafe {
                let observer = &*(*wc.qp).qp_context.cast::<Observer>();
                (
                    wc.__bindgen_anon_1.wr_id,
                    wc.ex.imm_data,
                    (*wc.qp).qp_num,
                    observer,
                )
            };
            if wc.status == bindings::IB_WC_SUCCESS && wc.opcode == bindings::IB_WC_REG_MR {
                observer.registrations.fetch_add(1, Release);
            }
            let flags = wc.wc_flags as u32;
            *completion = Completion {
                id,
                status: wc.status,
                opcode: wc.opcode,
                vendor_error: wc.vendor_err,
                length: wc.byte_len,
                flags,
                extra: match flags & bindings::IB_WC_WITH_IMM {
                    0 => extra,
                    _ => u32::from_be(extra),
                },
                qp,
                source_qp: wc.src_qp,
            };
        }
        Ok((&completions[..count], nanoseconds))
    }

    /// Returns the `wr_id` for a request that completes here. The core takes it for a pointer.
    pub(crate) fn wr_id(&self, id: u64) -> u64 {
        match self.managed {
            true => self.observer.context() as u64,
            false => id,
        }
    }

    fn own(&self) -> Result<*mut bindings::ib_cq> {
        (!self.managed).then_some(self.cq.raw).ok_or(EINVAL)
    }
}
