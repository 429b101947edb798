// SPDX-License-Identifier: GPL-2.0

#include <linux/netdevice.h>
#include <net/netlink.h>

static const size_t TYPED_NETDEV_MTU_OFFSET __maybe_unused = offsetof(struct net_device, mtu);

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

const char *shim_netdev_name(const struct net_device *dev)
{
	return netdev_name(dev);
}

void shim_netdev_copy_address(u8 *address, const struct net_device *dev)
{
	memcpy(address, dev->dev_addr, ETH_ALEN);
}

struct net_device *shim_netdev_notifier_info_to_dev(const void *info)
{
	return netdev_notifier_info_to_dev(info);
}

struct nlattr *shim_nla_nest_start(struct sk_buff *skb, int type)
{
	return nla_nest_start_noflag(skb, type);
}

void shim_nla_nest_end(struct sk_buff *skb, struct nlattr *start)
{
	nla_nest_end(skb, start);
}

void shim_nla_nest_cancel(struct sk_buff *skb, struct nlattr *start)
{
	nla_nest_cancel(skb, start);
}
