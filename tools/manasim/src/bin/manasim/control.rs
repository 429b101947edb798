// SPDX-License-Identifier: GPL-2.0

//! The model's end of the control line.

use crate::agenda::Work;
use crate::channel::{CHANNEL, FPGA_RECONFIGURED, INIT_EQ, NEW_SETTING, RESET_REQUEST};
use crate::commands;
use crate::function::Function;
use crate::keys::LOCAL_READ;
use crate::network::Shared;
use crate::rdma::{LARGEST_MESSAGE, Qp};
use crate::ring::Sge;
use manasim::{Answer, Call, Event, Ids, Injection, QpInfo, Request, Stats};
use serde_json::{Value, json};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixListener;
use std::sync::mpsc;
use std::time::Duration;

const MOST_EVENTS: u64 = 1 << 24;
const LONGEST_DELAY: u64 = 600_000_000;
const LARGEST_VENDOR_CODE: u16 = 0x3ff;
const DOORBELL_KINDS: [&str; 6] = ["send", "receive", "psn", "cq", "ethernet", "eq"];

/// Answers calls until QEMU hangs up.
pub fn serve(listener: &UnixListener, shared: &Shared) -> io::Result<()> {
    let (stream, _) = listener.accept()?;
    // An answer that its caller never reads must not keep the next call from being read.
    let (answers, outbox) = mpsc::channel::<String>();
    let mut writer = stream.try_clone()?;
    std::thread::spawn(move || {
        outbox
            .iter()
            .try_for_each(|a| writer.write_all(a.as_bytes()))
    });

    for line in BufReader::new(stream).split(b'\n') {
        // Anything else is what a killed caller left half written.
        if let Ok(Call {
            tag,
            adapter,
            request,
        }) = serde_json::from_slice(&line?)
        {
            let result = shared.with(|network| match network.functions.get_mut(adapter) {
                Some(function) => function.control(request),
                None => Err(format!("there is no adapter {adapter}")),
            });
            let answer = serde_json::to_string(&Answer { tag, result })?;
            answers
                .send(format!("\n{answer}\n"))
                .map_err(io::Error::other)?;
        }
    }
    Ok(())
}

fn sorted<'a>(ids: impl Iterator<Item = &'a u32>) -> Vec<u32> {
    let mut ids: Vec<u32> = ids.copied().collect();
    ids.sort_unstable();
    ids
}

fn no_qp(qpn: u32) -> String {
    format!("there is no QP {qpn}")
}

fn describe(qp: &Qp) -> QpInfo {
    QpInfo {
        state: qp.state as u32,
        send_cq: qp.send_cq,
        receive_cq: qp.receive_cq,
        doorbell: qp.doorbell,
    }
}

impl Function {
    pub fn control(&mut self, request: Request) -> Result<Value, String> {
        match request {
            Request::Stats => return Ok(json!(self.stats())),
            Request::Ids => return Ok(json!(self.ids())),
            Request::Settings => return Ok(json!(self.core.settings.by_name())),
            Request::Qp(qpn) => {
                return Ok(json!(describe(self.rnic.qps.get(&qpn).ok_or(no_qp(qpn))?)));
            }
            Request::Read {
                key,
                address,
                length,
            } => {
                return Ok(json!(self.read_through(Sge {
                    address,
                    key,
                    length
                })?));
            }
            Request::Trace(on) => {
                let record = std::mem::replace(&mut self.trace, on.then(Vec::new));
                return Ok(json!(record.unwrap_or_default()));
            }
            Request::ClearViolations => self.core.stats.violations.clear(),
            Request::Inject(injection) => self.inject(injection)?,
            Request::Forge(id, value) => self.faults.forge(id, value),
            Request::Delay(microseconds @ ..=LONGEST_DELAY) => {
                self.faults.delay = Duration::from_micros(microseconds)
            }
            Request::Delay(_) => return Err(format!("the longest delay is {LONGEST_DELAY}")),
            Request::Set(name, _) if name == "ports" => {
                return Err("ports cannot change while the guest runs".into());
            }
            Request::Set(name, value) => self.core.settings.set(&name, value)?,
            Request::Defaults => {
                self.hold(false);
                self.set_link(true);
                (self.core.settings, self.faults, self.trace) =
                    (self.profile.clone(), <_>::default(), None);
            }
            Request::Events { events, repeat } => self.raise_all(&events, repeat)?,
            Request::FailQp(qpn) => self.fail_qp(qpn)?,
            Request::ErrorCqe {
                qpn,
                side,
                code: code @ ..=LARGEST_VENDOR_CODE,
            } => {
                let qp = self.rnic.qps.get_mut(&qpn).ok_or(no_qp(qpn))?;
                qp.fail_side(&mut self.core, side, code.into());
            }
            Request::ErrorCqe { .. } => {
                return Err(format!("vendor codes end at {LARGEST_VENDOR_CODE:#x}"));
            }
            Request::Overrun(cq) => {
                self.eq_for(Event::completion(cq))?;
                self.core.overrun(cq);
            }
            Request::Hold(on) => self.hold(on),
            Request::Link(up) => self.set_link(up),
        }
        Ok(Value::Null)
    }

