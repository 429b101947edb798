// SPDX-License-Identifier: GPL-2.0

//! Who has each Ethernet port. A port belongs to its netdev or to one PD, and a PD has one port.

use super::{
    channel::Channel,
    doorbell::Page,
    eq::{CompletionEq, CqTable, Vectors},
    memory::Pd,
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
    time::Msecs,
};
use kernel_ext::task::{Run, Task};

/// How long a port's EQs outlast its last QP. Destroying one waits for a grace period, so that is
/// left to the background; and a port that is only being restarted can use them again.
const EQ_LINGER: Msecs = 500;

/// A PD's hold on a port.
pub(super) struct Lease {
    pub(super) claim: gdma::Claim,
    pd: Arc<Pd>,
    _page: Page,
}

struct Tenant {
    lease: Arc<Lease>,
    qps: usize,
    steering: bool,
}

struct PortState {
    tenant: Option<Tenant>,
    vectors: Vectors,
    port: gdma::Port,
}

impl PortState {
    fn is_leased_to(&self, pd: &Arc<Pd>) -> bool {
        self.tenant
            .as_ref()
            .is_some_and(|tenant| Arc::ptr_eq(&tenant.lease.pd, pd))
    }
}

#[pin_data]
pub(crate) struct PortStates {
    #[pin]
    states: Mutex<KVec<PortState>>,
    channel: Arc<Channel>,
}

impl Run for PortStates {
    /// Destroys the EQs of the ports that are not in use.
    fn run(ports: &Task<Self>) {
        for index in 0.. {
            let mut states = ports.states.lock();
            let Some(state) = states.get_mut(index) else {
                return;
            };
            let unused = state.tenant.is_none().then(|| state.vectors.take());
            drop(states);
            drop(unused);
        }
    }
}

/// The ports of the Ethernet device.
pub(crate) struct Ports(Arc<Task<PortStates>>);

impl Ports {
    pub(crate) fn new(channel: &Arc<Channel>) -> Result<Self> {
        let table = CqTable::new(&channel.device)?;
        let mut states = KVec::new();
        for port in channel.device.ports() {
            let vectors = Vectors::new(table.clone());
            states.push(
                PortState {
                    tenant: None,
                    vectors,
                    port,
                },
                GFP_KERNEL,
            )?;
        }
        let ports =
            pin_init!(PortStates { states <- new_mutex!(states), channel: channel.clone() });
        Arc::pin_init(Task::new(ports), GFP_KERNEL).map(Self)
    }

    /// Takes port `number`, counted from 1, for a QP that sends. The first one claims the port.
    pub(crate) fn for_sending(&self, number: u8, pd: &Arc<Pd>, page: Page) -> Result<Arc<Vport>> {
        self.take(number, false, |states, index| {
            if states[index].is_leased_to(pd) {
                return Ok(());
            }
            if states.iter().any(|state| state.is_leased_to(pd)) {
                return Err(EINVAL);
            }
            let claim = self.claim(&states[index].port, pd, &page)?;
            let lease = Arc::new(
                Lease {
                    claim,
                    pd: pd.clone(),
                    _page: page,
                },
                GFP_KERNEL,
            )?;
            states[index].tenant = Some(Tenant {
                lease,
                qps: 0,
                steering: false,
            });
            Ok(())
        })
    }

    /// Takes port `number` for the one QP that may steer its packets. `pd` must have it already.
    pub(crate) fn for_steering(&self, number: u8, pd: &Arc<Pd>) -> Result<Arc<Vport>> {
        self.take(number, true, |states, index| {
            states[index].is_leased_to(pd).then_some(()).ok_or(EINVAL)
        })
    }

    fn take(
        &self,
        number: u8,
        steering: bool,
        admit: impl FnOnce(&mut [PortState], usize) -> Result,
    ) -> Result<Arc<Vport>> {
        // Allocated first, as dropping a `Vport` takes the lock.
        let place = kernel::sync::UniqueArc::new_uninit(GFP_KERNEL)?;
        let mut states = self.0.states.lock();
        let index = usize::from(number).wrapping_sub(1);
        states.get(index).ok_or(EINVAL)?;
        admit(&mut states, index)?;
        let tenant = states[index].tenant.as_mut().ok_or(EINVAL)?;
        if steering && tenant.steering {
            return Err(EBUSY);
        }
        tenant.steering |= steering;
        tenant.qps += 1;
        let vport = Vport {
            lease: tenant.lease.clone(),
            ports: self.0.clone(),
            index,
            steering,
        };
        Ok(place.write(vport).into())
    }

    fn claim(&self, port: &gdma::Port, pd: &Pd, page: &Page) -> Result<gdma::Claim> {
        let channel = &self.0.channel;
        let claim = channel.delegate(c"ConfigureVport", || port.claim(pd.id, page.index()));
        let netdev = port.netdev();
        let blocked = matches!(claim, Err(EBUSY)) && netdev.is_up();
        if blocked && channel.function.failure_log.allows(c"mana_rs: busy ports") {
            dev_warn!(
                channel.device,
                "{netdev} is up: bring it down to use raw packet QPs on its port\n"
            );
        }
        claim
    }
}

/// One QP's use of a port. The last to go gives the port back.
pub(crate) struct Vport {
    pub(super) lease: Arc<Lease>,
    ports: Arc<Task<PortStates>>,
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

    /// Returns the value that each send request on the port must carry.
    pub(crate) fn send_offset(&self) -> u32 {
        self.lease.claim.send_offset().into()
    }
}

impl Drop for Vport {
    fn drop(&mut self) {
        let mut states = self.ports.states.lock();
        let place = &mut states[self.index].tenant;
        let Some(tenant) = place else { return };
        tenant.steering &= !self.steering;
        tenant.qps -= 1;
        if tenant.qps == 0 {
            *place = None;
            self.ports.schedule(EQ_LINGER);
        }
    }
}
