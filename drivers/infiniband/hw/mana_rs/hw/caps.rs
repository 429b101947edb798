// SPDX-License-Identifier: GPL-2.0

//! What a device can do. It is asked once; queries and limit checks read the answer.

use super::channel::Channel;
use crate::wire::{
    adapter::{AdapterLimits, Feature, Features, FunctionLimits, QueryAdapter, QueryFunction},
    queue::QueueKind,
    vport,
    wqe::{self, extended},
    PAGE_SIZE,
};
use kernel::{
    num::casts::{usize_as_u64, usize_into_u32},
    pci::Vendor,
    prelude::*,
    sizes::{SZ_1G, SZ_1M, SZ_2G, SZ_4M},
};
use rdma::{
    device::{DeviceAttr, DeviceCap},
    qp_attr::{QpAttr, QpCap},
};

/// Each power of two from 4 KiB to 2 MiB.
const PAGE_SIZES: u64 = usize_as_u64(SZ_4M - PAGE_SIZE);
const LARGE_PAGE_SIZES: u64 = usize_as_u64(SZ_4M | SZ_1G | SZ_2G);

/// What libmana adds to the end of an RC send queue, for the device to roll back from.
const ROLLBACK_BLOCK: u32 = 16;

/// For a ring whose limit the device does not report. Past this, sizes overflow a signed field.
pub(crate) const LARGEST_RING: u32 = usize_into_u32::<SZ_1G>();

/// What `mana_ib` reports for the Ethernet device, which itself does not.
const ETHERNET_RING_BYTES: u32 = usize_into_u32::<SZ_1M>();
const ETHERNET_PDS: u32 = 0x6000;
const ETHERNET_SEND_SGES: u32 = 30;

/// As many SGEs as fit the longest receive, and the longest send from the kernel.
const RECEIVE_SGES: u32 = 15;
const KERNEL_SEND_SGES: u32 = 29;

/// The limits and features of one device.
pub(crate) struct Caps {
    /// `max_qp_wr` and `max_cqe` are those of `mana_ib`: how many of the largest WQE fit a ring.
    /// The device has no such limits, so nothing is checked against them.
    pub(crate) attr: DeviceAttr,
    features: Features,
    /// The size of the largest ring in each direction.
    send_ring_bytes: u32,
    receive_ring_bytes: u32,
    /// The device's own figure, of which an extended WQE cannot use all.
    send_sges: u32,
}

impl Caps {
    /// Asks the device.
    pub(crate) fn query(channel: &Channel) -> Result<Self> {
        let device = &channel.device;
        let mut caps = match device.kind() {
            gdma::Kind::Rdma => {
                let limits = channel.send(&QueryAdapter {})?;
                // No verb shows these as they are. `mana-rs report` reads this line.
                dev_info!(device, "limits:{limits}\n");
                Self::of_adapter(&limits, device.has_large_pages())
            }
            gdma::Kind::Ethernet => Self::of_ethernet(&channel.send(&QueryFunction {})?),
        };
        caps.attr.vendor_part_id = device.type_id();
        // A reply that was cut short leaves the limits at zero.
        if caps.attr.max_qp_wr == 0 || caps.attr.max_recv_sge == 0 {
            dev_err!(device, "the device reports no usable limits\n");
            return Err(EPROTO);
        }
        Ok(caps)
    }

    fn common(send_bytes: u32, receive_bytes: u32) -> DeviceAttr {
        let depth = (send_bytes / wqe::MAX_SEND_SIZE).min(receive_bytes / wqe::MAX_RECEIVE_SIZE);
        DeviceAttr {
            vendor_id: Vendor::MICROSOFT.as_raw().into(),
            max_mr_size: u64::MAX,
            page_size_cap: PAGE_SIZES,
            max_qp_wr: depth,
            max_cqe: depth,
            max_ah: u32::MAX,
            // 4 µs times two to this power is about 260 ms.
            local_ca_ack_delay: 16,
            device_cap_flags: DeviceCap::RcRnrNakGen.into(),
            ..Default::default()
        }
    }

