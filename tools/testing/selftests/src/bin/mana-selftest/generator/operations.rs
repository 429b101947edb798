// SPDX-License-Identifier: GPL-2.0

//! A valid call for each operation that a process can ask of the driver.

use super::Pick;
use super::call::Call;
use crate::fixtures::FREE_PORT;
use Effect::*;
use selftests::machine::Function;
use selftests::uverbs::Command::{Classic, Extended};
use selftests::uverbs::{Plain, Request, RssQpRequest, core_request, modify_request};
use selftests::{PAGE, sys::*};

/// A `UVERBS_OBJECT_*`.
pub type Kind = u32;
const PD: Kind = UVERBS_OBJECT_PD;
const CQ: Kind = UVERBS_OBJECT_CQ;
pub const QP: Kind = UVERBS_OBJECT_QP;
const MR: Kind = UVERBS_OBJECT_MR;
const MW: Kind = UVERBS_OBJECT_MW;
const DM: Kind = UVERBS_OBJECT_DM;
const WQ: Kind = UVERBS_OBJECT_WQ;
const TABLE: Kind = UVERBS_OBJECT_RWQ_IND_TBL;

const RING: u32 = PAGE as u32;

/// What a call does if it succeeds. The number is the word of a `write` call with the handle.
#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    Creates(Kind, usize),
    Destroys(Kind, usize),
    /// It is made on a newly opened file, and its reply starts with a descriptor.
    OpensContext,
    Nothing,
}

#[derive(Clone, Copy)]
pub struct Operation {
    pub name: &'static str,
    pub effect: Effect,
    pub build: fn(&mut Pick<'_>) -> Call,
}

impl Operation {
    const fn new(name: &'static str, effect: Effect, build: fn(&mut Pick<'_>) -> Call) -> Self {
        Self {
            name,
            effect,
            build,
        }
    }
}

/// The operations of a device, in an order in which each succeeds for root.
pub fn script(function: Function) -> Vec<Operation> {
    let both = [
        GET_CONTEXT,
        QUERY_DEVICE,
        QUERY_PORT,
        ALLOC_PD,
        DEALLOC_PD,
        ALLOC_PD,
        REG_MR,
        DEREG_MR,
        REG_DMABUF_MR,
        DEREG_MR,
        CREATE_CQ_METHOD,
        DESTROY_CQ,
        CREATE_CQ,
    ];
    let own: &[_] = match function {
        Function::Rdma => &[
            CREATE_RC_QP,
            MODIFY_QP,
            MODIFY_QP,
            MODIFY_QP,
            QUERY_QP,
            MODIFY_QP,
            MODIFY_QP,
            CREATE_UC_QP,
            DESTROY_QP,
            CREATE_RC_QP_METHOD,
            DESTROY_QP,
            ALLOC_MW,
            DEALLOC_MW,
            ALLOC_DM,
            REG_DM_MR,
            DEREG_MR,
            FREE_DM,
        ],
        Function::Ethernet => &[
            CREATE_RAW_QP,
            CREATE_CQ,
            CREATE_WQ,
            CREATE_TABLE,
            CREATE_RSS_QP,
            QUERY_QP,
            DESTROY_QP,
            DESTROY_TABLE,
            DESTROY_WQ,
            DESTROY_QP,
        ],
    };
    [&both, own].concat()
}

/// The operation that destroys an object of `kind`.
pub fn destroyer(kind: Kind) -> Operation {
    let mut all = Function::BOTH.into_iter().flat_map(script);
    all.find(|it| matches!(it.effect, Destroys(destroyed, _) if destroyed == kind))
        .expect("each kind has one")
}

fn classic<Core, Driver>(command: u32, core: &[u8], driver: &[u8]) -> Call {
    Call::write(
        Classic(command),
        core,
        driver,
        [size_of::<Core>(), size_of::<Driver>()],
    )
}

fn extended<Core, Driver>(command: u32, core: &[u8], driver: &[u8]) -> Call {
    Call::write(
        Extended(command),
        core,
        driver,
        [size_of::<Core>(), size_of::<Driver>()],
    )
}

fn cq_ring(pick: &mut Pick<'_>) -> mana_ib_create_cq {
    mana_ib_create_cq {
        buf_addr: pick.memory(),
        ..Default::default()
    }
}

fn rc_rings(pick: &mut Pick<'_>) -> mana_ib_create_rc_qp {
    mana_ib_create_rc_qp {
        queue_buf: [(); 4].map(|()| pick.memory()),
        queue_size: [RING + 16, RING, RING, RING],
    }
}

fn create_qp<Reply>(kind: ibv_qp_type, pick: &mut Pick<'_>, driver: impl Plain) -> Call {
    let mut core = core_request(kind, pick.handle(PD), pick.handle(CQ));
    core.recv_cq_handle = pick.handle(CQ);
    send_qp::<Reply>(core, driver)
}

