// SPDX-License-Identifier: GPL-2.0

//! When the handlers of a CQ and of its QPs are called, and when no longer.

use super::{posting::pin_to, *};
use manasim::Event;
use selftests::harness::Outcome;
use selftests::kverbs::Object;
use selftests::machine::{self, Adapter, KernelLog};
use selftests::{eventually, test};

pub const TESTS: &[Test] = &[
    test!(arming_gives_one_notification_and_reports_missed_events),
    test!(an_overrun_is_reported_once_to_the_cq_and_to_its_qps),
    test!(destroying_a_cq_waits_for_its_handler),
    test!(destroying_a_qp_waits_for_its_handler),
];

fn arming_gives_one_notification_and_reports_missed_events() -> Outcome {
    for kind in KINDS {
        let link = Link::new(kind)?;
        let cq = &link.qp.send_cq;
        link.deliver(b"not armed")?;
        for round in 1..=3 {
            assert!(!cq.arm()?);
            assert_eq!(cq.calls().notifications, round - 1);
            link.deliver(b"armed")?;
            wait_until("a notification", || cq.calls().notifications == round);
            link.deliver(b"no longer armed")?;
        }
        link.peer.receive(&Request::message(INBOX).chain(0..2))?;
        link.qp.send(&link.message(SHORT).chain(0..2))?;
        link.peer.receive_cq.wait(2);
        cq.next();
        wait_until("the second to count as missed", || cq.arm() == Ok(true));
        assert_events(cq, &[]);
    }
    Ok(())
}

fn an_overrun_is_reported_once_to_the_cq_and_to_its_qps() -> Outcome {
    for by_traffic in [false, true] {
        let domain = Domain::first()?;
        let (small, other) = (domain.create_cq(64)?, domain.create_cq(64)?);
        let route = domain.route_to(&domain);
        let ud = Shape {
            depth: 256,
            ..Shape::ud(route)
        };
        let sender = Qp::new(&small, &small, ud)?;
        let receiver = Qp::new(&other, &small, Shape::rc())?;
        let flusher = Qp::new(&small, &other, Shape::rc())?;
        let bystander = Qp::new(&other, &other, ud)?;
        sender.connect(&bystander)?;
        receiver.connect(&flusher)?;
        flusher.receive(&Request::message(INBOX).chain(0..2))?;

        let mut log = KernelLog::from_now();
        small.arm()?;
        match by_traffic {
            true => sender.send(&Request::datagram(SHORT, bystander.number).chain(0..200))?,
            false => domain.adapter.sim.overrun(sender.device_view().send_cq)?,
        }
        wait_until("a notification", || small.calls().notifications > 0);
        sender.device_view();
        for _ in 0..3 {
            let done = small.poll(256);
            assert!(done.iter().all(|it| it.status == IBV_WC_WR_FLUSH_ERR));
            small.arm()?;
            assert_events(&small, &[IBV_EVENT_CQ_ERR]);
        }
        for qp in [&sender, &receiver, &flusher] {
            await_error_state(qp);
            assert_events(qp, &[IBV_EVENT_QP_FATAL]);
        }
        assert!(
            other
                .wait(2)
                .iter()
                .all(|it| it.status == IBV_WC_WR_FLUSH_ERR)
        );
        assert_events(&other, &[]);
        assert_events(&bystander, &[]);
        assert_eq!(bystander.state()?, IBV_QPS_RTS);
        assert_eq!(log.lines_with("overran").len(), 1);
    }
    Ok(())
}

/// Settings that are put back when this is dropped.
struct Settings(Vec<(String, String)>);

impl Settings {
    fn set(&mut self, path: String, value: &str) {
        let before = machine::read(&path);
        machine::write(&path, value);
        self.0.push((path, before));
    }
}

impl Drop for Settings {
    fn drop(&mut self) {
        for (path, before) in &self.0 {
            machine::write(path, before);
        }
    }
}

/// Puts this thread and the command channel's interrupt on CPU 0, and handlers on CPU 1. A destroy
/// would otherwise wait for a slow handler by accident, since it needs the replies to its commands.
fn keep_handlers_apart() -> Outcome<Settings> {
    pin_to(0)?;
    let mut settings = Settings(Vec::new());
    settings.set("/sys/devices/virtual/workqueue/cpumask".into(), "2");
    let mut vectors: Vec<u32> = Vec::new();
    for name in machine::list(Adapter::first().sysfs().join("msi_irqs")) {
        vectors.push(name.parse()?);
    }
    vectors.sort();
    for (index, irq) in vectors.into_iter().enumerate() {
        let cpus = if index == 0 { "1" } else { "2" };
        settings.set(format!("/proc/irq/{irq}/smp_affinity"), cpus);
    }
    Ok(settings)
}

/// Destroys the object that `provoke` returns while its handler, which is slow, is running.
fn destroy_during_a_handler(provoke: impl Fn(&Domain, Duration) -> Outcome<Object>) -> Outcome {
    let _settings = keep_handlers_apart()?;
    // An interrupt moves only once it has come again, so the first tries may not overlap.
    let mut overlaps = 0;
    for _ in 0..10 {
        let object = provoke(&Domain::first()?, Duration::from_millis(600))?;
        eventually(Duration::from_secs(2), || {
            (object.calls().running > 0).then_some(())
        });
        let (before, after) = object.destroy();
        assert_eq!(after.running, 0, "destroy returned during a handler");
        sleep(Duration::from_millis(50));
        assert_eq!(object.calls(), after, "a handler ran after destroy");
        overlaps += before.running;
        if overlaps == 2 {
            return Ok(());
        }
    }
    panic!("no destroy began during a handler");
}

fn destroying_a_cq_waits_for_its_handler() -> Outcome {
    destroy_during_a_handler(|domain, stall| {
        let qp = domain.create_qp(Shape::rc())?;
        let id = qp.device_view().send_cq;
        qp.destroy();
        qp.send_cq.stall(stall);
        qp.send_cq.arm()?;
        domain.adapter.sim.event(Event::completion(id))?;
        Ok(Object::clone(&qp.send_cq))
    })
}

fn destroying_a_qp_waits_for_its_handler() -> Outcome {
    destroy_during_a_handler(|domain, stall| {
        // An overrun's event comes from the CQ's work item, which the QP's own does not wait for.
        let qp = domain.create_qp(Shape::rc())?;
        qp.stall(stall);
        domain.adapter.sim.overrun(qp.device_view().send_cq)?;
        wait_until("the overrun to be found", || {
            qp.send_cq.poll(1).is_empty() && qp.send_cq.calls().events != once(&[])
        });
        Ok(Object::clone(&qp))
    })
}
