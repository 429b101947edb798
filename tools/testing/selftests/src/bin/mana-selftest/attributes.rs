// SPDX-License-Identifier: GPL-2.0

//! What the devices report about themselves, their ports and their objects.

use crate::fixtures::{ADAPTER, FREE_PORT, Session, ip};
use selftests::harness::{Kernels, Outcome, Test};
use selftests::machine::{self, Driver};
use selftests::process::run;
use selftests::uverbs::{CqRequest, UcQpRequest};
use selftests::verbs::{Context, Endpoint, Event};
use selftests::{Errno, PAGE, pattern, sys::*, test, wait_until};
use serde_json::{Value, json};
use std::collections::BTreeSet;

pub const TESTS: &[Test] = &[
    test!(ibv_devinfo_matches_the_c_driver).on(Kernels::Stock),
    test!(limits_are_the_devices),
    test!(guids_come_from_the_mac),
    test!(the_ethernet_device_reports_rss),
    test!(a_cq_reports_its_size),
    test!(the_active_mtu_leaves_room_for_roce_headers),
    test!(ports_follow_their_netdevs),
    test!(rdma_res_lists_every_qp),
    test!(port_counters_count),
    test!(failed_commands_are_counted),
];

/// The lines of `ibv_devinfo -v` that the C driver gets wrong. The tests below check their values.
const CORRECTED: [&str; 2] = ["sys_image_guid", "max_mw"];
const CORRECTED_FOR_ETHERNET: [&str; 9] = [
    "sys_image_guid",
    "node_guid",
    "max_rwq_indirection_tables",
    "max_rwq_indirection_table_size",
    "max_wq_type_rq",
    "supported_qp",
    "SUPPORT_RAW_PACKET",
    "active_width",
    "active_speed",
];

fn ibv_devinfo_matches_the_c_driver() -> Outcome {
    // These two features give the kernel RC QPs, which the C driver lacks, for the price of an SGE.
    let features = ADAPTER.sim.settings()?["features"];
    ADAPTER
        .sim
        .set("features", features & !((1 << 9) | (1 << 14)))?;
    let describe = |driver: Driver| {
        driver.load();
        [ADAPTER.rdma_device(), ADAPTER.ethernet_device()]
            .map(|device| run(&format!("ibv_devinfo -v -d {device}")))
    };
    let (theirs, ours) = (describe(Driver::C), describe(Driver::Rust));
    for (index, corrected) in [&CORRECTED[..], &CORRECTED_FOR_ETHERNET]
        .into_iter()
        .enumerate()
    {
        let [theirs, ours] = [&theirs[index], &ours[index]].map(|text| by_port(text));
        assert!(theirs.len() > 50, "{theirs:#?}");
        let is_corrected = |line: &str| corrected.contains(&line.split(':').next().unwrap_or(line));
        let differences = theirs
            .symmetric_difference(&ours)
            .filter(|(_, line)| !is_corrected(line));
        let differences: Vec<_> = differences.map(|it| (ours.contains(it), it)).collect();
        assert!(
            differences.is_empty(),
            "(ours, (port, line)): {differences:#?}"
        );
    }
    Ok(())
}

/// The lines of `ibv_devinfo`, each with the port that it describes, or 0.
fn by_port(text: &str) -> BTreeSet<(usize, String)> {
    let sections = text.split("\tport:").enumerate();
    let tidy = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    sections
        .flat_map(|(port, text)| text.lines().map(move |line| (port, tidy(line))))
        .collect()
}

fn limits_are_the_devices() -> Outcome {
    let limits = [
        ("max_qp", 301),
        ("max_cq", 302),
        ("max_mr", 303),
        ("max_pd", 304),
        ("max_mw", 305),
    ];
    for (name, value) in limits {
        ADAPTER.sim.set(name, value)?;
    }
    Driver::current().load();
    let it = Context::open(&ADAPTER.rdma_device())?
        .query_device()?
        .orig_attr;
    assert_eq!(
        [it.max_qp, it.max_cq, it.max_mr, it.max_pd, it.max_mw],
        [301, 302, 303, 304, 305]
    );
    Ok(())
}

fn guids_come_from_the_mac() -> Outcome {
    let mac = u64::from_str_radix(&ADAPTER.mac(1).replace(':', ""), 16)?;
    let eui64 = ((mac >> 24 << 40) | (0xfffe << 24) | mac & 0xff_ffff) ^ (2 << 56);
    let guids = |device: String| -> Outcome<_> {
        let attributes = Context::open(&device)?.query_device()?.orig_attr;
        Ok((
            u64::from_be(attributes.node_guid),
            u64::from_be(attributes.sys_image_guid),
        ))
    };
    assert_eq!(guids(ADAPTER.rdma_device())?, (eui64, eui64));
    let (node, system) = guids(ADAPTER.ethernet_device())?;
    assert_eq!(system, eui64, "both devices are parts of one system");
    assert_eq!(node & 0xff_ffff, mac & 0xff_ffff);
    assert_ne!(node, eui64, "a node GUID is unique");
    Ok(())
}

fn the_ethernet_device_reports_rss() -> Outcome {
    let attributes = Context::open(&ADAPTER.ethernet_device())?.query_device()?;
    assert_eq!(
        attributes.orig_attr.vendor_part_id, 2,
        "DPDK looks for this"
    );
    assert_eq!(attributes.raw_packet_caps, IBV_RAW_PACKET_CAP_IP_CSUM);
    assert_eq!(attributes.rss_caps.supported_qpts, 1 << IBV_QPT_RAW_PACKET);
    assert_eq!(attributes.rss_caps.max_rwq_indirection_table_size, 64);
    assert!(attributes.rss_caps.max_rwq_indirection_tables > 0);
    assert!(attributes.max_wq_type_rq >= 64);
    Ok(())
}

