// SPDX-License-Identifier: GPL-2.0

//! Each command and each allocation of each verb, and of probe, goes wrong in turn.

use super::tracer::{Tracer, field};
use crate::fixtures::{
    ADAPTER, FREE_PORT, Session, dmabuf, free_port, loopback_path, reset_function,
};
use manasim::{Fault, Injection};
use nix::Result;
use selftests::harness::{NOTE, Outcome, Test};
use selftests::machine::{Function, Strike, Trouble};
use selftests::uverbs::*;
use selftests::{Errno, PAGE, Pages, sys::*, system_page, test, verbs};
use std::{fs::File, os::fd::AsFd, os::unix::fs::FileExt};

pub const TESTS: &[Test] = &[
    test!(each_command_of_each_verb_may_be_refused).within_minutes(5),
    test!(each_allocation_of_each_verb_may_fail).within_minutes(10),
    test!(each_allocation_of_probe_may_fail).within_minutes(10),
    test!(each_reply_may_be_short).within_minutes(5),
];

/// The half of an object's life that a sweep is aimed at.
#[derive(Clone, Copy)]
enum Aim<'a> {
    Creation(&'a Strike<'a>),
    Destruction(&'a Strike<'a>),
}

impl Aim<'_> {
    /// Creates an object, and ends it with `destroy`.
    fn life<T>(
        self,
        create: impl FnOnce() -> Result<T>,
        destroy: fn(&mut T) -> Result<()>,
    ) -> Outcome {
        match self {
            Self::Creation(strike) => drop(strike.fails(create)),
            Self::Destruction(strike) => {
                let mut object = create()?;
                // Only a memory region tells of the failure, and then it can be tried again.
                if strike.during(|| destroy(&mut object)).is_err() {
                    destroy(&mut object)?;
                }
            }
        }
        Ok(())
    }

    fn of<Core, Driver>(self, create: impl FnOnce() -> Result<Created<Core, Driver>>) -> Outcome {
        self.life(create, |created| created.object.destroy())
    }
}

/// Sweeps one kind of trouble over verbs, and counts its hits.
struct Sweeper {
    trouble: Trouble,
    hits: usize,
}

impl Sweeper {
    fn verb(&mut self, what: &str, attempt: impl Fn(&Strike<'_>) -> Outcome) {
        let run = |strike: &Strike<'_>| {
            attempt(strike).unwrap_or_else(|error| panic!("{strike}: {error:?}"))
        };
        self.hits += ADAPTER.sweep(what, self.trouble, 1.., run).1;
    }

