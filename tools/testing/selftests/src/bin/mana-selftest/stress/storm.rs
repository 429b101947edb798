// SPDX-License-Identifier: GPL-2.0

//! A storm of events, while threads create and destroy QPs and CQs and the device reuses their ids.
//!
//! In each round a thread makes some queues, and has the device raise a volley of events for them.
//! A volley starts with an event for a queue that the thread never destroys. An EQ keeps its order,
//! so from that mark on the thread must hear exactly the volley. Then it orders some parting shots,
//! which race with the destruction of the queues. One of those may reach the next owner of an id,
//! but only ahead of that owner's mark.

use super::{random, size};
use crate::fixtures::{ADAPTER, Session, event_counts};
use manasim::Event;
use selftests::harness::{NOTE, Outcome, Test};
use selftests::uverbs::{Cq, CqRequest, RcQp, RcQpRequest};
use selftests::{PATIENCE, readable, sys::*, test};
use std::collections::HashMap;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Mutex;
use std::time::Duration;

pub const TESTS: &[Test] = &[test!(no_event_is_lost_or_misdelivered)];

const THREADS: u64 = 3;
/// A volley is a pattern of this many fatal events and completion events, several times over.
const PATTERN: [usize; 2] = [28, 12];
const REPEATS: u32 = 20;
const PARTING_SHOTS: u32 = 12;

/// A QP or a CQ: the event that names it, and the `user_handle` that its owner hears.
#[derive(Clone, Copy)]
struct Target {
    event: Event,
    tag: u64,
}

impl Target {
    fn key(self) -> (u8, u32) {
        (self.event.0, self.event.1[0])
    }
}

#[derive(Default)]
struct Account {
    /// The events of volleys that were heard, fatal and completion.
    heard: [u64; 2],
    fatal_raised: u64,
    /// Parting shots that reached the next owner of their id.
    strays: u64,
    queues: u64,
    /// The parting shots at each id that may still be on their way.
    in_flight: HashMap<(u8, u32), u32>,
}

struct Owner<'a> {
    session: Session,
    channel: OwnedFd,
    last_tag: u64,
    account: &'a Mutex<Account>,
}

impl Owner<'_> {
    fn cq(&mut self) -> Outcome<(Cq, Target)> {
        self.last_tag += 1;
        let (tag, mut request) = (self.last_tag, CqRequest::new(64));
        (request.core.user_handle, request.core.comp_channel) = (tag, self.channel.as_raw_fd());
        let cq = self.session.context.create_cq_with(request)?;
        let event = Event::completion(cq.driver.cqid);
        Ok((cq, Target { event, tag }))
    }

    fn qp(&mut self, cq: &Cq) -> Outcome<(RcQp, Target)> {
        self.last_tag += 1;
        let (tag, mut request) = (self.last_tag, RcQpRequest::rc(&self.session.pd, cq));
        request.core.user_handle = tag;
        let qp = self.session.context.create_rc_qp(request)?;
        let event = Event::qp_fatal(qp.number());
        Ok((qp, Target { event, tag }))
    }

    /// The tag of the next event of the same kind as `like`.
    fn hear(&self, like: Target, limit: Duration) -> Option<u64> {
        if like.event.0 == Event::COMPLETION {
            let mut tag = [0; 8];
            readable(self.channel.as_fd(), limit)
                .then(|| nix::unistd::read(&self.channel, &mut tag))?
                .ok()?;
            return Some(u64::from_ne_bytes(tag));
        }
        let mut events = std::iter::from_fn(|| self.session.context.next_event(limit));
        events
            .find(|event| event.kind == IBV_EVENT_QP_FATAL)
            .map(|event| event.element)
    }

    /// Checks that this thread hears `pattern`, over and over, and before it only strays.
    fn expect(&self, pattern: &[Target], targets: &[Target]) {
        let mark = pattern[0];
        let mut strays = vec![0; targets.len()];
        loop {
            let tag = self
                .hear(mark, PATIENCE)
                .expect("the first event of a volley was lost");
            if tag == mark.tag {
                break;
            }
            let target = targets.iter().position(|target| target.tag == tag);
            strays[target.expect("an event came for a destroyed queue")] += 1;
        }
        let mut account = self.account.lock().unwrap();
        for (target, strays) in targets.iter().zip(strays) {
            let possible = account.in_flight.remove(&target.key()).unwrap_or(0);
            assert!(strays <= possible, "{:?} got another's event", target.event);
            account.strays += u64::from(strays);
        }
        drop(account);

        let volley = pattern
            .iter()
            .cycle()
            .take(pattern.len() * REPEATS as usize);
        for (index, target) in volley.enumerate().skip(1) {
            assert_eq!(
                self.hear(mark, PATIENCE),
                Some(target.tag),
                "event {index} of a volley"
            );
        }
        assert_eq!(self.hear(mark, Duration::ZERO), None, "an event too many");
    }
}

