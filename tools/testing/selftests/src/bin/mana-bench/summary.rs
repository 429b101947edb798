// SPDX-License-Identifier: GPL-2.0

//! Turns the readings of all rounds into figures, and judges them.

use crate::plan::{Group, Row, Setup, Target};
use crate::reading::{Reading, median, quantile, spread};
use crate::turns::{Record, Turn};

/// The figures of one group.
pub struct Section<'a> {
    pub name: &'a str,
    pub lines: Vec<Line<'a>>,
}

impl<'a> Section<'a> {
    pub fn new(group: &'a Group, records: &[Record]) -> Self {
        let setups = &group.setups;
        let lines = |row| setups.iter().map(move |&it| Line::new(row, it, records));
        Self {
            name: group.name,
            lines: group.rows().flat_map(lines).collect(),
        }
    }
}

/// The figures of one row in one configuration.
pub struct Line<'a> {
    pub row: &'a Row,
    pub setup: Setup,
    pub c: Option<Reading>,
    pub rust: Reading,
    /// The fraction by which C may differ from C.
    pub noise: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Met,
    BelowAim,
    Missed,
}

impl<'a> Line<'a> {
    fn new(row: &'a Row, setup: Setup, records: &[Record]) -> Self {
        let [c, again, rust] = [Turn::C, Turn::CAgain, Turn::Rust].map(|turn| {
            let is_ours = |it: &&Record| it.row == row.name && it.setup == setup && it.turn == turn;
            Vec::from_iter(records.iter().filter(is_ours).map(|it| &it.reading))
        });
        let gap = |(a, b): (&&Reading, &&Reading)| (a.value / b.value).max(b.value / a.value) - 1.0;
        let gaps: Vec<_> = c.iter().zip(&again).map(gap).collect();
        let c = combine(&[c, again].concat());
        let noise = match gaps[..] {
            [] => c.as_ref().map(|c| c.spread),
            _ => Some(quantile(&gaps, 0.75)),
        };
        Self {
            row,
            setup,
            c,
            rust: combine(&rust).expect("mana_rs runs every row"),
            noise,
        }
    }

    /// C's figure over ours.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.c.as_ref()?.value / self.rust.value)
    }

    pub fn target(&self) -> Target {
        self.row.target.on(self.setup)
    }

    pub fn verdict(&self) -> Option<Verdict> {
        // Only parity has the benefit of the noise. A ratio is judged as it is printed.
        let reaches = |goal: f64| {
            let slack = if goal == 1.0 { self.noise? } else { 0.0 };
            Some(self.ratio()? * (1.0 + slack) + 0.005 >= goal)
        };
        let met = match self.target() {
            Target::Report | Target::Deferred => return None,
            Target::AtMost(bound) => self.rust.value <= bound,
            Target::Ratio(goal) => reaches(goal)?,
            Target::WithEightCpus { aim, least } if reaches(least)? && !reaches(aim)? => {
                return Some(Verdict::BelowAim);
            }
            Target::WithEightCpus { aim, .. } => reaches(aim)?,
        };
        Some(if met { Verdict::Met } else { Verdict::Missed })
    }

    pub fn sends_too_many_commands(&self) -> bool {
        let allowed = self.c.as_ref().and_then(|c| c.commands);
        self.row.target != Target::Deferred && allowed.is_some() && self.rust.commands > allowed
    }
}

/// The medians of several turns, and the spread between them.
fn combine(turns: &[&Reading]) -> Option<Reading> {
    let (&last, earlier) = turns.split_last()?;
    if earlier.is_empty() {
        return Some(last.clone());
    }
    let values: Vec<_> = turns.iter().map(|turn| turn.value).collect();
    let commands: Option<Vec<_>> = turns.iter().map(|turn| turn.commands).collect();
    Some(Reading {
        value: median(&values),
        spread: spread(&values),
        commands: commands.as_deref().map(median),
        detail: last.detail.clone(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const PORT: Target = Target::WithEightCpus {
        aim: 8.0,
        least: 4.0,
    };

    /// Judges rounds in which C takes 100 and then 110 with 5 commands, and ours takes `value`.
    fn judge(target: Target, cpus: usize, value: f64, commands: f64) -> (Option<Verdict>, bool) {
        let (row, setup) = (Row::new("row", target), Setup { cpus, delay: 0 });
        let round = [
            (Turn::C, 100.0, 5.0),
            (Turn::CAgain, 110.0, 5.0),
            (Turn::Rust, value, commands),
        ];
        let record = |(turn, value, commands)| Record {
            row: row.name.clone(),
            setup,
            turn,
            reading: Reading {
                commands: Some(commands),
                ..Reading::exactly(value)
            },
        };
        let records: Vec<_> = round.repeat(3).into_iter().map(record).collect();
        let line = Line::new(&row, setup, &records);
        (line.verdict(), line.sends_too_many_commands())
    }

    #[test]
    fn only_parity_is_judged_within_the_noise() {
        let verdict = |target, value| judge(target, 8, value, 5.0).0;
        assert_eq!(verdict(Target::PARITY, 114.0), Some(Verdict::Met));
        assert_eq!(verdict(Target::PARITY, 118.0), Some(Verdict::Missed));
        assert_eq!(verdict(Target::Ratio(2.0), 52.0), Some(Verdict::Met));
        assert_eq!(verdict(Target::Ratio(2.0), 54.0), Some(Verdict::Missed));
        assert_eq!(verdict(Target::AtMost(1.5), 1.6), Some(Verdict::Missed));
    }

    #[test]
    fn an_aim_holds_with_eight_cpus() {
        let verdict = |cpus, value| judge(PORT, cpus, value, 5.0).0;
        assert_eq!(verdict(8, 13.0), Some(Verdict::Met));
        assert_eq!(verdict(8, 20.0), Some(Verdict::BelowAim));
        assert_eq!(verdict(8, 30.0), Some(Verdict::Missed));
        assert_eq!(verdict(2, 30.0), Some(Verdict::Met));
    }

    #[test]
    fn only_deferred_work_may_send_more_commands() {
        assert!(!judge(Target::Report, 8, 1.0, 5.0).1);
        assert!(judge(Target::Report, 8, 1.0, 6.0).1);
        assert!(!judge(Target::Deferred, 8, 1.0, 6.0).1);
    }
}
