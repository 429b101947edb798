// SPDX-License-Identifier: GPL-2.0

//! The limits and features that the device reports and enforces.

use manasim::Counts;
use serde::{Deserialize, Serialize};

pub const ERROR_CQES: u64 = 1 << 4;
const DEVICE_COUNTERS: u64 = 1 << 5;
const SEVERAL_PORTS: u64 = 1 << 6;
pub const MSN_IN_WQE: u64 = 1 << 7;
pub const REGISTER_AS_OOB: u64 = 1 << 8;
pub const EXTENDED_WQES: u64 = 1 << 9;
pub const POWER_OF_TWO_SQ: u64 = 1 << 14;

/// The size of mana.ko's table of CQs, which RDMA and Ethernet share.
pub const CQ_IDS: u32 = (1 << 18) + (1 << 11);

#[derive(Serialize, Deserialize)]
pub struct Settings {
    pub features: u64,
    /// 1 if DMA regions may have pages of 4 MiB, 1 GiB and 2 GiB.
    pub huge_pages: u64,
    pub max_qp: u64,
    pub max_cq: u64,
    pub max_mr: u64,
    pub max_mw: u64,
    pub max_pd: u64,
    pub max_eq: u64,
    pub max_doorbell: u64,
    /// Ethernet queues, of both directions together.
    pub max_wq: u64,
    pub max_dm_bytes: u64,
    pub max_sq_bytes: u64,
    pub max_rq_bytes: u64,
    pub max_send_sge: u64,
    pub max_recv_sge: u64,
    pub max_inbound_reads: u64,
    pub max_outbound_reads: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            features: ERROR_CQES
                | DEVICE_COUNTERS
                | SEVERAL_PORTS
                | MSN_IN_WQE
                | REGISTER_AS_OOB
                | EXTENDED_WQES
                | POWER_OF_TWO_SQ,
            huge_pages: 1,
            max_qp: 1 << 17,
            max_cq: 1 << 18,
            max_mr: 1 << 18,
            max_mw: 1 << 16,
            max_pd: 1 << 15,
            max_eq: 256,
            max_doorbell: 2000,
            max_wq: 1024,
            max_dm_bytes: 16 << 20,
            max_sq_bytes: 16 << 20,
            max_rq_bytes: 8 << 20,
            max_send_sge: 30,
            max_recv_sge: 15,
            max_inbound_reads: 64,
            max_outbound_reads: 64,
        }
    }
}

impl Settings {
    pub fn by_name(&self) -> Counts {
        convert(self)
    }

    /// A limit can only be lowered, since the id spaces and the BAR are sized for the defaults.
    pub fn set(&mut self, name: &str, value: u64) -> Result<(), String> {
        match Self::default().by_name().get(name) {
            None => Err(format!("no setting is called {name}")),
            Some(&most) if value > most && name != "features" => {
                Err(format!("{name} can be {most} at most"))
            }
            Some(_) => {
                let mut settings = self.by_name();
                settings.insert(name.into(), value);
                *self = convert(&settings);
                Ok(())
            }
        }
    }
}

fn convert<T: serde::de::DeserializeOwned>(from: &impl Serialize) -> T {
    let converted = serde_json::to_value(from).and_then(serde_json::from_value);
    converted.expect("both are numbers by name")
}
