// SPDX-License-Identifier: GPL-2.0

//! The faults that a test has asked for.

use manasim::{Fault, Id, Injection};
use std::time::Duration;

#[derive(Default)]
pub struct Faults {
    /// Its `command` is a name, not an opcode.
    pub injection: Option<Injection>,
    forgeries: [Option<u32>; 3],
    pub delay: Duration,
    pub hold: bool,
    pub link_down: bool,
}

impl Faults {
    /// Counts a command, and tells what is to become of it.
    pub fn strike(&mut self, command: &str) -> Option<Fault> {
        let injection = self.injection.as_mut()?;
        let other = injection.command.as_ref().is_some_and(|c| c != command);
        if other || injection.nth == 0 || injection.count == 0 {
            None
        } else if injection.nth > 1 {
            injection.nth -= 1;
            None
        } else {
            injection.count -= 1;
            Some(injection.fault)
        }
    }

    pub fn names(&self, command: &str) -> bool {
        let injection = self.injection.as_ref();
        injection.is_some_and(|it| it.command.as_deref() == Some(command))
    }

    /// Tells whether the next command is to time out.
    pub fn time_out_is_due(&self) -> bool {
        let is_due = |it: &Injection| it.nth == 1 && it.count > 0;
        let next = self.injection.as_ref().filter(|it| is_due(it));
        next.is_some_and(|it| matches!(it.fault, Fault::TimeOut))
    }

    pub fn forge(&mut self, id: Id, value: u32) {
        self.forgeries[id as usize] = Some(value);
    }

    /// What to report in place of the real id, this once.
    pub fn forged(&mut self, id: Id) -> Option<u32> {
        self.forgeries[id as usize].take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_named_command_counts() {
        let mut faults = Faults {
            injection: Some(Injection {
                command: Some("a".into()),
                nth: 2,
                count: 2,
                fault: Fault::Refuse,
            }),
            ..Faults::default()
        };
        let hits = ["a", "b", "a", "b", "a", "a"].map(|name| faults.strike(name).is_some());
        assert_eq!(hits, [false, false, true, false, true, false]);
    }
}
