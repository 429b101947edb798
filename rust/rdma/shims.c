// SPDX-License-Identifier: GPL-2.0

#include <linux/cpumask.h>
#include <net/netlink.h>
#include <rdma/ib_addr.h>
#include <rdma/ib_cache.h>
#include <rdma/ib_mad.h>
#include <rdma/ib_pack.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>
#include <rdma/iter.h>
#include <rdma/uverbs_ioctl.h>

/* What iboe_get_mtu() leaves room for. */
static const u32 TYPED_ROCE_HEADER_BYTES __maybe_unused = IB_GRH_BYTES + IB_UDP_BYTES +
	IB_BTH_BYTES + IB_EXT_XRC_BYTES + IB_EXT_ATOMICETH_BYTES + IB_ICRC_BYTES;

struct ib_device *shim_ib_alloc_device(size_t size)
{
	return _ib_alloc_device(size, &init_net);
}

enum ib_port_state shim_ib_get_curr_port_state(struct net_device *dev)
{
	return ib_get_curr_port_state(dev);
}

u16 shim_rdma_get_udp_sport(u32 flow_label, u32 local_qpn, u32 remote_qpn)
{
	return rdma_get_udp_sport(flow_label, local_qpn, remote_qpn);
}

u16 shim_rdma_flow_label_to_udp_sport(u32 flow_label)
{
	return rdma_flow_label_to_udp_sport(flow_label);
}

int shim_ib_no_udata_io(struct ib_udata *udata)
{
	return ib_no_udata_io(udata);
}

struct ib_ucontext *shim_rdma_udata_to_context(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->context;
}

bool shim_rdma_udata_is_system_call(struct ib_udata *udata)
{
	return rdma_udata_to_uverbs_attr_bundle(udata)->method_elm ||
	       rdma_udata_to_uverbs_attr_bundle(udata)->ucore.inbuf;
}

struct ib_udata *shim_uverbs_driver_udata(struct uverbs_attr_bundle *attrs)
{
	return attrs ? &attrs->driver_udata : NULL;
}

struct ib_umem *shim_ib_umem_get_va(struct ib_device *dev, unsigned long addr,
				    size_t size, int access)
{
	return ib_umem_get_va(dev, addr, size, access);
}

unsigned long shim_ib_umem_dma_offset(struct ib_umem *umem, unsigned long pgsz)
{
	return ib_umem_dma_offset(umem, pgsz);
}

size_t shim_ib_umem_num_dma_blocks(struct ib_umem *umem, unsigned long pgsz)
{
	return ib_umem_num_dma_blocks(umem, pgsz);
}

void shim_rdma_umem_block_iter_start(struct ib_block_iter *iter, struct ib_umem *umem,
				     unsigned long pgsz)
{
	__rdma_umem_block_iter_start(iter, umem, pgsz);
}

bool shim_ib_mr_is_unlisted(const struct ib_mr *mr)
{
	return list_empty(&mr->uobject->list);
}

pgprot_t shim_pgprot_writecombine(struct vm_area_struct *vma)
{
	return pgprot_writecombine(vma->vm_page_prot);
}

unsigned int shim_num_online_cpus(void)
{
	return num_online_cpus();
}

struct nlattr *shim_nla_nest_start_driver(struct sk_buff *skb)
{
	return nla_nest_start_noflag(skb, RDMA_NLDEV_ATTR_DRIVER);
}

void shim_nla_nest_end(struct sk_buff *skb, struct nlattr *start)
{
	nla_nest_end(skb, start);
}

void shim_nla_nest_cancel(struct sk_buff *skb, struct nlattr *start)
{
	nla_nest_cancel(skb, start);
}

#ifdef CONFIG_KUNIT
bool shim_may_sleep(void)
{
	return !irqs_disabled() && !rcu_preempt_depth();
}
#endif
