// SPDX-License-Identifier: GPL-2.0

//! Who has each Ethernet port. A port belongs to its netdev or to one PD, and a PD has one port.

use super::{
    channel::Channel,
    doorbell::Doorbell,
    eq::{CompletionEq, CqTable, Vectors},
    pd::Pd,
};
use crate::wire::Handle;
use kernel::{
    new_mutex,
    num::casts::u32_as_usize,
    prelude::*,
    sync::{Arc, Mutex, MutexGuard},
    time::Msecs,
};
use kernel_ext::work::{Run, Work};

/// How long a port's EQs outlast its last QP. Destroying one waits for a grace period, so that is
/// left to the background; and a port that is only being restarted can use them again.
const EQ_LINGER: Msecs = 500;

/// A PD's hold on a port.
struct Lease {
    // Field order is teardown order: the port stops naming the PD and the page before they go.
    claim: gdma::Claim,
    pd: Arc<Pd>,
    doorbell: Doorbell,
    qps: usize,
    steering: bool,
}

/// Who has one port, and its EQs.
struct PortState {
    lease: Option<Lease>,
    vectors: Vectors,
}

impl PortState {
    fn is_leased_to(&self, pd: &Arc<Pd>) -> bool {
        (self.lease.as_ref()).is_some_and(|lease| Arc::ptr_eq(&lease.pd, pd))
    }
}

/// The data of the work that destroys idle EQs.
#[pin_data]
struct PortStates {
    #[pin]
    states: Mutex<KVec<PortState>>,
    channel: Arc<Channel>,
}

type Locked<'a> = MutexGuard<'a, KVec<PortState>>;

impl Run for PortStates {
    /// Destroys the EQs of the ports that are not in use.
    fn run(&self) {
        for index in 0.. {
            let mut states = self.states.lock();
            let Some(state) = states.get_mut(index) else {
                return;
            };
            let unused = state.lease.is_none().then(|| state.vectors.take());
            drop(states);
            drop(unused);
        }
    }
}

/// The ports of the Ethernet device.
pub(crate) struct Vports(Arc<Work<PortStates>>);

impl Vports {
    pub(crate) fn new(channel: &Arc<Channel>) -> Result<Self> {
        let table = CqTable::new(&channel.device)?;
        let mut states = KVec::new();
        for _ in channel.device.ports() {
            let (lease, vectors) = (None, Vectors::new(table.clone()));
            states.push(PortState { lease, vectors }, GFP_KERNEL)?;
        }
        let ports =
            pin_init!(PortStates { states <- new_mutex!(states), channel: channel.clone() });
        Arc::pin_init(Work::new(ports, kernel::static_lock_class!()), GFP_KERNEL).map(Self)
    }

    /// Takes port `number`, counted from 1, for a QP that sends. The first one claims the port.
    pub(crate) fn for_sending(
        &self,
        number: u32,
        pd: &Arc<Pd>,
        doorbell: Doorbell,
    ) -> Result<Arc<Vport>> {
        let (mut states, index) = self.lock(number)?;
        if !states[index].is_leased_to(pd) {
            if states.iter().any(|state| state.is_leased_to(pd)) {
                return Err(EINVAL);
            }
            states[index].lease = Some(Lease {
                claim: self.claim(index, pd, &doorbell)?,
                pd: pd.clone(),
                doorbell,
                qps: 0,
                steering: false,
            });
        }
        self.join(states, index, false)
    }

    /// Takes port `number` for the one QP that may steer its packets. `pd` must have it already.
    pub(crate) fn for_steering(&self, number: u32, pd: &Arc<Pd>) -> Result<Arc<Vport>> {
        let (states, index) = self.lock(number)?;
        if !states[index].is_leased_to(pd) {
            return Err(EINVAL);
        }
        self.join(states, index, true)
    }

    /// Returns all ports, and the index of port `number` among them.
    fn lock(&self, number: u32) -> Result<(Locked<'_>, usize)> {
        let (states, index) = (self.0.states.lock(), u32_as_usize(number).wrapping_sub(1));
        states.get(index).ok_or(EINVAL)?;
        Ok((states, index))
    }

    /// Adds a QP to the lease of a port.
    fn join(&self, mut states: Locked<'_>, index: usize, steering: bool) -> Result<Arc<Vport>> {
        let lease = states[index].lease.as_mut().ok_or(EINVAL)?;
        if steering && lease.steering {
            return Err(EBUSY);
        }
        lease.steering |= steering;
        lease.qps += 1;
        let vport = Vport {
            handle: Handle(lease.claim.handle()),
            send_offset: lease.claim.send_offset(),
            owner: (lease.pd.clone(), lease.doorbell.clone()),
            ports: self.0.clone(),
            index,
            steering,
        };
        // Dropping a `Vport` takes the lock.
        drop(states);
        Ok(Arc::new(vport, GFP_KERNEL)?)
    }

    fn claim(&self, index: usize, pd: &Pd, doorbell: &Doorbell) -> Result<gdma::Claim> {
        let channel = &self.0.channel;
        let port = channel.device.ports().nth(index).ok_or(EINVAL)?;
        let claim = channel.delegate(c"ConfigureVport", || port.claim(pd.id, doorbell.index()));
        let netdev = port.netdev();
        if matches!(claim, Err(EBUSY)) && netdev.is_up() {
            channel.warn(fmt!(
                "{netdev} is up: bring it down to use raw packet QPs on its port"
            ));
        }
        claim
    }
}

/// The PD and the doorbell page of a port's queues.
pub(super) type Owner = (Arc<Pd>, Doorbell);

/// One QP's use of a port. The last to go gives the port back.
pub(crate) struct Vport {
    pub(super) handle: Handle,
    /// The value that each send request on the port must carry.
    pub(crate) send_offset: u16,
    pub(super) owner: Owner,
    ports: Arc<Work<PortStates>>,
    index: usize,
    steering: bool,
}

impl Vport {
    pub(super) fn channel(&self) -> &Arc<Channel> {
        &self.ports.channel
    }

    pub(super) fn eq(&self, vector: u16) -> Result<Arc<CompletionEq>> {
        self.ports.states.lock()[self.index]
            .vectors
            .get(self.channel(), vector)
    }

    pub(super) fn stop_receiving(&self) -> Result {
        let states = self.ports.states.lock();
        let lease = states[self.index].lease.as_ref().ok_or(EINVAL)?;
        let stop = || {
            self.channel()
                .delegate(c"StopSteering", || lease.claim.stop_receiving())
        };
        // It names no object that could be another's by now, so it may be sent twice.
        stop().or_else(|_| stop())
    }
}

impl Drop for Vport {
    fn drop(&mut self) {
        let mut states = self.ports.states.lock();
        let place = &mut states[self.index].lease;
        let Some(lease) = place else { return };
        lease.steering &= !self.steering;
        lease.qps -= 1;
        if lease.qps == 0 {
            // Under the lock, or the next QP could find no lease and the port still claimed.
            *place = None;
            self.ports.schedule_in(EQ_LINGER);
        }
    }
}
