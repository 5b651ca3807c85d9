// SPDX-License-Identifier: GPL-2.0-only
/* One probe for each row of the trace-point table, and what handlers.h needs from a back end. */

#include <linux/filter.h>
#include <linux/if_vlan.h>
#include <linux/interrupt.h>
#include <linux/netfilter.h>
#include <linux/random.h>
#include <linux/tcp.h>
#include <linux/udp.h>
#include <net/dst.h>
#include <net/neighbour.h>
#include <asm/local.h>
#include <asm/unistd.h>

#include "arch.h"
#include "probes.h"

#define CONSTANTS (capture->constants)
#define STATE (*capture->state)
#define NETWORK_ORDER htons
#define PEEK(type, address, field) (((struct type *)(address))->field)
#define TRY_PEEK(type, address, field) ({						\
	typeof(PEEK(type, address, field)) value;					\
											\
	copy_from_kernel_nofault(&value, &PEEK(type, address, field), sizeof(value)) ?	\
		(typeof(value))0UL : value;						\
})

#define get_address(pointer) ((u64)(pointer))
#define copy_from_kernel(target, size, source) copy_from_kernel_nofault(target, source, size)
#define get_current_task() current
#define get_device_net(dev) ((struct net __force *)(dev)->nd_net.net)
#define get_random_number(capture) get_random_u32()
#define is_redirected skb_is_redirected
#define is_kernel_socket(sk) ((sk)->sk_kern_sock)

static __always_inline struct cpu_state *get_cpu_state(struct capture *capture)
{
	return &STATE.cpus[raw_smp_processor_id()];
}

static __always_inline struct event *get_slot(struct capture *capture, u32 cpu, u64 position)
{
	return &capture->rings[(u64)cpu << CONSTANTS.ring_shift | (position & CONSTANTS.ring_mask)];
}

/* Atomic against this CPU's interrupts, which are the only other writers. */
static __always_inline u64 reserve_slots(struct cpu_state *cpu, u32 count)
{
	return local_add_return(count, (local_t *)&cpu->head) - count;
}

static __always_inline void log_event(struct capture *capture, u8 type, u8 flags, u64 key, u32 a,
				      u32 b, u32 c)
{
	struct cpu_state *cpu;
	struct event *event;
	u64 time, position;
	u32 index;

	preempt_disable_notrace();
	index = raw_smp_processor_id();
	cpu = &STATE.cpus[index];
	time = arch_read_counter();
	position = reserve_slots(cpu, 1);
	event = get_slot(capture, index, position);
	event->time = time;
	event->key = key;
	event->a = a;
	event->b = b;
	event->c = c;
	event->type = type;
	event->flags = flags;
	event->silent_hits = cpu->silent_hits;
	smp_store_release(&event->lap, (u8)(position >> LAP_SHIFT));
	preempt_enable_notrace();
}

static __always_inline u64 read_packet_word(struct sk_buff *skb, u32 offset)
{
	u64 word = 0;

	if ((u64)offset + sizeof(word) <= skb->tail)
		memcpy(&word, skb->head + offset, sizeof(word));
	return word;
}

/* Past a short packet this reads its own skb_shared_info, which the logged length excludes. */
static __always_inline u8 log_header(struct capture *capture, struct header_view header)
{
	u32 index, part;
	u64 position;

	BUILD_BUG_ON(sizeof(struct skb_shared_info) < LOGGED_HEADER_BYTES);
	if (!header.length)
		return 0;
	preempt_disable_notrace();
	index = raw_smp_processor_id();
	position = reserve_slots(&STATE.cpus[index], 2);
	for (part = 0; part < 2; part++, position++) {
		struct event *event = get_slot(capture, index, position);

		memcpy(event, (void *)header.address + part * HEADER_PART_BYTES, HEADER_PART_BYTES);
		event->type = EVENT_HEADER_START + part;
		event->flags = min_t(u32, header.length, LOGGED_HEADER_BYTES);
		smp_store_release(&event->lap, (u8)(position >> LAP_SHIFT));
	}
	preempt_enable_notrace();
	return FLAG_HEADER;
}

/* The filter starts at the IP header. It runs on a copy, so the real skb is never changed. */
static noinline bool matches_filter(struct capture *capture, struct sk_buff *skb,
				    struct header_view header)
{
	struct sk_buff view;
	bool matches;

	memcpy(&view, skb, sizeof(view));
	view.data = skb->head + header.offset;
	view.len = skb->tail - header.offset + skb->data_len;
	preempt_disable_notrace();
	matches = bpf_prog_run(capture->filter, &view);
	preempt_enable_notrace();
	return matches;
}

#include "handlers.h"

#define ARG(index) ((void *)VALUE(index))
#define PROBE_BODY(name, handler) { enum { PROBE = TRACE_POINT_##name }; handler; }

/* Arguments that a tracepoint does not have are never used. */
#define DEFINE_tracepoint(name, handler)						\
	static void probe_##name(struct capture *capture, unsigned long argument0,	\
				 unsigned long argument1, unsigned long argument2)	\
	PROBE_BODY(name, handler)
#define DEFINE_function(name, handler)							\
	static void probe_##name(struct capture *capture, struct ftrace_regs *registers) \
	{										\
		unsigned long __maybe_unused argument0 = arch_get_argument(registers, 0); \
		unsigned long __maybe_unused argument1 = arch_get_argument(registers, 1); \
		unsigned long __maybe_unused argument2 = arch_get_argument(registers, 2); \
											\
		PROBE_BODY(name, handler)						\
	}
#define DEFINE_function_exit(name, handler)
#define DEFINE_xdp_entry(name, handler)
#define DEFINE_xdp_exit(name, handler)
#define VALUE(index) (argument##index)
#define DEFINE_PROBE(name, kind, hook, roles, traffic, fallback_for, points, handler)	\
	DEFINE_##kind(name, handler)

FOR_EACH_TRACE_POINT(DEFINE_PROBE)

#define HANDLER_tracepoint(name) .tracepoint_handler = probe_##name
#define HANDLER_function(name) .function_handler = probe_##name
#define HANDLER_function_exit(name)
#define HANDLER_xdp_entry(name)
#define HANDLER_xdp_exit(name)
#define LIST_PROBE(name, kind, hook_name, ...) { .hook = #hook_name, HANDLER_##kind(name) },

const struct probe_definition probe_definitions[TRACE_POINT_COUNT] = {
	FOR_EACH_TRACE_POINT(LIST_PROBE)
};

void dispatch_function(unsigned long address, unsigned long caller, struct ftrace_ops *ops,
		       struct ftrace_regs *registers)
{
	struct capture *capture = container_of(ops, struct capture, ftrace_ops);
	struct function_slot *slot = find_function_slot(capture, address);

	if (likely(slot->address))
		slot->handler(capture, registers);
}
