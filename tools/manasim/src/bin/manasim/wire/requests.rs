// SPDX-License-Identifier: GPL-2.0

//! The layout of each request. Fields follow one another without gaps.

use super::{Reader, Wire};
use manasim::FieldKind;

/// Declares structures. `as KIND` marks a field that is more than a plain value.
macro_rules! structures {
    ($($name:ident { $($field:ident: $type:ty $(as $kind:ident)?),* $(,)? })+) => {$(
        // Many fields are there only to be traced.
        #[allow(dead_code)]
        pub struct $name { $(pub $field: $type),* }

        impl Wire for $name {
            fn read(_reader: &mut Reader, _: &str, _: FieldKind) -> Self {
                Self { $($field: {
                    let kind = [$(FieldKind::$kind,)? FieldKind::Value][0];
                    Wire::read(_reader, stringify!($field), kind)
                }),* }
            }
        }
    )+};
}

structures! {
    Header {
        request_header_type: u32 as Reserved, opcode: u32, request_version: u16,
        message_id: u16 as Handle, request_size: u32,
        reply_header_type: u32 as Reserved, reply_opcode: u32, reply_version: u16,
        reply_message_id: u16 as Reserved, reply_size: u32,
        device: u16, device_instance: u16, activity_id: u32 as Handle,
    }
    Empty {}

    VerifyVersion {
        protocol_min: u64, protocol_max: u64, capabilities: [u64; 4], driver_version: u64,
        os_type: u32, reserved1: u32 as Reserved, os_version: [u32; 4], reserved2: u64 as Reserved,
        os_strings: [u8; 512],
    }
    QueryTimeout { timeout_ms: u32, reserved: u32 as Reserved }
    TestEq { eq_id: u32 as Handle }
    CreateQueue {
        queue_type: u32, reserved1: u32 as Reserved, pd_id: u32 as Handle, doorbell: u32 as Handle,
        region: u64 as Handle, reserved2: u32 as Reserved, queue_size: u32,
        log2_throttle_limit: u32, vector: u32, cq_moderation_id: u32 as Reserved,
        cq_parent_eq: u32 as Reserved, wq_options: [u8; 4] as Reserved, reserved3: u32 as Reserved,
    }
    DisableQueue { queue_type: u32, eq_id: u32 as Handle, id_from_creation: u32 }
    AllocateRange { resource_type: u32, count: u32, alignment: u32, first: u32 as Reserved }
    DestroyRange { resource_type: u32, count: u32, doorbell: u32 as Handle }

    CreateRegion {
        length: u64, offset_in_page: u32, page_type: u32, page_count: u32, list_length: u32,
        pages: Vec<u64> as Address,
    }
    AddPages {
        region: u64 as Handle, list_length: u32, reserved: u32 as Reserved,
        pages: Vec<u64> as Address,
    }
    DestroyRegion { region: u64 as Handle }
    CreatePd { flags: u32, reserved: u32 as Reserved }
    DestroyPd { pd: u64 as Handle }
    CreateMr { pd: u64 as Handle, source: MrSource }
    MrType { mr_type: u32, reserved1: u32 as Reserved }
    BareMr { reserved2: [u8; 32] as Reserved }
    VirtualMr {
        region: u64 as Handle, virtual_address: u64 as Address, access: u32,
        reserved2: [u8; 12] as Reserved,
    }
    FastMr { page_size: u32 as Reserved, page_entries: u32, reserved2: [u8; 24] as Reserved }
    ZeroBasedMr { region: u64 as Handle, access: u32, reserved2: [u8; 20] as Reserved }
    DeviceMr {
        dm: u64 as Handle, offset: u64, access: u32, reserved2: u32 as Reserved, length: u64,
    }
    DestroyMr { mr: u64 as Handle }
    AllocDm { length: u64, alignment: u32, flags: u32 }
    DestroyDm { dm: u64 as Handle }

    QueryDeviceConfig { capabilities: [u64; 4], protocol: [u32; 3], reserved: u32 as Reserved }
    QueryStatistics { wanted: u64 }
    QueryVport { index: u32 }
    QueryLink { vport: u64 as Handle }
    ClampBandwidth { vport: u64 as Handle, enable: u32, speed_mbps: u32 }
    ConfigureTx { vport: u64 as Handle, pd_id: u32 as Handle, doorbell: u32 as Handle }
    ConfigureRx {
        vport: u64 as Handle, table_length: u16, table_offset: u16, rx_enable: u32, rss_enable: u32,
        update_default: u8, update_key: u8, update_table: u8, reserved1: u8 as Reserved,
        default_queue: u64 as Handle, hash_key: [u8; 40], cqe_coalescing: u8,
        reserved2: [u8; 3] as Reserved, hash_types: u16, cqe8_coalescing: u8,
        reserved3: u8 as Reserved, table: Vec<u64> as Handle,
    }
    CreateWq {
        vport: u64 as Handle, wq_type: u32, reserved1: u32 as Reserved, wq_region: u64 as Handle,
        cq_region: u64 as Handle, wq_size: u32, cq_size: u32, cq_moderation_id: u32,
        eq_id: u32 as Handle, chain_receives: u8, cq_moderation: u8, moderation_completions: u16,
        moderation_microseconds: u16, reserved2: u16 as Reserved,
    }
    DestroyWq { wq_type: u32, reserved: u32 as Reserved, wq: u64 as Handle }
    FenceRq { wq: u64 as Handle }

    CreateAdapter { eq_id: u32 as Handle, reserved: u32 as Reserved, features: u64 }
    OnAdapter { adapter: u64 as Handle }
    ConfigureIp { adapter: u64 as Handle, operation: u32, gid_type: u32, ip: [u8; 16] }
    ConfigureMac {
        adapter: u64 as Handle, operation: u32, mac: [u8; 6], reserved: [u8; 6] as Reserved,
    }
    CreateCq {
        adapter: u64 as Handle, region: u64 as Handle, eq_id: u32 as Handle,
        doorbell: u32 as Handle,
    }
    DestroyCq { adapter: u64 as Handle, cq: u64 as Handle }
    QpParents {
        adapter: u64 as Handle, pd: u64 as Handle, send_cq: u64 as Handle, recv_cq: u64 as Handle,
    }
    QpShape {
        doorbell: u32 as Handle, max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32,
        max_recv_sge: u32,
    }
    CreateRcQp {
        parents: QpParents, regions: [u64; 5] as Handle, deprecated: [u64; 2] as Reserved,
        flags: u64, shape: QpShape, send_slot_units: u8, reserved: [u8; 3] as Reserved,
    }
    CreateUcQp {
        parents: QpParents, regions: [u64; 3] as Handle, flags: u64 as Reserved, shape: QpShape,
        reserved: u32 as Reserved,
    }
    CreateUdQp { parents: QpParents, regions: [u64; 2] as Handle, qp_type: u32, shape: QpShape }
    DestroyQp { adapter: u64 as Handle, qp: u64 as Handle }
    SetQpState {
        adapter: u64 as Handle, qp: u64 as Handle, attr_mask: u64, state: u32, path_mtu: u32,
        rq_psn: u32, sq_psn: u32, dest_qpn: u32 as Handle, max_dest_rd_atomic: u32, retry_cnt: u32,
        rnr_retry: u32, min_rnr_timer: u32, rate_limit: u32, route: Route,
        reserved1: u64 as Reserved, qkey: u32, access_flags: u32, ack_timeout: u8,
        max_rd_atomic: u8, reserved2: [u8; 6] as Reserved,
    }
    Route {
        src_addr: [u8; 16], dest_addr: [u8; 16], src_mac: [u8; 6], dest_mac: [u8; 6],
        src_addr_type: u8, dest_addr_type: u8, hop_limit: u8, dscp: u8, src_port: u16 as Handle,
        dest_port: u16, flow_label: u32,
    }
}

/// The part of a request for an MR that depends on its type.
pub enum MrSource {
    Physical,
    Virtual(VirtualMr),
    Fast(FastMr),
    ZeroBased(ZeroBasedMr),
    Device(DeviceMr),
    Window,
    Unknown(u32),
}

impl Wire for MrSource {
    fn read(reader: &mut Reader, _: &str, _: FieldKind) -> Self {
        let bare = match reader.structure::<MrType>().mr_type {
            2 => return Self::Virtual(reader.structure()),
            3 => return Self::Fast(reader.structure()),
            4 => return Self::ZeroBased(reader.structure()),
            5 => return Self::Device(reader.structure()),
            1 => Self::Physical,
            6 | 7 => Self::Window,
            other => Self::Unknown(other),
        };
        reader.structure::<BareMr>();
        bare
    }
}