fn send_qp<Reply>(core: ib_uverbs_ex_create_qp, driver: impl Plain) -> Call {
    extended::<ib_uverbs_ex_create_qp_resp, Reply>(
        IB_USER_VERBS_EX_CMD_CREATE_QP,
        core.bytes(),
        driver.bytes(),
    )
}

pub const GET_CONTEXT: Operation = Operation::new("get_context", OpensContext, |_| {
    type Replies = ib_uverbs_get_context_resp;
    classic::<Replies, mana_ib_alloc_ucontext_resp>(IB_USER_VERBS_CMD_GET_CONTEXT, &[0; 8], &[])
});

pub const QUERY_DEVICE: Operation = Operation::new("query_device", Nothing, |_| {
    extended::<ib_uverbs_ex_query_device_resp, ()>(IB_USER_VERBS_EX_CMD_QUERY_DEVICE, &[0; 8], &[])
});

pub const QUERY_PORT: Operation = Operation::new("query_port", Nothing, |_| {
    classic::<ib_uverbs_query_port_resp, ()>(IB_USER_VERBS_CMD_QUERY_PORT, [0, 1u64].bytes(), &[])
});

pub const ALLOC_PD: Operation = Operation::new("alloc_pd", Creates(PD, 0), |_| {
    classic::<u32, mana_ib_alloc_pd_resp>(IB_USER_VERBS_CMD_ALLOC_PD, &[0; 8], &[0; 8])
});

pub const DEALLOC_PD: Operation = Operation::new("dealloc_pd", Destroys(PD, 0), |pick| {
    classic::<(), ()>(IB_USER_VERBS_CMD_DEALLOC_PD, pick.handle(PD).bytes(), &[])
});

pub const REG_MR: Operation = Operation::new("reg_mr", Creates(MR, 0), |pick| {
    let start = pick.memory() + 100;
    let core = ib_uverbs_reg_mr {
        start,
        length: 3 * PAGE as u64,
        hca_va: start,
        pd_handle: pick.handle(PD),
        access_flags: IBV_ACCESS_LOCAL_WRITE,
        ..Default::default()
    };
    classic::<ib_uverbs_reg_mr_resp, ()>(IB_USER_VERBS_CMD_REG_MR, core.bytes(), &[])
});

pub const REG_DMABUF_MR: Operation = Operation::new("reg_dmabuf_mr", Creates(MR, 0), |pick| {
    Call::method(MR, UVERBS_METHOD_REG_DMABUF_MR)
        .handle(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, 0)
        .handle(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, pick.handle(PD))
        .input(UVERBS_ATTR_REG_DMABUF_MR_OFFSET, 64u64.bytes())
        .input(UVERBS_ATTR_REG_DMABUF_MR_LENGTH, (PAGE as u64).bytes())
        .input(UVERBS_ATTR_REG_DMABUF_MR_IOVA, 64u64.bytes())
        .input(UVERBS_ATTR_REG_DMABUF_MR_FD, pick.dmabuf().bytes())
        .input(
            UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS,
            IBV_ACCESS_LOCAL_WRITE.bytes(),
        )
        .output(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, 4)
        .output(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, 4)
});

pub const REG_DM_MR: Operation = Operation::new("reg_dm_mr", Creates(MR, 0), |pick| {
    Call::method(MR, UVERBS_METHOD_DM_MR_REG)
        .handle(UVERBS_ATTR_REG_DM_MR_HANDLE, 0)
        .handle(UVERBS_ATTR_REG_DM_MR_PD_HANDLE, pick.handle(PD))
        .handle(UVERBS_ATTR_REG_DM_MR_DM_HANDLE, pick.handle(DM))
        .input(UVERBS_ATTR_REG_DM_MR_OFFSET, 64u64.bytes())
        .input(UVERBS_ATTR_REG_DM_MR_LENGTH, 64u64.bytes())
        .input(
            UVERBS_ATTR_REG_DM_MR_ACCESS_FLAGS,
            IBV_ACCESS_ZERO_BASED.bytes(),
        )
        .output(UVERBS_ATTR_REG_DM_MR_RESP_LKEY, 4)
        .output(UVERBS_ATTR_REG_DM_MR_RESP_RKEY, 4)
});

pub const DEREG_MR: Operation = Operation::new("dereg_mr", Destroys(MR, 0), |pick| {
    classic::<(), ()>(IB_USER_VERBS_CMD_DEREG_MR, pick.handle(MR).bytes(), &[])
});

