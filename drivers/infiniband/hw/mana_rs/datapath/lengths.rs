// SPDX-License-Identifier: GPL-2.0

//! The length of a received datagram, which the verbs count with its routing header.
//!
//! No source says whether the device counts the header too, so the driver learns that from the
//! datagrams. The first that the connection manager receives settles it.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};
use rdma::address::{GRH_BYTES, MAD_BYTES};

const UNKNOWN: u32 = 0;
const WITHOUT_HEADER: u32 = 1;
const WITH_HEADER: u32 = 2;

/// How one device counts.
pub(crate) struct Lengths(Atomic<u32>);

impl Lengths {
    pub(crate) fn new() -> Self {
        Self(Atomic::new(UNKNOWN))
    }

    /// Tells whether the device counts the header, once a datagram has shown that.
    pub(crate) fn has_header(&self) -> Option<bool> {
        let state = self.0.load(Relaxed);
        (state != UNKNOWN).then_some(state == WITH_HEADER)
    }

    /// Returns the length of a datagram that the device says has `reported` bytes, in a buffer of
    /// `room` bytes.
    #[inline]
    pub(super) fn of_datagram(&self, reported: u32, room: u32) -> u32 {
        if self.0.load(Relaxed) == WITH_HEADER || reported > room {
            return reported;
        }
        if reported > room.saturating_sub(GRH_BYTES) {
            self.0.store(WITH_HEADER, Relaxed);
            return reported;
        }
        if reported < GRH_BYTES {
            self.suspect_no_header();
        }
        match self.0.load(Relaxed) {
            WITHOUT_HEADER => reported.saturating_add(GRH_BYTES),
            _ => reported,
        }
    }

    /// As [`Lengths::of_datagram`], for the GSI QP. Its datagrams all have one size.
    pub(super) fn of_mad(&self, reported: u32, room: u32) -> u32 {
        if reported == MAD_BYTES {
            self.suspect_no_header();
        }
        self.of_datagram(reported, room);
        room.min(GRH_BYTES + MAD_BYTES)
    }

    /// A peer can send a short MAD to feign this, so it never overrules a datagram that would not
    /// have fitted with a header added.
    fn suspect_no_header(&self) {
        let _ = self.0.cmpxchg(UNKNOWN, WITHOUT_HEADER, Relaxed);
    }
}

#[kunit_tests(mana_rs_lengths)]
mod tests {
    use super::*;

    #[test]
    fn a_mad_shows_how_the_device_counts() {
        for (mad, datagram) in [(296, 140), (256, 100)] {
            let lengths = Lengths::new();
            assert_eq!(lengths.of_mad(mad, 296), 296);
            assert_eq!(lengths.of_datagram(datagram, 1024), 140);
        }
    }

    #[test]
    fn so_does_a_length_that_only_one_reading_allows() {
        let lengths = Lengths::new();
        assert_eq!(lengths.of_datagram(100, 1024), 100);
        assert_eq!(lengths.of_datagram(8, 1024), 48);
        assert_eq!(lengths.of_datagram(984, 1024), 1024);
    }

    #[test]
    fn a_short_mad_misleads_only_until_a_whole_one_comes() {
        let lengths = Lengths::new();
        for reported in [256, 296, 256, 5000] {
            assert_eq!(lengths.of_mad(reported, 296), 296);
        }
        assert_eq!(lengths.of_datagram(140, 1024), 140);
    }
}
