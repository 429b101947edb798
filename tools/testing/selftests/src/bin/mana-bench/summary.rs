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
        let lines = |row| {
            setups
                .iter()
                .map(move |&it| Line::new(row, it, group.rounds, records))
        };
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
    pub rounds: usize,
    /// C's figure over ours.
    pub ratio: Option<f64>,
    /// The same after the planned rounds, if there were more.
    pub first_ratio: Option<f64>,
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
    pub fn new(row: &'a Row, setup: Setup, planned: usize, records: &[Record]) -> Self {
        let [c, again, rust] = [Turn::C, Turn::CAgain, Turn::Rust].map(|turn| {
            let is_ours = |it: &&Record| it.row == row.name && it.setup == setup && it.turn == turn;
            Vec::from_iter(records.iter().filter(is_ours).map(|it| &it.reading))
        });
        let gap = |(a, b): (&&Reading, &&Reading)| (a.value / b.value).max(b.value / a.value) - 1.0;
        let gaps: Vec<_> = c.iter().zip(&again).map(gap).collect();
        // The host's speed drifts, so each turn is compared with those of its own round.
        let ratio_after = |rounds| {
            let ours = rust.iter().take(rounds);
            let pairs = c.iter().zip(ours.clone()).chain(again.iter().zip(ours));
            let ratios: Vec<_> = pairs.map(|(c, rust)| c.value / rust.value).collect();
            (!ratios.is_empty()).then(|| median(&ratios))
        };
        let ratio = ratio_after(rust.len());
        let first_ratio = ratio_after(planned).filter(|_| rust.len() > planned);
        let c = combine(&[c, again].concat());
        let noise = match gaps[..] {
            [] => c.as_ref().map(|c| c.spread),
            _ => Some(quantile(&gaps, 0.75)),
        };
        Self {
            row,
            setup,
            rounds: rust.len(),
            ratio,
            first_ratio,
            c,
            rust: combine(&rust).expect("mana_rs runs every row"),
            noise,
        }
    }

    pub fn target(&self) -> Target {
        self.row.target.on(self.setup)
    }

    pub fn verdict(&self) -> Option<Verdict> {
        // Only parity has the benefit of the noise. A ratio is judged as it is printed.
        let reaches = |goal: f64| {
            let slack = if goal == 1.0 { self.noise? } else { 0.0 };
            Some(self.ratio? * (1.0 + slack) + 0.005 >= goal)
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

    /// Tells whether parity is missed, or met with less than half of the noise to spare.
    pub fn is_in_doubt(&self) -> bool {
        let falls_short = |(ratio, noise): (f64, f64)| ratio * (1.0 + noise / 2.0) < 1.0;
        self.target() == Target::PARITY && self.ratio.zip(self.noise).is_some_and(falls_short)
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

    /// Looks at rounds with these values for C, C again and ours. C sends 5 commands.
    fn examine<T>(
        target: Target,
        cpus: usize,
        rounds: &[[f64; 3]],
        commands: f64,
        look: fn(&Line) -> T,
    ) -> T {
        let (row, setup) = (Row::new("row", target), Setup { cpus, delay: 0 });
        let turns = [(Turn::C, 5.0), (Turn::CAgain, 5.0), (Turn::Rust, commands)];
        let record = |((turn, commands), value)| Record {
            row: row.name.clone(),
            setup,
            turn,
            reading: Reading {
                commands: Some(commands),
                ..Reading::exactly(value)
            },
        };
        let readings = turns.into_iter().cycle().zip(rounds.concat());
        look(&Line::new(
            &row,
            setup,
            3,
            &Vec::from_iter(readings.map(record)),
        ))
    }

    /// Judges rounds in which C takes 100 and then 110, and ours takes `value`.
    fn judge(target: Target, cpus: usize, value: f64, commands: f64) -> (Option<Verdict>, bool) {
        examine(
            target,
            cpus,
            &[[100.0, 110.0, value]; 3],
            commands,
            |line| (line.verdict(), line.sends_too_many_commands()),
        )
    }

    #[test]
    fn a_change_of_the_hosts_speed_does_not_move_the_ratio() {
        let rounds = [
            [100.0; 3],
            [100.0; 3],
            [100.0, 100.0, 150.0],
            [150.0; 3],
            [150.0; 3],
        ];
        assert_eq!(
            examine(Target::PARITY, 8, &rounds, 5.0, |line| line.ratio),
            Some(1.0)
        );
    }

    #[test]
    fn extra_rounds_leave_the_first_ratio_in_view() {
        let rounds = [[[100.0, 100.0, 125.0]; 3], [[100.0; 3]; 3], [[100.0; 3]; 3]].concat();
        let ratios = |rounds| {
            examine(Target::PARITY, 8, rounds, 5.0, |line| {
                (line.ratio, line.first_ratio)
            })
        };
        assert_eq!(ratios(&rounds), (Some(1.0), Some(0.8)));
        assert_eq!(ratios(&rounds[..3]), (Some(0.8), None));
    }

    #[test]
    fn a_narrow_pass_is_as_much_in_doubt_as_a_miss() {
        let doubt = |target, value| {
            examine(target, 8, &[[100.0, 110.0, value]; 3], 5.0, |line| {
                line.is_in_doubt()
            })
        };
        assert_eq!(
            [109.0, 114.0, 118.0].map(|value| doubt(Target::PARITY, value)),
            [false, true, true]
        );
        assert!(!doubt(Target::Report, 118.0));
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
