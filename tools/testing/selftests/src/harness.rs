// SPDX-License-Identifier: GPL-2.0

//! Runs each test in a process of its own, and then checks what it left behind.

use crate::machine::{self, Adapter, Driver, Function, KernelLog};
use crate::process::{Capture, Fork};
use crate::{PATIENCE, eventually};
use clap::Parser;
use manasim::Counts;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::{self, Pid};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};
use std::{fmt::Display, panic::Location, process::ExitCode};

/// A line of a test's output that starts like this is shown even if the test passes.
pub const NOTE: &str = "note: ";

/// One that starts like this is a line of the TAP of its subtests.
pub const SUBTESTS: &str = "tap: ";

/// The result of a test, or of a part of one.
pub type Outcome<T = ()> = Result<T, Failure>;

/// An error, and the place of the `?` that passed it on.
#[derive(Debug)]
pub struct Failure(String);

impl<E: Display> From<E> for Failure {
    #[track_caller]
    fn from(error: E) -> Self {
        Self(format!("{}: {error}", Location::caller()))
    }
}

/// Makes a [`Test`] of a function, named after the function and its module.
#[macro_export]
macro_rules! test {
    ($function:ident) => {
        $crate::harness::Test::new(
            concat!(module_path!(), "::", stringify!($function)),
            $function,
        )
    };
}

/// Which kernels a test is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Kernels {
    Both,
    Stock,
    Debug,
}

/// A test, and how to run it.
#[derive(Clone, Copy)]
pub struct Test {
    path: &'static str,
    body: fn() -> Outcome,
    kernels: Kernels,
    also_with_c: bool,
    limit: Duration,
}

impl Test {
    /// A test for both kernels, which may take two minutes. `path` starts with the crate's name.
    pub const fn new(path: &'static str, body: fn() -> Outcome) -> Self {
        let limit = Duration::from_secs(120);
        Self {
            path,
            body,
            kernels: Kernels::Both,
            also_with_c: false,
            limit,
        }
    }

    /// Runs it only on these kernels.
    pub const fn on(self, kernels: Kernels) -> Self {
        Self { kernels, ..self }
    }

    /// Runs it with the C driver too, on the stock kernel.
    pub const fn also_with_c(self) -> Self {
        Self {
            also_with_c: true,
            ..self
        }
    }

    /// Counts it as stuck only after this long.
    pub const fn within_minutes(self, minutes: u64) -> Self {
        Self {
            limit: Duration::from_secs(60 * minutes),
            ..self
        }
    }

    fn name(&self) -> &'static str {
        self.path.split_once("::").expect("the path has a crate").1
    }
}

/// Tests the RDMA driver that is loaded. Needs `scripts/vm --adapters 2 --ports 2`.
#[derive(Parser)]
struct Arguments {
    /// Run only the tests whose names contain one of these
    filters: Vec<String>,
    /// The same, for tests that must match a filter as well. Each must name some test
    #[arg(long, value_name = "FILTER")]
    only: Vec<String>,
    /// Leave out the tests whose names contain this
    #[arg(long, value_name = "FILTER")]
    skip: Vec<String>,
    /// Print the names, and run nothing
    #[arg(long)]
    list: bool,
    /// Show the output of the tests that pass, too
    #[arg(long)]
    verbose: bool,
}

impl Arguments {
    /// The runs that are asked for, with the driver and the name of each.
    fn select<'a>(&self, tests: &'a [Test]) -> Vec<(Driver, String, &'a Test)> {
        let debug = machine::is_debug_kernel();
        let other_kernel = if debug {
            Kernels::Stock
        } else {
            Kernels::Debug
        };
        let subject = Driver::current();
        let tests = tests.iter().filter(|test| test.kernels != other_kernel);
        let with_c = tests
            .clone()
            .filter(|test| test.also_with_c && !debug && subject != Driver::C);
        let matches = |name: &str, filters: &[String]| filters.iter().any(|it| name.contains(it));
        tests
            .map(|test| (subject, test.name().into(), test))
            .chain(with_c.map(|test| (Driver::C, format!("{}::with_c", test.name()), test)))
            .filter(|(_, name, _)| self.filters.is_empty() || matches(name, &self.filters))
            .filter(|(_, name, _)| self.only.is_empty() || matches(name, &self.only))
            .filter(|(_, name, _)| !matches(name, &self.skip))
            .collect()
    }
}

