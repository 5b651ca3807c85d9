/* SPDX-License-Identifier: GPL-2.0-only */
/* Passes the tracepoint records of a file to the correlator, and keeps the packets that it returns. */
#pragma once

#include "tracer/graph/store.h"

enum record_type {
	RECORD_OTHER,
	RECORD_IRQ_ENTRY,
	RECORD_IRQ_EXIT,
	RECORD_SOFTIRQ_RAISE,
	RECORD_SOFTIRQ_ENTRY,
	RECORD_SOFTIRQ_EXIT,
	RECORD_SEND_ENTRY,
	RECORD_SEND_EXIT,
	RECORD_HAND_OFF, /* this and the following have an skb address */
	RECORD_BACKLOG,
	RECORD_RECEIVED,
	RECORD_QUEUED,
	RECORD_ENQUEUED,
	RECORD_DRIVER_ENTRY,
	RECORD_DRIVER_EXIT,
	RECORD_COPIED,
	RECORD_CONSUMED,
	RECORD_DROPPED,
};

struct record {
	enum record_type type;
	int64_t ns;
	uint32_t cpu;
	uint32_t pid;
	uint64_t skb;
	uint32_t ifindex; /* from get_ifindex() */
	uint32_t length;
	uint32_t vector; /* of a softirq */
	uint32_t result; /* of the driver */
};

enum path { PATH_ROUTE, PATH_TX, PATH_RX, PATH_COUNT };

struct packet_log {
	struct correlator *correlator; /* created for the first record */
	struct map cpu_indexes;
	struct names devices;
	bool has_open_packets; /* a record has come since the last gap */
	struct array rows[PATH_COUNT]; /* of struct stored_row */
};

/* records.c */
enum record_type get_record_type(const char *name, size_t length);
/* A file names its devices, so they are numbered here, from 1. */
uint32_t get_ifindex(struct packet_log *log, const char *name, size_t length);
void add_record(struct packet_log *log, const struct record *record);
/* Ends all packets in flight: at lost events if `is_gap`, else at the end of a buffer. */
void end_packets(struct packet_log *log, bool is_gap);
/* How many records started no packet because the correlator's pool was full. */
uint64_t count_untracked_records(const struct packet_log *log);
void free_packet_log(struct packet_log *log);

/* translate.c. `ns` is never 0. */
void translate_record(struct correlator *self, uint32_t cpu_index, const struct record *record,
		      uint64_t ns);
