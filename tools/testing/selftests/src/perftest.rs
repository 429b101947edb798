// SPDX-License-Identifier: GPL-2.0

//! The programs of perftest, such as `ib_write_bw`.

use crate::machine::{wait_for_cm_listener, wait_for_tcp_listener};
use crate::process::Program;

/// The port on which they, and the pingpong, swap addresses.
pub const PORT: u16 = 18515;

/// Starts a server, and then its client.
pub fn start(server_line: &str, client_line: &str) -> [Program; 2] {
    let mut server = Program::start(server_line);
    match server_line.contains(" -R") {
        true => wait_for_cm_listener(&mut server),
        false => wait_for_tcp_listener(&mut server, PORT),
    }
    [server, Program::start(client_line)]
}

/// Waits for both, and returns each size that the client reports on, with the figures after it.
pub fn results([server, client]: [Program; 2]) -> Vec<(u32, Vec<f64>)> {
    let output = client.finish();
    server.finish();
    let row = |line: &str| {
        let mut cells = line.split_whitespace();
        Some((
            cells.next()?.parse().ok()?,
            cells.map_while(|it| it.parse().ok()).collect(),
        ))
    };
    output.lines().filter_map(row).collect()
}
