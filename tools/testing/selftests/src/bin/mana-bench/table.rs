// SPDX-License-Identifier: GPL-2.0

//! The figures as reStructuredText, which also reads well in a terminal.

use crate::plan::{Target, Unit};
use crate::reading::Reading;
use crate::summary::{Line, Section, Verdict};

/// A heading, and the way to fill a cell. A column with nothing in it is left out.
type Column = (&'static str, fn(&Line) -> Option<String>);

const COLUMNS: [Column; 13] = [
    ("Work", |line| Some(line.row.name.clone())),
    ("CPUs", |line| Some(line.setup.cpus.to_string())),
    ("Delay", |line| Some(format!("{} µs", line.setup.delay))),
    ("Rounds", |line| Some(line.rounds.to_string())),
    ("C", |line| Some(figure(line.c.as_ref()?, line.row.unit))),
    ("Rust", |line| Some(figure(&line.rust, line.row.unit))),
    ("C/C", |line| Some(percent(line.noise?))),
    ("C/Rust", |line| Some(format!("{:.2}", line.ratio?))),
    ("At first", |line| Some(format!("{:.2}", line.first_ratio?))),
    ("Commands", commands),
    ("Target", target),
    ("Parts, C", |line| detail(line.c.as_ref()?)),
    ("Parts, Rust", |line| detail(&line.rust)),
];

pub fn render(sections: &[Section]) -> String {
    let lines = sections.iter().flat_map(|section| &section.lines);
    let verdicts: Vec<_> = lines.filter_map(Line::verdict).collect();
    let [met, below, missed] = [Verdict::Met, Verdict::BelowAim, Verdict::Missed]
        .map(|wanted| verdicts.iter().filter(|it| **it == wanted).count());
    let tables: String = sections.iter().map(table).collect();
    format!("{tables}\nTargets: {met} met, {below} below their aim, {missed} missed.\n")
}

fn table(section: &Section) -> String {
    let columns: Vec<Vec<String>> = COLUMNS
        .iter()
        .filter_map(|it| column(it, &section.lines))
        .collect();
    let mut text = format!("\n{}\n{}\n\n", section.name, "-".repeat(section.name.len()));
    for index in 0..columns[0].len() {
        let cells: Vec<_> = columns.iter().map(|column| &*column[index]).collect();
        text += cells.join("  ").trim_end();
        text += "\n";
    }
    text
}

/// The lines of one column, rules included, all of one width.
fn column((heading, cell): &Column, lines: &[Line]) -> Option<Vec<String>> {
    let cells: Vec<_> = lines.iter().map(cell).collect();
    let widths = cells.iter().flatten().map(|cell| cell.chars().count());
    let width = widths.max()?.max(heading.len());
    let rule = "=".repeat(width);
    let body = cells.iter().map(|cell| cell.as_deref().unwrap_or(""));
    let all = [&rule, *heading, &rule]
        .into_iter()
        .chain(body)
        .chain([&*rule]);
    Some(all.map(|cell| format!("{cell:width$}")).collect())
}

fn figure(reading: &Reading, unit: Unit) -> String {
    match unit {
        Unit::Seconds => format!("{} {}", time(reading.value), percent(reading.spread)),
        Unit::Bytes => format!("{:.0} B", reading.value),
        Unit::Factor => format!("{:.2}×", reading.value),
    }
}

/// A time to three digits.
fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let unit = units.into_iter().find(|(size, _)| seconds >= *size);
    let (size, name) = unit.unwrap_or((1e-9, "ns"));
    let value = seconds / size;
    let decimals = [100.0, 10.0].iter().filter(|it| value < **it).count();
    format!("{value:.decimals$} {name}")
}

fn percent(fraction: f64) -> String {
    format!("±{:.0}%", fraction * 100.0)
}

fn commands(line: &Line) -> Option<String> {
    let count = |reading: &Reading| Some((reading.commands? * 100.0).round() / 100.0);
    let ours = count(&line.rust)?;
    Some(match line.c.as_ref().and_then(count) {
        Some(theirs) => format!("{theirs} / {ours}"),
        None => ours.to_string(),
    })
}

fn target(line: &Line) -> Option<String> {
    let goal = match line.target() {
        Target::Report | Target::Deferred => return None,
        Target::Ratio(goal) => goal.to_string(),
        Target::WithEightCpus { aim, least } => format!("{aim} ({least})"),
        Target::AtMost(bound) => format!("≤ {bound}×"),
    };
    Some(match line.verdict()? {
        Verdict::Met => goal,
        Verdict::BelowAim => format!("{goal} below aim"),
        Verdict::Missed => format!("{goal} MISSED"),
    })
}

fn detail(reading: &Reading) -> Option<String> {
    Some(reading.detail.clone()).filter(|text| !text.is_empty())
}