    fn of_adapter(limits: &AdapterLimits, large_pages: bool) -> Self {
        let (send, reads) = (limits.requester_sq_bytes, limits.requester_rq_bytes);
        let mut caps = Self {
            attr: DeviceAttr {
                max_qp: limits.qps,
                max_cq: limits.cqs,
                max_mr: limits.mrs,
                max_mw: limits.mws,
                max_pd: limits.pds,
                max_send_sge: limits.send_sges,
                max_recv_sge: limits.recv_sges,
                max_sge_rd: limits.recv_sges,
                max_qp_rd_atom: limits.inbound_reads,
                max_res_rd_atom: limits.inbound_reads.saturating_mul(limits.qps),
                max_qp_init_rd_atom: limits.outbound_reads,
                ..Self::common(send, reads)
            },
            features: limits.features,
            // No source says which of a direction's two limits holds for which kind of queue.
            send_ring_bytes: send.max(limits.responder_sq_bytes),
            receive_ring_bytes: reads.max(limits.responder_rq_bytes),
            send_sges: limits.send_sges,
        };
        if large_pages {
            caps.attr.page_size_cap |= LARGE_PAGE_SIZES;
        }
        if caps.has_kernel_rc() {
            // The longer head of an extended WQE takes the place of one SGE.
            let send_sges = limits.send_sges.saturating_sub(1);
            caps.attr.max_send_sge = send_sges;
            caps.attr.max_sge_rd = limits.recv_sges.min(send_sges);
            caps.attr.max_fast_reg_page_list_len = extended::MAX_PAGES;
            caps.attr.device_cap_flags |= DeviceCap::MemMgtExtensions;
        }
        caps
    }

    fn of_ethernet(limits: &FunctionLimits) -> Self {
        let max_qp = limits.sqs.min(limits.rqs);
        Self {
            attr: DeviceAttr {
                max_qp,
                max_wq_type_rq: max_qp,
                max_rwq_indirection_tables: max_qp,
                max_cq: limits.cqs,
                max_mr: limits.mrs,
                max_pd: ETHERNET_PDS,
                max_send_sge: ETHERNET_SEND_SGES,
                max_recv_sge: RECEIVE_SGES,
                max_sge_rd: RECEIVE_SGES,
                max_rwq_indirection_table_size: usize_into_u32::<{ vport::TABLE_LEN }>(),
                raw_packet_ip_csum: true,
                ..Self::common(ETHERNET_RING_BYTES, ETHERNET_RING_BYTES)
            },
            features: Features::empty(),
            send_ring_bytes: LARGEST_RING,
            receive_ring_bytes: LARGEST_RING,
            send_sges: ETHERNET_SEND_SGES,
        }
    }

    /// Tells whether the device has `feature`.
    pub(crate) fn has(&self, feature: Feature) -> bool {
        self.features.contains(feature)
    }

    /// Tells whether the kernel can have RC QPs and fast registration.
    pub(crate) fn has_kernel_rc(&self) -> bool {
        self.has(Feature::ExtendedWqes) && self.has(Feature::PowerOfTwoSq)
    }

    /// Checks the numbers of SGEs of a process's QP or work queue.
    pub(crate) fn check_sges(&self, send: u32, receive: u32) -> Result {
        require(send <= self.send_sges && receive <= self.attr.max_recv_sge)
    }

    /// Checks that the driver can write the WQEs of a kernel QP.
    pub(crate) fn check_kernel_sges(asked: &QpCap) -> Result {
        require(asked.max_send_sge <= KERNEL_SEND_SGES && asked.max_recv_sge <= RECEIVE_SGES)
    }

    /// Returns how many SGEs a read can have on a kernel QP.
    pub(crate) fn read_sges(&self, caps: &QpCap) -> u32 {
        caps.max_send_sge
            .min(self.attr.max_sge_rd)
            .min(RECEIVE_SGES)
    }

    /// Returns the size of the largest ring that a work queue can have.
    fn ring_limit(&self, kind: QueueKind) -> u32 {
        match kind {
            QueueKind::Send | QueueKind::Responses | QueueKind::Keys => self.send_ring_bytes,
            QueueKind::Reads | QueueKind::Receive => self.receive_ring_bytes,
        }
    }

