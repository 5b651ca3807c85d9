// SPDX-License-Identifier: GPL-2.0-only
#include <stdlib.h>
#include <string.h>

#include "tracer/correlator/state.h"
#include "tracer/recorded/records.h"

/* To the correlator a time of 0 is no timestamp. Subtracting the offset turns that into -1. */
constexpr uint64_t TIME_OFFSET_NS = 1;

/* stages.py mirrors these points, the row and the statuses. */
static const enum point stored_points[] = {
	IRQ, BACKLOG, GRO, RECEIVED, READING, CALL, QUEUED, DRIVER, POSTED, COMPLETED,
};

struct stored_row {
	int64_t ns[ARRAY_SIZE(stored_points)]; /* -1 where the packet has no timestamp */
	uint32_t status, is_in_qdisc;
};

static_assert(STATUS_COMPLETE == 0 && STATUS_DROPPED == 1 && STATUS_IN_FLIGHT == 2 &&
	      STATUS_EXPIRED == 3 && STATUS_LOST_EVENTS == 4 && STATUS_SKB_REUSED == 5 &&
	      STATUS_CONSUMED == 6);

static const struct {
	const char *name;
	enum record_type type;
} record_types[] = {
	{ "irq_handler_entry", RECORD_IRQ_ENTRY },
	{ "irq_handler_exit", RECORD_IRQ_EXIT },
	{ "softirq_raise", RECORD_SOFTIRQ_RAISE },
	{ "softirq_entry", RECORD_SOFTIRQ_ENTRY },
	{ "softirq_exit", RECORD_SOFTIRQ_EXIT },
	{ "sys_enter_sendto", RECORD_SEND_ENTRY },
	{ "sys_enter_sendmsg", RECORD_SEND_ENTRY },
	{ "sys_enter_sendmmsg", RECORD_SEND_ENTRY },
	{ "sys_exit_sendto", RECORD_SEND_EXIT },
	{ "sys_exit_sendmsg", RECORD_SEND_EXIT },
	{ "sys_exit_sendmmsg", RECORD_SEND_EXIT },
	{ "napi_gro_receive_entry", RECORD_HAND_OFF },
	{ "napi_gro_frags_entry", RECORD_HAND_OFF },
	{ "netif_receive_skb_entry", RECORD_HAND_OFF },
	{ "netif_receive_skb_list_entry", RECORD_HAND_OFF },
	{ "netif_rx", RECORD_BACKLOG },
	{ "netif_receive_skb", RECORD_RECEIVED },
	{ "net_dev_queue", RECORD_QUEUED },
	{ "qdisc_enqueue", RECORD_ENQUEUED },
	{ "net_dev_start_xmit", RECORD_DRIVER_ENTRY },
	{ "net_dev_xmit", RECORD_DRIVER_EXIT },
	{ "skb_copy_datagram_iovec", RECORD_COPIED },
	{ "consume_skb", RECORD_CONSUMED },
	{ "kfree_skb", RECORD_DROPPED },
};

enum record_type get_record_type(const char *name, size_t length)
{
	for (size_t index = 0; index < ARRAY_SIZE(record_types); index++)
		if (strlen(record_types[index].name) == length &&
		    !memcmp(record_types[index].name, name, length))
			return record_types[index].type;
	return RECORD_OTHER;
}

uint32_t get_ifindex(struct packet_log *log, const char *name, size_t length)
{
	return names_number(&log->devices, name, length) + 1;
}

static void store_row(struct packet_log *log, const struct packet_row *row)
{
	bool is_received = row->points & BIT(RECEIVED), is_queued = row->points & BIT(QUEUED);
	struct stored_row *stored;

	/* GRO merged it into another packet, or the trace ended. */
	if (!is_received && !is_queued)
		return;
	stored = array_add(&log->rows[!is_queued ? PATH_RX : is_received ? PATH_ROUTE : PATH_TX],
			   struct stored_row);
	for (size_t index = 0; index < ARRAY_SIZE(stored_points); index++) {
		enum point point = stored_points[index];

		/* With RPS the correlator keeps the driver's hand-off under another name. */
		if (point == GRO && row->points & BIT(STEERED))
			point = STEERED;
		stored->ns[index] = (row->points & BIT(point) ? row->timestamps[point].ns : 0) - TIME_OFFSET_NS;
	}
	stored->status = row->status;
	stored->is_in_qdisc = !!(row->flags & PACKET_IN_QDISC);
}

/* Runs after each record, so the correlator's ring always starts at index 0. */
static void store_rows(struct packet_log *log)
{
	struct correlator *correlator = log->correlator;

	for (uint32_t index = 0; index < correlator->row_count; index++)
		store_row(log, &correlator->rows[index]);
	correlator->row_count = 0;
}

static struct correlator *create_correlator(void)
{
	struct correlator *correlator = correlator_create(MAX_PACKETS, 1);

	correlator->config = (struct correlator_config){
		.forwards = true,
		.selects_all = true,
		.polls_by_softirq = true,
		.awaits_completion = true,
		.port_rule_count = 1, /* the zeroed rule matches every device */
	};
	return correlator;
}

void add_record(struct packet_log *log, const struct record *record)
{
	uint32_t *cpu_index = map_value(&log->cpu_indexes, record->cpu);

	static_assert(MAX_CPUS == 1024);
	if (log->cpu_indexes.used > MAX_CPUS)
		refuse("packet events from more than 1024 CPUs");
	if (*cpu_index == NONE)
		*cpu_index = log->cpu_indexes.used - 1;
	if (!log->correlator)
		log->correlator = create_correlator();
	log->has_open_packets = true;
	translate_record(log->correlator, *cpu_index, record, record->ns + TIME_OFFSET_NS);
	store_rows(log);
}

void end_packets(struct packet_log *log, bool is_gap)
{
	if (!log->has_open_packets)
		return;
	log->has_open_packets = false;
	if (is_gap) {
		process_event(log->correlator, 0, &(struct event){ .type = EVENT_GAP }, 0);
	} else {
		correlator_flush(log->correlator, 0);
		log->correlator->next_sweep_ns = 0; /* the next buffer's times start again */
	}
	store_rows(log);
}

uint64_t count_untracked_records(const struct packet_log *log)
{
	return log->correlator ? log->correlator->counters.lost_packets : 0;
}

void free_packet_log(struct packet_log *log)
{
	if (log->correlator)
		correlator_destroy(log->correlator);
	free(log->cpu_indexes.slots);
	names_free(&log->devices);
	for (int path = 0; path < PATH_COUNT; path++)
		free(log->rows[path].items);
}
