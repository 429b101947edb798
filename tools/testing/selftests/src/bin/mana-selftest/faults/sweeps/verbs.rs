// SPDX-License-Identifier: GPL-2.0

//! The verbs that a sweep goes over.

use super::strike::{Strike, Trouble};
use crate::fixtures::{ADAPTER, FREE_PORT, Session, dmabuf, free_port, loopback_path};
use nix::Result;
use selftests::harness::Outcome;
use selftests::kverbs::{self, Domain, Shape};
use selftests::machine::{Function, pinned_pages};
use selftests::uverbs::*;
use selftests::{PAGE, Pages, sys::*, system_page, verbs};
use std::os::fd::AsFd;

/// Sweeps `trouble` over every verb, and returns what it hit.
pub fn sweep(trouble: Trouble) -> Outcome<Vec<String>> {
    for function in Function::BOTH {
        ADAPTER.rebind(function)?;
    }
    let victims = Vec::new();
    let mut sweeper = Sweeper { trouble, victims };
    sweeper.memory()?;
    sweeper.user_queues()?;
    sweeper.kernel_queues()?;
    sweeper.ethernet_queues()?;
    sweeper.packet_qps();
    Ok(sweeper.victims)
}

/// The half of an object's life that a sweep is aimed at.
#[derive(Clone, Copy)]
enum Aim<'a> {
    Creation(&'a Strike),
    Destruction(&'a Strike),
}

impl Aim<'_> {
    /// Creates an object, and ends it with `destroy`.
    fn life<T>(
        self,
        create: impl FnOnce() -> Result<T>,
        destroy: impl Fn(&mut T) -> Result<()>,
    ) -> Outcome {
        match self {
            Self::Creation(strike) => {
                if let Some(mut object) = strike.fails(create) {
                    destroy(&mut object)?;
                }
            }
            Self::Destruction(strike) => {
                let mut object = create()?;
                let pinned = pinned_pages();
                let reachable = ADAPTER.stats().dma_bytes;
                // Only a memory region tells of the failure, and then it can be tried again.
                if strike.during(|| destroy(&mut object)).is_err() {
                    destroy(&mut object)?;
                }
                let is_whole = ADAPTER.stats().dma_bytes == reachable;
                if is_whole && strike.victim().is_some() {
                    assert_eq!(pinned_pages(), pinned, "{strike}: it is still in use");
                }
            }
        }
        Ok(())
    }

    fn of<Core, Driver>(self, create: impl FnOnce() -> Result<Created<Core, Driver>>) -> Outcome {
        self.life(create, |created| created.object.destroy())
    }

    fn in_kernel(self, create: impl FnOnce() -> Result<kverbs::Object>) -> Outcome {
        self.life(create, |object| {
            object.destroy();
            Ok(())
        })
    }
}

struct Sweeper {
    trouble: Trouble,
    victims: Vec<String>,
}

impl Sweeper {
    fn verb(&mut self, what: &str, attempt: impl Fn(&Strike) -> Outcome) {
        self.victims.extend(self.trouble.sweep(what, attempt));
    }

