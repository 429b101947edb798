// SPDX-License-Identifier: GPL-2.0

#include <linux/completion.h>
#include <linux/cpumask.h>
#include <linux/device.h>
#include <linux/dmapool.h>
#include <linux/kmemleak.h>
#include <linux/mm.h>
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

void shim_ratelimit_default_init(struct ratelimit_state *state)
{
	ratelimit_default_init(state);
}

struct dma_pool *shim_dma_pool_create(const char *name, struct device *dev, size_t size)
{
	return dma_pool_create(name, dev, size, size, 0);
}

unsigned int shim_num_online_cpus(void)
{
	return num_online_cpus();
}

void shim_reinit_completion(struct completion *completion)
{
	reinit_completion(completion);
}

bool shim_device_trylock(struct device *dev)
{
	return device_trylock(dev);
}

void shim_device_unlock(struct device *dev)
{
	device_unlock(dev);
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

struct workqueue_struct *shim_alloc_reclaim_workqueue(const char *name)
{
	return alloc_workqueue("%s", WQ_UNBOUND | WQ_MEM_RECLAIM, 0, name);
}

void shim_kmemleak_not_leak(const void *ptr)
{
	kmemleak_not_leak(ptr);
}

pgprot_t shim_pgprot_writecombine(struct vm_area_struct *vma)
{
	return pgprot_writecombine(vma->vm_page_prot);
}

bool shim_xa_marked(const struct xarray *xa, xa_mark_t mark)
{
	return xa_marked(xa, mark);
}

#ifdef CONFIG_KUNIT
bool shim_may_sleep(void)
{
	return !irqs_disabled() && !rcu_preempt_depth();
}
#endif
