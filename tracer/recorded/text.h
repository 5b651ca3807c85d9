/* SPDX-License-Identifier: GPL-2.0-only */
/* Reads traces as text, a line at a time. Lines that are no record are counted as skipped. */
#ifndef LATPROBE_RECORDED_TEXT_H
#define LATPROBE_RECORDED_TEXT_H

#include "tracer/recorded/span.h"
#include "tracer/recorded/tally.h"

#define NS_PER_US 1000
#define NS_PER_SECOND 1000000000

/* What a line's columns say. NONE and UNKNOWN_NS stand for a column that it lacks. */
struct context {
	uint32_t cpu;
	uint32_t pid;
	int64_t time_ns;
	int64_t duration_ns;
};

#define NO_CONTEXT ((struct context){ NONE, NONE, UNKNOWN_NS, UNKNOWN_NS })

/* The number at the end of a word such as "sshd-812" or "812/815", or NONE. */
uint32_t pid_of(struct span word);

/* Takes all up to and including function_graph's CPU column, " 3)". */
bool take_cpu(struct span *span, uint32_t *cpu);

/* Fills in the CPU and pid that a line leaves out from the lines before, and keys its task. */
uint64_t text_task(struct tally *tally, struct context *context);

/* Whether the line begins as an event's does, up to its timestamp. */
bool has_event_head(struct span line);

/* Each of these returns whether the text was of its kind. */
bool read_graph_columns(struct tally *tally, struct context context, struct span line);
bool read_graph_fields(struct tally *tally, struct context context, struct span fields, bool exit);
bool read_event_line(struct tally *tally, struct span line);
bool read_event(struct tally *tally, struct context context, struct span event);

/* Reads whole lines. Returns nullptr, or what they hold too much of. */
EXPORT const char *text_read(struct tally *tally, const char *text, size_t length);

#endif
