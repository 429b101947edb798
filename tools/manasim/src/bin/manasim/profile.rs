// SPDX-License-Identifier: GPL-2.0

//! Profiles: files of settings, in the part of TOML that has only `name = number` and comments.

use crate::{report, settings::Settings};
use std::collections::HashSet;
use std::path::Path;

const VERSION: u64 = 1;

pub fn load(path: &Path) -> Result<Settings, String> {
    let bytes = std::fs::read(path).map_err(|error| error.to_string());
    let name = Path::new(path.file_name().unwrap_or(path.as_os_str()));
    let settings = |text: String| match report::is_one(&text) {
        true => report::parse(&text),
        false => parse(&text),
    };
    bytes
        .map(|bytes| decode(&bytes))
        .and_then(settings)
        .map_err(|reason| format!("{}: {reason}", name.display()))
}

/// Windows puts a byte-order mark first, and PowerShell's `>` writes UTF-16.
fn decode(bytes: &[u8]) -> String {
    match bytes {
        [0xff, 0xfe, rest @ ..] => String::from_utf16le_lossy(rest),
        [0xfe, 0xff, rest @ ..] => String::from_utf16be_lossy(rest),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_has_only_what_differs_from_the_defaults() {
        let defaults = Settings::default().by_name();
        for entry in Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("devices")
            .read_dir()
            .unwrap()
        {
            let path = entry.unwrap().path();
            let text = std::fs::read_to_string(&path).unwrap();
            for (name, value) in load(&path).unwrap().by_name() {
                let listed = text.contains(&format!("\n{name} ="));
                assert_eq!(listed, value != defaults[&name], "{name} in {path:?}");
            }
        }
    }

    #[test]
    fn numbers_may_be_hexadecimal_grouped_or_commented() {
        let settings = parse("# A\nversion=1\n\n features = 0x30 # B\nmax_qp = 1_000").unwrap();
        assert_eq!((settings.features, settings.max_qp), (0x30, 1000));
    }

    #[test]
    fn a_file_from_windows_has_the_same_text() {
        let wide = "\u{feff}é\r\n".encode_utf16();
        let little = Vec::from_iter(wide.clone().flat_map(u16::to_le_bytes));
        let big = Vec::from_iter(wide.flat_map(u16::to_be_bytes));
        for bytes in [&little[..], &big, "\u{feff}é\r\n".as_bytes()] {
            assert_eq!(decode(bytes), "é\r\n");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (line, complaint) in [
            ("max_qps = 1", "no setting is called max_qps"),
            ("master = true", "master must be a number, not 'true'"),
            ("master = 2", "master can be 1 at most"),
            ("ports = 0", "ports must be 1 at least"),
            ("[limits]", "expected NAME = NUMBER"),
            ("version = 1", "version is set twice"),
        ] {
            assert_eq!(
                parse(&format!("version = 1\n{line}")),
                Err(format!("line 2: {complaint}"))
            );
        }
        assert!(parse("version = 2").unwrap_err().ends_with("not 2"));
        assert!(parse("ports = 2").unwrap_err().contains("starts with"));
        assert!(
            load(Path::new("none.toml"))
                .unwrap_err()
                .starts_with("none.toml: No such file")
        );
    }
}
