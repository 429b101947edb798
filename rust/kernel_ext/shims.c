// SPDX-License-Identifier: GPL-2.0

#include <linux/device.h>
#include <linux/dmapool.h>
#include <linux/kmemleak.h>
#include <linux/mm.h>
#include <linux/netdevice.h>
#include <linux/ratelimit.h>
#include <linux/sched/mm.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

static const xa_mark_t TYPED_XA_MARK_0 __maybe_unused = XA_MARK_0;
static const xa_mark_t TYPED_XA_PRESENT __maybe_unused = XA_PRESENT;

void shim_xa_init_irq(struct xarray *xa)
{
	xa_init_flags(xa, XA_FLAGS_LOCK_IRQ);
}

int shim_xa_insert_irq(struct xarray *xa, unsigned long index, void *entry)
{
	return xa_insert_irq(xa, index, entry, GFP_KERNEL);
}

bool shim_xa_marked(const struct xarray *xa, xa_mark_t mark)
{
	return xa_marked(xa, mark);
}

void shim_ratelimit_default_init(struct ratelimit_state *state)
{
	ratelimit_default_init(state);
}

struct dma_pool *shim_dma_pool_create(const char *name, struct device *dev, size_t size)
{
	return dma_pool_create(name, dev, size, size, 0);
}

unsigned long shim_totalram_pages(void)
{
	return totalram_pages();
}

unsigned int shim_memalloc_noio_save(void)
{
	return memalloc_noio_save();
}

void shim_memalloc_noio_restore(unsigned int flags)
{
	memalloc_noio_restore(flags);
}

void shim_kmemleak_not_leak(const void *ptr)
{
	kmemleak_not_leak(ptr);
}

struct workqueue_struct *shim_alloc_reclaim_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND | WQ_MEM_RECLAIM, 0, name);
}

void shim_init_delayed_work(struct delayed_work *work, work_func_t run, struct lock_class_key *key)
{
	__INIT_WORK_KEY(&work->work, run, 0, key);
}

void shim_init_delayed_work_timer(struct delayed_work *work)
{
	timer_setup(&work->timer, delayed_work_timer_fn, TIMER_IRQSAFE);
}

bool shim_queue_delayed_work(struct workqueue_struct *queue, struct delayed_work *work)
{
	return queue_delayed_work(queue, work, 0);
}

bool shim_mod_delayed_work(struct workqueue_struct *queue, struct delayed_work *work, u32 ms)
{
	return mod_delayed_work(queue, work, msecs_to_jiffies(ms));
}

unsigned int shim_netdev_mtu(const struct net_device *dev)
{
	return READ_ONCE(dev->mtu);
}

bool shim_netif_running(const struct net_device *dev)
{
	return netif_running(dev);
}

void shim_netif_tx_disable(struct net_device *dev)
{
	netif_tx_disable(dev);
}

void shim_dev_hold(struct net_device *dev)
{
	dev_hold(dev);
}

void shim_dev_put(struct net_device *dev)
{
	dev_put(dev);
}

void shim_netdev_copy_name(char *name, const struct net_device *dev)
{
	strscpy(name, netdev_name(dev), IFNAMSIZ);
}

void shim_netdev_copy_address(u8 *address, const struct net_device *dev)
{
	memcpy(address, dev->dev_addr, ETH_ALEN);
}

struct net_device *shim_netdev_notifier_info_to_dev(const void *info)
{
	return netdev_notifier_info_to_dev(info);
}