    fn stats(&self) -> Stats {
        let mut stats = Stats {
            live: self.ledger.live(),
            dma_bytes: self.ledger.dma_bytes,
            pending_events: self.pending_events(),
            ..self.core.stats.clone()
        };
        stats
            .live
            .insert("gid".into(), self.rnic.gids.values().sum());
        for name in commands::names() {
            stats.commands.entry(name.into()).or_default();
        }
        for kind in DOORBELL_KINDS {
            stats.doorbells.entry(kind.into()).or_default();
        }
        stats
    }

    fn pending_events(&self) -> u64 {
        self.core.eqs.values().map(|eq| eq.pending()).sum()
    }

    fn ids(&self) -> Ids {
        let ports = (1..).zip(&self.ethernet.ports);
        Ids {
            qps: sorted(self.rnic.qps.keys()),
            cqs: sorted(self.core.cqs.keys().filter(|&&id| id != CHANNEL)),
            ethernet_sqs: sorted(self.ethernet.senders.keys()),
            ethernet_rqs: sorted(self.ethernet.receivers.keys()),
            steering: ports
                .filter(|(_, port)| port.steering.on)
                .map(|(n, _)| n)
                .collect(),
        }
    }

    fn read_through(&mut self, sge: Sge) -> Result<Vec<u8>, String> {
        if u64::from(sge.length) > LARGEST_MESSAGE {
            return Err(format!("a read can have {LARGEST_MESSAGE} bytes at most"));
        }
        let pd = self.core.keys.by_index(sge.key).map(|mr| mr.pd);
        let pd = pd.ok_or("no MR has that key")?;
        let bytes = self.core.gather(pd, &[sge], LOCAL_READ);
        bytes.map_err(|denied| format!("access denied: wrong {denied:?}").to_lowercase())
    }

    fn inject(&mut self, mut injection: Injection) -> Result<(), String> {
        if let Some(command) = &mut injection.command {
            let name =
                commands::name_of(command).ok_or(format!("no command is called {command}"))?;
            *command = name.into();
        }
        self.faults.injection = Some(injection);
        self.hasten_time_out();
        Ok(())
    }

    fn eq_for(&self, Event(kind, [word, ..]): Event) -> Result<u32, String> {
        match kind {
            Event::COMPLETION | Event::THROTTLE => (self.core.cqs.get(&(word & 0xff_ffff)))
                .and_then(|cq| cq.eq)
                .ok_or(format!("there is no CQ {word} with an EQ")),
            INIT_EQ..=RESET_REQUEST if self.channel.is_some() => Ok(CHANNEL),
            INIT_EQ..=RESET_REQUEST => Err("mana.ko has not set up the command channel".into()),
            _ => (self.rnic.adapter.map(|adapter| adapter.fatal_eq))
                .ok_or("no RDMA driver has made an adapter, so there is no fatal-error EQ".into()),
        }
    }

    fn raise_all(&mut self, events: &[Event], repeat: u32) -> Result<(), String> {
        let count = events.len() as u64 * u64::from(repeat);
        if self.pending_events() + count > MOST_EVENTS {
            return Err(format!("at most {MOST_EVENTS} events can be pending"));
        }
        let eqs: Result<Vec<u32>, String> = events.iter().map(|&e| self.eq_for(e)).collect();
        for (&event, &eq) in events.iter().zip(&eqs?).cycle().take(count as usize) {
            if let (FPGA_RECONFIGURED | RESET_REQUEST, Some(channel)) = (event.0, &mut self.channel)
            {
                channel.resetting = true;
            }
            self.core.raise(eq, [event]);
        }
        Ok(())
    }

    fn fail_qp(&mut self, qpn: u32) -> Result<(), String> {
        let event = Event::qp_fatal(qpn);
        let eq = self.eq_for(event)?;
        if let Some(qp) = self.rnic.qps.get_mut(&qpn) {
            qp.halt();
        } else {
            self.ethernet
                .receivers
                .get_mut(&qpn)
                .ok_or(no_qp(qpn))?
                .failed = true;
            if !self.core.settings.ethernet_fatal_events {
                return Ok(());
            }
        }
        self.core.raise(eq, [event]);
        Ok(())
    }

    fn hold(&mut self, on: bool) {
        if std::mem::replace(&mut self.faults.hold, on) && !on {
            for &qpn in self.rnic.qps.keys() {
                self.core.agenda.now(Work::Send(qpn));
            }
        }
    }

    fn set_link(&mut self, up: bool) {
        const CONNECTED: u32 = 2 << 24;
        const DISCONNECTED: u32 = 3 << 24;
        if std::mem::replace(&mut self.faults.link_down, !up) == up {
            let news = if up { CONNECTED } else { DISCONNECTED };
            self.core.raise(CHANNEL, [Event(NEW_SETTING, [news, 0, 0])]);
        }
    }
}
