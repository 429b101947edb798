// SPDX-License-Identifier: GPL-2.0

//! Waiting, with a bound.

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::BorrowedFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long something that should happen at once may take, on an emulated CPU under KASAN.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Calls `probe` until it gives a value, or `limit` has passed.
pub fn eventually<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let expired = start.elapsed() > limit;
        let value = probe();
        if value.is_some() || expired {
            return value;
        }
        sleep((start.elapsed() / 4).clamp(Duration::from_micros(100), Duration::from_millis(200)));
    }
}

/// Returns the first value that `probe` gives. Panics, naming `what`, if none comes.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    let Some(value) = eventually(PATIENCE, probe) else {
        panic!("gave up waiting for {what}");
    };
    value
}

/// Returns once `condition` holds. Panics, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}

/// Tells whether `fd` becomes readable within `limit`.
pub fn readable(fd: BorrowedFd<'_>, limit: Duration) -> bool {
    let limit = PollTimeout::try_from(limit).expect("the limit fits");
    poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], limit).expect("poll") > 0
}