/// The `main` of a program of tests. It prints KTAP.
pub fn main(tests: &[Test]) -> ExitCode {
    let arguments = Arguments::parse();
    let runs = arguments.select(tests);
    if arguments.list {
        runs.iter().for_each(|(_, name, _)| println!("{name}"));
        return ExitCode::SUCCESS;
    }
    let mut runner = Runner::new(arguments.verbose);
    // A list of tests in a script must not shrink unnoticed when one is renamed.
    let names_none = |filter: &&String| !tests.iter().any(|test| test.name().contains(*filter));
    let stale = Vec::from_iter(arguments.only.iter().filter(names_none));
    let count = stale.len() + runs.len() + usize::from(!runs.is_empty());
    println!("KTAP version 1\n1..{count}");
    for filter in stale {
        runner.check(&format!("--only={filter} names a test"), |_| false);
    }
    for (driver, name, test) in &runs {
        runner.check(name, |runner| runner.run(*driver, test));
    }
    if !runs.is_empty() {
        runner.check(
            "nothing is left once the driver is unloaded",
            Runner::finish,
        );
    }
    println!(
        "# {} passed, {} failed",
        runner.count - runner.failed,
        runner.failed
    );
    ExitCode::from(u8::from(runner.failed > 0))
}

fn expect_no_leaks() {
    let leaks = machine::kernel_leaks();
    assert!(leaks.is_empty(), "kmemleak reports:\n{leaks}");
}

/// Each adapter's objects, as `count` sees them.
fn ledgers(count: fn(&Adapter) -> Counts) -> Vec<Counts> {
    Adapter::all().iter().map(count).collect()
}

fn expect_ledgers(count: fn(&Adapter) -> Counts, expected: &[Counts]) {
    eventually(PATIENCE / 3, || (ledgers(count) == expected).then_some(()));
    assert_eq!(
        ledgers(count),
        expected,
        "the device's objects are not as before"
    );
}

fn settings() -> Vec<Counts> {
    ledgers(|adapter| adapter.sim.settings().expect("the model answers"))
}

fn port_claims() -> u64 {
    let claims = |adapter: &Adapter| adapter.stats().commands["config_vport_tx"];
    Adapter::all().iter().map(claims).sum()
}

struct Runner {
    verbose: bool,
    debug: bool,
    count: usize,
    failed: usize,
    /// A process would not die, so no later result would mean anything.
    wedged: bool,
    log: KernelLog,
    output: Capture,
    network: BTreeSet<String>,
    settings: Vec<Counts>,
    /// The ledgers with no driver.
    bare: Vec<Counts>,
    /// The objects of each driver when nobody uses it.
    idle: BTreeMap<Driver, Vec<Counts>>,
    subject: Driver,
}

impl Runner {
    fn new(verbose: bool) -> Self {
        let subject = Driver::current();
        Driver::unload();
        Self {
            verbose,
            debug: machine::is_debug_kernel(),
            count: 0,
            failed: 0,
            wedged: false,
            log: KernelLog::since_boot(),
            output: Capture::default(),
            network: machine::settled_network(),
            settings: settings(),
            bare: ledgers(Adapter::ledger),
            idle: BTreeMap::new(),
            subject,
        }
    }

    /// Reports on `step`, which also fails if the model or the kernel complains meanwhile.
    fn check(&mut self, name: &str, step: impl FnOnce(&mut Self) -> bool) {
        self.count += 1;
        let number = self.count;
        if self.wedged {
            println!("not ok {number} {name} # an earlier process cannot be killed");
            self.failed += 1;
            return;
        }
        let start = Instant::now();
        self.output = Capture::default();
        let mut passed = step(self);
        let mut details = self.output.text();
        for adapter in Adapter::all() {
            for violation in adapter.stats().violations {
                details += &format!("the model reports a violation: {violation}\n");
                passed = false;
            }
            adapter.sim.clear_violations().expect("the model answers");
        }
        let log = self.log.lines();
        let alarm = KernelLog::first_alarm(&log);
        passed &= alarm.is_none();
        for line in log
            .iter()
            .skip(alarm.unwrap_or(log.len()).saturating_sub(15))
            .take(200)
        {
            details += &format!("kernel: {line}\n");
        }

        for line in details.lines() {
            match line.strip_prefix(SUBTESTS) {
                Some(line) => println!("    {line}"),
                None if !passed || self.verbose || line.starts_with(NOTE) => println!("# {line}"),
                None => {}
            }
        }
        let (verdict, seconds) = (
            if passed { "ok" } else { "not ok" },
            start.elapsed().as_secs_f32(),
        );
        println!("{verdict} {number} {name} # {seconds:.1} s");
        self.failed += usize::from(!passed);
    }