fn a_cq_reports_its_size() -> Outcome {
    let context = Context::open(&ADAPTER.rdma_device())?;
    assert_eq!(
        context.create_cq(1)?.cqe,
        64,
        "libmana asks for a page at least"
    );
    assert_eq!(context.create_cq(200)?.cqe, 256);
    assert_eq!(
        Session::ethernet()?
            .context
            .create_cq_with(CqRequest::new(256))?
            .core
            .cqe,
        256
    );
    Ok(())
}

fn the_active_mtu_leaves_room_for_roce_headers() -> Outcome {
    let context = Context::open(&ADAPTER.rdma_device())?;
    for (mtu, active) in [
        (1500, IBV_MTU_1024),
        (4096, IBV_MTU_2048),
        (4200, IBV_MTU_4096),
    ] {
        ip(&format!("link set {} mtu {mtu}", ADAPTER.netdev(FREE_PORT)));
        assert_eq!(
            context.query_port(FREE_PORT as u8)?.active_mtu,
            active,
            "at MTU {mtu}"
        );
    }
    Ok(())
}

fn ports_follow_their_netdevs() -> Outcome {
    let (port, netdev) = (FREE_PORT as u8, ADAPTER.netdev(FREE_PORT));
    let devices = [ADAPTER.rdma_device(), ADAPTER.ethernet_device()];
    let contexts = [Context::open(&devices[0])?, Context::open(&devices[1])?];
    let changes = [
        ("up", Event::PortActive(port.into()), IBV_PORT_ACTIVE),
        ("down", Event::PortError(port.into()), IBV_PORT_DOWN),
    ];
    for (change, event, state) in changes {
        ip(&format!("link set {netdev} {change}"));
        for context in &contexts {
            assert_eq!(context.wait_event(), event);
            assert_eq!(context.query_port(port)?.state, state);
            assert_eq!(context.query_port(1)?.state, IBV_PORT_ACTIVE);
        }
    }
    let megabits: u32 =
        machine::read(format!("/sys/class/net/{}/speed", ADAPTER.netdev(1))).parse()?;
    for device in devices {
        let rate = machine::read(format!("/sys/class/infiniband/{device}/ports/1/rate"));
        assert!(
            rate.starts_with(&format!("{} Gb/sec", megabits / 1000)),
            "{device}: {rate}"
        );
    }
    Ok(())
}

fn rdma_res_lists_every_qp() -> Outcome {
    let (one, other) = Endpoint::pair(PAGE)?;
    let session = Session::rdma()?;
    let idle = session
        .context
        .create_uc_qp(UcQpRequest::uc(&session.pd, &session.cq))?;
    let port = crate::fixtures::free_port()?;
    let queues = port.receive_queues(1)?;
    let rss = port.steer(&queues)?;

    let listing: Vec<Value> = serde_json::from_str(&run("rdma -j -dd resource show qp"))?;
    let of = |device: String| listing.iter().filter(move |qp| qp["ifname"] == *device);
    let summary = |qp: &Value| json!([qp["lqpn"], qp["type"], qp["state"]]).to_string();
    let expected = [
        json!([1, "GSI", "RTS"]),
        json!([one.qp.qp_num, "RC", "RTS"]),
        json!([other.qp.qp_num, "RC", "RTS"]),
        json!([idle.number(), "UC", "RESET"]),
    ];
    let expected: BTreeSet<_> = expected.iter().map(Value::to_string).collect();
    assert_eq!(
        of(ADAPTER.rdma_device())
            .map(summary)
            .collect::<BTreeSet<_>>(),
        expected
    );
    let raw: BTreeSet<_> = of(ADAPTER.ethernet_device())
        .map(|qp| qp["lqpn"].as_u64())
        .collect();
    assert_eq!(
        raw,
        [port.qp.number(), rss.number()]
            .map(|it| Some(it.into()))
            .into()
    );

    let first = of(ADAPTER.rdma_device())
        .find(|qp| qp["lqpn"] == one.qp.qp_num)
        .expect("listed");
    assert_eq!(first["rqpn"], other.qp.qp_num);
    assert!(
        first.to_string().contains("\"drv_"),
        "no driver details in {first}"
    );
    Ok(())
}

fn port_counters_count() -> Outcome {
    let (one, other) = Endpoint::pair(PAGE)?;
    let names = [
        "tx_bytes",
        "rx_bytes",
        "tx_packets",
        "rx_packets",
        "rx_send_requests",
    ];
    let read = || names.map(|name| ADAPTER.counter(&format!("ports/1/hw_counters/{name}")));
    let before = read();
    one.deliver(&other, &pattern(2, 3000));
    let after = read();
    let gained: Vec<_> = after
        .iter()
        .zip(before)
        .map(|(after, before)| after - before)
        .collect();
    assert_eq!(gained, [3000, 3000, 3, 3, 1], "{names:?}");

    let shown = run(&format!(
        "rdma statistic show link {}/1",
        ADAPTER.rdma_device()
    ));
    assert!(
        shown.contains(&format!(" tx_bytes {} ", after[0])),
        "{shown}"
    );
    assert_eq!(
        ADAPTER.counter("hw_counters/sent_cnps"),
        0,
        "the model has no congestion"
    );
    Ok(())
}

fn failed_commands_are_counted() -> Outcome {
    let session = Session::rdma()?;
    let failed = || ADAPTER.counter("hw_counters/commands_failed");
    let before = failed();
    ADAPTER.sim.fail(1)?;
    assert_eq!(session.context.alloc_pd().err(), Some(Errno::EPROTO));
    session.context.alloc_pd()?;
    wait_until("the counter", || failed() == before + 1);
    Ok(())
}
