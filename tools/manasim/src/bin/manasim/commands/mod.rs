// SPDX-License-Identifier: GPL-2.0

//! The table of commands, and what is done for every one of them.

mod ethernet;
mod gdma;
mod memory;
mod qp;
mod queue_ids;
mod rnic;

use crate::channel::CHANNEL;
use crate::function::{Function, count};
use crate::keys::DeviceMemory;
use crate::ledger::Pool;
use crate::memory::Region;
use crate::wire::requests::*;
use crate::wire::{Outcome, Reader, Refusal, Reply, require, violation};
use manasim::{Event, Fault, Traced};
use std::collections::{HashMap, HashSet};
use std::time::Duration;

const REPLY_HEADER: usize = 32;
const FAILED: u32 = 1;
const INVALID_HANDLE: u32 = 0x1d;
const NO_QUEUE_RESOURCES: u32 = 0xc000_009a;
const UNSUPPORTED: u32 = u32::MAX;
/// The pages before it are those of the devices.
const FIRST_USER_DOORBELL: u32 = 4;
/// mana.ko sends it every two seconds, so it is never counted, traced or delayed, and is failed
/// only by name.
const PERIODIC: &str = "query_gf_stat";

/// The device that a command is addressed to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Device {
    Nobody,
    Channel,
    Ethernet,
    Rdma,
}

impl Device {
    /// The type, and above it an instance that is not zero, so that the whole id must be copied.
    fn id(self) -> u32 {
        match self {
            Self::Nobody | Self::Channel => self as u32,
            Self::Ethernet | Self::Rdma => self as u32 | (1 << 16),
        }
    }

    pub fn doorbell(self) -> u32 {
        self as u32
    }

    pub fn pd(self) -> u32 {
        self as u32
    }

    /// The key for physical addresses.
    pub fn key(self) -> u32 {
        (self as u32) << 8
    }
}

/// The objects that have no queue to run, and the ids of all.
pub struct Objects {
    /// The next three give the handle under which the ledger has each.
    devices: HashMap<Device, u64>,
    eqs: HashMap<u32, u64>,
    doorbells: HashMap<u32, u64>,
    pds: HashMap<u32, memory::Pd>,
    regions: HashMap<u64, Region>,
    /// Regions that are gone, for which mana.ko may still send a destroy.
    forgiven_regions: HashSet<u64>,
    dms: HashMap<u64, DeviceMemory>,
    dm_bytes: u64,
    last_key_tag: u8,
    eq_ids: Pool,
    cq_ids: Pool,
    doorbell_ids: Pool,
    short_pd_ids: Pool,
    long_pd_ids: Pool,
    key_indices: Pool,
    queue_ids: queue_ids::QueueIds,
}

impl Default for Objects {
    fn default() -> Self {
        Self {
            devices: HashMap::new(),
            eqs: HashMap::new(),
            doorbells: HashMap::new(),
            pds: HashMap::new(),
            regions: HashMap::new(),
            forgiven_regions: HashSet::new(),
            dms: HashMap::new(),
            dm_bytes: 0,
            last_key_tag: 0,
            eq_ids: Pool::starting_at(1),
            cq_ids: Pool::starting_at(1),
            doorbell_ids: Pool::starting_at(FIRST_USER_DOORBELL),
            short_pd_ids: Pool::starting_at(4),
            long_pd_ids: Pool::starting_at(memory::FIRST_LONG_PD),
            key_indices: Pool::starting_at(4),
            queue_ids: Default::default(),
        }
    }
}

/// What the device does about a request, besides carrying it out.
pub enum Response {
    None,
    After(Duration, Vec<u8>),
    /// This reply waits for the next request.
    Withheld(Vec<u8>),
    /// It reads the request's buffer once more, when the next request is there.
    Unread,
}

struct Command {
    opcode: u32,
    name: &'static str,
    devices: &'static [Device],
    /// Of the request and of the reply.
    versions: &'static [(u16, u16)],
    reply_size: u32,
    /// Reads the request, and carries it out only if told to.
    run: fn(&mut Function, &mut Reader, &Header, bool) -> Outcome,
}

