/* SPDX-License-Identifier: GPL-2.0-only */
/* What the correlator takes and returns. Python reads these layouts from types.bpf.c's BTF. */
#pragma once

#include "module/events.h"

/* The points at which a packet gets a timestamp, in an order that every path respects. */
enum point {
	CALL, COPY, HEADERS,
	DOORBELL, IRQ, SCHEDULED, BACKLOG, POLL, XDP, XDP_DONE, GRO, STEERED, RECEIVED,
	GENERIC_XDP, GENERIC_XDP_DONE, IP_RX, PREROUTING, PREROUTING_DONE,
	LOCAL_OUT, ENCRYPT, IP_OUT, IP_FINISH, DEVICE, QUEUED, DRIVER, POSTED, DRIVER_DONE, COMPLETED,
	DELIVER, TRANSPORT, IN_SOCKET, WOKEN, RUNNING, READING,
	RETURNED,
	POINT_COUNT
};

enum packet_status {
	STATUS_COMPLETE,
	STATUS_DROPPED,
	/* The reasons for an incomplete packet */
	STATUS_IN_FLIGHT,
	STATUS_EXPIRED,
	STATUS_LOST_EVENTS,
	STATUS_SKB_REUSED,
	STATUS_CONSUMED,
	STATUS_XDP_REDIRECT,
	STATUS_SOCKET_CLOSED,
	STATUS_READ_WITHOUT_CALL,
	STATUS_SENT_NO_PACKET,
	STATUS_IGNORED, /* never returned */
};

enum packet_flag {
	PACKET_SELECTED = 1,
	PACKET_TCP = 2,
	PACKET_IN_QDISC = 4,
	PACKET_AWAITED_NEIGHBOUR = 8,
	PACKET_HANDED_OVER = 16, /* to the peer of a virtual device */
	PACKET_ROUTED_LOCAL = 32,
	PACKET_ROUTED_OUT = 64,
	PACKET_XDP_VERDICT = 128, /* it ended in XDP, before it had an skb */
	PACKET_DRIVER_POSTED = 256, /* POSTED is the driver's own timestamp, not its exit */
};

enum occupant_kind { OCCUPANT_TASK, OCCUPANT_SOFTIRQ, OCCUPANT_IRQ, OCCUPANT_VECTOR };

enum correlator_limit { MAX_PORT_RULES = 256, WEIGHT_UNIT = 64 };

/* All but `ns` are running counts, to be subtracted from another timestamp's of the same CPU. */
struct timestamp {
	__u64 ns;
	__u32 weight; /* of the CPU's probe hits; one that logs at a tracepoint adds WEIGHT_UNIT */
	__u16 hits;
	__u16 cpu;
	__u32 context; /* the task, or one run of an interrupt handler or softirq */
	__u32 interrupted_ns; /* the time that others took from that context */
};

/* One pass of one packet through this host. */
struct packet_row {
	__u64 packet_id;
	__u64 parent_id; /* the hop before, across a virtual device; 0 if none */
	__u64 points; /* a bit for each valid timestamp */
	__u64 end_ns; /* when it got its status */
	__u64 qdisc_start_ns, qdisc_ns; /* its longest wait in any qdisc */
	__u32 netns, ifindex; /* the device that it arrived on */
	__u32 input_ifindex; /* the device that IP saw, such as a VLAN; 0 if unknown */
	__u32 tid; /* of the sender or reader */
	__u32 drop_reason;
	__u16 flags, queue;
	__u8 status, header_length;
	__u8 input_ports, output_ports; /* a bit for each port */
	__u8 header[LOGGED_HEADER_BYTES];
	struct timestamp timestamps[POINT_COUNT];
};

/* A context ran on a CPU from `ns` until the next entry. */
struct activity {
	__u64 ns;
	__u32 context;
	__u16 kind, number;
};

struct function_event {
	struct timestamp timestamp;
	__u32 index, is_exit;
};

/* Assigns a device to a port. 0 matches every namespace, or every device in one. */
struct port_rule {
	__u32 netns, ifindex, is_input_only, port;
};

struct correlator_config {
	__u8 forwards, reads;
	__u8 selects_all; /* there is no filter */
	__u8 polls_by_softirq; /* no probe is at the entry of a poll */
	__u8 has_message_probe;
	__u8 awaits_completion;
	__u8 has_generic_xdp;
	__u8 is_calibrating; /* some probes are detached, so a packet may skip any point */
	__u32 sample_interval; /* for sends; arrivals are sampled in the kernel */
	__u32 unspecified_drop_reason;
	__u32 silent_weight;
	__u32 weights[EVENT_TYPE_COUNT];
	__u32 port_rule_count;
	struct port_rule port_rules[MAX_PORT_RULES];
};

struct correlator_counters {
	__u64 event_count;
	__u64 lost_events; /* overwritten in a ring */
	__u64 lost_packets; /* for lack of memory, or of room in the output */
};
