// SPDX-License-Identifier: GPL-2.0

//! The driver is never stricter than C: calls are recorded with C, and replayed with ours.

mod intended;
mod left_out;
mod record;
mod replay;
mod request;
mod sweep;
mod transitions;

use crate::fixtures::{ADAPTER, ip};
use crate::generator::Surroundings;
use crate::generator::operations::{ALLOC_PD, CREATE_CQ, CREATE_RC_QP, MODIFY_QP, script};
use crate::stress::{random, size};
use intended::INTENDED;
use record::{Episode, Recorder};
use replay::Findings;
use selftests::harness::{Kernels, NOTE, Outcome, Test};
use selftests::machine::{Driver, Function};
use selftests::verbs::{self, Path};
use selftests::{sys::ibv_gid_entry, test, wait_for};
use std::net::{IpAddr, Ipv4Addr};

const VLAN_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(198, 51, 100, 1));
const DRAWS_PER_CONTEXT: u64 = 250;

pub fn tests() -> [Test; 1] {
    let test = test!(we_accept_what_c_accepts).on(Kernels::Stock);
    [test.within_minutes(size(5, 60))]
}

/// What the calls meet with the driver that is loaded.
struct Scene {
    surroundings: Surroundings,
    vlan: ibv_gid_entry,
}

impl Scene {
    fn with(driver: Driver) -> Outcome<Self> {
        driver.load();
        let surroundings = Surroundings::new(ADAPTER)?;
        let context = verbs::Context::open(&ADAPTER.rdma_device())?;
        let vlan = wait_for("the VLAN's GID", || context.gid(1, VLAN_ADDRESS));
        Ok(Self { surroundings, vlan })
    }

    /// Calls name a GID by its index.
    fn gid_indices(&self) -> [u32; 2] {
        let own = self.surroundings.path.0.ah_attr.grh.sgid_index;
        [own.into(), self.vlan.gid_index]
    }
}

/// Puts a VLAN with one address on port 1.
fn add_vlan() {
    let netdev = ADAPTER.netdev(1);
    let master = std::fs::read_link(format!("/sys/class/net/{netdev}/master")).ok();
    let name = master
        .as_deref()
        .and_then(|path| path.file_name()?.to_str());
    let parent = name.unwrap_or(&netdev);
    ip(&format!(
        "link add link {parent} name tagged type vlan id 7"
    ));
    ip("link set tagged addrgenmode none");
    // The core would wait a second for each neighbour that is not there.
    ip("link set tagged arp off up");
    ip(&format!("address add {VLAN_ADDRESS}/24 dev tagged"));
}

/// The generator's own sequences, half of whose calls are spoilt.
fn draw(surroundings: &Surroundings, turn: u64) -> Outcome<Episode> {
    let (function, mut random) = (Function::BOTH[turn as usize % 2], random(turn));
    let mut recorder = Recorder::open(function, surroundings)?;
    for operation in script(function) {
        let call = recorder.client.valid(operation);
        recorder.make(operation, call);
    }
    for _ in 0..DRAWS_PER_CONTEXT {
        let (operation, call) = recorder.client.draw(&mut random, 50);
        recorder.make(operation, call);
    }
    Ok(recorder.finish())
}

fn connect_from(vlan: &ibv_gid_entry) -> Outcome<Episode> {
    let mut surroundings = Surroundings::new(ADAPTER)?;
    surroundings.path = Path::new(vlan, vlan, 4);
    let mut recorder = Recorder::open(Function::Rdma, &surroundings)?;
    recorder.prepare(&[ALLOC_PD, CREATE_CQ, CREATE_RC_QP, MODIFY_QP, MODIFY_QP]);
    Ok(recorder.finish())
}

fn we_accept_what_c_accepts() -> Outcome {
    add_vlan();
    let theirs = Scene::with(Driver::C)?;
    let mut episodes = sweep::record(&theirs.surroundings)?;
    episodes.push(connect_from(&theirs.vlan)?);
    for turn in 0..size(4_000, 100_000) / DRAWS_PER_CONTEXT {
        episodes.push(draw(&theirs.surroundings, turn)?);
    }
    // C leaves it to the device to refuse much. The harness fails the test for any later violation.
    Driver::unload();
    ADAPTER.sim.clear_violations()?;

    let ours = Scene::with(Driver::Rust)?;
    assert_eq!(ours.gid_indices(), theirs.gid_indices());
    let mut findings = Findings::default();
    for episode in &episodes {
        // The calls name the dma-buf of C's scene, by its descriptor.
        findings.replay(episode, &theirs)?;
    }

    let recorded: usize = episodes.iter().map(|it| it.steps.len()).sum();
    let listed: usize = findings.listed.values().sum();
    println!(
        "{NOTE}{} of {recorded} calls compared; C accepts {}, of which we refuse {listed} for {} reasons",
        findings.compared,
        findings.accepted_by_c,
        findings.listed.len(),
    );
    for entry in INTENDED {
        let count = findings.listed.get(entry.case).unwrap_or(&0);
        println!("{count} times: {}\n  {}", entry.case, entry.gain);
    }
    for (operation, calls) in &findings.unlisted {
        println!("only C accepts {} calls of {operation}:", calls.len());
        calls.iter().take(20).for_each(|call| println!("  {call}"));
    }
    let cases = INTENDED.iter().map(|entry| entry.case);
    let stale: Vec<_> = cases
        .filter(|it| !findings.listed.contains_key(it))
        .collect();
    assert!(findings.unlisted.is_empty(), "we are stricter than C");
    assert!(stale.is_empty(), "these never came up: {stale:#?}");
    assert!(
        4 * findings.compared > 3 * recorded,
        "the drivers part ways too often"
    );
    Ok(())
}
