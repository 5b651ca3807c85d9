/* SPDX-License-Identifier: GPL-2.0-only */
/* What module/handlers.h needs from a back end, in BPF. */
#pragma once

#include "arch.h"
#include "expression.h"
#include "kernel.h"
#include "module/events.h"

struct capture; /* an object holds one capture, so the handlers' argument is unused */

const volatile struct capture_constants constants;
struct capture_state state;

/* One ring for each CPU, end to end. */
struct {
	__uint(type, BPF_MAP_TYPE_ARRAY);
	__uint(map_flags, BPF_F_MMAPABLE);
	__uint(max_entries, 1);
	__type(key, __u32);
	__type(value, struct event);
} rings SEC(".maps");

/* Since a35b9af4ec2c (6.2). It costs nothing, where a helper takes several calls. */
extern void *bpf_rdonly_cast(const void *pointer, __u32 type) __ksym __weak;

#define CONSTANTS constants
#define STATE state
#define NETWORK_ORDER bpf_htons
#define TRY_PEEK PEEK
#define PEEK(type, address, field) \
	({ \
		struct type *object = (void *)(address); \
		constants.has_rdonly_cast ? \
			((struct type *)bpf_rdonly_cast(object, bpf_core_type_id_kernel(struct type)))->field : \
			BPF_CORE_READ(object, field); \
	})

#define copy_from_kernel bpf_probe_read_kernel
#define get_device_net(dev) ((dev)->nd_net.net)
#define get_current_task bpf_get_current_task_btf

/* The verifier forbids arithmetic on a pointer, but forgets what one was once it is negated. */
static __always_inline __u64 get_address(const void *pointer)
{
	__u64 word = (__u64)pointer;

	asm("%0 = -%0\n%0 = -%0" : "+r"(word));
	return word;
}

static __always_inline __u32 get_random_number(struct capture *capture)
{
	return bpf_get_prandom_u32();
}

static __always_inline struct cpu_state *get_cpu_state(struct capture *capture)
{
	return &state.cpus[bpf_get_smp_processor_id() & (MAX_CPUS - 1)];
}

static __always_inline bool is_redirected(const struct sk_buff *skb)
{
	return bpf_core_field_exists(skb->redirected) && BPF_CORE_READ_BITFIELD(skb, redirected);
}

static __always_inline bool is_kernel_socket(const struct sock *sk)
{
	return BPF_CORE_READ_BITFIELD(sk, sk_kern_sock);
}

static __always_inline struct event *get_slot(const struct cpu_state *cpu, __u64 position)
{
	__u32 index = cpu->first_slot + (position & cpu->ring_mask);

	return bpf_map_lookup_elem(&rings, &index);
}

/* BPF has no other increment that an interrupt cannot split. The line is this CPU's alone. */
static __always_inline __u64 reserve_slots(struct cpu_state *cpu, __u32 count)
{
	return __sync_fetch_and_add(&cpu->head, count);
}

/* A macro, so that the fields are loaded after the helper calls and need not be saved across them. */
#define log_event(capture, event_type, event_flags, event_key, field_a, field_b, field_c) \
	do { \
		__u64 time = bpf_ktime_get_ns(); \
		struct cpu_state *ring = get_cpu_state(capture); \
		__u64 position = reserve_slots(ring, 1); \
		__u8 silent_hits = ring->silent_hits; \
		struct event *event = get_slot(ring, position); \
 \
		if (!event) \
			break; \
		event->time = time; \
		event->silent_hits = silent_hits; \
		event->key = (event_key); \
		event->a = (field_a); \
		event->b = (field_b); \
		event->c = (field_c); \
		event->type = (event_type); \
		event->flags = (event_flags); \
		store_release(event->lap, position >> LAP_SHIFT); \
	} while (0)

static __always_inline __u64 read_packet_word(struct sk_buff *skb, __u32 offset)
{
	/* Any type that begins with a word serves to read one. */
	return offset + 8 > skb->tail ? 0 : PEEK(rtnl_link_stats64, get_address(skb->head) + offset, rx_packets);
}

/* Past a short packet this reads its own skb_shared_info, which the logged length excludes. */
static __always_inline __u8 log_header(struct capture *capture, struct header_view header)
{
	struct cpu_state *cpu = get_cpu_state(capture);
	__u64 position = reserve_slots(cpu, 2);
	__u32 length = header.length;
	__u64 source = header.address;

#pragma unroll
	for (int part = 0; part < 2; part++, position++, source += HEADER_PART_BYTES) {
		struct event *event = get_slot(cpu, position);
		const __u64 *words;

		if (!event)
			return 0;
		if (constants.has_rdonly_cast) {
			/* Any type that is a row of words serves to read some. */
			words = bpf_rdonly_cast((void *)source,
						bpf_core_type_id_kernel(struct rtnl_link_stats64));
			event->time = words[0];
			event->key = words[1];
			*(__u64 *)&event->a = words[2];
			event->c = words[3];
		} else {
			bpf_probe_read_kernel(event, HEADER_PART_BYTES, (void *)source);
		}
		event->type = EVENT_HEADER_START + part;
		event->flags = length < LOGGED_HEADER_BYTES ? length : LOGGED_HEADER_BYTES;
		store_release(event->lap, position >> LAP_SHIFT);
	}
	return FLAG_HEADER;
}

static __always_inline bool matches_filter(struct capture *capture, struct sk_buff *skb,
					   struct header_view header)
{
	__u8 *input = get_cpu_state(capture)->filter_input;
	__u64 length = header.length;
	__u32 wire_length = skb->tail - header.offset + skb->data_len;

	if (length > HEADER_BYTES)
		length = HEADER_BYTES;
	barrier_var(length);
	if (length > HEADER_BYTES)
		return false;
	bpf_probe_read_kernel(input, length, (void *)header.address);
	return expression_matches(input, length, wire_length);
}
