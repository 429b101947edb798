// SPDX-License-Identifier: GPL-2.0

//! The steps of `mana-rs check` that call verbs. `mana-rs` starts this, and reads its messages.

mod end;
mod experiments;
mod manager;
mod steps;

use std::net::IpAddr;

use clap::{Parser, Subcommand};
use mana_rs::{CONNECTING, Failure, Message, Verdict, WAITING};
use nix::{
    errno::Errno,
    sys::{prctl::set_pdeathsig, signal::Signal},
};
use verbs::{Context, sys::*};

use end::End;
use manager::Listener;
use steps::{Explain, Outcome, optional, step, tell};

/// Where `--listen` listens.
const PORT: u16 = 18520;

/// A part of `mana-rs check`, which is the command to run
#[derive(Parser)]
struct Arguments {
    device: String,
    address: IpAddr,
    #[command(subcommand)]
    task: Task,
}

#[derive(Subcommand)]
enum Task {
    Loopback,
    Experiments,
    Listen,
    Peer { host: String },
}

fn open(device: &str) -> Outcome<Context> {
    Context::open(device).or_else(|errno| match errno {
        Errno::ENODEV | Errno::ENOSYS => Err(Failure::new(
            "libibverbs does not list the device, so libmana or ib_uverbs is missing.",
            "Run: apt install ibverbs-providers; modprobe ib_uverbs",
        )),
        errno => Err(errno).explain(),
    })
}

/// Makes each kind of object that needs no port, and returns an end.
fn objects(context: &Context) -> Option<End> {
    let pd = step("protection domain", || context.alloc_pd().explain())?;
    let memory = step("memory region", || end::Memory::new(&pd).explain())?;
    let queue = step("completion queue", || {
        end::Completions::new(context).explain()
    })?;
    let end = step("queue pair", || End::of_parts(&pd, memory, queue).explain())?;
    optional("memory window", || pd.alloc_mw(IBV_MW_TYPE_2))?;
    optional("device memory", || context.alloc_dm(4096))?;
    Some(end)
}

fn transfers(ends: &[End]) -> Option<()> {
    let peers = step("send", || end::send(ends))?;
    step("write", || end::write(ends, &peers))?;
    step("read", || end::read(ends, &peers))?;
    step("completion interrupt", || end::interrupt(ends))
}

fn loopback(context: &Context, address: IpAddr, first: End) -> Option<()> {
    let ends = step("loopback", || {
        let ends = [first, End::new(context).explain()?];
        end::connect(context, address, &ends).map(|()| ends)
    })?;
    transfers(&ends)?;
    step(CONNECTING, || {
        let ends = [End::new(context).explain()?, End::new(context).explain()?];
        let _ids = manager::connect_locally(address, &ends)?;
        end::send(&ends).map(drop)
    })
}

fn run(
    Arguments {
        device,
        address,
        task,
    }: Arguments,
) -> Option<()> {
    tell(Message::Ends(Verdict::Ok));
    let context = step("open", || open(&device))?;
    let end = objects(&context)?;
    let _id = match task {
        Task::Loopback => return loopback(&context, address, end),
        Task::Experiments => {
            loopback(&context, address, end)?;
            return step("experiments", || {
                experiments::run(&context, address);
                Ok(())
            });
        }
        Task::Listen => {
            let listener = step("listen", || Listener::new(address, PORT))?;
            let request = step(WAITING, || listener.next())?;
            step(CONNECTING, || request.accept(&end.qp))?
        }
        Task::Peer { host } => step(CONNECTING, || {
            manager::connect(address, &host, PORT, &end.qp)
        })?,
    };
    let ends = [end];
    transfers(&ends)?;
    // The peer may still need the acknowledgement of its last message.
    std::thread::sleep(std::time::Duration::from_millis(500));
    Some(())
}

fn main() {
    // It must not hold the device after `mana-rs` has been killed.
    set_pdeathsig(Signal::SIGKILL).expect("the signal is valid");
    run(Arguments::parse());
}
