// SPDX-License-Identifier: GPL-2.0

//! Random faults under NVMe and NFS, with checked data.

use super::{random, size};
use crate::faults::time_outs::{UNANSWERED, end_the_periodic_query, impatiently};
use crate::fixtures::{bytes_kept, reset_function};
use crate::storage::{Load, Nfs, Nvme};
use fastrand::Rng;
use manasim::{Injection, QpInfo, Side};
use selftests::harness::{NOTE, Outcome, Test};
use selftests::machine::{Adapter, Trace, read, write};
use selftests::{PAGE, PATIENCE, eventually, process::run, sys::IBV_QPS_RTS, test};
use std::{collections::BTreeMap, thread::sleep, time::Duration};

pub const TESTS: &[Test] = &[test!(it_comes_back_after_each_fault)];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Mishap {
    FailedQp,
    Overrun,
    LostReply,
    LinkFlap,
    Suspend,
    Reset,
}

impl Mishap {
    /// Each comes once at the start. A reset is slow and clears up, so it is rare after that.
    fn choose(round: u64, random: &mut Rng) -> Self {
        use Mishap::*;
        let all = [LostReply, Overrun, FailedQp, Suspend, LinkFlap, Reset];
        let likely = [FailedQp, Overrun, LostReply, LostReply, LinkFlap, Suspend];
        match all.get(round as usize) {
            Some(&mishap) => mishap,
            None if random.u8(..20) == 0 => Reset,
            None => likely[random.usize(..likely.len())],
        }
    }
}

/// Until this is dropped, each allocation of pages finds memory short, and asks for reclaim.
struct Pressure {
    before: String,
}

impl Pressure {
    const RESERVE: &str = "/proc/sys/vm/min_free_kbytes";

    fn start() -> Self {
        let zones = read("/proc/zoneinfo");
        let pages = |name: &str| -> Vec<f64> {
            let values = zones
                .lines()
                .filter_map(|line| line.trim().strip_prefix(name)?.trim().parse().ok());
            values.collect()
        };
        let (free, managed) = (pages("pages free"), pages("managed"));
        let emptiest = free
            .iter()
            .zip(&managed)
            .map(|(free, managed)| free / managed)
            .fold(0.0, f64::max);
        // The zones share the reserve by their size. Reclaim starts at a quarter above it.
        let reserve = managed.iter().sum::<f64>() * emptiest / 1.15 * (PAGE >> 10) as f64;
        let pressure = Self {
            before: read(Self::RESERVE),
        };
        write(Self::RESERVE, &(reserve as u64).to_string());
        pressure
    }
}

impl Drop for Pressure {
    fn drop(&mut self) {
        write(Self::RESERVE, &self.before);
    }
}

/// An adapter, and what lost replies may have cost it since its last reset.
struct Subject {
    adapter: Adapter,
    lost_replies: u64,
}

impl Subject {
    /// The rings of a QP of NVMe or NFS, and of the CQs that the device then will not destroy.
    const ONE_OBJECT: usize = 4 << 20;

    fn new(adapter: Adapter) -> Outcome<Self> {
        end_the_periodic_query(adapter);
        adapter.sim.set("reuses_handles", 1)?;
        Ok(Self {
            adapter,
            lost_replies: 0,
        })
    }

    /// Picks a QP that is running, if one is.
    fn running_qp(&self, random: &mut Rng) -> Outcome<Option<(u32, QpInfo)>> {
        let sim = self.adapter.sim;
        let qps = sim
            .ids()?
            .qps
            .into_iter()
            .filter_map(|qp| Some((qp, sim.qp(qp).ok()?)));
        let running = qps.filter(|(_, info)| info.state == IBV_QPS_RTS);
        Ok(random.choice(running.collect::<Vec<_>>()))
    }

    /// The QP may have gone by the time that the model hears of it.
    fn fail_qp(&self, random: &mut Rng) -> Outcome {
        let sim = self.adapter.sim;
        let _ = match (self.running_qp(random)?, random.bool()) {
            (Some((qp, _)), true) => sim.fail_qp(qp),
            (Some((qp, _)), false) => sim.error_cqe(qp, Side::Receive, 0x109),
            (None, _) => Ok(()),
        };
        Ok(())
    }

    /// Fails QPs, so that there are commands, until one of those has gone unanswered.
    fn lose_a_reply(&mut self, random: &mut Rng) -> Outcome {
        let (adapter, fault) = (self.adapter, UNANSWERED[random.usize(..UNANSWERED.len())]);
        let commands = [
            "set_qp_state",
            "destroy_rnic_qp",
            "create_rc_qp",
            "create_dma_region",
        ];
        let command = random
            .choice(
                commands
                    .map(|it| Some(it.into()))
                    .into_iter()
                    .chain([None])
                    .collect::<Vec<_>>(),
            )
            .flatten();
        let (before, nth) = (
            adapter.stats().injected,
            random.u64(1..if command.is_some() { 3 } else { 60 }),
        );
        println!("  {fault:?} at number {nth} of {command:?}");
        self.lost_replies += 1;
        impatiently(
            adapter,
            Injection {
                command,
                nth,
                count: 1,
                fault,
            },
            || {
                while eventually(Duration::from_secs(3), || {
                    (adapter.stats().injected > before).then_some(())
                })
                .is_none()
                {
                    self.fail_qp(random)?;
                }
                Ok(())
            },
        )
    }