/// Each row is: opcode, method(request), devices, versions, the reply's size, and after `else`
/// what to note when a test makes the command fail.
macro_rules! commands {
    ($($opcode:literal $name:ident($request:ty) [$($device:ident),+] $versions:tt $size:literal
        $(else $note:expr)?;)+) => {
        const COMMANDS: &[Command] = &[$(Command {
            opcode: $opcode,
            name: stringify!($name),
            devices: &[$(Device::$device),+],
            versions: &$versions,
            reply_size: $size,
            run: |function, reader, header, carry_out| {
                let request: $request = reader.structure();
                let device = check(header, reader)?;
                if carry_out {
                    return function.$name(device, request);
                }
                $(let note: fn(&mut Function, $request) = $note; note(function, request);)?
                Err(Refusal::Declined)
            },
        }),+];
    };
}

commands! {
    1 verify_vf_driver_version(VerifyVersion) [Nobody] [(1, 1)] 72;
    2 query_max_resources(Empty) [Nobody] [(1, 1)] 72;
    3 list_devices(Empty) [Nobody] [(1, 1)] 296;
    4 register_device(Empty) [Ethernet, Rdma] [(1, 1)] 44;
    5 deregister_device(Empty) [Ethernet, Rdma] [(1, 1)] 32;
    10 generate_test_eqe(TestEq) [Channel, Ethernet, Rdma] [(1, 1)] 32;
    // mana.ko leaks the region of an EQ that it fails to make.
    12 create_queue(CreateQueue) [Ethernet, Rdma] [(1, 1)] 36 else |f, r| f.forgive(r.region);
    // It also frees the ring of an EQ that it fails to disable, and never asks again.
    13 disable_queue(DisableQueue) [Ethernet, Rdma] [(1, 1)] 32 else |f, r| f.abandon_eq(r.eq_id);
    22 allocate_resource_range(AllocateRange) [Nobody] [(1, 1)] 36;
    24 destroy_resource_range(DestroyRange) [Nobody] [(1, 1)] 32;
    25 create_dma_region(CreateRegion) [Nobody] [(1, 1)] 40;
    26 dma_region_add_pages(AddPages) [Nobody] [(1, 1)] 32;
    27 destroy_dma_region(DestroyRegion) [Nobody] [(1, 1)] 32;
    29 create_pd(CreatePd) [Nobody] [(1, 1)] 48;
    30 destroy_pd(DestroyPd) [Nobody] [(1, 1)] 32;
    31 create_mr(CreateMr) [Nobody] [(2, 1)] 48;
    32 destroy_mr(DestroyMr) [Nobody] [(1, 1)] 32 else |f, r| f.ledger.strand(r.mr);
    84 query_hwc_timeout(QueryTimeout) [Nobody] [(1, 1)] 40;
    96 alloc_dm(AllocDm) [Nobody] [(1, 1)] 40;
    97 destroy_dm(DestroyDm) [Nobody] [(1, 1)] 32;

    0x20001 query_dev_config(QueryDeviceConfig) [Ethernet] [(1, 3)] 80;
    0x20002 query_gf_stat(QueryStatistics) [Ethernet] [(1, 2)] 256;
    0x20003 config_vport_tx(ConfigureTx) [Ethernet] [(1, 1)] 36;
    0x20004 create_wq_obj(CreateWq) [Ethernet] [(3, 2)] 56;
    0x20005 destroy_wq_obj(DestroyWq) [Ethernet] [(1, 1)] 32 else |f, r| f.ledger.strand(r.wq);
    0x20006 fence_rq(FenceRq) [Ethernet] [(1, 1)] 32;
    0x20007 config_vport_rx(ConfigureRx) [Ethernet] [(2, 1), (5, 2)] 40
        else Function::excuse_steering;
    0x20008 query_vport_config(QueryVport) [Ethernet] [(1, 1)] 64;
    0x2000a query_link_config(QueryLink) [Ethernet] [(1, 2)] 48;
    0x2000b set_bw_clamp(ClampBandwidth) [Ethernet] [(1, 1)] 40;
    0x2000c query_phy_stat(QueryStatistics) [Ethernet] [(1, 1)] 440;

    0x30001 get_adapter_cap(Empty) [Rdma] [(1, 4)] 112;
    0x30002 create_adapter(CreateAdapter) [Rdma] [(2, 1)] 40;
    0x30003 destroy_adapter(OnAdapter) [Rdma] [(1, 1)] 32 else |f, r| f.ledger.strand(r.adapter);
    0x30004 config_ip_addr(ConfigureIp) [Rdma] [(1, 1)] 32;
    0x30005 config_mac_addr(ConfigureMac) [Rdma] [(1, 1)] 32;
    0x30006 create_ud_qp(CreateUdQp) [Rdma] [(1, 1)] 48;
    0x30007 destroy_ud_qp(DestroyQp) [Rdma] [(1, 1)] 32 else |f, r| f.ledger.strand(r.qp);
    0x30008 create_cq(CreateCq) [Rdma] [(1, 1)] 48;
    0x30009 destroy_cq(DestroyCq) [Rdma] [(1, 1)] 32 else |f, r| f.ledger.strand(r.cq);
    0x3000a create_rc_qp(CreateRcQp) [Rdma] [(1, 1)] 64;
    0x3000b destroy_rnic_qp(DestroyQp) [Rdma] [(1, 1)] 32 else |f, r| f.ledger.strand(r.qp);
    0x3000d set_qp_state(SetQpState) [Rdma] [(3, 1)] 32;
    0x30020 create_uc_qp(CreateUcQp) [Rdma] [(1, 1)] 56;
    0x30022 query_vf_counters(OnAdapter) [Rdma] [(1, 2)] 304;
    0x30023 query_device_counters(OnAdapter) [Rdma] [(1, 1)] 64;
}

