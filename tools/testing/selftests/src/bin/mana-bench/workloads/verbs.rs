// SPDX-License-Identifier: GPL-2.0

//! The verbs of a process, through libibverbs. An object is made and destroyed in one operation.

use super::{connection, events};
use crate::ADAPTER;
use crate::plan::{Row, Target, Workload};
use crate::reading::{Operation, Reading, SLICE};
use selftests::harness::Outcome;
use selftests::machine::ADDRESS;
use selftests::process::Program;
use selftests::verbs::{ALL_ACCESS, Context, Cq, Event, Path, Pd};
use selftests::{PAGE, PATIENCE, Pages, sys::*, uverbs};
use std::sync::LazyLock;

const THREADS: usize = 8;
const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

// Both drivers get the same pages, and no turn pays for faulting them in.
static SMALL_PAGES: LazyLock<Pages> = LazyLock::new(|| Pages::scattered(GIB));
static HUGE_PAGES: LazyLock<Pages> = LazyLock::new(|| Pages::huge(GIB));

/// What the threads of a process share.
#[derive(Clone)]
pub struct Session {
    context: Context,
    pd: Pd,
    cq: Cq,
}

impl Session {
    pub fn open() -> Outcome<Self> {
        let context = Context::open(&ADAPTER.rdma_device())?;
        Ok(Self {
            pd: context.alloc_pd()?,
            cq: context.create_cq(64)?,
            context,
        })
    }
}

pub struct Verb {
    pub name: &'static str,
    headline: bool,
    /// Makes the operation for one thread.
    pub prepare: fn(Session) -> Outcome<Operation>,
}

/// The verbs that several threads can call at once.
fn shared_verbs() -> [Verb; 15] {
    let verb = |name, headline, prepare| Verb {
        name,
        headline,
        prepare,
    };
    [
        verb("Context", true, |_| open_context()),
        verb("PD", true, |it| timed(move || it.context.alloc_pd())),
        verb("MR, 4 KiB", true, |it| mr(it, &SMALL_PAGES, PAGE)),
        verb("MR, 2 MiB", false, |it| mr(it, &SMALL_PAGES, 2 * MIB)),
        verb("MR, 64 MiB", false, |it| mr(it, &SMALL_PAGES, 64 * MIB)),
        verb("MR, 1 GiB", true, |it| mr(it, &SMALL_PAGES, GIB)),
        verb("MR, 2 MiB, huge pages", false, |it| {
            mr(it, &HUGE_PAGES, 2 * MIB)
        }),
        verb("MR, 1 GiB, huge pages", false, |it| {
            mr(it, &HUGE_PAGES, GIB)
        }),
        verb("MW", false, |it| {
            timed(move || it.pd.alloc_mw(IBV_MW_TYPE_2))
        }),
        verb("CQ", true, |it| timed(move || it.context.create_cq(64))),
        verb("RC QP", true, |it| timed(move || it.pd.create_qp(&it.cq))),
        verb("Modify QP to RTS and back", true, modify),
        verb("Query device", false, |it| {
            timed(move || it.context.query_device())
        }),
        verb("Query port", false, |it| {
            timed(move || it.context.query_port(1))
        }),
        verb("Connection set-up", true, |_| connection::prepare()),
    ]
}

pub fn verbs() -> impl Iterator<Item = Verb> {
    shared_verbs().into_iter().chain([Verb {
        name: "Add and delete a GID",
        headline: false,
        prepare: change_gid,
    }])
}

pub fn alone() -> Vec<Workload> {
    let workload = |verb: Verb| {
        let row = Row::new(verb.name, Target::PARITY).headline(verb.headline);
        Workload::single(row, move || {
            Reading::repeating(SLICE, (verb.prepare)(Session::open()?)?)
        })
    };
    verbs()
        .map(workload)
        .chain([events::with_few_qps()])
        .collect()
}

pub fn in_parallel() -> Vec<Workload> {
    let workload = |verb: Verb| {
        let row = Row::new(format!("{}, {THREADS} threads", verb.name), Target::PARITY);
        Workload::single(row, move || {
            let sessions = vec![Session::open()?; THREADS];
            let operations = sessions.into_iter().map(verb.prepare);
            Reading::in_parallel(2 * SLICE, operations.collect::<Outcome<_>>()?)
        })
    };
    shared_verbs().map(workload).into()
}

/// An operation that calls `verb` and drops its result.
pub fn timed<T>(verb: impl Fn() -> nix::Result<T> + Send + 'static) -> Outcome<Operation> {
    Ok(Box::new(move |watch| Ok(watch.time(|| verb().map(drop))?)))
}

/// Goes without libibverbs, whose search for devices would take longer than the context does.
fn open_context() -> Outcome<Operation> {
    let device = ADAPTER.rdma_device();
    Ok(Box::new(move |watch| {
        let file = uverbs::Context::open_file(&device)?;
        Ok(watch.time(move || {
            file.get_context()?;
            file.map(0, PAGE).map(drop)
        })?)
    }))
}

fn mr(session: Session, pages: &'static Pages, size: usize) -> Outcome<Operation> {
    timed(move || (session.pd).reg_mr_at(pages, 0..size, pages.address(), ALL_ACCESS))
}

fn modify(session: Session) -> Outcome<Operation> {
    let qp = session.pd.create_qp(&session.cq)?;
    let gid = session.context.gid(1, ADDRESS).ok_or("no GID")?;
    let path = Path::new(&gid, &gid, qp.qp_num);
    timed(move || {
        qp.connect(&path)?;
        qp.enter(IBV_QPS_RESET, &path)
    })
}

/// From the change of an address to the event that tells a process of it.
fn change_gid(Session { context, .. }: Session) -> Outcome<Operation> {
    let (mut ip, netdev) = (Program::start("ip -batch -"), ADAPTER.netdev(1));
    Ok(Box::new(move |watch| {
        watch.time(|| {
            for action in ["add", "delete"] {
                ip.tell(&format!("address {action} 198.51.100.1/32 dev {netdev}"));
                assert_eq!(context.next_event(PATIENCE), Some(Event::GidChange(1)));
            }
        });
        Ok(())
    }))
}
