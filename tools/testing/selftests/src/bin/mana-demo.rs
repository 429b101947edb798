// SPDX-License-Identifier: GPL-2.0

//! What `make run` shows: the driver binds, an event reaches the one QP that it names, and data
//! moves. It panics, and so exits with an error, if any of that does not happen.

use selftests::harness::Outcome;
use selftests::machine::{ADDRESS, Adapter, Driver, KernelLog, wait_for_cm_listener};
use selftests::process::{Program, run};
use selftests::verbs::{Endpoint, Event};
use selftests::{PAGE, pattern};

fn heading(text: &str) {
    println!("\n== {text}");
}

/// Runs a command where the user can see it.
fn show(line: &str) -> String {
    println!("$ {line}");
    let output = run(line);
    print!("{output}");
    output
}

fn load_the_driver(adapter: &Adapter) {
    heading(&format!(
        "The Rust driver binds, on Linux {}",
        run("uname -r").trim()
    ));
    Driver::unload();
    show("modprobe mana_rs");
    assert_eq!(Driver::loaded(), Some(Driver::Rust));
    let description = show(&format!("ibv_devinfo -d {}", adapter.rdma_device()));
    assert!(description.contains("PORT_ACTIVE"), "the port is down");
}

fn fail_one_qp(adapter: &Adapter) -> Outcome {
    heading("The device fails one QP of three");
    let (first, last) = Endpoint::pair(PAGE)?;
    let victim = Endpoint::local(PAGE)?;
    victim.qp.connect(&victim.path_to(&victim))?;
    let endpoints = [&first, &victim, &last];
    let [one, two, three] = endpoints.map(|endpoint| endpoint.qp.qp_num);
    println!("Created RC QPs {one}, {two} and {three}. The device now fails QP {two}.");

    let mut log = KernelLog::from_now();
    adapter.sim.fail_qp(two)?;
    assert_eq!(victim.context.wait_event(), Event::QpFatal(two));
    first.deliver(&last, &pattern(0, PAGE));
    for endpoint in endpoints {
        assert_eq!(endpoint.context.pending_events(), []);
        let number = endpoint.qp.qp_num;
        let heard = if number == two {
            "IBV_EVENT_QP_FATAL"
        } else {
            "no event"
        };
        println!("  QP {number}: {heard}");
    }
    println!("QP {one} has since sent {PAGE} bytes to QP {three}. The kernel's log says:");
    log.lines().iter().for_each(|line| println!("  {line}"));
    Ok(())
}

fn exchange_pings() {
    heading("rping connects, then sends, reads and writes");
    let options = format!("-a {ADDRESS} -C 3 -S 48 -V");
    println!("$ rping -s {options} &");
    let mut server = Program::start(&format!("rping -s {options}"));
    wait_for_cm_listener(&mut server);
    let client = format!("rping -c {options} -I {ADDRESS} -v");
    println!("$ {client}");
    let output = run(&client);
    let pings: Vec<_> = output
        .lines()
        .filter(|line| line.starts_with("ping data"))
        .collect();
    assert_eq!(pings.len(), 3, "{output}");
    println!("{}", pings.join("\n"));
    server.finish();
}

fn main() -> Outcome {
    let adapter = Adapter::first();
    load_the_driver(&adapter);
    fail_one_qp(&adapter)?;
    exchange_pings();

    let stats = adapter.stats();
    assert_eq!(
        stats.violations, [""; 0],
        "the device saw the driver break its rules"
    );
    println!(
        "\nThe device answered {} commands, and found nothing wrong.",
        stats.total
    );
    Ok(())
}
