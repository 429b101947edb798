/* SPDX-License-Identifier: GPL-2.0 */

#undef TRACE_SYSTEM
#define TRACE_SYSTEM mana_rs

#if !defined(_TRACE_MANA_RS_H) || defined(TRACE_HEADER_MULTI_READ)
#define _TRACE_MANA_RS_H

#include <linux/device.h>
#include <linux/tracepoint.h>

TRACE_EVENT(mana_rs_command,
	TP_PROTO(const struct device *dev, const char *name, int error, u32 status, s64 ns),
	TP_ARGS(dev, name, error, status, ns),
	TP_STRUCT__entry(
		__string(device, dev_name(dev))
		__string(name, name)
		__field(int, error)
		__field(u32, status)
		__field(s64, ns)
	),
	TP_fast_assign(
		__assign_str(device);
		__assign_str(name);
		__entry->error = error;
		__entry->status = status;
		__entry->ns = ns;
	),
	TP_printk("%s %s error=%d status=0x%x ns=%lld", __get_str(device), __get_str(name),
		  __entry->error, __entry->status, __entry->ns)
);

TRACE_EVENT(mana_rs_event,
	TP_PROTO(const struct device *dev, u8 type, const u32 *words, int qpn),
	TP_ARGS(dev, type, words, qpn),
	TP_STRUCT__entry(
		__string(device, dev_name(dev))
		__field(u8, type)
		__array(u32, words, 3)
		__field(int, qpn)
	),
	TP_fast_assign(
		__assign_str(device);
		__entry->type = type;
		memcpy(__entry->words, words, sizeof(__entry->words));
		__entry->qpn = qpn;
	),
	TP_printk("%s type=%u words=0x%08x,0x%08x,0x%08x qpn=%d", __get_str(device), __entry->type,
		  __entry->words[0], __entry->words[1], __entry->words[2], __entry->qpn)
);

#endif /* _TRACE_MANA_RS_H */

#include <trace/define_trace.h>
