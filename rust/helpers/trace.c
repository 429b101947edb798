// SPDX-License-Identifier: GPL-2.0

#ifndef __BINDGEN__
#define CREATE_TRACE_POINTS
#endif
#include <trace/events/mana_rs.h>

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
