// SPDX-License-Identifier: GPL-2.0

//! The devices go while their users are inside verbs.

use super::{random, size};
use crate::fixtures::{ADAPTER, reset_function};
use crate::generator::{Client, Surroundings};
use selftests::harness::{NOTE, Outcome, Test};
use selftests::machine::{Driver, Function, pinned_pages};
use selftests::{Errno, test, wait_until};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::{collections::BTreeMap, thread, time::Duration};

pub const TESTS: &[Test] = &[test!(removal_under_load_leaves_nothing)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Removal {
    Unbind,
    Unload,
    Suspend,
    Reset,
}

impl Removal {
    /// A reset takes ten seconds, so it is rare.
    fn number(turn: u64) -> Self {
        match turn % 20 {
            3 => Self::Reset,
            turn => [Self::Unbind, Self::Unload, Self::Suspend][turn as usize % 3],
        }
    }

    fn removes(self, function: Function) -> bool {
        self != Self::Suspend || function == Function::Rdma
    }

    /// Removes the devices, calls `meanwhile`, and brings them back.
    fn happen(self, meanwhile: impl FnOnce()) -> Outcome {
        match self {
            Self::Unbind => Function::BOTH.into_iter().for_each(|it| ADAPTER.unbind(it)),
            Self::Unload => Driver::unload(),
            Self::Suspend => ADAPTER.suspend(),
            Self::Reset => reset_function(ADAPTER),
        }
        meanwhile();
        match self {
            Self::Unbind => Function::BOTH
                .into_iter()
                .try_for_each(|it| ADAPTER.bind(it))?,
            Self::Unload => Driver::Rust.load(),
            Self::Suspend => ADAPTER.resume(),
            Self::Reset => {}
        }
        Ok(())
    }
}

/// A thread that makes calls without a pause, and opens its device again whenever it can.
struct User {
    function: Function,
    /// Its own, as DMA debugging takes more than eight mappings of one dma-buf for a leak.
    surroundings: Surroundings,
    /// Since it last lost the device.
    calls: AtomicU64,
    losses: AtomicU64,
}

impl User {
    fn work(&self, stream: u64, stop: &AtomicBool) {
        // SAFETY: No memory is involved. It keeps this thread from slowing the removals.
        unsafe { nix::libc::nice(10) };
        let mut random = random(stream);
        while !stop.load(SeqCst) {
            let Ok(mut client) = Client::open(ADAPTER, self.function, &self.surroundings) else {
                thread::sleep(Duration::from_millis(100));
                continue;
            };
            while !stop.load(SeqCst) {
                // Most calls are valid, since those spend their time in the driver.
                if client.step(&mut random, 10) == Err(Errno::EIO) {
                    self.calls.store(0, SeqCst);
                    self.losses.fetch_add(1, SeqCst);
                    break;
                }
                self.calls.fetch_add(1, SeqCst);
            }
        }
    }
}

fn remove_repeatedly(users: &[User], bare: &manasim::Counts) -> Outcome {
    let (mut random, mut tally) = (random(0), BTreeMap::<_, u64>::new());
    for turn in 0..size(7, 200) {
        let (removal, calls) = (Removal::number(turn), random.u64(10..40));
        wait_until("the load", || {
            users.iter().all(|user| user.calls.load(SeqCst) > calls)
        });
        let victims = users.iter().filter(|user| removal.removes(user.function));
        let victims: Vec<_> = victims
            .map(|user| (user, user.losses.load(SeqCst)))
            .collect();
        removal.happen(|| {
            wait_until("each user to get EIO", || {
                victims
                    .iter()
                    .all(|(user, losses)| user.losses.load(SeqCst) > *losses)
            });
            match removal {
                Removal::Unbind | Removal::Unload => {
                    assert_eq!(
                        (&ADAPTER.ledger(), pinned_pages()),
                        (bare, 0),
                        "{removal:?} {turn}"
                    );
                }
                Removal::Suspend => wait_until("the adapter to go", || {
                    !ADAPTER.ledger().contains_key("adapter")
                }),
                Removal::Reset => {}
            }
        })?;
        *tally.entry(removal).or_default() += 1;
    }
    println!("{NOTE}removals: {tally:?}");
    Ok(())
}

fn removal_under_load_leaves_nothing() -> Outcome {
    Driver::unload();
    let bare = ADAPTER.ledger();
    Driver::Rust.load();

    let user = |function| {
        Ok(User {
            function,
            surroundings: Surroundings::new(ADAPTER)?,
            calls: 0.into(),
            losses: 0.into(),
        })
    };
    let functions = [Function::Rdma, Function::Rdma, Function::Ethernet];
    let users: &Vec<_> = &functions.into_iter().map(user).collect::<Outcome<_>>()?;
    let stop = &AtomicBool::new(false);
    thread::scope(|scope| {
        for (stream, user) in (1..).zip(users) {
            scope.spawn(move || user.work(stream, stop));
        }
        let result = scope.spawn(|| remove_repeatedly(users, &bare)).join();
        stop.store(true, SeqCst);
        result.expect("the removals pass")
    })?;
    assert_eq!(pinned_pages(), 0);
    Ok(())
}
