// SPDX-License-Identifier: GPL-2.0

//! The verbs that both drivers run.
//!
//! Rings and regions lie at fixed places in huge pages, so that the best page size is the same in
//! every run. No two rings of a kind have the same size, so that a mix-up shows.

use super::compare::Step;
use crate::fixtures::{ADAPTER, FREE_PORT, dmabuf, ip};
use manasim::Traced;
use selftests::harness::Outcome;
use selftests::machine::{ADDRESS, ADDRESS_6, Driver, Function};
use selftests::uverbs::*;
use selftests::verbs::{self, ALL_ACCESS, Path};
use selftests::{HUGE_PAGE, PAGE, Pages, sys::*, wait_for, wait_until};
use std::os::fd::AsFd;

struct Scenario {
    steps: Vec<Step<Traced>>,
    arena: Pages,
}

/// Runs every step with `driver`.
pub fn run(driver: Driver) -> Outcome<Vec<Step<Traced>>> {
    driver.load();
    Function::BOTH
        .into_iter()
        .for_each(|function| ADAPTER.unbind(function));
    let mut scenario = Scenario {
        steps: Vec::new(),
        arena: Pages::huge(3 * HUGE_PAGE),
    };
    scenario.step("bind mana.rdma", || ADAPTER.bind(Function::Rdma))?;
    scenario.step("bind mana.eth", || ADAPTER.bind(Function::Ethernet))?;
    scenario.addresses_and_counters();
    scenario.memory()?;
    scenario.roce_qps()?;
    scenario.ethernet()?;
    scenario.step("unbind mana.eth", || ADAPTER.unbind(Function::Ethernet));
    scenario.step("unbind mana.rdma", || ADAPTER.unbind(Function::Rdma));
    Ok(scenario.steps)
}

impl Scenario {
    fn step<T>(&mut self, name: &'static str, verbs: impl FnOnce() -> T) -> T {
        let (result, commands) = ADAPTER.trace(verbs);
        self.steps.push(Step { name, commands });
        result
    }

    /// The address of a slot of 128 KiB in the first huge page.
    fn slot(&self, index: usize) -> u64 {
        self.arena.address() + (index * 32 * PAGE) as u64
    }

    fn cq_request(&self, slot: usize, entries: u32, vector: u32) -> CqRequest {
        let mut request = CqRequest::new(entries);
        (request.driver.buf_addr, request.core.comp_vector) = (self.slot(slot), vector);
        request
    }

    fn addresses_and_counters(&mut self) {
        let (netdev, gids) = (ADAPTER.netdev(1), || ADAPTER.ledger()["gid"]);
        let before = gids();
        for (name, verb, count) in [
            ("add addresses", "add", before + 2),
            ("delete addresses", "delete", before),
        ] {
            self.step(name, || {
                for address in ["198.51.100.1/32", "2001:db8:1::1/128"] {
                    ip(&format!("address {verb} {address} dev {netdev}"));
                }
                wait_until("the GIDs", || gids() == count);
            });
        }
        self.step("port counters", || {
            ADAPTER.counter("ports/1/hw_counters/tx_bytes")
        });
        self.step("device counters", || {
            ADAPTER.counter("hw_counters/sent_cnps")
        });
    }

    fn memory(&mut self) -> Outcome {
        let context = self.step("context", || Context::open(&ADAPTER.rdma_device()))?;
        let pd = self.step("PD", || context.alloc_pd())?;
        self.step("short PD", || {
            context.alloc_pd_with(MANA_IB_PD_SHORT_PDN).map(drop)
        })?;

        let (start, page) = (self.arena.address(), PAGE as u64);
        let (iova, every_right) = (
            1 << 40,
            ALL_ACCESS | IBV_ACCESS_REMOTE_ATOMIC | IBV_ACCESS_MW_BIND,
        );
        let regions = [
            ("read-only MR", 5, 100, iova + 5, 0),
            (
                "MR with every right",
                page + 9,
                3 * page,
                iova + page + 9,
                every_right,
            ),
            (
                "MR with an optional flag",
                0,
                page,
                iova,
                IBV_ACCESS_REMOTE_READ | IBV_ACCESS_RELAXED_ORDERING,
            ),
            (
                "MR of a huge page",
                0,
                HUGE_PAGE as u64,
                iova,
                IBV_ACCESS_LOCAL_WRITE,
            ),
            (
                "MR of three messages",
                0,
                1100 * page,
                iova + page,
                ALL_ACCESS,
            ),
            (
                "zero-based MR",
                0,
                2 * page,
                0,
                ALL_ACCESS | IBV_ACCESS_ZERO_BASED,
            ),
        ];
        for (name, offset, length, iova, access) in regions {
            self.step(name, || {
                context
                    .reg_mr_at(&pd, start + offset, length, iova, access)
                    .map(drop)
            })?;
        }
        // Only a region that no object took over is destroyed on its own.
        ADAPTER.sim.fail(2)?;
        let refused = self.step("MR that the device refuses", || {
            context.reg_mr_at(&pd, start, page, iova, ALL_ACCESS)
        });
        assert!(refused.is_err());
        self.step("window of type 1", || context.alloc_mw(&pd, 1).map(drop))?;
        self.step("window of type 2", || context.alloc_mw(&pd, 2).map(drop))?;
        let dm = self.step("DM", || context.alloc_dm(2 * page, 6))?;
        self.step("DM MR", || {
            context.reg_dm_mr(&pd, &dm, 64..1088, ALL_ACCESS).map(drop)
        })?;
        self.step("close", || drop((dm, pd, context)));

        let (dmabuf, _) = dmabuf(PAGE)?;
        self.step("dma-buf MR", || {
            let pd = verbs::Context::open(&ADAPTER.rdma_device())?.alloc_pd()?;
            pd.reg_dmabuf_mr(dmabuf.as_fd(), 8..1000, 8, ALL_ACCESS)
                .map(drop)
        })?;
        Ok(())
    }

