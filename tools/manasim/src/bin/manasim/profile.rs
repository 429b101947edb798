// SPDX-License-Identifier: GPL-2.0

//! Profiles: files of settings, in the part of TOML that has only `name = number` and comments.

use crate::settings::Settings;
use std::collections::HashSet;
use std::path::Path;

const VERSION: u64 = 1;

pub fn load(path: &Path) -> Result<Settings, String> {
    let text = std::fs::read_to_string(path).map_err(|error| error.to_string());
    let name = Path::new(path.file_name().unwrap_or(path.as_os_str()));
    text.and_then(|text| parse(&text))
        .map_err(|reason| format!("{}: {reason}", name.display()))
}

fn parse(text: &str) -> Result<Settings, String> {
    let lines = text
        .lines()
        .map(|line| line.split_once('#').map_or(line, |(code, _)| code));
    let mut lines = (1..).zip(lines).filter(|(_, line)| !line.trim().is_empty());
    // The version comes first, since it decides what the other lines mean.
    match lines.next().map(|(_, line)| assignment(line)) {
        Some(Ok(("version", VERSION))) => {}
        Some(Ok(("version", other))) => {
            return Err(format!("this model reads version {VERSION}, not {other}"));
        }
        _ => return Err(format!("a profile starts with version = {VERSION}")),
    }
    let (mut settings, mut seen) = (Settings::default(), HashSet::from(["version"]));
    for (number, line) in lines {
        let applied = assignment(line).and_then(|(name, value)| match seen.insert(name) {
            true => settings.set(name, value),
            false => Err(format!("{name} is set twice")),
        });
        applied.map_err(|reason| format!("line {number}: {reason}"))?;
    }
    Ok(settings)
}

fn assignment(line: &str) -> Result<(&str, u64), String> {
    let (name, text) = line.split_once('=').ok_or("expected NAME = NUMBER")?;
    let (name, text) = (name.trim(), text.trim());
    match manasim::parse_number(&text.replace('_', "")) {
        Some(value) => Ok((name, value)),
        None => Err(format!("{name} must be a number, not '{text}'")),
    }
}
