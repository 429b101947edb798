/* SPDX-License-Identifier: GPL-2.0 WITH Linux-syscall-note */
/*
 * The driver-specific part of each uverbs call, as libmana sends and expects it.
 *
 * The names and layouts are those of the kernel's header of the same name
 * (copyright 2022, Microsoft Corporation). The build checks that they agree.
 */

#ifndef MANA_ABI_USER_H
#define MANA_ABI_USER_H

#include <linux/types.h>
#include <rdma/ib_user_ioctl_verbs.h>

#define MANA_IB_UVERBS_ABI_VERSION 1

/* Contexts. The context's doorbell page is at mmap offset 0. */

enum mana_ib_ucontext_support {
	/* Allocating a PD returns its number. */
	MANA_IB_UCNTX_ALLOC_PDN_SUPPORT = 1 << 0,
};

struct mana_ib_alloc_ucontext_resp {
	__aligned_u64 comp_mask; /* enum mana_ib_ucontext_support */
};

/* Protection domains. The request may be left out. */

enum mana_ib_create_pd_flags {
	MANA_IB_PD_SHORT_PDN = 1 << 0,
};

struct mana_ib_alloc_pd {
	__u32 comp_mask; /* enum mana_ib_create_pd_flags */
	__u32 reserved;
};

struct mana_ib_alloc_pd_resp {
	__u32 pdn;
	__u32 reserved;
};

/* Completion queues, of 64-byte entries. The request may end after buf_addr. */

enum mana_ib_create_cq_flags {
	/* Accepted and ignored: the device that is open decides the kind of CQ. */
	MANA_IB_CREATE_RNIC_CQ = 1 << 0,
};

struct mana_ib_create_cq {
	__aligned_u64 buf_addr;
	__u16 comp_mask; /* enum mana_ib_create_cq_flags */
	__u16 reserved0;
	__u32 reserved1;
};

struct mana_ib_create_cq_resp {
	__u32 cqid; /* all ones on the Ethernet device, where the QP's reply has the id */
	__u32 reserved;
};

/* RC QPs. The queues: requester send, responder send, requester receive, responder receive. */

struct mana_ib_create_rc_qp {
	__aligned_u64 queue_buf[4];
	__u32 queue_size[4];
};

struct mana_ib_create_rc_qp_resp {
	__u32 queue_id[4];
};

/* UC QPs. The queues: send, receive, memory management. */

struct mana_ib_create_uc_qp {
	__aligned_u64 queue_buf[3];
	__u32 queue_size[3];
	__u32 comp_mask; /* zero */
};

struct mana_ib_create_uc_qp_resp {
	__u32 queue_id[3];
	__u32 reserved;
};

/* Raw packet QPs, which only send. Ports count from 1. */

struct mana_ib_create_qp {
	__aligned_u64 sq_buf_addr;
	__u32 sq_buf_size;
	__u32 port;
};

struct mana_ib_create_qp_resp {
	__u32 sqid;
	__u32 cqid;
	__u32 tx_vp_offset;
	__u32 reserved;
};

/* Receive work queues, and the RSS QP that steers packets to them. */

struct mana_ib_create_wq {
	__aligned_u64 wq_buf_addr;
	__u32 wq_buf_size;
	__u32 reserved;
};

enum mana_ib_rx_hash_function_flags {
	MANA_IB_RX_HASH_FUNC_TOEPLITZ = 1 << 0,
};

struct mana_ib_create_qp_rss {
	__aligned_u64 rx_hash_fields_mask; /* ignored: the device chooses the fields */
	__u8 rx_hash_function; /* enum mana_ib_rx_hash_function_flags */
	__u8 reserved[7];
	__u32 rx_hash_key_len; /* 40 */
	__u8 rx_hash_key[40];
	__u32 port;
};

struct rss_resp_entry {
	__u32 cqid;
	__u32 wqid;
};

struct mana_ib_create_qp_rss_resp {
	__aligned_u64 num_entries;
	struct rss_resp_entry entries[64]; /* in the order of the indirection table */
};

#endif /* MANA_ABI_USER_H */
