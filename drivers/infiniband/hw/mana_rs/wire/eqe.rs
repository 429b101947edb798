// SPDX-License-Identifier: GPL-2.0

//! Entries of the fatal-error EQ.

use super::{low, QUEUE_ID_BITS};
use kernel::prelude::*;

/// `GDMA_EQE_RNIC_QP_FATAL`
const QP_FATAL: u8 = 176;

/// Returns the receive queue whose QP has failed, if that is what `event` says.
pub(crate) fn failed_queue(event: &gdma::Event) -> Option<u32> {
    (event.kind == QP_FATAL).then_some(low::<QUEUE_ID_BITS>(event.words[0]).into())
}

#[kunit_tests(mana_rs_wire_eqe)]
mod tests {
    use super::*;

    #[test]
    fn only_the_low_bits_of_a_fatal_event_name_a_queue() {
        let queue = |kind, word| {
            failed_queue(&gdma::Event {
                kind,
                words: [word, 8, 12],
            })
        };
        assert_eq!(queue(176, 0x0000_0104), Some(0x104));
        assert_eq!(queue(176, 0xff80_0104), Some(0x80_0104));
        assert_eq!(queue(134, 0x0000_0104), None);
    }
}
