// SPDX-License-Identifier: GPL-2.0

//! One end of an RC connection, and the transfers between two.
//!
//! A transfer takes the ends that this process has: both over loopback, and one with a peer. Every
//! end does the same, and all post before any waits.

use std::{net::IpAddr, time::Duration};

use mana_rs::{Failure, TELL_US};
use verbs::{
    ALL_ACCESS, Channel, Context, Cq, Mr, Pages, Path, Pd, Qp, Remote, Work, eventually, pattern,
    sys::*,
};

use crate::steps::{Explain, Outcome};

const PATIENCE: Duration = Duration::from_secs(10);
/// Many packets, and no whole number of pages.
const SIZE: usize = 70_001;
/// A message starts with the address and the key of its sender's memory.
const HEADER: usize = 12;

/// The parts of an end's memory.
#[derive(Clone, Copy)]
enum Area {
    Outgoing,
    Received,
    /// Its peer writes here.
    Written,
    /// Its peer reads from here.
    Offered,
    Fetched,
}

impl Area {
    fn offset(self) -> usize {
        self as usize * SIZE
    }

    /// What arrives in it. No two areas get the same.
    fn contents(self) -> Vec<u8> {
        pattern(self as u32, SIZE)
    }
}

pub struct Memory {
    mr: Mr,
    pages: Pages,
}

impl Memory {
    pub fn new(pd: &Pd) -> nix::Result<Self> {
        let pages = Pages::new(Area::Fetched.offset() + SIZE);
        pages.write(Area::Offered.offset(), &Area::Fetched.contents());
        Ok(Self {
            mr: pd.reg_mr(&pages, ALL_ACCESS)?,
            pages,
        })
    }

    fn sge(&self, area: Area, length: usize) -> [ibv_sge; 1] {
        [self
            .mr
            .sge(self.pages.address() + area.offset() as u64, length)]
    }

    fn expect(&self, area: Area, from: usize) -> Outcome {
        if self.pages.read(area.offset(), SIZE)[from..] == area.contents()[from..] {
            return Ok(());
        }
        let cause = "Wrong data has arrived, and no error was reported. Do not use this device.";
        Err(Failure::new(cause, TELL_US))
    }
}

pub struct Completions {
    pub sends: Cq,
    pub receives: Cq,
    /// For `sends`.
    channel: Channel,
}

impl Completions {
    pub fn new(context: &Context) -> nix::Result<Self> {
        let channel = context.create_channel()?;
        let sends = context.create_cq_on(32, 0, Some(&channel))?;
        Ok(Self {
            sends,
            receives: context.create_cq(32)?,
            channel,
        })
    }
}

pub struct End {
    pub qp: Qp,
    pub completions: Completions,
    memory: Memory,
}

impl End {
    pub fn of_parts(pd: &Pd, memory: Memory, completions: Completions) -> nix::Result<Self> {
        let cap = ibv_qp_cap {
            max_send_wr: 8,
            max_recv_wr: 8,
            max_send_sge: 1,
            max_recv_sge: 1,
            max_inline_data: 0,
        };
        let qp = pd.create_qp_with(&completions.sends, &completions.receives, cap)?;
        Ok(Self {
            qp,
            completions,
            memory,
        })
    }

    pub fn new(context: &Context) -> nix::Result<Self> {
        let pd = context.alloc_pd()?;
        Self::of_parts(&pd, Memory::new(&pd)?, Completions::new(context)?)
    }

    pub fn post_receive(&self) -> Outcome {
        self.qp
            .post_recv(0, &self.memory.sge(Area::Received, SIZE))
            .explain()
    }

    pub fn post_send(&self, length: usize) -> Outcome {
        self.qp
            .post(
                0,
                Work::Send(None),
                &self.memory.sge(Area::Outgoing, length),
            )
            .explain()
    }
}

fn complete(cq: &Cq) -> Outcome {
    let cause = match eventually(PATIENCE, || cq.poll()).map(|completion| completion.status) {
        Some(IBV_WC_SUCCESS) => return Ok(()),
        Some(status) => format!("A transfer has failed, with status {status}."),
        None => "A transfer does not complete.".into(),
    };
    Err(Failure::new(
        cause,
        &format!("Between two VMs, let UDP port 4791 through. {TELL_US}"),
    ))
}

