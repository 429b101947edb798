// SPDX-License-Identifier: GPL-2.0

//! The ratios of the headline rows, as an SVG bar chart with a logarithmic axis.

use crate::summary::{Line, Section};
use std::cmp::Reverse;

const WIDTH: usize = 860;
const TOP: usize = 84;
const PITCH: usize = 24;
/// Where the names end, where the axis starts and ends, and where the command counts end.
const NAMES: f64 = 340.0;
const AXIS: (f64, f64) = (356.0, 720.0);
const COMMANDS: usize = WIDTH - 16;

const FASTER: &str = "#1a7f37";
const SLOWER: &str = "#cf222e";
const LEVEL: &str = "#8c959f";

/// The powers of two at the ends of the axis.
struct Scale(i32, i32);

impl Scale {
    fn around(ratios: impl Iterator<Item = f64>) -> Self {
        ratios
            .map(f64::log2)
            .fold(Self(-1, 1), |Self(low, high), it| {
                Self(low.min(it.floor() as i32), high.max(it.ceil() as i32))
            })
    }

    fn x(&self, ratio: f64) -> f64 {
        let fraction = (ratio.log2() - f64::from(self.0)) / f64::from(self.1 - self.0);
        (AXIS.0 + fraction * (AXIS.1 - AXIS.0)).round()
    }

    fn grid(&self, bottom: usize) -> impl Iterator<Item = String> {
        (self.0..=self.1).map(move |power| {
            let ratio = 2f64.powi(power);
            let (x, y) = (self.x(ratio), TOP - 8);
            let colour = if power == 0 { LEVEL } else { "#e1e4e8" };
            let label = match power {
                ..0 => format!("1/{}", ratio.recip()),
                _ => format!("{ratio}×"),
            };
            format!(
                r#"<path d="M{x} {TOP}V{bottom}" stroke="{colour}"/>
<text x="{x}" y="{y}" text-anchor="middle">{label}</text>"#
            )
        })
    }
}

/// Each headline row with the most CPUs and the least delay that it ran with, and its ratio.
fn headlines<'a>(sections: &'a [Section]) -> Vec<(&'a Line<'a>, f64)> {
    let rows = sections.iter().flat_map(|section| {
        let lines = &section.lines;
        lines.chunk_by(|a, b| a.row.name == b.row.name)
    });
    let rank = |line: &&Line| (Reverse(line.setup.cpus), line.setup.delay);
    rows.filter_map(|lines| lines.iter().min_by_key(rank))
        .filter(|line| line.row.headline)
        .filter_map(|line| Some((line, line.ratio?)))
        .collect()
}

fn bar(scale: &Scale, line: &Line, ratio: f64, top: usize) -> String {
    let margin = 1.0 + line.noise.unwrap_or(0.0);
    let colour = match ratio {
        _ if ratio > margin => FASTER,
        _ if ratio * margin < 1.0 => SLOWER,
        _ => LEVEL,
    };
    let (left, right) = (scale.x(ratio.min(1.0)), scale.x(ratio.max(1.0)));
    let (width, label, y, baseline) = ((right - left).max(2.0), right + 8.0, top + 4, top + 16);
    let counts = line
        .c
        .as_ref()
        .and_then(|c| c.commands)
        .zip(line.rust.commands);
    let counts = counts.map_or(String::new(), |(c, rust)| format!("{c:.0} / {rust:.0}"));
    let name = &line.row.name;
    format!(
        r#"<text x="{NAMES}" y="{baseline}" text-anchor="end">{name}</text>
<rect x="{left}" y="{y}" width="{width}" height="16" fill="{colour}"/>
<text x="{label}" y="{baseline}">{ratio:.2}×</text>
<text x="{COMMANDS}" y="{baseline}" text-anchor="end">{counts}</text>"#
    )
}

pub fn render(sections: &[Section]) -> String {
    let mut bars = headlines(sections);
    bars.sort_by(|a, b| b.1.total_cmp(&a.1));
    let scale = Scale::around(bars.iter().map(|(_, ratio)| *ratio));
    let bottom = TOP + PITCH * bars.len();
    let bars = bars.iter().zip((TOP..).step_by(PITCH));
    let bars = bars.map(|(&(line, ratio), top)| bar(&scale, line, ratio, top));
    let body = Vec::from_iter(scale.grid(bottom).chain(bars)).join("\n");
    let (height, heading) = (bottom + 16, TOP - 8);
    format!(
        r##"<!-- SPDX-License-Identifier: GPL-2.0 -->
<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="13" fill="#1f2328">
<rect width="100%" height="100%" fill="#fff"/>
<text x="16" y="26" font-size="16" font-weight="bold">The C driver's cost over that of mana_rs: further right is better</text>
<text x="16" y="46">From an emulated machine and a model of the device. Grey is within the noise.</text>
<text x="{COMMANDS}" y="58" text-anchor="end">Commands</text>
<text x="{COMMANDS}" y="{heading}" text-anchor="end">C / Rust</text>
{body}
</svg>
"##
    )
}
