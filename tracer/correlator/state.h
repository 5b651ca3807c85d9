/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The correlator turns events, in time order, into packets.
 *
 * The kernel has no name for a packet but its skb's address, which the next packet often gets too,
 * and some frees have no tracepoint. So a packet is bound to an address only while the events at
 * that address continue its path. Any other event ends it, with a counted reason.
 *
 * What has no skb of its own is followed in another way:
 * - a send call, by the packet that it starts, or for TCP by the segment with its first byte;
 * - a segment that GRO merged, as a follower of the packet that it was merged into;
 * - received TCP data, by sequence number in its socket;
 * - a clone or a segment, by the packet that the CPU was handling when it appeared.
 */
#pragma once

#include <pthread.h>
#include <stdint.h>

#include "tracer/correlator/list.h"
#include "tracer/correlator/types.h"

#define EXPORT [[gnu::visibility("default")]]
#define BIT(point) (1ULL << (point))
#define POINTS_BETWEEN(first, last) (BIT((last) + 1) - BIT(first))
#define EGRESS_POINTS POINTS_BETWEEN(LOCAL_OUT, COMPLETED)

constexpr uint32_t MAX_PACKETS = 1 << 17;
constexpr uint32_t SKB_BUCKET_BITS = 16;
constexpr uint32_t BUCKET_BITS = 12;
constexpr uint32_t BATCH_CAPACITY = 256;
constexpr uint32_t TRANSMIT_DEPTH = 8;
constexpr uint32_t SEGMENTED_CAPACITY = 64;
constexpr uint32_t NET_RX_SOFTIRQ = 3;

/* A pointer that can tell whether its packet has been freed since. */
struct reference {
	struct packet *packet;
	uint64_t packet_id;
};

enum packet_kind { KIND_ARRIVAL, KIND_SEND, KIND_CARRIER, KIND_EARLY_READ };

/* KIND_CARRIER is an skb made on this host. It is not returned, but passes its times to sends. */
struct packet {
	uint64_t skb; /* 0 if unbound */
	struct packet *next_in_bucket;
	struct list link; /* in a socket, a flow bucket, or another packet's followers */
	struct list call_link; /* in the task whose system call it waits to return */
	struct list followers;
	uint64_t last_ns;
	uint64_t ready_id; /* of the data_ready event that announced it */
	uint64_t start_ns; /* when it was created */
	uint32_t socket_id, flow_key, length, sequence, end_sequence, hash, segment_count;
	uint32_t output_ifindex; /* only for packets from trace files */
	enum packet_kind kind : 8;
	bool has_sequence : 1, is_finished : 1, is_sampled_out : 1, is_pure_ack : 1;
	bool is_in_gro : 1, is_in_batch : 1, is_in_driver : 1, is_in_socket : 1, is_in_tcp : 1;
	bool is_consumed : 1, has_copies : 1, is_redirected : 1, is_reentering : 1;
	bool has_uncertain_skb : 1, is_reinjected : 1;
	bool is_read_early; /* a reader on another CPU has taken its skb before data_ready */
	struct packet_row row;
};

struct table_entry {
	struct table_entry *next;
	uint64_t last_ns;
	uint32_t key;
};

struct context {
	uint32_t id, interrupted_ns;
	uint64_t start_ns;
	uint16_t kind, number;
};

struct task {
	struct table_entry entry; /* the key is the TID */
	struct context context;
	char name[16];
	bool is_sending, allows_message;
	uint16_t last_cpu;
	uint64_t switched_out_ns, idle_ns_at_switch;
	struct list call_packets;
	struct reference send, carrier, consumed;
	struct timestamp entered, woken, running;
	uint64_t waking_ready_id;
};

struct socket {
	struct table_entry entry;
	struct list unready; /* TCP data that rcv_nxt has yet to pass, by end_sequence */
	struct list unread;
	struct list early_reads; /* UDP reads that were logged before their data_ready */
	struct list unsent; /* TCP sends, by sequence */
	struct list sent_segments; /* carriers that left before their call logged its byte range */
	uint32_t early_read_count, sent_segment_count, write_sequence;
	bool has_write_sequence, is_synchronized;
	/* What the last carrier showed, for sends that have none yet */
	bool is_selected;
	uint8_t output_ports;
};

struct napi {
	uint64_t key;
	struct timestamp irq, scheduled;
};

struct doorbell {
	uint64_t signature;
	struct timestamp timestamp;
};

struct header {
	uint8_t bytes[LOGGED_HEADER_BYTES];
	uint8_t length;
};

enum level { LEVEL_TASK, LEVEL_SOFTIRQ, LEVEL_IRQ };

