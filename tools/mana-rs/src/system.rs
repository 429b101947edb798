// SPDX-License-Identifier: GPL-2.0

//! Files and programs of the running system.

use std::{
    fmt::Display,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    process::Command,
};

use crate::Result;

/// Returns the text of a file that may be absent.
pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(fs::read_to_string(path).ok()?.trim().to_owned())
}

/// Lists, in order, a directory that may be absent.
pub fn entries(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let listing = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut paths: Vec<_> = listing.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Returns the output of a program, or its complaint.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).output();
    let output = output.map_err(|error| format!("{program}: {error}"))?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() {
        Ok(text(&output.stdout))
    } else {
        Err(text(&output.stderr))
    }
}

/// Prints a line. Unlike `println!`, it does not panic on a closed or full output.
pub fn say(line: impl Display) -> Result {
    writeln!(io::stdout(), "{line}").map_err(|error| format!("cannot write the output: {error}"))
}

pub fn complain(error: &str) {
    // There is nowhere left to report a failure of this.
    let _ = writeln!(io::stderr(), "mana-rs: {error}");
}