    /// Returns how many entries of `size` bytes that ring holds.
    pub(crate) fn entries_that_fit(&self, kind: QueueKind, size: u32) -> u32 {
        self.ring_limit(kind).checked_div(size).unwrap_or(0)
    }

    /// Checks the size of a work queue. Its shape is for the device to judge.
    pub(crate) fn check_ring(&self, kind: QueueKind, bytes: u32) -> Result {
        let trailer = ROLLBACK_BLOCK * u32::from(kind == QueueKind::Send);
        require(bytes > 0 && bytes.saturating_sub(trailer) <= self.ring_limit(kind))
    }

    /// Checks the numbers of outstanding reads.
    pub(crate) fn check_qp_attr(&self, new: &QpAttr) -> Result {
        require(u32::from(new.max_rd_atomic) <= self.attr.max_qp_init_rd_atom)?;
        require(u32::from(new.max_dest_rd_atomic) <= self.attr.max_qp_rd_atom)
    }
}

fn require(condition: bool) -> Result {
    condition.then_some(()).ok_or(EINVAL)
}

#[kunit_tests(mana_rs_caps)]
mod tests {
    use super::*;

    /// A reply in which each field has a value of its own.
    fn adapter(features: u64) -> Caps {
        let mut reply: [u32; 20] = core::array::from_fn(|index| 100 + index as u32);
        reply[11..18].copy_from_slice(&[1 << 20, 8192, 1 << 18, 1 << 19, 30, 15, 64]);
        reply[18..].copy_from_slice(&[features as u32, 0]);
        Caps::of_adapter(&zerocopy::transmute!(reply), false)
    }

    #[test]
    fn limits_come_from_their_fields() {
        let a = adapter(0).attr;
        assert_eq!(
            [a.max_qp, a.max_cq, a.max_mr, a.max_pd],
            [103, 104, 105, 106]
        );
        assert_eq!(
            [a.max_qp_rd_atom, a.max_qp_init_rd_atom, a.max_mw],
            [107, 108, 109]
        );
        assert_eq!(
            [a.max_qp_wr, a.max_cqe, a.max_send_sge, a.max_recv_sge],
            [1024, 1024, 30, 15]
        );
        assert_eq!(a.page_size_cap, 0x3f_f000);
    }

    #[test]
    fn kernel_rc_needs_both_features() {
        let offered = |features| {
            let a = adapter(features).attr;
            (a.max_fast_reg_page_list_len, a.max_send_sge)
        };
        assert_eq!([0, 1 << 9, 1 << 14].map(offered), [(0, 30); 3]);
        assert_eq!(offered((1 << 9) | (1 << 14)), (504, 29));
    }

    #[test]
    fn a_process_may_have_all_the_sges_of_the_device() {
        let caps = adapter((1 << 9) | (1 << 14));
        assert_eq!(caps.check_sges(30, 15), Ok(()));
        for past in [1, 1 << 31, u32::MAX - 30] {
            assert_eq!(caps.check_sges(30 + past, 15), Err(EINVAL));
            assert_eq!(caps.check_sges(30, 15 + past), Err(EINVAL));
        }
    }

    #[test]
    fn a_ring_may_reach_the_limit_of_its_direction_but_not_pass_it() {
        let caps = adapter(0);
        let fits = |kind, bytes| caps.check_ring(kind, bytes).is_ok();
        assert!(fits(QueueKind::Send, 4096) && fits(QueueKind::Send, (1 << 20) + 16));
        assert!(fits(QueueKind::Receive, 1 << 19) && !fits(QueueKind::Receive, (1 << 19) + 1));
        for bytes in [0, (1 << 20) + 17, 1 << 31, u32::MAX] {
            assert!(!fits(QueueKind::Send, bytes));
        }
    }

    #[test]
    fn outstanding_reads_are_limited_in_each_direction() {
        let check = |max_rd_atomic, max_dest_rd_atomic| {
            let new = QpAttr {
                max_rd_atomic,
                max_dest_rd_atomic,
                ..Default::default()
            };
            adapter(0).check_qp_attr(&new).is_ok()
        };
        assert_eq!(
            [check(108, 107), check(109, 0), check(0, 108)],
            [true, false, false]
        );
    }
}