struct cpu {
	struct timestamp now; /* of the current event */
	uint8_t silent_hits;
	bool has_silent_hits;
	uint8_t previous_type;

	struct task *task;
	struct context interrupts[LEVEL_IRQ + 1]; /* by level; `id` is 0 where none is running */
	uint64_t idle_ns;
	struct activity *history;
	uint64_t history_count;

	/* An interrupt can log between a header and its event, so they form a stack. */
	struct header headers[4];
	uint32_t header_count;

	struct timestamp irq, poll, poll_irq, poll_scheduled, xdp, xdp_done;
	uint32_t xdp_pass_count;
	struct reference batch[BATCH_CAPACITY]; /* the packets that this poll has received */
	uint32_t batch_count;
	bool is_batch_partial; /* its first packets were lost in a gap */
	struct reference current, last_delivered;
	uint64_t ready_id;

	struct transmit {
		uint64_t skb;
		struct reference packet;
	} transmits[TRANSMIT_DEPTH];
	uint32_t transmit_count;
	struct segmented {
		struct reference packet;
		uint32_t hash, segment_count;
		uint64_t skb;
		bool is_queued; /* a qdisc holds the segments */
	} segmented[SEGMENTED_CAPACITY];
	uint32_t segmented_first, segmented_end;
};

struct correlator {
	struct correlator_config config;
	struct correlator_counters counters;
	pthread_mutex_t lock;
	uint64_t now_ns, next_sweep_ns, last_id, random_state;
	uint32_t last_context_id, history_mask;

	struct packet *pool, *free_packets;
	uint32_t pool_used;
	struct packet *by_skb[1 << SKB_BUCKET_BITS];
	struct list gro_flows[1 << BUCKET_BITS], tcp_flows[1 << BUCKET_BITS];
	struct table_entry *tasks[1 << BUCKET_BITS], *sockets[1 << BUCKET_BITS];
	struct napi napis[1 << BUCKET_BITS];
	struct doorbell doorbells[1 << BUCKET_BITS];
	struct cpu *cpus[MAX_CPUS];
	uint32_t cpu_limit;

	struct packet_row *rows; /* a ring */
	uint32_t row_capacity, first_row, row_count;
	struct function_event *function_events;
	uint32_t function_event_count;
};

static inline uint32_t hash_key(uint64_t key, uint32_t bits)
{
	return key * 0x9e3779b97f4a7c15 >> (64 - bits);
}

static inline bool is_sequence_before(uint32_t first, uint32_t second)
{
	return (int32_t)(first - second) < 0;
}

static inline struct reference make_reference(struct packet *packet)
{
	return (struct reference){ packet, packet ? packet->row.packet_id : 0 };
}

static inline struct packet *resolve_reference(struct reference reference)
{
	return reference.packet && reference.packet->row.packet_id == reference.packet_id ?
		       reference.packet : nullptr;
}

/* The packet at `node` of `list`, or nullptr if that is the list's head. */
static inline struct packet *get_packet_at(const struct list *list, struct list *node)
{
	return node == list ? nullptr : CONTAINER_OF(node, struct packet, link);
}

#define get_first_packet(list) get_packet_at(list, (list)->next)
#define get_last_packet(list) get_packet_at(list, (list)->previous)

static inline bool has_point(const struct packet *packet, enum point point)
{
	return packet->row.points & BIT(point);
}

/* Whether the packet has yet to reach `point`. A send call may return at any time. */
static inline bool is_before_point(const struct packet *packet, enum point point)
{
	return !(packet->row.points & POINTS_BETWEEN(point, RETURNED - 1));
}

/* A TCP segment with no payload has no reader, and TCP frees it in several ways. */
static inline bool is_local_ack(const struct packet *packet)
{
	return packet->is_pure_ack && !(packet->row.points & EGRESS_POINTS);
}

/* Ignores a timestamp that was never taken. */
static inline void set_timestamp(struct packet *packet, enum point point,
				 const struct timestamp *timestamp)
{
	if (!timestamp->ns)
		return;
	packet->row.timestamps[point] = *timestamp;
	packet->row.points |= BIT(point);
	if (timestamp->ns > packet->last_ns)
		packet->last_ns = timestamp->ns;
}

static inline enum level get_level(const struct cpu *cpu)
{
	return cpu->interrupts[LEVEL_IRQ].id	 ? LEVEL_IRQ :
	       cpu->interrupts[LEVEL_SOFTIRQ].id ? LEVEL_SOFTIRQ :
						   LEVEL_TASK;
}

