// SPDX-License-Identifier: GPL-2.0

//! The device's limits, its features, and its reading of each point that no source settles.

use manasim::Counts;
use std::ops::RangeInclusive;

pub const ERROR_CQES: u64 = 1 << 4;
const DEVICE_COUNTERS: u64 = 1 << 5;
const SEVERAL_PORTS: u64 = 1 << 6;
pub const MSN_IN_WQE: u64 = 1 << 7;
pub const REGISTER_AS_OOB: u64 = 1 << 8;
pub const EXTENDED_WQES: u64 = 1 << 9;
pub const POWER_OF_TWO_SQ: u64 = 1 << 14;
const ALL_FEATURES: u64 = ERROR_CQES
    | DEVICE_COUNTERS
    | SEVERAL_PORTS
    | MSN_IN_WQE
    | REGISTER_AS_OOB
    | EXTENDED_WQES
    | POWER_OF_TWO_SQ;

/// The size of mana.ko's table of CQs, which RDMA and Ethernet share.
pub const CQ_IDS: u32 = (1 << 18) + (1 << 11);

/// A number has its default and its range, and a switch has its default.
macro_rules! settings {
    (
        numbers { $($(#[$number_doc:meta])* $number:ident = $value:expr, $range:expr;)+ }
        switches { $($(#[$switch_doc:meta])* $switch:ident = $on:literal;)+ }
    ) => {
        #[derive(Clone, Debug, PartialEq)]
        pub struct Settings {
            $($(#[$number_doc])* pub $number: u64,)+
            $($(#[$switch_doc])* pub $switch: bool,)+
        }

        impl Default for Settings {
            fn default() -> Self {
                Self { $($number: $value,)+ $($switch: $on,)+ }
            }
        }

        impl Settings {
            pub fn by_name(&self) -> Counts {
                Counts::from([
                    $((stringify!($number).into(), self.$number),)+
                    $((stringify!($switch).into(), self.$switch.into()),)+
                ])
            }

            /// The value nearest to `value` that a setting can have.
            pub fn nearest(name: &str, value: u64) -> u64 {
                let range = match name {
                    $(stringify!($number) => $range,)+
                    _ => 0..=1,
                };
                value.clamp(*range.start(), *range.end())
            }

            pub fn set(&mut self, name: &str, value: u64) -> Result<(), String> {
                match name {
                    $(stringify!($number) => self.$number = within(name, value, $range)?,)+
                    $(stringify!($switch) => self.$switch = within(name, value, 0..=1)? == 1,)+
                    _ => return Err(format!("no setting is called {name}")),
                }
                Ok(())
            }
        }
    };
}

// The id spaces and the BAR are sized for the default counts, so those can only be lowered.
settings! {
    numbers {
        features = ALL_FEATURES, 0..=u64::MAX;
        ports = 1, 1..=4;
        max_qp = 1 << 17, 0..=1 << 17;
        max_cq = 1 << 18, 0..=1 << 18;
        max_mr = 1 << 18, 0..=1 << 18;
        max_mw = 1 << 16, 0..=1 << 16;
        max_pd = 1 << 15, 0..=1 << 15;
        max_eq = 256, 0..=256;
        max_doorbell = 2000, 0..=2000;
        /// Ethernet queues, of both directions together.
        max_wq = 1024, 0..=1024;
        max_dm_bytes = 16 << 20, 0..=16 << 20;
        max_sq_bytes = 1 << 20, 0..=16 << 20;
        max_rq_bytes = 512 << 10, 0..=8 << 20;
        /// Of one RoCE CQ. No reply reports it.
        max_cq_entries = u32::MAX.into(), 0..=u32::MAX.into();
        max_send_sge = 30, 0..=30;
        max_recv_sge = 15, 0..=15;
        max_inbound_reads = 64, 0..=64;
        max_outbound_reads = 64, 0..=64;
        /// Only reported, since no client sends inline data.
        max_inline_data = 0, 0..=4096;
        command_timeout_ms = 60_000, 1..=0xff_ffff;
        /// Unread entries at which an EQ is nearly full.
        eq_throttle_at = 2040, 0..=2048;
    }
    switches {
        /// DMA regions may have pages of 4 MiB, 1 GiB and 2 GiB.
        huge_pages = true;
        /// Only reported: the guest then puts its address on a master device.
        master = false;
        /// An RC transfer is acknowledged without waiting for a signaled one or a read.
        acks_unsignalled = true;
        /// Ethernet and RoCE queues draw their ids from one pool.
        shared_queue_ids = true;
        /// A failed Ethernet receive queue raises event 176.
        ethernet_fatal_events = true;
        reuses_handles = false;
        /// Replies echo the activity id even where mana.ko does not check it.
        echoes_activity = true;
        uc_unsignalled_cqes = false;
        /// The move to the error state gives an error CQE for outstanding sends too.
        send_flush_cqe = false;
        ud_length_has_grh = true;
        /// An error CQE costs a UD or GSI QP only one WQE.
        ud_survives_errors = false;
        /// A UD or GSI QP takes its Q_Key from every command, whatever the mask.
        reads_unmasked_qkey = false;
        /// A fault: the CQs of RoCE raise no completion events.
        loses_interrupts = false;
        /// A fault: the first byte of each RDMA write arrives inverted.
        corrupts_writes = false;
    }
}

fn within(name: &str, value: u64, range: RangeInclusive<u64>) -> Result<u64, String> {
    match range.into_inner() {
        (least, _) if value < least => Err(format!("{name} must be {least} at least")),
        (_, most) if value > most => Err(format!("{name} can be {most} at most")),
        _ => Ok(value),
    }
}
