/* SPDX-License-Identifier: GPL-2.0-only */
/* All that is kept of a trace, whichever reader fills it. tally.py is the other side. */
#ifndef LATPROBE_RECORDED_TALLY_H
#define LATPROBE_RECORDED_TALLY_H

#include "tracer/graph/calls.h"
#include "tracer/recorded/records.h"

#define EXPORT __attribute__((visibility("default")))

struct event_kind {
	uint64_t count;
	uint64_t type; /* an enum record_type */
};

struct totals {
	uint64_t lines;
	uint64_t graph_lines;
	uint64_t broken_lines; /* skipped: see skip_line() in text.c */
	uint64_t first_broken_line;
	uint64_t gaps;
	uint64_t lost_events; /* in those gaps whose size the trace gives */
	uint64_t unfinished;
	uint64_t unopened;
	uint64_t fine_stamps; /* packet events stamped more finely than to the microsecond */
	uint64_t unstamped; /* packet events with no time, or none in seconds */
	uint64_t unaddressed; /* and those whose skb's address is hidden */
	uint64_t untracked_records; /* see count_untracked_records() */
};

struct tally {
	struct calls calls;
	struct packet_log packets;
	struct names event_names;
	struct array event_kinds;
	struct totals totals;

	/* What the text reader carries from line to line. */
	struct table running; /* the task on each CPU */
	uint32_t cpu;
	bool saw_graph_header;
	uint64_t pending_lines; /* unrecognized lines since the last record */
	uint64_t first_pending_line;
};

/* The kind of event with that name. It may move at the next call. */
struct event_kind *tally_kind(struct tally *tally, const char *name, size_t length);
void tally_packet_event(struct tally *tally, const struct record *record);
void tally_gap(struct tally *tally, uint64_t lost_events);

EXPORT struct tally *tally_new(bool separate_calls);
/* Call once, after the last event. Returns nullptr, or what the trace holds too much of. */
EXPORT const char *tally_finish(struct tally *tally);
/* The bytes of the part with that number, which last until tally_free(). */
EXPORT const void *tally_part(struct tally *tally, unsigned int part, size_t *bytes);
EXPORT void tally_free(struct tally *tally);

#endif
