// SPDX-License-Identifier: GPL-2.0

//! Tests of completion tracking.

use kernel::prelude::*;

#[kunit_tests(mana_rs_tracker)]
mod suite {
    use super::super::*;
    use crate::random::Random;

    const MASK_24: u32 = 0xff_ffff;
    const OK: ErrorCode = ErrorCode::NONE;
    const FLUSHED: ErrorCode = ErrorCode::FLUSHED;
    const BAD: ErrorCode = ErrorCode(0x162);

    fn packets(numbers: u32) -> Span {
        Span {
            lane: Lane::Packets,
            numbers,
            barrier: false,
        }
    }

    fn memory(barrier: bool) -> Span {
        Span {
            lane: Lane::Keys,
            numbers: 1,
            barrier,
        }
    }

    /// A tracker whose requests are named by their positions in `posts`.
    fn tracker(psn: u32, posts: &[(Span, bool)]) -> Result<Tracker<usize>> {
        let mut tracker = Tracker::new(256)?;
        tracker.restart(psn);
        for (name, &(span, signaled)) in posts.iter().enumerate() {
            tracker.push(name, span, signaled);
        }
        Ok(tracker)
    }

    fn next(tracker: &mut Tracker<usize>, flush: bool) -> Option<(usize, ErrorCode)> {
        let outcome = tracker.peek(flush)?;
        Some((tracker.pop()?, outcome))
    }

    fn gives(tracker: &mut Tracker<usize>, flush: bool, expected: &[(usize, ErrorCode)]) -> bool {
        core::iter::from_fn(|| next(tracker, flush)).eq(expected.iter().copied())
    }

    #[test]
    fn a_message_finishes_with_its_last_packet() -> Result {
        let mut tracker = tracker(0xff_fffe, &[(packets(1), false), (packets(3), true)])?;
        assert_eq!(tracker.next_arm(), 1);
        tracker.reach(Lane::Packets, 1);
        assert!(gives(&mut tracker, false, &[]));
        tracker.reach(Lane::Packets, 2);
        assert!(gives(&mut tracker, false, &[(1, OK)]));
        assert_eq!(tracker.next_arm(), 2);
        Ok(())
    }

    #[test]
    fn stale_and_early_reports_retire_nothing_that_is_not_done() -> Result {
        let mut tracker = tracker(100, &[(packets(1), true)])?;
        tracker.reach(Lane::Packets, 99);
        assert!(gives(&mut tracker, false, &[]));
        tracker.reach(Lane::Packets, 5000);
        tracker.push(1, packets(1), true);
        assert!(gives(&mut tracker, false, &[(0, OK)]));
        Ok(())
    }

    #[test]
    fn a_fence_proves_what_it_waited_for() -> Result {
        let posts = [
            (memory(false), false),
            (packets(2), true),
            (memory(true), true),
        ];
        let mut by_packet = tracker(0, &posts)?;
        by_packet.reach(Lane::Packets, 2);
        assert!(gives(&mut by_packet, false, &[(1, OK)]));
        let mut by_key = tracker(0, &posts)?;
        by_key.reach(Lane::Keys, 3);
        assert!(gives(&mut by_key, false, &[(1, OK), (2, OK)]));
        Ok(())
    }

    #[test]
    fn a_key_operation_that_overtakes_still_completes_in_order() -> Result {
        let mut tracker = tracker(
            0,
            &[
                (packets(2), false),
                (memory(false), true),
                (packets(9), true),
            ],
        )?;
        tracker.reach(Lane::Keys, 2);
        assert!(gives(&mut tracker, false, &[]));
        assert_eq!(tracker.next_arm(), 1);
        tracker.reach(Lane::Packets, 2);
        assert!(gives(&mut tracker, false, &[(1, OK)]));
        Ok(())
    }

    #[test]
    fn an_error_goes_to_the_request_that_failed_and_the_rest_is_flushed() -> Result {
        let posts = [
            (packets(2), true),
            (memory(false), true),
            (packets(4), false),
            (memory(false), false),
        ];
        let mut tracker = tracker(0, &posts)?;
        tracker.reach(Lane::Packets, 2);
        tracker.stop(Lane::Packets, BAD);
        assert!(gives(&mut tracker, false, &[(0, OK), (1, OK), (2, BAD)]));
        assert!(gives(&mut tracker, true, &[(3, FLUSHED)]));
        Ok(())
    }

