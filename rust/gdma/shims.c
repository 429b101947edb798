// SPDX-License-Identifier: GPL-2.0

#include <net/mana/mana_auxiliary.h>

#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include <trace/events/mana_rs.h>

static const u32 TYPED_EQ_SIZE __maybe_unused = EQ_SIZE;
static const u32 TYPED_INVALID_QUEUE_ID __maybe_unused = INVALID_QUEUE_ID;
static const u32 TYPED_MANA_PAGES_PER_PAGE __maybe_unused = PAGE_SIZE / MANA_PAGE_SIZE;
static const u64 TYPED_GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB __maybe_unused =
	GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB;

void shim_mana_gd_init_req_hdr(struct gdma_req_hdr *hdr, u32 code, size_t request, size_t reply)
{
	mana_gd_init_req_hdr(hdr, code, request, reply);
}

u64 shim_mana_eq_throttle_count(const struct gdma_queue *eq)
{
	return u64_stats_read(&eq->eq.stats.throttle_count);
}

struct mana_port_context *shim_mana_netdev_priv(struct net_device *dev)
{
	return netdev_priv(dev);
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

bool shim_trace_command_enabled(void)
{
	return trace_mana_rs_command_enabled();
}

void shim_trace_command(const struct device *dev, const char *name, int error, u32 status, s64 ns)
{
	trace_mana_rs_command(dev, name, error, status, ns);
}

void shim_trace_event(const struct device *dev, u8 type, const u32 *words, int qpn)
{
	trace_mana_rs_event(dev, type, words, qpn);
}