    fn object(&mut self, what: &str, life: impl Fn(Aim<'_>) -> Outcome) {
        self.verb(&format!("creating {what}"), |strike| {
            life(Aim::Creation(strike))
        });
        self.verb(&format!("destroying {what}"), |strike| {
            life(Aim::Destruction(strike))
        });
    }

    fn roce_verbs(&mut self) -> Outcome {
        let (device, session) = (ADAPTER.rdma_device(), Session::rdma()?);
        let Session { context, pd, cq } = &session;
        self.object("a context", |aim| {
            let file = Context::open_file(&device)?;
            aim.life(
                || file.get_context().map(|_| Some(file)),
                |file| {
                    *file = None;
                    Ok(())
                },
            )
        });
        self.object("a PD", |aim| aim.of(|| context.alloc_pd()));
        // The first CQ on this vector makes its EQ too.
        self.object("a CQ", |aim| {
            let mut request = CqRequest::new(64);
            request.core.comp_vector = 1;
            aim.of(|| context.create_cq_with(request))
        });
        self.object("an RC QP", |aim| {
            let request = RcQpRequest::rc(pd, cq);
            aim.of(|| context.create_rc_qp(request))
        });
        self.object("a UC QP", |aim| {
            let request = UcQpRequest::uc(pd, cq);
            aim.of(|| context.create_uc_qp(request))
        });

        let two_messages = Pages::scattered(520 * system_page());
        self.object("an MR", |aim| {
            aim.of(|| context.reg_mr(pd, &two_messages, 0))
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
        self.verb("creating an MR of a dma-buf", |strike| {
            drop(strike.fails(|| library.reg_dmabuf_mr(dmabuf.as_fd(), 0..PAGE, 0, 0)));
            Ok(())
        });

        let qp = session.rc_qp(0)?;
        let path = loopback_path(qp.number())?;
        self.verb("connecting a QP", |strike| {
            let _ = strike.fails(|| qp.connect(IBV_QPT_RC, &path));
            Ok(qp.enter(IBV_QPT_RC, IBV_QPS_RESET, &path)?)
        });
        self.verb("querying a QP", |strike| {
            let _ = strike.fails(|| qp.query());
            Ok(())
        });
        Ok(())
    }

    fn ethernet_verbs(&mut self) {
        // That drops the EQs, whose commands would otherwise come at any time, and frees the port.
        let on_commands = matches!(self.trouble, Trouble::Command(_));
        let afresh = || {
            if on_commands {
                rebind(Function::Ethernet)
            } else {
                Ok(())
            }
        };
        self.object("a raw QP", |aim| {
            afresh()?;
            let Session { context, pd, cq } = &Session::ethernet()?;
            let request = RawQpRequest::raw(pd, cq, FREE_PORT);
            aim.of(|| context.create_raw_qp(request))
        });
        let ambiguous = self.trouble.is_ambiguous();
        self.object("an RSS QP", |aim| {
            if ambiguous {
                afresh()?;
            }
            let port = free_port()?;
            let queues = port.receive_queues(2)?;
            aim.of(|| port.steer(&queues))
        });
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
}

fn rebind(function: Function) -> Result<()> {
    ADAPTER.unbind(function);
    ADAPTER.bind(function)
}

/// Sweeps `trouble` over every verb, and checks that it hit at least `least` times.
fn every_verb(trouble: Trouble, least: usize) -> Outcome {
    Function::BOTH.into_iter().try_for_each(rebind)?;
    let mut sweeper = Sweeper { trouble, hits: 0 };
    sweeper.roce_verbs()?;
    sweeper.ethernet_queues()?;
    sweeper.ethernet_verbs();
    println!("{NOTE}{trouble:?} hit {} times", sweeper.hits);
    assert!(sweeper.hits >= least);
    Ok(())
}

fn each_command_of_each_verb_may_be_refused() -> Outcome {
    every_verb(Trouble::Command(Fault::Refuse), 50)
}

fn each_allocation_of_each_verb_may_fail() -> Outcome {
    every_verb(Trouble::Kmalloc, 100)?;
    every_verb(Trouble::PageAllocation, 10)
}

fn each_reply_may_be_short() -> Outcome {
    const HEADER: u32 = 32;
    let (device, session, port) = (ADAPTER.rdma_device(), Session::rdma()?, free_port()?);
    let (Session { context, pd, cq }, pages) = (&session, Pages::new(PAGE));
    let queues = port.receive_queues(1)?;
    // These replies report success, and lack all that the driver needs.
    let headers: [(&str, &dyn Fn() -> Result<()>); 10] = [
        ("allocate_resource_range", &|| {
            Context::open(&device).map(drop)
        }),
        ("create_pd", &|| context.alloc_pd().map(drop)),
        ("create_dma_region", &|| context.create_cq().map(drop)),
        ("create_cq", &|| context.create_cq().map(drop)),
        ("create_mr", &|| context.reg_mr(pd, &pages, 0).map(drop)),
        ("alloc_dm", &|| context.alloc_dm(64, 0).map(drop)),
        ("create_rc_qp", &|| session.rc_qp(0).map(drop)),
        ("create_uc_qp", &|| {
            context.create_uc_qp(UcQpRequest::uc(pd, cq)).map(drop)
        }),
        ("create_wq_obj", &|| port.steer(&queues).map(drop)),
        ("get_adapter_cap", &|| rebind(Function::Rdma)),
    ];
    for (command, verb) in headers {
        let fault = Fault::Short(HEADER);
        ADAPTER.sim.inject(Injection {
            command: Some(command.into()),
            nth: 1,
            count: 1,
            fault,
        })?;
        let result = verb();
        assert!(
            matches!(result, Err(Errno::EIO | Errno::EPROTO)),
            "{command}: {result:?}"
        );
    }
    ADAPTER.bind(Function::Rdma)?;

    every_verb(Trouble::Command(Fault::Short(HEADER - 1)), 50)?;
    reset_function();
    Ok(())
}

/// Returns the numbers, from 1, of the `kmalloc` calls of `action` that the driver or mana.ko makes.
fn own_allocations(action: impl FnOnce()) -> Vec<u64> {
    // A larger request goes to the page allocator.
    let filter = format!(
        "common_pid == {} && bytes_req <= {}",
        std::process::id(),
        2 * system_page()
    );
    let tracer = Tracer::start("kmem/kmalloc", &filter);
    let marker = File::options()
        .write(true)
        .open("/sys/kernel/tracing/trace_marker");
    let marker = marker.expect("the kernel has tracing");
    nix::unistd::write(&marker, b"edge").expect("marking");
    action();
    nix::unistd::write(&marker, b"edge").expect("marking");

    let lines = tracer.lines();
    let calls = lines
        .split(|line| line.ends_with("edge"))
        .nth(1)
        .expect("a marker");
    // The third flag of a line shows an interrupt, in which `fail-nth` does not count.
    let in_task = |line: &&String| {
        line.split_once("] ")
            .is_some_and(|(_, flags)| &flags[2..3] == ".")
    };
    // Rust allocates through one of the kernel's helpers.
    let is_own =
        |line: &str| line.contains("[mana") || field(line, "call_site").starts_with("rust_helper_");
    let numbered = (1..).zip(calls.iter().filter(in_task));
    numbered
        .filter(|(_, line)| is_own(line))
        .map(|(nth, _)| nth)
        .collect()
}

/// Most allocations of a probe are the RDMA core's, for sysfs and the GSI QP's buffers. The driver
/// sees them all alike, so one in `STRIDE` of those is enough.
fn each_allocation_of_probe_may_fail() -> Outcome {
    const STRIDE: u64 = 100;
    let file = File::options()
        .write(true)
        .open("/sys/bus/auxiliary/drivers/mana_rs/bind")?;
    for function in Function::BOTH {
        let name = ADAPTER.auxiliary_device(function).ok_or("no such device")?;
        let bind = || file.write_all_at(name.as_bytes(), 0);
        ADAPTER.unbind(function);
        let own = own_allocations(|| bind().expect("probe"));
        assert!(
            own.len() > 5,
            "the trace shows {} allocations of the driver",
            own.len()
        );
        ADAPTER.unbind(function);

        let turns = (1..).filter(|nth| own.contains(nth) || nth % STRIDE == 0);
        let (before, mut failures) = (ADAPTER.ledger(), 0);
        let ((), hits) = ADAPTER.sweep(&name, Trouble::Kmalloc, turns, |strike| {
            let bound = strike.during(bind).is_ok();
            assert_eq!(ADAPTER.device(function).is_some(), bound, "{strike}");
            if bound {
                ADAPTER.unbind(function);
            } else {
                failures += 1;
            }
            assert_eq!(ADAPTER.ledger(), before, "{strike}");
        });
        println!(
            "{NOTE}{function:?}: {} own allocations, {hits} hits, {failures} failed probes",
            own.len()
        );
        assert!(failures > 5);
        bind()?;
    }
    Ok(())
}