    #[test]
    fn a_failed_key_operation_proves_earlier_sends_only_if_it_was_fenced() -> Result {
        for (barrier, send) in [(true, OK), (false, FLUSHED)] {
            let mut tracker = tracker(0, &[(packets(1), true), (memory(barrier), false)])?;
            tracker.stop(Lane::Keys, BAD);
            assert!(gives(&mut tracker, true, &[(0, send), (1, BAD)]));
        }
        Ok(())
    }

    #[test]
    fn a_datagram_that_is_not_sent_does_not_stop_the_next() -> Result {
        let mut tracker = tracker(0, &[(packets(1), false), (packets(1), true)])?;
        tracker.finish_one(BAD);
        tracker.finish_one(OK);
        assert!(gives(&mut tracker, false, &[(0, BAD), (1, OK)]));
        Ok(())
    }

    #[test]
    fn more_packets_than_a_psn_can_count_may_be_outstanding() -> Result {
        let mut tracker = tracker(7, &[(packets(1 << 16), false); 255])?;
        tracker.push(255, packets(1 << 16), true);
        for _ in 0..3 {
            let armed = tracker.next_arm();
            tracker.reach(Lane::Packets, armed + 1);
            assert!(gives(&mut tracker, false, &[]));
        }
        assert_eq!(tracker.next_arm(), 6);
        tracker.reach(Lane::Packets, 7);
        assert!(gives(&mut tracker, false, &[(255, OK)]));
        Ok(())
    }

    #[test]
    fn unreported_key_operations_do_not_make_a_later_report_look_stale() -> Result {
        let mut tracker = tracker(0, &[])?;
        let many = Span {
            numbers: 1 << 22,
            ..memory(false)
        };
        for psn in 1..=3 {
            tracker.push(0, many, false);
            tracker.push(0, packets(1), false);
            tracker.reach(Lane::Packets, psn);
            assert!(gives(&mut tracker, false, &[]));
        }
        tracker.push(1, memory(false), true);
        tracker.reach(Lane::Keys, (3 << 22) + 2);
        assert!(gives(&mut tracker, false, &[(1, OK)]));
        Ok(())
    }

    /// Plays a device that reports only the PSN that is armed, and signalled key operations.
    #[test]
    fn each_signalled_request_completes_once_in_order_and_not_early() -> Result {
        for seed in 0..20 {
            let mut random = Random::new(seed);
            let first = 0x100_0000 - 1 - random.below(2000) as u32;
            let mut tracker = tracker(first, &[])?;
            let mut posts: KVVec<(Span, bool)> = KVVec::new();
            let (mut executed, mut completed) = (0, 0);
            let (mut psn, mut fsn, mut armed) = (first, 1, first);
            for step in 0..3000 {
                let action = random.below(3);
                if action == 0 && step < 1500 && !tracker.is_full() {
                    let spans = [
                        packets(1 + random.below(40) as u32),
                        memory(random.below(2) == 0),
                    ];
                    let post = (spans[random.below(4) / 3], random.below(3) == 0);
                    tracker.push(posts.len(), post.0, post.1);
                    posts.push(post, GFP_KERNEL)?;
                } else if action == 1 && executed < posts.len() {
                    let (span, signaled) = posts[executed];
                    executed += 1;
                    match span.lane {
                        Lane::Packets => psn += span.numbers,
                        Lane::Keys => fsn += 1,
                    }
                    if span.lane == Lane::Keys && signaled {
                        tracker.reach(Lane::Keys, fsn);
                    }
                    while psn.wrapping_sub(armed + 1) & 0x80_0000 == 0 {
                        tracker.reach(Lane::Packets, psn & MASK_24);
                        armed = tracker.next_arm();
                    }
                }
                // A poll with room for none, one or two.
                for (name, outcome) in
                    core::iter::from_fn(|| next(&mut tracker, false)).take(action)
                {
                    let skipped = &posts[completed..name];
                    assert!(outcome == OK && name < executed && posts[name].1);
                    assert!(skipped.iter().all(|(_, signaled)| !signaled));
                    completed = name + 1;
                }
            }
            assert!(psn > MASK_24 && executed == posts.len());
            assert!(posts[completed..].iter().all(|(_, signaled)| !signaled));
        }
        Ok(())
    }
}