pub const ALLOC_MW: Operation = Operation::new("alloc_mw", Creates(MW, 0), |pick| {
    let core = [0, 0, pick.handle(PD), IBV_MW_TYPE_2];
    classic::<ib_uverbs_alloc_mw_resp, ()>(IB_USER_VERBS_CMD_ALLOC_MW, core.bytes(), &[])
});

pub const DEALLOC_MW: Operation = Operation::new("dealloc_mw", Destroys(MW, 0), |pick| {
    classic::<(), ()>(
        IB_USER_VERBS_CMD_DEALLOC_MW,
        [pick.handle(MW), 0].bytes(),
        &[],
    )
});

pub const ALLOC_DM: Operation = Operation::new("alloc_dm", Creates(DM, 0), |_| {
    Call::method(DM, UVERBS_METHOD_DM_ALLOC)
        .handle(UVERBS_ATTR_ALLOC_DM_HANDLE, 0)
        .input(UVERBS_ATTR_ALLOC_DM_LENGTH, 128u64.bytes())
        .input(UVERBS_ATTR_ALLOC_DM_ALIGNMENT, 0u32.bytes())
});

pub const FREE_DM: Operation = Operation::new("free_dm", Destroys(DM, 0), |pick| {
    Call::method(DM, UVERBS_METHOD_DM_FREE).handle(UVERBS_ATTR_FREE_DM_HANDLE, pick.handle(DM))
});

pub const CREATE_CQ: Operation = Operation::new("create_cq", Creates(CQ, 0), |pick| {
    let core = ib_uverbs_create_cq {
        cqe: 64,
        comp_channel: -1,
        ..Default::default()
    };
    type Reply = mana_ib_create_cq_resp;
    classic::<u64, Reply>(
        IB_USER_VERBS_CMD_CREATE_CQ,
        core.bytes(),
        cq_ring(pick).bytes(),
    )
});

pub const CREATE_CQ_METHOD: Operation =
    Operation::new("create_cq_method", Creates(CQ, 0), |pick| {
        Call::method(CQ, UVERBS_METHOD_CQ_CREATE)
            .handle(UVERBS_ATTR_CREATE_CQ_HANDLE, 0)
            .input(UVERBS_ATTR_CREATE_CQ_CQE, 128u32.bytes())
            .input(UVERBS_ATTR_CREATE_CQ_USER_HANDLE, 0u64.bytes())
            .input(UVERBS_ATTR_CREATE_CQ_COMP_VECTOR, 1u32.bytes())
            .input(UVERBS_ATTR_CREATE_CQ_FLAGS, 0u32.bytes())
            .output(UVERBS_ATTR_CREATE_CQ_RESP_CQE, 4)
            .driver(&cq_ring(pick), size_of::<mana_ib_create_cq_resp>())
    });

pub const DESTROY_CQ: Operation = Operation::new("destroy_cq", Destroys(CQ, 2), |pick| {
    classic::<u64, ()>(
        IB_USER_VERBS_CMD_DESTROY_CQ,
        [0, 0, pick.handle(CQ), 0].bytes(),
        &[],
    )
});

pub const CREATE_RC_QP: Operation = Operation::new("create_rc_qp", Creates(QP, 0), |pick| {
    let rings = rc_rings(pick);
    create_qp::<mana_ib_create_rc_qp_resp>(IBV_QPT_RC, pick, rings)
});

pub const CREATE_RC_QP_METHOD: Operation =
    Operation::new("create_rc_qp_method", Creates(QP, 0), |pick| {
        let depths_and_sges = [16, 16, 1, 1, 0u32];
        Call::method(QP, UVERBS_METHOD_QP_CREATE)
            .handle(UVERBS_ATTR_CREATE_QP_HANDLE, 0)
            .handle(UVERBS_ATTR_CREATE_QP_PD_HANDLE, pick.handle(PD))
            .handle(UVERBS_ATTR_CREATE_QP_SEND_CQ_HANDLE, pick.handle(CQ))
            .handle(UVERBS_ATTR_CREATE_QP_RECV_CQ_HANDLE, pick.handle(CQ))
            .input(UVERBS_ATTR_CREATE_QP_USER_HANDLE, 0u64.bytes())
            .input(UVERBS_ATTR_CREATE_QP_CAP, depths_and_sges.bytes())
            .input(UVERBS_ATTR_CREATE_QP_TYPE, u64::from(IBV_QPT_RC).bytes())
            .input(UVERBS_ATTR_CREATE_QP_FLAGS, 0u32.bytes())
            .output(
                UVERBS_ATTR_CREATE_QP_RESP_CAP,
                size_of::<ib_uverbs_qp_cap>(),
            )
            .output(UVERBS_ATTR_CREATE_QP_RESP_QP_NUM, 4)
            .driver(&rc_rings(pick), size_of::<mana_ib_create_rc_qp_resp>())
    });