    fn run(&mut self, driver: Driver, test: &Test) -> bool {
        if Driver::loaded() != Some(driver) && !self.isolate(4 * PATIENCE, || driver.load()) {
            return false;
        }
        let idle = self
            .idle
            .entry(driver)
            .or_insert_with(|| ledgers(Adapter::objects))
            .clone();
        let claims = port_claims();
        let slowdown = if self.debug { 4 } else { 1 };
        let passed = self.isolate(slowdown * test.limit, || {
            if let Err(Failure(error)) = (test.body)() {
                eprintln!("{error}");
                std::process::exit(1);
            }
        });
        let (network, settings) = (self.network.clone(), self.settings.clone());
        let clean = self.isolate(4 * PATIENCE, || {
            restore(driver, &network, &settings);
            expect_ledgers(Adapter::objects, &idle);
            if port_claims() != claims {
                // A port's EQs outlast its QPs. The next test must not see them go.
                for adapter in Adapter::all() {
                    adapter
                        .rebind(Function::Ethernet)
                        .expect("the driver binds again");
                }
            }
        });
        if !clean {
            // The next test is not to blame for what this one leaked.
            self.idle.remove(&driver);
        }
        passed && clean
    }

    fn finish(&mut self) -> bool {
        let (bare, debug, subject) = (self.bare.clone(), self.debug, self.subject);
        // On a busy host, each scan of kmemleak takes minutes.
        self.isolate(30 * PATIENCE, || {
            Driver::unload();
            expect_ledgers(Adapter::ledger, &bare);
            if debug {
                expect_no_leaks();
                std::thread::sleep(Duration::from_secs(5));
                expect_no_leaks();
            }
            subject.load();
        })
    }

    /// Runs `body` in a process group of its own, for at most `limit`. Tells whether it succeeded.
    fn isolate(&mut self, limit: Duration, body: impl FnOnce()) -> bool {
        if self.wedged {
            return false;
        }
        let child = Fork::start(|| {
            unistd::setpgid(Pid::from_raw(0), Pid::from_raw(0)).expect("setpgid");
            unistd::dup2_stdout(&self.output.0).expect("dup2");
            unistd::dup2_stderr(&self.output.0).expect("dup2");
            body();
        });
        let result = child.wait(limit);
        if result.is_none() {
            println!("A process is stuck after {} s, here:", limit.as_secs());
            println!("{}", machine::read(format!("/proc/{}/stack", child.0)));
            machine::write("/proc/sysrq-trigger", "w");
        }
        // It fails once the group has no member left.
        let signal = || killpg(child.0, Signal::SIGKILL);
        self.wedged = result.is_none() && signal().is_ok() && child.wait(PATIENCE).is_none()
            || eventually(PATIENCE, || signal().err()).is_none();
        result == Some(true) && !self.wedged
    }
}

/// Undoes whatever a test changed in the model, the network and the driver's bindings.
fn restore(driver: Driver, network: &BTreeSet<String>, defaults: &[Counts]) {
    let mut reload = settings() != defaults || Driver::loaded() != Some(driver);
    for adapter in Adapter::all() {
        adapter.sim.defaults().expect("the model answers");
        if adapter.device(Function::Rdma).is_none() {
            adapter.raise(&[manasim::Event::RESUME]);
        }
        reload |= Function::BOTH
            .iter()
            .any(|function| adapter.device(*function).is_none());
    }
    machine::restore_network(network);
    if reload {
        driver.load();
    }
}