    fn object(&mut self, what: &str, life: impl Fn(Aim<'_>) -> Outcome) {
        self.verb(&format!("creating {what}"), |it| life(Aim::Creation(it)));
        self.verb(&format!("destroying {what}"), |it| {
            life(Aim::Destruction(it))
        });
    }

    fn memory(&mut self) -> Outcome {
        let device = ADAPTER.rdma_device();
        let Session { context, pd, .. } = &Session::rdma()?;
        self.object("a context", |aim| {
            let file = Context::open_file(&device)?;
            let close = |file: &mut Option<_>| {
                *file = None;
                Ok(())
            };
            aim.life(|| file.get_context().map(|_| Some(file)), close)
        });
        self.object("a PD", |aim| aim.of(|| context.alloc_pd()));

        let three_messages = Pages::scattered(1010 * system_page());
        self.object("an MR", |aim| {
            aim.of(|| context.reg_mr(pd, &three_messages, 0))
        });
        self.object("a window", |aim| {
            aim.of(|| context.alloc_mw(pd, IBV_MW_TYPE_2 as u8))
        });
        let alloc_dm = || context.alloc_dm(PAGE as u64, 0);
        self.object("device memory", |aim| aim.life(alloc_dm, Object::destroy));
        let dm = alloc_dm()?;
        self.object("an MR of device memory", |aim| {
            aim.of(|| context.reg_dm_mr(pd, &dm, 0..64, 0))
        });
        let (library, (dmabuf, _)) = (verbs::Context::open(&device)?.alloc_pd()?, dmabuf(PAGE)?);
        let register = || library.reg_dmabuf_mr(dmabuf.as_fd(), 0..PAGE, 0, 0);
        self.verb("creating an MR of a dma-buf", |strike| {
            strike.fails(register);
            Ok(())
        });

        // Only a region that no object took over is destroyed on its own.
        let most = ADAPTER.sim.settings()?["max_mr"];
        ADAPTER.sim.set("max_mr", 0)?;
        self.verb("creating an MR too many", |strike| {
            assert!(strike.during(register).is_err(), "{strike}");
            Ok(())
        });
        Ok(ADAPTER.sim.set("max_mr", most)?)
    }

    fn user_queues(&mut self) -> Outcome {
        let session = Session::rdma()?;
        let Session { context, pd, cq } = &session;
        // Once a turn gets past making the EQ, the later ones have fewer steps.
        for what in ["the first CQ of a vector", "a later CQ"] {
            self.object(what, |aim| {
                let mut request = CqRequest::new(64);
                request.core.comp_vector = 1;
                aim.of(|| context.create_cq_with(request))
            });
        }
        self.object("an RC QP", |aim| {
            let request = RcQpRequest::rc(pd, cq);
            aim.of(|| context.create_rc_qp(request))
        });
        self.object("a UC QP", |aim| {
            let request = UcQpRequest::uc(pd, cq);
            aim.of(|| context.create_uc_qp(request))
        });

        let qp = session.rc_qp(0)?;
        let path = loopback_path(qp.number())?;
        self.verb("connecting a QP", |strike| {
            strike.fails(|| qp.connect(IBV_QPT_RC, &path));
            Ok(qp.enter(IBV_QPT_RC, IBV_QPS_RESET, &path)?)
        });
        self.verb("querying a QP", |strike| {
            strike.fails(|| qp.query());
            Ok(())
        });
        Ok(())
    }

    fn kernel_queues(&mut self) -> Outcome {
        let domain = Domain::first()?;
        let cq = domain.create_cq(64)?;
        self.object("a kernel CQ", |aim| {
            aim.in_kernel(|| domain.create_cq(64).map(|cq| (*cq).clone()))
        });
        let qp = |shape| kverbs::Qp::new(&cq, &cq, Shape { depth: 8, ..shape });
        // A UD QP comes with an address handle.
        let datagram = Shape::ud(domain.route_to(&domain));
        for (what, shape) in [
            ("a kernel UD QP", datagram),
            ("a kernel RC QP", Shape::rc()),
        ] {
            self.object(what, |aim| {
                aim.in_kernel(|| qp(shape).map(|qp| (*qp).clone()))
            });
        }
        self.verb("creating an MR for fast registration", |strike| {
            let owner = qp(Shape::rc())?;
            strike.fails(|| owner.alloc_mr(16));
            owner.destroy();
            Ok(())
        });
        Ok(())
    }

    /// These have no commands.
    fn ethernet_queues(&mut self) -> Outcome {
        let Session { context, pd, cq } = &Session::ethernet()?;
        self.object("an Ethernet CQ", |aim| {
            let request = CqRequest::new(64);
            aim.of(|| context.create_cq_with(request))
        });
        self.object("a WQ", |aim| {
            let request = WqRequest::new(pd, cq);
            aim.of(|| context.create_wq(request))
        });
        let wq = context.create_wq(WqRequest::new(pd, cq))?;
        self.object("a table", |aim| {
            aim.life(|| context.create_table([&wq]), Object::destroy)
        });
        Ok(())
    }

    fn packet_qps(&mut self) {
        // Binding afresh frees the port, and drops its EQs: so each turn has the same steps.
        self.object("a raw QP", |aim| {
            ADAPTER.rebind(Function::Ethernet)?;
            let Session { context, pd, cq } = &Session::ethernet()?;
            let request = RawQpRequest::raw(pd, cq, FREE_PORT);
            aim.of(|| context.create_raw_qp(request))
        });
        self.object("an RSS QP", |aim| {
            let port = free_port()?;
            let queues = port.receive_queues(2)?;
            aim.of(|| port.steer(&queues))?;
            assert_eq!(ADAPTER.sim.ids()?.steering, [1]);
            Ok(())
        });
    }
}
