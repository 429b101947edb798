// SPDX-License-Identifier: GPL-2.0

//! The device that a report of `mana-rs` describes.

use crate::settings::Settings;
use manasim::Counts;
use serde::Deserialize;
use serde_json::{Deserializer, Value};
use std::collections::BTreeMap;

/// The key that has the version.
const MARK: &str = "mana_rs_report";
const VERSION: u64 = 1;

/// Each setting, and the limit of the device that it is taken from.
const LIMITS: [(&str, &str); 13] = [
    ("features", "features"),
    ("max_qp", "qps"),
    ("max_cq", "cqs"),
    ("max_mr", "mrs"),
    ("max_pd", "pds"),
    ("max_mw", "mws"),
    ("max_inbound_reads", "inbound_reads"),
    ("max_outbound_reads", "outbound_reads"),
    ("max_sq_bytes", "requester_sq_bytes"),
    ("max_rq_bytes", "requester_rq_bytes"),
    ("max_send_sge", "send_sges"),
    ("max_recv_sge", "recv_sges"),
    ("max_inline_data", "inline_bytes"),
];

#[derive(Deserialize)]
struct Report {
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    ports: u64,
    master: bool,
    limits: Option<Counts>,
    /// By the name of their setting.
    answers: BTreeMap<String, u64>,
}

/// A profile has no braces outside its comments.
pub fn is_one(text: &str) -> bool {
    let code = |line: &str| line.split('#').next().is_some_and(|it| it.contains('{'));
    text.contains(MARK) || text.lines().any(code)
}

/// Undoes what a mail does to text: quoting, wrapping, other spaces and other quotation marks.
fn unmail(text: &str) -> String {
    let lines = text
        .lines()
        .map(|line| line.trim_start_matches(|c: char| c == '>' || c.is_whitespace()));
    lines
        .collect::<String>()
        .replace(['\u{a0}', '\t', '\r'], " ")
        .replace(['“', '”'], "\"")
}

pub fn parse(text: &str) -> Result<Settings, String> {
    let text = unmail(text);
    let opens_an_object = |at: &usize| text[at + 1..].trim_start().starts_with('"');
    let start = text
        .match_indices('{')
        .map(|(at, _)| at)
        .find(opens_an_object);
    let start = start
        .filter(|_| text.contains(MARK))
        .ok_or("a part of the report is missing, or this is not one of mana-rs")?;
    // What follows the report is left unread.
    let report = Value::deserialize(&mut Deserializer::from_str(&text[start..]));
    let report = report.map_err(|error| match error.is_eof() {
        true => "the report is cut short".to_owned(),
        false => format!("the report is cut short or damaged: {error}"),
    })?;
    if report[MARK] != VERSION {
        return Err(format!(
            "this model reads reports of version {VERSION}, not {}",
            report[MARK]
        ));
    }
    let report =
        Report::deserialize(report).map_err(|error| format!("the report is damaged: {error}"))?;
    let device = report
        .devices
        .into_iter()
        .next()
        .ok_or("the report has no MANA device")?;
    let limits = device.limits.ok_or(
        "the report lacks the device's limits, which mana_rs logs as it loads. Use that of `mana-rs try`",
    )?;

    let mut wanted = device.answers;
    wanted.extend([
        ("ports".into(), device.ports),
        ("master".into(), device.master.into()),
    ]);
    for (setting, limit) in LIMITS {
        let value = limits
            .get(limit)
            .ok_or(format!("the report lacks the limit {limit}"))?;
        wanted.insert(setting.into(), *value);
    }
    let mut settings = Settings::default();
    for (name, value) in wanted {
        let nearest = Settings::nearest(&name, value);
        settings.set(&name, nearest)?;
        if nearest != value {
            eprintln!("manasim: the report has {value} for {name}, and the model takes {nearest}");
        }
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A stored report of version 1, which every later model must read.
    const SAMPLE: &str = include_str!("tests/report.json");

    #[test]
    fn a_report_gives_its_device() {
        let settings = parse(SAMPLE).unwrap();
        let expected = Settings {
            ports: 2,
            max_cq_entries: 2048,
            ..Settings::default()
        };
        assert_eq!(settings, expected);
        let large = SAMPLE.replace("\"qps\": 131072", "\"qps\": 999999");
        assert_eq!(parse(&large), Ok(expected));
    }

    #[test]
    fn a_mail_changes_nothing() {
        let wrap = |line: &str| {
            Vec::from_iter(line.as_bytes().chunks(60).map(String::from_utf8_lossy)).join("\r\n> ")
        };
        let quoted = String::from_iter(SAMPLE.lines().map(|line| format!("> {}\r\n", wrap(line))));
        let typeset = SAMPLE.replace("  ", "\u{a0} ").replace('"', "”");
        let sorted = serde_json::from_str::<Value>(SAMPLE).unwrap().to_string();
        for body in [quoted, typeset, sorted] {
            let mail = format!("Here it is {{sorry}}:\n\n{body}\n-- \nA signature");
            assert!(is_one(&mail));
            assert_eq!(parse(&mail), parse(SAMPLE));
        }
    }

    #[test]
    fn each_fault_is_named() {
        for end in (30..SAMPLE.trim_end().len()).step_by(7) {
            assert_eq!(parse(&SAMPLE[..end]), Err("the report is cut short".into()));
        }
        for (text, complaint) in [
            (SAMPLE[40..].to_owned(), "a part of the report is missing"),
            (SAMPLE.replacen(": 1", ": 2", 1), "version 1, not 2"),
            (
                SAMPLE.replace("\"limits\"", "\"limits\": null, \"other\""),
                "mana-rs try",
            ),
        ] {
            assert!(is_one(&text));
            assert!(parse(&text).unwrap_err().contains(complaint), "{complaint}");
        }
    }
}