    /// Returns whether the device has gone meanwhile.
    fn suffer(&mut self, mishap: Mishap, random: &mut Rng) -> Outcome<bool> {
        let (adapter, sim) = (self.adapter, self.adapter.sim);
        match mishap {
            Mishap::FailedQp => self.fail_qp(random)?,
            Mishap::Overrun => {
                let (_, qp) = self.running_qp(random)?.ok_or("no QP is running")?;
                sim.overrun(qp.receive_cq)?;
            }
            Mishap::LostReply => self.lose_a_reply(random)?,
            Mishap::LinkFlap => {
                sim.link(false)?;
                sleep(Duration::from_millis(random.u64(..3000)));
                sim.link(true)?;
            }
            Mishap::Suspend => {
                adapter.suspend();
                adapter.resume();
            }
            Mishap::Reset => reset_function(adapter),
        }
        Ok(matches!(mishap, Mishap::Suspend | Mishap::Reset))
    }

    /// Returns the kinds of object of which the device has more than the core and the lost replies
    /// account for.
    fn surplus(&self) -> Outcome<Vec<&'static str>> {
        let shown = run(&format!(
            "rdma -j resource show {}",
            self.adapter.rdma_device()
        ));
        let (core, ledger) = (
            serde_json::from_str::<serde_json::Value>(&shown)?,
            self.adapter.ledger(),
        );
        let known = |kind: &str| core[0][kind].as_u64().unwrap_or(0);
        // Each PD has an MR that the core does not count. A lost QP can keep two CQs or five regions.
        let allowed = [
            ("qp", known("qp"), 1),
            ("pd", known("pd"), 1),
            ("cq", known("cq"), 2),
            ("mr", known("mr") + known("pd"), 1),
            ("region", 0, 5),
        ];
        let is_over = |&(kind, known, each): &(&str, u64, u64)| {
            ledger
                .get(kind)
                .is_some_and(|&live| live > known + each * self.lost_replies)
        };
        Ok(allowed
            .into_iter()
            .filter(is_over)
            .map(|(kind, ..)| kind)
            .collect())
    }

    fn check(&self) -> Outcome {
        eventually(PATIENCE, || {
            self.surplus().is_ok_and(|it| it.is_empty()).then_some(())
        });
        assert_eq!(self.surplus()?, [""; 0], "{:?}", self.adapter.ledger());
        let kept = bytes_kept(self.adapter);
        assert!(
            kept <= self.lost_replies as usize * Self::ONE_OBJECT,
            "{kept} bytes are kept"
        );
        Ok(())
    }
}

fn it_comes_back_after_each_fault() -> Outcome {
    let mut subjects = [
        Subject::new(Adapter::first())?,
        Subject::new(Adapter::second())?,
    ];
    let (mut nvme, nfs) = (Nvme::connect(), Nfs::mount());
    // Each failure of its QP costs a request one try, and a round may have many.
    write("/sys/module/nvme_core/parameters/max_retries", "255");
    let reclaim = Trace::start().watch_all("vmscan/mm_vmscan_kswapd_wake");
    let (mut random, mut tally) = (random(0), BTreeMap::<_, u64>::new());
    for round in 0..size(3, 100) {
        let (mishap, index) = (Mishap::choose(round, &mut random), random.usize(..2));
        let is_pressed = round % 4 == 2;
        let title =
            format!("round {round}: {mishap:?} on adapter {index}, pressure {is_pressed}\n");
        write("/dev/kmsg", &title);
        let (disk, file) = (
            Load::start(&nvme.disk()),
            Load::start(&nfs.client.join("file")),
        );
        let pressure = is_pressed.then(Pressure::start);
        let has_gone = subjects[index].suffer(mishap, &mut random)?;
        let on_disk = disk.finish();
        file.finish()?;
        drop(pressure);
        if mishap == Mishap::Reset {
            subjects[index] = Subject::new(subjects[index].adapter)?;
        }
        // NVMe deletes a controller whose own device goes.
        if has_gone && index == 0 {
            nvme.connect_again();
        } else {
            on_disk?;
        }
        subjects.iter().try_for_each(Subject::check)?;
        *tally.entry(mishap).or_default() += 1;
    }
    assert!(!reclaim.lines().is_empty(), "nothing was reclaimed");
    drop(reclaim);
    println!("{NOTE}rounds: {tally:?}");
    let kept = subjects
        .each_ref()
        .map(|it| (it.lost_replies, bytes_kept(it.adapter)));
    println!("{NOTE}lost replies and bytes kept on each adapter, since its last reset: {kept:?}");
    drop((nfs, nvme));
    // Each reset takes ten seconds.
    std::thread::scope(|scope| {
        for adapter in Adapter::all() {
            scope.spawn(move || reset_function(adapter));
        }
    });
    Ok(())
}
