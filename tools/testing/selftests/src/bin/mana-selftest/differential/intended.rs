// SPDX-License-Identifier: GPL-2.0

//! Where the Rust driver's commands differ from the C driver's on purpose.

/// What users gain, and all that follows from it. A value reads "C's, then ours".
pub struct Intended {
    pub reason: &'static str,
    pub differences: &'static [&'static str],
}

pub const INTENDED: &[Intended] = &[
    Intended {
        reason: "C makes an EQ for every vector in advance. We make one when a CQ first needs it. \
                 Each costs a region, create_queue and a test event, so probe and the first \
                 queue of a port are faster. Each of these commands has C's bytes.",
        differences: &[
            "bind mana.rdma: create_dma_region is sent 6, then 5 times",
            "bind mana.rdma: create_queue is sent 3, then 2 times",
            "bind mana.rdma: generate_test_eqe is sent 3, then 2 times",
            "CQ on vector 1: create_dma_region is sent 1, then 2 times",
            "CQ on vector 1: create_queue is sent 0, then 1 times",
            "CQ on vector 1: generate_test_eqe is sent 0, then 1 times",
            "raw QP: create_dma_region is sent 4, then 3 times",
            "raw QP: create_queue is sent 2, then 1 times",
            "raw QP: generate_test_eqe is sent 2, then 1 times",
            "RSS QP with two queues: create_dma_region is sent 4, then 5 times",
            "RSS QP with two queues: create_queue is sent 0, then 1 times",
            "RSS QP with two queues: generate_test_eqe is sent 0, then 1 times",
        ],
    },
    Intended {
        reason: "A port's EQs are destroyed in the background, after its PD and doorbell page, \
                 which spares the verb a grace period for each. An EQ names neither.",
        differences: &["give the port back: the order"],
    },
    Intended {
        reason: "A kernel PD allows fast registration, which storage needs, on a device that has \
                 it. The upstream series for kernel RC sets the same flag.",
        differences: &["bind mana.rdma: create_pd.flags is 1, then 3"],
    },
    Intended {
        reason: "The GSI QP is reset before it is destroyed. If the reply to one of the two is lost, \
                 ib_mad still gets its buffers back only once the device has let go of them.",
        differences: &[
            "unbind mana.rdma: set_qp_state is sent 0, then 1 times",
            "unbind mana.rdma: set_qp_state has no counterpart",
        ],
    },
    Intended {
        reason: "The address vector takes an SGE in each GSI send, for which C leaves no room. \
                 Our ring holds all of the 128 sends that ib_mad may post.",
        differences: &[
            "bind mana.rdma: create_ud_qp.regions is <8192 bytes> <16384 bytes>, \
             then <16384 bytes> <16384 bytes>",
        ],
    },
];