/// Has each end send `length` bytes, and waits until they have been sent and received.
fn exchange(ends: &[End], length: usize) -> Outcome {
    ends.iter().try_for_each(End::post_receive)?;
    ends.iter().try_for_each(|end| end.post_send(length))?;
    let mut queues = ends
        .iter()
        .flat_map(|end| [&end.completions.sends, &end.completions.receives]);
    queues.try_for_each(complete)
}

/// Has each end do `work` on an area of its peer, with an area of its own.
fn access(
    ends: &[End],
    peers: &[Remote],
    work: fn(Remote) -> Work,
    theirs: Area,
    own: Area,
) -> Outcome {
    for (end, peer) in ends.iter().zip(peers) {
        let address = peer.address.wrapping_add(theirs.offset() as u64);
        end.qp
            .post(
                0,
                work(Remote { address, ..*peer }),
                &end.memory.sge(own, SIZE),
            )
            .explain()?;
    }
    ends.iter()
        .try_for_each(|end| complete(&end.completions.sends))?;
    // Then each knows that its peer is done too.
    exchange(ends, 1)
}

/// Connects two ends of this process to each other.
pub fn connect(context: &Context, address: IpAddr, [one, other]: &[End; 2]) -> Outcome {
    let gid = context
        .gid(1, address)
        .ok_or(Failure::new("The address has gone.", "Try again."))?;
    for (end, peer) in [(one, other), (other, one)] {
        let mut path = Path::new(&gid, &gid, peer.qp.qp_num);
        // What programs have by default, and so what the device has met most.
        (
            path.0.ah_attr.grh.traffic_class,
            path.0.ah_attr.grh.flow_label,
        ) = (0, 0);
        (path.0.max_rd_atomic, path.0.max_dest_rd_atomic) = (1, 1);
        end.qp.connect(&path).explain()?;
    }
    Ok(())
}

/// Returns the memory of each end's peer.
pub fn send(ends: &[End]) -> Outcome<Vec<Remote>> {
    for Memory { mr, pages } in ends.iter().map(|end| &end.memory) {
        let mut message = Area::Received.contents();
        message[..8].copy_from_slice(&pages.address().to_be_bytes());
        message[8..HEADER].copy_from_slice(&mr.rkey.to_be_bytes());
        pages.write(Area::Outgoing.offset(), &message);
    }
    exchange(ends, SIZE)?;
    let peer = |End { memory, .. }: &End| {
        memory.expect(Area::Received, HEADER)?;
        let number = |at, length| {
            let bytes = memory.pages.read(Area::Received.offset() + at, length);
            bytes
                .into_iter()
                .fold(0, |sum, byte| (sum << 8) | u64::from(byte))
        };
        Ok(Remote {
            address: number(0, 8),
            key: number(8, 4) as u32,
        })
    };
    ends.iter().map(peer).collect()
}

pub fn write(ends: &[End], peers: &[Remote]) -> Outcome {
    for end in ends {
        end.memory
            .pages
            .write(Area::Outgoing.offset(), &Area::Written.contents());
    }
    access(
        ends,
        peers,
        |to| Work::Write(to, None),
        Area::Written,
        Area::Outgoing,
    )?;
    ends.iter()
        .try_for_each(|end| end.memory.expect(Area::Written, 0))
}

pub fn read(ends: &[End], peers: &[Remote]) -> Outcome {
    access(ends, peers, Work::Read, Area::Offered, Area::Fetched)?;
    ends.iter()
        .try_for_each(|end| end.memory.expect(Area::Fetched, 0))
}

pub fn interrupt(ends: &[End]) -> Outcome {
    ends.iter()
        .try_for_each(|end| end.completions.sends.arm())
        .explain()?;
    exchange(ends, 1)?;
    if ends
        .iter()
        .all(|end| end.completions.channel.next_event(PATIENCE / 2).is_some())
    {
        return Ok(());
    }
    Err(Failure::new(
        "A transfer has completed, but its interrupt is lost.",
        TELL_US,
    ))
}