fn find(opcode: u64) -> Option<&'static Command> {
    COMMANDS.iter().find(|c| u64::from(c.opcode) == opcode)
}

/// The names of all the commands that are counted.
pub fn names() -> impl Iterator<Item = &'static str> {
    let names = COMMANDS.iter().map(|command| command.name);
    names.filter(|&name| name != PERIODIC)
}

/// The name of a command that is given by name or by opcode.
pub fn name_of(text: &str) -> Option<&'static str> {
    match manasim::parse_number(text) {
        Some(opcode) => find(opcode),
        None => COMMANDS.iter().find(|command| command.name == text),
    }
    .map(|command| command.name)
}

/// Checks a request that has been read against its row in the table.
fn check(header: &Header, reader: &Reader) -> Outcome<Device> {
    let command = find(header.opcode.into()).expect("only known commands are read");
    let Header {
        request_size,
        reply_size,
        reply_opcode,
        ..
    } = *header;
    let versions = (header.request_version, header.reply_version);
    let id = u32::from(header.device) | (u32::from(header.device_instance) << 16);
    reader.finish()?;
    require!(
        request_size as usize == reader.size(),
        "the header claims {request_size} bytes"
    );
    require!(
        reply_opcode == command.opcode,
        "the reply's opcode is {reply_opcode:#x}"
    );
    require!(
        command.versions.contains(&versions),
        "the versions are {versions:?}"
    );
    require!(
        reply_size == command.reply_size,
        "a reply of {reply_size} bytes is asked for"
    );
    match command.devices.iter().find(|device| device.id() == id) {
        Some(&device) => Ok(device),
        None => violation!("it is addressed to device {id:#x}"),
    }
}

/// Real devices are known to give the first two. Nothing shows what they give otherwise.
fn status(command: &Command, refusal: &Refusal) -> u32 {
    match refusal {
        Refusal::BadHandle(_) => INVALID_HANDLE,
        Refusal::Declined if command.name == "create_wq_obj" => NO_QUEUE_RESOURCES,
        _ => FAILED,
    }
}