/* packets.c */
void *allocate_zeroed(size_t bytes);
struct packet *create_packet(struct correlator *self, enum packet_kind kind);
struct packet *copy_packet(struct correlator *self, const struct packet *source);
struct packet *find_packet(struct correlator *self, uint64_t skb);
void bind_skb(struct correlator *self, struct packet *packet, uint64_t skb);
void unbind_skb(struct correlator *self, struct packet *packet);
void release_stale_skb(struct correlator *self, struct packet *packet);
void copy_timestamps(struct packet *target, const struct packet *source, uint64_t points);
void inherit_path(struct packet *follower, const struct packet *leader);
void finish_packet(struct correlator *self, struct packet *packet, enum packet_status status);
void finish_list(struct correlator *self, struct list *list, enum packet_status status);
void finish_older_packets(struct correlator *self, uint64_t before_ns, enum packet_status status);
uint8_t match_ports(const struct correlator *self, const struct event *event);

/* tables.c */
struct task *find_task(struct correlator *self, uint32_t tid);
struct task *get_task(struct correlator *self, uint32_t tid);
struct socket *get_socket(struct correlator *self, uint32_t socket_id);
void close_socket(struct correlator *self, uint32_t socket_id);
void free_idle_entries(struct correlator *self, uint64_t before_ns);

/* headers.c */
struct header_summary {
	uint8_t protocol; /* 0 if no header was logged */
	bool is_fragment, is_later_fragment, has_sequence;
	uint32_t header_bytes; /* IP and transport */
	uint32_t flow_key, sequence, payload_bytes;
	uint16_t destination_port;
};

void push_header(struct cpu *cpu, const struct event *event);
const struct header *pop_header(struct cpu *cpu, const struct event *event);
void store_header(struct packet *packet, const struct header *header);
struct header_summary summarize_header(const uint8_t *header, uint32_t length);
#define summarize_packet(packet) summarize_header((packet)->row.header, (packet)->row.header_length)

/* Each of these handles the events of one part of the path. */
typedef void event_handler(struct correlator *self, struct cpu *cpu, const struct event *event);

/* contexts.c */
event_handler handle_interrupt_entry, handle_interrupt_exit, handle_task_switch, handle_waking;
event_handler handle_call_entry, handle_call_exit;
void reset_context(struct correlator *self, struct cpu *cpu);
void update_timestamp_context(struct cpu *cpu);
struct task *enter_task(struct correlator *self, struct cpu *cpu, uint32_t tid);

/* polls.c */
event_handler handle_poll_request, handle_poll_entry, handle_poll_exit, handle_xdp;
void discard_poll_requests(struct correlator *self);
void begin_softirq_poll(struct correlator *self, struct cpu *cpu);
void stamp_poll(struct cpu *cpu, struct packet *packet);

/* ingress.c */
event_handler handle_arrival, handle_ingress_step, handle_list_receive;
void close_batch(struct correlator *self, struct cpu *cpu);
struct packet *find_received_packet(struct correlator *self, struct cpu *cpu, uint64_t skb,
				    uint32_t iif);

/* tcp_receive.c, udp_receive.c, reads.c */
event_handler handle_tcp_segment, handle_tcp_ready, handle_tcp_read;
event_handler handle_udp_ready, handle_udp_read, handle_udp_read_next;
void add_to_tcp_flow(struct correlator *self, struct packet *packet,
		     const struct header_summary *summary);
void mark_read(struct correlator *self, struct cpu *cpu, struct packet *packet,
	       const struct event *event);
void end_read(struct correlator *self, struct cpu *cpu, struct packet *packet);

/* sends.c */
event_handler handle_socket_step, handle_message_sent;
void attach_send(struct correlator *self, struct cpu *cpu, struct packet *carrier);
bool complete_tcp_sends(struct correlator *self, struct packet *carrier);
void end_send(struct correlator *self, struct cpu *cpu, struct packet *send, int32_t result);

/* egress.c, frees.c */
event_handler handle_egress_step, handle_neighbour_wait, handle_queued, handle_enqueued;
event_handler handle_driver_entry, handle_posted, handle_driver_exit;
event_handler handle_tx_completed, handle_consumed, handle_dropped;
void note_qdisc_wait(struct packet *packet, uint64_t end_ns);

/* correlator.c */
EXPORT struct correlator *correlator_create(uint32_t row_capacity, uint32_t history_size);
EXPORT void correlator_destroy(struct correlator *self);
EXPORT void correlator_flush(struct correlator *self, uint64_t now_ns);
void process_event(struct correlator *self, uint32_t cpu_index, const struct event *event,
		   uint64_t ns);
