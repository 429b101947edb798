// SPDX-License-Identifier: GPL-2.0

//! Probe and removal, as steps of a sweep.

use super::strike::Strike;
use crate::fixtures::ADAPTER;
use manasim::Counts;
use selftests::{harness::Outcome, machine::Function};
use std::{fs::File, io, os::unix::fs::FileExt};

/// A device with no driver.
pub struct Unbound {
    pub function: Function,
    name: String,
    /// Opened in advance, so that a strike counts little but the probe.
    bind_file: File,
    ledger: Counts,
}

impl Unbound {
    /// Calls `sweep` for each device. Neither is bound, so a probe also makes what the two share.
    pub fn each(mut sweep: impl FnMut(&Self) -> Outcome) -> Outcome {
        Function::BOTH.into_iter().for_each(|it| ADAPTER.unbind(it));
        for function in Function::BOTH {
            let path = "/sys/bus/auxiliary/drivers/mana_rs.mana_rs/bind";
            sweep(&Self {
                function,
                name: ADAPTER.auxiliary_device(function).ok_or("no such device")?,
                bind_file: File::options().write(true).open(path)?,
                ledger: ADAPTER.ledger(),
            })?;
        }
        for function in Function::BOTH {
            ADAPTER.bind(function)?;
        }
        Ok(())
    }

    pub fn bind(&self) -> io::Result<()> {
        self.bind_file.write_all_at(self.name.as_bytes(), 0)
    }

    /// Probes under `strike`, and removes the device again. Tells whether the probe succeeded.
    pub fn probe(&self, strike: &Strike) -> bool {
        let bound = strike.during(|| self.bind()).is_ok();
        assert_eq!(ADAPTER.device(self.function).is_some(), bound, "{strike}");
        assert!(bound || strike.victim().is_some(), "{strike}");
        if bound {
            ADAPTER.unbind(self.function);
        }
        self.check_nothing_is_left(strike);
        bound
    }

    /// Probes, and removes the device under `strike`.
    pub fn remove(&self, strike: &Strike) -> Outcome {
        self.bind()?;
        strike.during(|| ADAPTER.unbind(self.function));
        self.check_nothing_is_left(strike);
        Ok(())
    }

    fn check_nothing_is_left(&self, strike: &Strike) {
        assert_eq!(ADAPTER.device(self.function), None, "{strike}");
        if !strike.trouble.is_ambiguous() {
            assert_eq!(ADAPTER.ledger(), self.ledger, "{strike}");
        }
    }
}
