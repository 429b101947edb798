// SPDX-License-Identifier: GPL-2.0

#include <net/mana/mana_auxiliary.h>

static const u32 TYPED_EQ_SIZE __maybe_unused = EQ_SIZE;
static const u32 TYPED_INVALID_QUEUE_ID __maybe_unused = INVALID_QUEUE_ID;
static const u64 TYPED_GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB __maybe_unused =
	GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB;

u64 shim_mana_eq_throttle_count(const struct gdma_queue *eq)
{
	return u64_stats_read(&eq->eq.stats.throttle_count);
}

struct mana_port_context *shim_mana_netdev_priv(struct net_device *dev)
{
	return netdev_priv(dev);
}