fn encode(header: &Header, reply: &Reply, size: usize) -> Vec<u8> {
    let mut bytes = Reply::default()
        .skip(4)
        .value("", header.opcode)
        .value("", header.reply_version)
        .value("", header.message_id)
        .value("", size as u32)
        .value("", header.device)
        .value("", header.device_instance)
        .value("", header.activity_id)
        .value("", reply.status)
        .skip(4)
        .body;
    bytes.extend(&reply.body);
    bytes.resize(size, 0);
    bytes
}

impl Function {
    /// mana.ko reads its time-out as it sends, so this must reach it before the command is sent.
    pub fn hasten_time_out(&mut self) {
        if self.faults.time_out_is_due() && self.channel.is_some() {
            self.core.raise(CHANNEL, [Event::command_timeout(100)]);
        }
    }

    pub fn execute(&mut self, message: &[u8]) -> Response {
        let mut reader = Reader::new(message);
        let mut header: Header = reader.structure();
        if !self.core.settings.echoes_activity && header.device != Device::Ethernet as u16 {
            header.activity_id = 0;
        }
        self.ledger.reuses_handles = self.core.settings.reuses_handles;
        let Some(command) = find(header.opcode.into()) else {
            self.core
                .violate(format!("there is no command {:#x}", header.opcode));
            let reply = encode(&header, &Reply::with_status(UNSUPPORTED), REPLY_HEADER);
            return Response::After(Duration::ZERO, reply);
        };
        let counted = command.name != PERIODIC;
        let may_be_hit = counted || self.faults.names(command.name);
        let fault = may_be_hit
            .then(|| self.faults.strike(command.name))
            .flatten();
        self.core.stats.injected += u64::from(fault.is_some());

        let carry_out = matches!(fault, None | Some(Fault::Lost | Fault::Late));
        self.ledger.newest = None;
        let outcome = (command.run)(self, &mut reader, &header, carry_out);
        if let (Some(unheard_of), Some(_)) = (self.ledger.newest, fault) {
            self.ledger.strand(unheard_of);
        }
        if let Err(Refusal::Violation(text) | Refusal::BadHandle(text)) = &outcome {
            self.core.violate(format!("{}: {text}", command.name));
        }
        let answer = match (outcome, fault) {
            (_, Some(Fault::Silence | Fault::TimeOut | Fault::Lost | Fault::Doubled)) => None,
            (Ok(reply), _) => Some((reply, command.reply_size as usize)),
            (_, Some(Fault::Short(size))) => {
                Some((Reply::default(), size.min(command.reply_size - 1) as usize))
            }
            (Err(refusal), _) => {
                Some((Reply::with_status(status(command, &refusal)), REPLY_HEADER))
            }
        };
        let bytes = answer
            .as_ref()
            .map(|(reply, size)| encode(&header, reply, *size));
        let response = match (bytes, fault) {
            (_, Some(Fault::Doubled)) => Response::Unread,
            (Some(bytes), Some(Fault::Late)) => Response::Withheld(bytes),
            (Some(bytes), _) if counted => Response::After(self.faults.delay, bytes),
            (Some(bytes), _) if !self.faults.time_out_is_due() => {
                Response::After(Duration::ZERO, bytes)
            }
            _ => Response::None,
        };
        if !counted {
            return response;
        }
        if fault.is_none() {
            self.hasten_time_out();
        }

        let stats = &mut self.core.stats;
        stats.total += 1;
        count(&mut stats.commands, command.name);
        if let Some(trace) = &mut self.trace {
            trace.push(Traced {
                command: command.name.into(),
                request: reader.fields,
                status: answer.as_ref().map(|(reply, _)| reply.status),
                reply: answer.map(|(reply, _)| reply.fields).unwrap_or_default(),
            });
        }
        response
    }
}
