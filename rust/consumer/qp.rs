// SPDX-License-Identifier: GPL-2.0

//! Queue pairs, and their states.

use crate::{
    bindings,
    records::{Change, Route, Shape},
    region::Region,
    Cq, Observer, Owned, OWNER,
};
use core::{mem::ManuallyDrop, ptr::null_mut};
use kernel::{
    error::to_result,
    new_mutex,
    prelude::*,
    sync::{atomic::Relaxed, Arc, Mutex},
};

const PORT: u32 = 1;

/// What a QP's requests may still be using.
#[derive(Default)]
pub(crate) struct Ledger {
    pub(crate) regions: KVec<Region>,
    /// The signalled registrations that have been posted since the last reset.
    pub(crate) registrations: u64,
    /// On a QP that can be drained: the sends and receives since the last drain or reset.
    pub(crate) posted: [u32; 2],
}

/// A UD or RC QP on port 1, with one CQ for each side.
///
/// The device reads an address handle or an MR's page list when a request runs, so the QP owns
/// those that it can name.
#[pin_data(PinnedDrop)]
pub struct Qp {
    pub(crate) qp: ManuallyDrop<Owned<bindings::ib_qp>>,
    pub(crate) ah: Option<Owned<bindings::ib_ah>>,
    /// Its lock also makes changes of state take turns.
    #[pin]
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) shape: Shape,
    observer: Arc<Observer>,
    pub(crate) send_cq: Arc<Cq>,
    pub(crate) receive_cq: Arc<Cq>,
}

fn address(route: &Route) -> bindings::rdma_ah_attr {
    let mut address = bindings::rdma_ah_attr {
        port_num: PORT,
        ah_flags: bindings::IB_AH_GRH as u8,
        type_: bindings::RDMA_AH_ATTR_TYPE_ROCE,
        ..Default::default()
    };
    address.grh.dgid.raw = route.gid;
    address.grh.sgid_index = route.source_gid_index;
    address.grh.traffic_class = route.traffic_class;
    address.grh.hop_limit = 64;
    address.__bindgen_anon_1.roce = bindings::roce_ah_attr { dmac: route.mac };
    address
}

impl Qp {
    /// Makes a QP in the domain of its CQs.
    pub fn new(send_cq: &Arc<Cq>, receive_cq: &Arc<Cq>, shape: &Shape) -> Result<Arc<Self>> {
        let known = [bindings::IB_QPT_UD, bindings::IB_QPT_RC].contains(&shape.kind);
        if !known || !Arc::ptr_eq(&send_cq.domain, &receive_cq.domain) {
            return Err(EINVAL);
        }
        let (pd, observer) = (send_cq.domain.pd.raw, Observer::new()?);
        let mut init = bindings::ib_qp_init_attr {
            event_handler: Some(Observer::on_event),
            qp_context: observer.context(),
            send_cq: send_cq.cq.raw,
            recv_cq: receive_cq.cq.raw,
            cap: bindings::ib_qp_cap {
                max_send_wr: shape.depth,
                max_recv_wr: shape.depth,
                max_send_sge: shape.sges,
                max_recv_sge: shape.sges.min(15),
                ..Default::default()
            },
            sq_sig_type: match shape.signal_all {
                0 => bindings::IB_SIGNAL_REQ_WR,
                _ => bindings::IB_SIGNAL_ALL_WR,
            },
            qp_type: shape.kind,
            port_num: PORT,
            ..Default::default()
        };
        // SAFETY: The PD, the CQs and the observer outlive the QP, and so does the handle.
        let (ah, qp) = unsafe {
            let ah = (shape.kind == bindings::IB_QPT_UD).then(|| {
                let ah = bindings::rdma_create_ah(pd, &mut address(&shape.route), 0);
                Owned::new(ah, |ah| {
                    _ = bindings::rdma_destroy_ah_user(ah, 0, null_mut())
                })
            });
            let ah = ah.transpose()?;
            let qp = bindings::ib_create_qp_kernel(pd, &mut init, OWNER.as_char_ptr());
            let qp = Owned::new(qp, |qp| _ = bindings::ib_destroy_qp_user(qp, null_mut()))?;
            (ah, qp)
        };
        observer.watch(qp.raw);
        let qp = pin_init!(Self {
            qp: ManuallyDrop::new(qp),
            ah,
            ledger <- new_mutex!(Ledger::default()),
            shape: *shape,
            observer: observer.clone(),
            send_cq: send_cq.clone(),
            receive_cq: receive_cq.clone(),
        });
        Arc::pin_init(qp, GFP_KERNEL)
    }

    /// Returns what counts the calls of its handler.
    pub fn observer(&self) -> &Arc<Observer> {
        &self.observer
    }

    /// Returns its number.
    pub fn number(&self) -> u32 {
        // SAFETY: The QP is live, and its number never changes.
        unsafe { (*self.qp.raw).qp_num }
    }

    /// Sets the attributes in the mask. Those that `change` lacks suit a test: an MTU of 1024, all
    /// remote rights, and endless retries.
    pub fn modify(&self, change: &Change) -> Result {
        let mut attributes = bindings::ib_qp_attr {
            qp_state: change.state,
            qkey: change.qkey,
            dest_qp_num: change.peer,
            rq_psn: change.receive_psn,
            sq_psn: change.send_psn,
            ah_attr: address(&change.route),
            port_num: PORT,
            path_mtu: bindings::IB_MTU_1024,
            qp_access_flags: (bindings::IB_ACCESS_REMOTE_READ | bindings::IB_ACCESS_REMOTE_WRITE)
                as c_int,
            max_rd_atomic: 4,
            max_dest_rd_atomic: 4,
            min_rnr_timer: 12,
            retry_cnt: 7,
            rnr_retry: 7,
            ..Default::default()
        };
        let mask = change.mask.try_into()?;
        if change.state > bindings::IB_QPS_ERR {
            return Err(EINVAL);
        }
        // The core updates the QP's references to GIDs without a lock of its own.
        let mut ledger = self.ledger.lock();
        // SAFETY: The QP is live, and the attributes hold no pointer.
        to_result(unsafe { bindings::ib_modify_qp(self.qp.raw, &mut attributes, mask) })?;
        if change.mask & bindings::IB_QP_STATE != 0 && change.state == bindings::IB_QPS_RESET {
            // A poll that is in progress may still count what completed before the reset.
            let _naming = self.send_cq.domain.naming.lock();
            self.observer.registrations.store(0, Relaxed);
            (ledger.registrations, ledger.posted) = (0, [0; 2]);
            ledger.regions.iter_mut().for_each(|it| it.busy_until = 0);
        }
        Ok(())
    }

    /// Asks the driver for the QP's state.
    pub fn state(&self) -> Result<u32> {
        let (mut attributes, mut init) = <(bindings::ib_qp_attr, _)>::default();
        let mask = bindings::IB_QP_STATE as c_int;
        // SAFETY: The QP is live, and both results are valid for writes.
        to_result(unsafe { bindings::ib_query_qp(self.qp.raw, &mut attributes, mask, &mut init) })?;
        Ok(attributes.qp_state)
    }
}

#[pinned_drop]
impl PinnedDrop for Qp {
    fn drop(self: Pin<&mut Self>) {
        let _naming = self.send_cq.domain.naming.lock();
        // SAFETY: The field is never used again.
        drop(unsafe { core::ptr::read(&*self.qp) });
    }
}
