// SPDX-License-Identifier: GPL-2.0

#include <net/mana/mana_auxiliary.h>

static const u32 TYPED_EQ_SIZE __maybe_unused = EQ_SIZE;
static const u64 TYPED_GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB __maybe_unused =
	GDMA_DRV_CAP_FLAG_1_GDMA_PAGES_4MB_1GB_2GB;

struct mana_port_context *shim_mana_netdev_priv(struct net_device *dev)
{
	return netdev_priv(dev);
}