    fn roce_qps(&mut self) -> Outcome {
        let device = ADAPTER.rdma_device();
        let [ipv4, ipv6] = {
            let library = verbs::Context::open(&device)?;
            [ADDRESS, ADDRESS_6].map(|address| wait_for("a GID", || library.gid(1, address)))
        };
        let context = self.step("context for QPs", || Context::open(&device))?;
        let pd = self.step("PD for QPs", || context.alloc_pd())?;
        let (send, receive) = (self.cq_request(0, 64, 0), self.cq_request(1, 256, 1));
        let send_cq = self.step("CQ on vector 0", || context.create_cq_with(send))?;
        let receive_cq = self.step("CQ on vector 1", || context.create_cq_with(receive))?;

        let (mut rc, mut uc) = (
            RcQpRequest::rc(&pd, &send_cq),
            UcQpRequest::uc(&pd, &send_cq),
        );
        for core in [&mut rc.core, &mut uc.core] {
            core.recv_cq_handle = receive_cq.handle;
            (
                core.max_send_wr,
                core.max_recv_wr,
                core.max_send_sge,
                core.max_recv_sge,
            ) = (20, 30, 2, 3);
        }
        rc.driver.queue_buf = [2, 3, 4, 5].map(|slot| self.slot(slot));
        rc.driver.queue_size = [0x8010, 0x1000, 0x2000, 0x4000];
        uc.driver.queue_buf = [6, 7, 8].map(|slot| self.slot(slot));
        uc.driver.queue_size = [0x8010, 0x2000, 0x1000];
        let rc = self.step("RC QP", || context.create_rc_qp(rc))?;
        let uc = self.step("UC QP", || context.create_uc_qp(uc))?;

        // The first PSNs follow from the QP numbers, which the device gives out alike in each run.
        let (over_ipv4, over_ipv6) = (
            Path::new(&ipv4, &ipv4, uc.number()),
            Path::new(&ipv6, &ipv6, rc.number()),
        );
        self.step("connect RC over IPv4", || {
            rc.connect(IBV_QPT_RC, &over_ipv4)
        })?;
        self.step("connect UC over IPv6", || {
            uc.connect(IBV_QPT_UC, &over_ipv6)
        })?;
        let change = ibv_qp_attr {
            qp_state: IBV_QPS_RTS,
            min_rnr_timer: 9,
            rate_limit: 1000,
            ..Default::default()
        };
        self.step("RTS to RTS", || {
            rc.modify(
                change,
                IBV_QP_STATE | IBV_QP_MIN_RNR_TIMER | IBV_QP_RATE_LIMIT,
            )
        })?;
        self.step("change without a state", || {
            rc.modify(change, IBV_QP_MIN_RNR_TIMER)
        })?;
        self.step("to ERR", || rc.enter(IBV_QPT_RC, IBV_QPS_ERR, &over_ipv4))?;
        self.step("to RESET", || {
            rc.enter(IBV_QPT_RC, IBV_QPS_RESET, &over_ipv4)
        })?;
        self.step("destroy QPs", || {
            drop((rc, uc, send_cq, receive_cq, pd, context))
        });
        Ok(())
    }

    fn ethernet(&mut self) -> Outcome {
        let eqs = ADAPTER.ledger()["eq"];
        let context = self.step("Ethernet context", || {
            Context::open(&ADAPTER.ethernet_device())
        })?;
        let pd = self.step("Ethernet PD", || context.alloc_pd())?;
        let (start, size) = (self.slot(9), 4 * PAGE as u64);
        self.step("Ethernet MR", || {
            context
                .reg_mr_at(&pd, start, size, 0, IBV_ACCESS_LOCAL_WRITE)
                .map(drop)
        })?;

        let (request, ring) = (self.cq_request(0, 128, 0), self.slot(1));
        let (qp, cq) = self.step("raw QP", || {
            let cq = context.create_cq_with(request)?;
            let mut request = RawQpRequest::raw(&pd, &cq, FREE_PORT);
            request.driver.sq_buf_addr = ring;
            nix::Result::Ok((context.create_raw_qp(request)?, cq))
        })?;
        let port = Port {
            qp,
            cq,
            pd,
            context,
            number: FREE_PORT,
        };
        for (name, count) in [("RSS QP with one queue", 1), ("RSS QP with two queues", 2)] {
            let rings = [self.slot(4), self.slot(5)];
            let cqs: Vec<_> = (0..count)
                .map(|n| self.cq_request(2 + n, 256 << n, n as u32))
                .collect();
            self.step(name, || receive_and_stop(&port, cqs, rings))?;
        }
        self.step("give the port back", || {
            drop(port);
            wait_until("the port's EQs to go", || ADAPTER.ledger()["eq"] == eqs);
        });
        Ok(())
    }
}

fn receive_and_stop(port: &Port, cqs: Vec<CqRequest>, rings: [u64; 2]) -> nix::Result<()> {
    let mut queues = Vec::new();
    for (index, cq) in cqs.into_iter().enumerate() {
        let cq = port.context.create_cq_with(cq)?;
        let mut request = WqRequest::new(&port.pd, &cq);
        (request.driver.wq_buf_addr, request.driver.wq_buf_size) = (rings[index], 0x2000 << index);
        queues.push((port.context.create_wq(request)?, cq));
    }
    let table = port.context.create_table(queues.iter().map(|(wq, _)| wq))?;
    port.context
        .create_rss_qp(RssQpRequest::rss(&port.pd, &table, FREE_PORT))
        .map(drop)
}
