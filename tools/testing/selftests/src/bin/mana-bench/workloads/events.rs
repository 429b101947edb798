// SPDX-License-Identifier: GPL-2.0

//! Fatal events, and how they and QP creation bear a large number of QPs.

use super::verbs::timed;
use crate::ADAPTER;
use crate::plan::{Row, Target, Unit, Workload};
use crate::reading::{Operation, Reading, SLICE};
use manasim::Event;
use selftests::uverbs::{Context, Cq, Pd, RcQp, RcQpRequest, Request};
use selftests::{PATIENCE, harness::Outcome, sys::*};
use std::{sync::Arc, time::Duration};

/// How many QPs the device fails, and how often in one burst. A single event would take far less
/// time than asking the model for it does.
const VICTIMS: usize = 10;
const REPEATS: u32 = 50;

/// Makes RC QPs that all have the same rings, so that many fit in memory.
struct Factory {
    template: RcQpRequest,
    _cq: Cq,
    _pd: Pd,
    context: Context,
}

impl Factory {
    fn create(&self) -> nix::Result<RcQp> {
        self.context.create_rc_qp(Request {
            rings: Vec::new(),
            ..self.template
        })
    }
}

/// The QPs of one process.
struct Crowd {
    qps: Vec<RcQp>,
    factory: Arc<Factory>,
}

impl Crowd {
    fn new(size: usize) -> Outcome<Self> {
        let context = Context::open(&ADAPTER.rdma_device())?;
        let (pd, cq) = (context.alloc_pd()?, context.create_cq()?);
        let factory = Factory {
            template: RcQpRequest::rc(&pd, &cq),
            _cq: cq,
            _pd: pd,
            context,
        };
        let mut crowd = Self {
            qps: Vec::new(),
            factory: factory.into(),
        };
        crowd.grow_to(size)?;
        Ok(crowd)
    }

    fn grow_to(&mut self, size: usize) -> Outcome {
        while self.qps.len() < size {
            self.qps.push(self.factory.create()?);
        }
        Ok(())
    }

    fn time_creation(&self, span: Duration) -> Outcome<Reading> {
        let factory = self.factory.clone();
        Reading::repeating(span, timed(move || factory.create())?)
    }

    /// From the request to the model until the process has read the last event of a burst.
    fn time_events(&self, span: Duration) -> Outcome<Reading> {
        let victims = self.qps.iter().step_by(self.qps.len() / VICTIMS);
        let events: Vec<_> = victims.map(|qp| Event::qp_fatal(qp.number())).collect();
        let (count, context) = (
            events.len() * REPEATS as usize,
            self.factory.context.clone(),
        );
        let burst: Operation = Box::new(move |watch| {
            watch.time(|| {
                ADAPTER.sim.events(&events, REPEATS)?;
                for _ in 0..count {
                    let kind = context.next_event(PATIENCE).map(|event| event.kind);
                    assert_eq!(kind, Some(IBV_EVENT_QP_FATAL));
                }
                Ok(())
            })
        });
        Ok(Reading::repeating(span, burst)?.per(count))
    }
}

pub fn with_few_qps() -> Workload {
    let row = Row::new("Fatal event, 10 QPs", Target::PARITY).headline(true);
    Workload::single(row, || Crowd::new(10)?.time_events(SLICE))
}

pub fn at_scale() -> Vec<Workload> {
    const SPAN: Duration = Duration::from_secs(2);
    let growth = |name| Row::new(name, Target::AtMost(1.5)).unit(Unit::Factor);
    let rows = [
        Row::new("Fatal event, 100 QPs", Target::PARITY),
        Row::new("Fatal event, 100,000 QPs", Target::PARITY),
        growth("Fatal event, 100,000 over 100"),
        Row::new("RC QP, among 100", Target::PARITY),
        Row::new("RC QP, among 100,000", Target::PARITY),
        growth("RC QP, 100,000 over 100"),
    ];
    vec![Workload::new(rows, || {
        let mut crowd = Crowd::new(100)?;
        let (event, qp) = (crowd.time_events(SPAN)?, crowd.time_creation(SPAN)?);
        crowd.grow_to(100_000)?;
        let (late_event, late_qp) = (crowd.time_events(SPAN)?, crowd.time_creation(SPAN)?);
        let event_growth = Reading::exactly(late_event.value / event.value);
        let qp_growth = Reading::exactly(late_qp.value / qp.value);
        Ok([event, late_event, event_growth, qp, late_qp, qp_growth])
    })]
}
