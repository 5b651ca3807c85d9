/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The memory that the probes of either back end share with user space.
 *
 * Each CPU has a ring of events. A probe reads the clock, reserves a slot by incrementing `head`,
 * fills it and stores `lap` last, with release semantics. It never waits for the reader, which
 * detects and counts overwritten slots from `head`.
 */
#ifndef LATPROBE_EVENTS_H
#define LATPROBE_EVENTS_H

#include <linux/types.h>

/* Each comment lists key; a, b, c. A socket is identified by its address shifted right by 6. */
enum event_type {
	EVENT_NONE,
	EVENT_HEADER_START,	/* the first 28 bytes from the IP header on, in place of `time` to `c` */
	EVENT_HEADER_END,	/* the next 28 */
	EVENT_REFERENCE,

	EVENT_IRQ_ENTRY,	/* -; IRQ number */
	EVENT_VECTOR_ENTRY,	/* -; trace-point index */
	EVENT_IRQ_EXIT,
	EVENT_SOFTIRQ_ENTRY,	/* -; vector */
	EVENT_SOFTIRQ_EXIT,
	EVENT_TASK_SWITCH,	/* key, b and c: the previous task's name; a: the next TID */
	EVENT_WAKING,		/* -; TID */
	EVENT_SEND_ENTRY,	/* -; TID */
	EVENT_RECEIVE_ENTRY,	/* -; TID */
	EVENT_CALL_EXIT,	/* -; TID, result */
	EVENT_FUNCTION_ENTRY,	/* -; function index */
	EVENT_FUNCTION_EXIT,

	EVENT_NET_RX_RAISE,
	EVENT_NAPI_SCHEDULE,	/* NAPI instance */
	EVENT_POLL_ENTRY,	/* NAPI instance */
	EVENT_POLL_EXIT,
	EVENT_XDP_ENTRY,
	EVENT_XDP_EXIT,		/* -; ifindex, netns, verdict */
	EVENT_XDP_STAMP,
	EVENT_XDP_REDIRECT,	/* -; ifindex, netns */

	EVENT_BACKLOG,		/* skb; ifindex, netns */
	EVENT_GRO,		/* skb; ifindex, netns, flow hash << 16 | length */
	EVENT_RECEIVED,		/* skb; ifindex, netns, queue << 22 | length */
	EVENT_IP_RX,		/* skb; skb_iif, as for the next four */
	EVENT_PREROUTING,
	EVENT_PREROUTING_DONE,
	EVENT_DELIVER,
	EVENT_TRANSPORT,
	EVENT_IP_RX_LIST,	/* the list's first skb; skb_iif */
	EVENT_TCP_SEGMENT,	/* skb; socket, seq, end_seq */
	EVENT_TCP_READY,	/* -; socket, rcv_nxt */
	EVENT_TCP_READ,		/* -; socket, copied_seq, TID */
	EVENT_TCP_DESTROY,	/* -; socket */
	EVENT_UDP_READY,	/* the queue's last skb or 0; socket, local port, its skb_iif */
	EVENT_UDP_READ,		/* skb; socket, -, TID */
	EVENT_UDP_READ_NEXT,	/* the next skb to be read or 0; socket, -, TID */

	EVENT_COPY,		/* -; socket, write_seq */
	EVENT_HEADERS,		/* -; socket */
	EVENT_MESSAGE_SENT,	/* -; socket, write_seq, result */
	EVENT_LOCAL_OUT,	/* skb; skb_iif, socket, as for the next four */
	EVENT_ENCRYPT,
	EVENT_IP_OUT,
	EVENT_IP_FINISH,
	EVENT_DEVICE,
	EVENT_NEIGHBOUR_WAIT,	/* skb */
	EVENT_QUEUED,		/* skb; ifindex, netns, skb_iif or socket */
	EVENT_ENQUEUED,		/* skb */
	EVENT_DRIVER,		/* skb; hash, queue, skb_iif or socket */
	EVENT_POSTED,		/* skb; a and b: the first 8 bytes after the IP header */
	EVENT_DRIVER_DONE,	/* skb; the driver's result */
	EVENT_TX_COMPLETED,	/* skb */
	EVENT_CONSUMED,		/* skb; hash, GSO segment count */
	EVENT_DROPPED,		/* skb; skb_iif, reason */

	EVENT_GAP,		/* made by the reader; the number of events lost */
	EVENT_TYPE_COUNT
};

enum event_flag {
	FLAG_SELECTED = 1,	/* the filter matched, or the task is followed */
	FLAG_HEADER = 2,	/* header events precede this one */
	FLAG_TCP = 4,
	FLAG_PURE_ACK = 8,
	FLAG_HAS_IIF = 16,	/* the skb has passed netif_receive_skb */
	FLAG_REDIRECTED = 32,	/* by tc, at ingress */
	FLAG_ROUTED_LOCAL = 64,
	FLAG_ROUTED_OUT = 128,
};

enum capture_limit {
	HEADER_PART_BYTES = 28,
	LOGGED_HEADER_BYTES = 2 * HEADER_PART_BYTES,
	FILTER_INPUT_BYTES = 128,
	RECEIVED_LENGTH_BITS = 22,
	LAP_SHIFT = 12,		/* so a ring has 2^12 to 2^19 slots */
	MAX_CPUS = 1024,
	MAX_PIDS = 1 << 22,
	MARK_COUNT = 1 << 15,
};

struct event {
	__u64 time;		/* BPF: CLOCK_MONOTONIC; module: the cycle counter */
	__u64 key;
	__u32 a, b, c;
	__u8 type, flags;
	__u8 silent_hits;	/* the low bits of the CPU's count of probe hits that logged nothing */
	__u8 lap;		/* position >> LAP_SHIFT, which differs from one lap to the next */
};

/* Fixed before the probes are loaded, so that the BPF verifier removes what is disabled. */
struct capture_constants {
	__u32 ring_mask;
	__u8 ring_shift;
	__u8 sends, arrivals, reads;
	__u8 has_filter, logs_headers, uses_marks;
	__u8 has_rdonly_cast;
};

/* Changed by user space while the probes run. */
struct capture_control {
	__u64 ifindex_mask;	/* bit ifindex % 64 of each input device; the correlator is exact */
	__u32 netns;		/* of the input devices; 0 for any */
	__u32 sample_interval;
	__u32 own_pid;
	__u8 follows_all, follows_children, skips_filter, logs_doorbells, confirms_input;
	__u8 mutes_reference;
};

/* Where a probe reads a packet, from its IP header on. */
struct header_view {
	__u64 address;
	__u32 offset;		/* of the IP header, from skb->head */
	__u32 length;		/* of the packet's bytes at `address`; beyond FILTER_INPUT_BYTES, unread */
};

struct cpu_state {
	__u64 head;
	__u32 first_slot, ring_mask;	/* for BPF, where loading them is quicker than shifting */
	__u8 silent_hits;
	__u8 is_driver_silent;
	__u8 filter_input[FILTER_INPUT_BYTES] __attribute__((aligned(8)));
} __attribute__((aligned(64)));

struct capture_state {
	struct capture_control control;
	struct cpu_state cpus[MAX_CPUS];
	__u32 followed[MAX_PIDS / 32];
	__u64 marks[MARK_COUNT];	/* by skb address: the address if rejected, plus 1 if selected */
};

#endif