fn own_queues(stream: u64, rounds: u64, account: &Mutex<Account>) -> Outcome {
    let (session, mut random) = (Session::rdma()?, random(stream));
    let channel = session.context.create_channel()?;
    let mut owner = Owner {
        session,
        channel,
        last_tag: stream << 32,
        account,
    };
    let (lasting_cq, cq_mark) = owner.cq()?;
    let (_lasting_qp, qp_mark) = owner.qp(&lasting_cq)?;

    for _ in 0..rounds {
        let (cqs, cq_targets): (Vec<_>, Vec<_>) =
            (0..2).map(|_| owner.cq()).collect::<Outcome<_>>()?;
        let (qps, qp_targets): (Vec<_>, Vec<_>) =
            cqs.iter().map(|cq| owner.qp(cq)).collect::<Outcome<_>>()?;
        let kinds = [
            (qp_mark, &qp_targets, PATTERN[0]),
            (cq_mark, &cq_targets, PATTERN[1]),
        ];
        let patterns = kinds.map(|(mark, targets, length)| {
            let rest = (1..length).map(|_| targets[random.usize(..targets.len())]);
            std::iter::once(mark).chain(rest).collect::<Vec<_>>()
        });
        let events = |targets: &[Target]| targets.iter().map(|it| it.event).collect::<Vec<_>>();
        ADAPTER.sim.events(&events(&patterns.concat()), REPEATS)?;
        owner.expect(&patterns[0], &qp_targets);
        owner.expect(&patterns[1], &cq_targets);

        let doomed = [qp_targets, cq_targets].concat();
        let mut books = account.lock().unwrap();
        books
            .in_flight
            .extend(doomed.iter().map(|target| (target.key(), PARTING_SHOTS)));
        for (heard, length) in books.heard.iter_mut().zip(PATTERN) {
            *heard += length as u64 * u64::from(REPEATS);
        }
        books.fatal_raised +=
            PATTERN[0] as u64 * u64::from(REPEATS) + qps.len() as u64 * u64::from(PARTING_SHOTS);
        books.queues += doomed.len() as u64;
        drop(books);
        ADAPTER.sim.events(&events(&doomed), PARTING_SHOTS)?;
        drop((qps, cqs));
    }
    Ok(())
}

fn no_event_is_lost_or_misdelivered() -> Outcome {
    let volley = PATTERN.iter().sum::<usize>() as u64 * u64::from(REPEATS);
    let rounds = size(20_000, 1_000_000).div_ceil(THREADS * volley);
    let (before, account) = (event_counts(), &Mutex::default());
    std::thread::scope(|scope| {
        for stream in 0..THREADS {
            scope.spawn(move || own_queues(stream, rounds, account).unwrap());
        }
    });
    ADAPTER.raise(&[]);

    let (after, account) = (event_counts(), account.lock().unwrap());
    let [delivered, unknown] = [0, 1].map(|index| after[index] - before[index]);
    let Account {
        heard: [fatal, completion],
        strays,
        queues,
        ..
    } = *account;
    assert_eq!(
        delivered + unknown,
        account.fatal_raised,
        "the counters miss some events"
    );
    assert!(delivered >= fatal);
    println!(
        "{NOTE}{fatal} fatal and {completion} completion events heard in order, by {queues} queues"
    );
    println!(
        "{NOTE}parting shots: {unknown} fatal ones found no QP, and {strays} of either kind a new owner"
    );
    Ok(())
}