pub const CREATE_UC_QP: Operation = Operation::new("create_uc_qp", Creates(QP, 0), |pick| {
    let (queue_buf, queue_size) = ([(); 3].map(|()| pick.memory()), [RING + 16, RING, RING]);
    let rings = mana_ib_create_uc_qp {
        queue_buf,
        queue_size,
        comp_mask: 0,
    };
    create_qp::<mana_ib_create_uc_qp_resp>(IBV_QPT_UC, pick, rings)
});

pub const CREATE_RAW_QP: Operation = Operation::new("create_raw_qp", Creates(QP, 0), |pick| {
    let ring = mana_ib_create_qp {
        sq_buf_addr: pick.memory(),
        sq_buf_size: RING,
        port: FREE_PORT,
    };
    create_qp::<mana_ib_create_qp_resp>(IBV_QPT_RAW_PACKET, pick, ring)
});

pub const CREATE_RSS_QP: Operation = Operation::new("create_rss_qp", Creates(QP, 0), |pick| {
    let Request { core, driver, .. } =
        RssQpRequest::by_handles(pick.handle(PD), pick.handle(TABLE), FREE_PORT);
    send_qp::<mana_ib_create_qp_rss_resp>(core, driver)
});

pub const MODIFY_QP: Operation = Operation::new("modify_qp", Nothing, |pick| {
    let handle = pick.handle(QP);
    let (attributes, mask) = pick.transition(handle);
    let core = modify_request(handle, &attributes, mask);
    extended::<u64, ()>(IB_USER_VERBS_EX_CMD_MODIFY_QP, core.bytes(), &[])
});

pub const QUERY_QP: Operation = Operation::new("query_qp", Nothing, |pick| {
    let core = [0, 0, pick.handle(QP), IBV_QP_STATE];
    classic::<ib_uverbs_query_qp_resp, ()>(IB_USER_VERBS_CMD_QUERY_QP, core.bytes(), &[])
});

pub const DESTROY_QP: Operation = Operation::new("destroy_qp", Destroys(QP, 2), |pick| {
    classic::<u32, ()>(
        IB_USER_VERBS_CMD_DESTROY_QP,
        [0, 0, pick.handle(QP), 0].bytes(),
        &[],
    )
});

pub const CREATE_WQ: Operation = Operation::new("create_wq", Creates(WQ, 2), |pick| {
    let (pd_handle, cq_handle) = (pick.handle(PD), pick.handle(CQ));
    let core = ib_uverbs_ex_create_wq {
        pd_handle,
        cq_handle,
        max_wr: 16,
        max_sge: 1,
        ..Default::default()
    };
    let ring = mana_ib_create_wq {
        wq_buf_addr: pick.memory(),
        wq_buf_size: RING,
        reserved: 0,
    };
    extended::<ib_uverbs_ex_create_wq_resp, ()>(
        IB_USER_VERBS_EX_CMD_CREATE_WQ,
        core.bytes(),
        ring.bytes(),
    )
});

pub const DESTROY_WQ: Operation = Operation::new("destroy_wq", Destroys(WQ, 1), |pick| {
    extended::<[u64; 2], ()>(
        IB_USER_VERBS_EX_CMD_DESTROY_WQ,
        [0, pick.handle(WQ)].bytes(),
        &[],
    )
});

fn create_table(pick: &mut Pick<'_>, log_size: u32) -> Call {
    let mut words = vec![0, log_size];
    words.extend((0..1 << log_size).map(|_| pick.handle(WQ)));
    words.resize(words.len().next_multiple_of(2), 0);
    let core: Vec<u8> = words.into_iter().flat_map(u32::to_ne_bytes).collect();
    type Reply = ib_uverbs_ex_create_rwq_ind_table_resp;
    extended::<Reply, ()>(IB_USER_VERBS_EX_CMD_CREATE_RWQ_IND_TBL, &core, &[])
}

/// Mostly of one entry, as the C driver cannot use a table that has a WQ twice.
pub const CREATE_TABLE: Operation = Operation::new("create_table", Creates(TABLE, 2), |pick| {
    let log_size = pick.small(8) as u32;
    create_table(pick, log_size)
});

/// Twice as large as the device's. It is in no script.
pub const CREATE_LARGE_TABLE: Operation = Operation {
    build: |pick| create_table(pick, 7),
    ..CREATE_TABLE
};

pub const DESTROY_TABLE: Operation = Operation::new("destroy_table", Destroys(TABLE, 1), |pick| {
    let core = [0, pick.handle(TABLE)];
    extended::<(), ()>(IB_USER_VERBS_EX_CMD_DESTROY_RWQ_IND_TBL, core.bytes(), &[])
});
