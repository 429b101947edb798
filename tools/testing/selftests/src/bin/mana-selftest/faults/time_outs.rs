// SPDX-License-Identifier: GPL-2.0

//! Making a command time out without a long wait, and without a reset by mana.ko.

use super::allocator::Famine;
use manasim::{Event, Fault, Injection};
use selftests::machine::{Adapter, Trace};
use selftests::wait_until;

/// The ways in which a command can come to have no reply in time.
pub const UNANSWERED: [Fault; 3] = [Fault::Lost, Fault::Late, Fault::Doubled];

/// Runs `action` with `injection`, and with a time-out of half a second until one has happened.
pub fn impatiently<T>(adapter: Adapter, injection: Injection, action: impl FnOnce() -> T) -> T {
    adapter.raise(&[Event::command_timeout(500)]);
    adapter.sim.inject(injection).expect("the model answers");
    adapter.raise(&[]);
    let result = action();
    adapter.sim.fail(0).expect("the model answers");
    adapter.raise(&[Event::command_timeout(30_000)]);
    result
}

/// Runs `action`, during which some `command` must come, and get `fault`.
#[track_caller]
pub fn hit<T>(adapter: Adapter, command: &str, fault: Fault, action: impl FnOnce() -> T) -> T {
    let before = adapter.stats().injected;
    let injection = Injection {
        command: Some(command.into()),
        nth: 1,
        count: 1,
        fault,
    };
    impatiently(adapter, injection, || {
        let result = action();
        wait_until(command, || adapter.stats().injected == before + 1);
        result
    })
}

/// mana.ko makes a query every two seconds, which may meet the short wait that follows a time-out.
/// If it times out, mana.ko makes no more, and resets the function. This lets it time out while
/// there is no memory to start the reset with, on the debug kernel.
pub fn end_the_periodic_query(adapter: Adapter) {
    let trace = Trace::start().watch("kmem/kmalloc", "ptr == 0");
    let _famine = Famine::start();
    let is_the_reset = |line: &String| line.contains("schedule_serv_work");
    hit(adapter, "query_gf_stat", Fault::Silence, || {
        wait_until("mana.ko's query", || trace.lines().iter().any(is_the_reset))
    });
}
