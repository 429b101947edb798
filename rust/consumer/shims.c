// SPDX-License-Identifier: GPL-2.0
/* Inline functions and macros that a consumer needs. The bindings drop the prefix. */

#include <linux/scatterlist.h>
#include <rdma/ib_verbs.h>
#include <rdma/rdma_cm.h>

struct rdma_cm_id *shim_rdma_create_id(rdma_cm_event_handler handler)
{
	return rdma_create_id(&init_net, handler, NULL, RDMA_PS_TCP, IB_QPT_RC);
}

bool shim_ib_device_try_get(struct ib_device *device)
{
	return ib_device_try_get(device);
}

struct device *shim_ib_dma_device(struct ib_device *device)
{
	return device->dma_device;
}

u32 shim_ib_max_fast_reg_pages(struct ib_device *device)
{
	return device->attrs.max_fast_reg_page_list_len;
}

int shim_ib_post_send(struct ib_qp *qp, const struct ib_send_wr *wr,
		      const struct ib_send_wr **bad)
{
	return ib_post_send(qp, wr, bad);
}

int shim_ib_post_recv(struct ib_qp *qp, const struct ib_recv_wr *wr,
		      const struct ib_recv_wr **bad)
{
	return ib_post_recv(qp, wr, bad);
}

int shim_ib_poll_cq(struct ib_cq *cq, int room, struct ib_wc *wc)
{
	return ib_poll_cq(cq, room, wc);
}

int shim_ib_req_notify_cq(struct ib_cq *cq)
{
	return ib_req_notify_cq(cq, IB_CQ_NEXT_COMP | IB_CQ_REPORT_MISSED_EVENTS);
}

void shim_sg_set_dma(struct scatterlist *sg, dma_addr_t address, unsigned int len)
{
	sg_dma_address(sg) = address, sg_dma_len(sg) = len;
}

bool shim_in_system_call(void)
{
	return in_task() && !(current->flags & PF_KTHREAD);
}
