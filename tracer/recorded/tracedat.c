// SPDX-License-Identifier: GPL-2.0-only
/* Reads the trace.dat that is standard input. Its own formats say where each field is. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tracer/recorded/headers.h"
#include "tracer/recorded/pages.h"
#include "tracer/recorded/tally.h"

#define MAX_DEPTH 100000

/* libtracecmd exports these without declaring them. */
const char *tracecmd_get_uname(struct tracecmd_input *input) __attribute__((weak));
const char *tracecmd_get_trace_clock(struct tracecmd_input *input) __attribute__((weak));

struct field {
	int offset;
	int size; /* 0 if the event has no such field */
};

struct format {
	enum { UNSEEN, GRAPH_ENTRY, GRAPH_EXIT, OTHER } type;
	const char *name;
	uint64_t count;
	enum record_type record_type;
	struct field pid, func, depth, calltime, rettime, skb, device, length, vector, status;
};

struct reader {
	struct tally *tally;
	struct tep_handle *tep;
	bool swapped;
	bool counts_ns;
	struct map functions; /* by address */
	struct format formats[EVENT_IDS];
};

static struct field find_field(struct tep_event *event, const char *name)
{
	struct tep_format_field *field = event ? tep_find_any_field(event, name) : nullptr;

	if (!field || field->offset < 0 || field->offset > UINT16_MAX)
		return (struct field){};
	return (struct field){ field->offset, field->size };
}

static inline uint64_t number(const struct reader *reader, const struct tep_record *record,
			      struct field field)
{
	const char *at = (const char *)record->data + field.offset;
	uint64_t wide;
	uint32_t word;
	uint16_t half;

	if (field.size > record->size - field.offset)
		return 0;
	switch (field.size) {
	case sizeof(wide):
		memcpy(&wide, at, sizeof(wide));
		return reader->swapped ? __builtin_bswap64(wide) : wide;
	case sizeof(word):
		memcpy(&word, at, sizeof(word));
		return reader->swapped ? __builtin_bswap32(word) : word;
	case sizeof(half):
		memcpy(&half, at, sizeof(half));
		return reader->swapped ? __builtin_bswap16(half) : half;
	}
	return 0;
}

static void learn_format(struct reader *reader, struct format *format, int id)
{
	struct tep_event *event = headers_event(reader->tep, id);
	const char *name = event ? event->name : "unknown";

	*format = (struct format){
		.type = OTHER,
		.name = name,
		.record_type = get_record_type(name, strlen(name)),
		.pid = find_field(event, "common_pid"),
		.func = find_field(event, "func"),
		.depth = find_field(event, "depth"),
		.calltime = find_field(event, "calltime"),
		.rettime = find_field(event, "rettime"),
		.skb = find_field(event, "skbaddr"),
		.device = find_field(event, "name"),
		.length = find_field(event, "len"),
		.vector = find_field(event, "vec"),
		.status = find_field(event, "rc"),
	};
	if (!strcmp(name, "funcgraph_entry") || !strcmp(name, "fgraph_retaddr_entry"))
		format->type = GRAPH_ENTRY;
	if (!strcmp(name, "funcgraph_exit"))
		format->type = GRAPH_EXIT;
}

static uint32_t function_at(struct reader *reader, uint64_t address)
{
	uint32_t *function = map_value(&reader->functions, address);

	if (*function == NONE) {
		const char *name = tep_find_function(reader->tep, address);
		char hex[sizeof("0xffffffffffffffff")];

		if (!name) {
			snprintf(hex, sizeof(hex), "0x%llx", (unsigned long long)address);
			name = hex;
		}
		*function = calls_function(&reader->tally->calls, name, strcspn(name, " \t"));
	}
	return *function;
}

static void read_call(struct reader *reader, const struct format *format,
		      const struct tep_record *record)
{
	uint64_t task = task_key(number(reader, record, format->pid), record->cpu);
	uint32_t function = function_at(reader, number(reader, record, format->func));
	uint32_t depth = number(reader, record, format->depth);
	int64_t ns;

	if (depth > MAX_DEPTH)
		return;
	if (format->type == GRAPH_ENTRY) {
		calls_enter(&reader->tally->calls, task, depth, function);
		return;
	}
	ns = number(reader, record, format->rettime) - number(reader, record, format->calltime);
	calls_exit(&reader->tally->calls, task, depth, function,
		   format->calltime.size && format->rettime.size ? ns : UNKNOWN_NS);
}

static void read_packet_event(struct reader *reader, const struct format *format,
			      const struct tep_record *record)
{
	/* A string's field holds its length and its offset in the record. */
	uint32_t place = number(reader, record, format->device);
	int start = place & 0xffff, length = place >> 16;
	struct record event = {
		.type = format->record_type,
		.ns = reader->counts_ns ? (int64_t)record->ts : UNKNOWN_NS,
		.cpu = record->cpu,
		.pid = number(reader, record, format->pid),
		.skb = number(reader, record, format->skb),
		.length = number(reader, record, format->length),
		.vector = number(reader, record, format->vector),
		.result = number(reader, record, format->status),
	};

	if (length && start + length <= record->size) {
		const char *name = (const char *)record->data + start;

		event.ifindex = get_ifindex(&reader->tally->packets, name, strnlen(name, length));
	}
	tally_packet_event(reader->tally, &event);
}

static int read_record(struct tracecmd_input *input, struct tep_record *record, int cpu, void *data)
{
	struct reader *reader = data;
	uint16_t id = number(reader, record, (struct field){ 0, sizeof(id) });
	struct format *format = &reader->formats[id];

	if (record->missed_events)
		tally_gap(reader->tally, record->missed_events > 0 ? record->missed_events : 0);
	if (format->type == UNSEEN)
		learn_format(reader, format, id);
	format->count++;
	if (format->type != OTHER)
		read_call(reader, format, record);
	else if (format->record_type != RECORD_OTHER)
		read_packet_event(reader, format, record);
	return 0;
}

static bool has_clock(struct tracecmd_input *input, const char *name)
{
	const char *clock = tracecmd_get_trace_clock ? tracecmd_get_trace_clock(input) : nullptr;

	return clock && !strcmp(clock, name);
}

static void read_buffer(struct reader *reader, struct tracecmd_input *input, const char *name)
{
	reader->counts_ns = !has_clock(input, "counter") && !has_clock(input, "uptime") &&
			    !has_clock(input, "x86-tsc") && !has_clock(input, "ppc-tb");
	/* Only libtracecmd knows the rate at which tsc2nsec's cycles become time. */
	if (has_clock(input, "tsc2nsec") || !pages_iterate(input, name, read_record, reader))
		tracecmd_iterate_events(input, nullptr, 0, read_record, reader);
	/* The next buffer starts at the beginning of time again. */
	calls_gap(&reader->tally->calls);
	end_packets(&reader->tally->packets, false);
}

static void read_buffers(struct reader *reader, struct tracecmd_input *top)
{
	read_buffer(reader, top, "");
	for (int i = 0; i < tracecmd_buffer_instances(top); i++) {
		struct tracecmd_input *instance = tracecmd_buffer_instance_handle(top, i);

		if (!instance)
			refuse(DAMAGED);
		read_buffer(reader, instance, tracecmd_buffer_instance_name(top, i));
	}
	for (size_t id = 0; id < EVENT_IDS; id++) {
		const char *name = reader->formats[id].name;
		uint64_t count = reader->formats[id].count;

		if (count)
			tally_kind(reader->tally, name, strlen(name))->count += count;
	}
}

/* nullptr if libtracecmd cannot read it. Nothing here is freed: the process ends with the file. */
EXPORT struct tracecmd_input *tracedat_open(void)
{
	tracecmd_set_loglevel(TEP_LOG_CRITICAL);
	return tracecmd_open(TRACE_FILE, TRACECMD_FL_LOAD_NO_PLUGINS);
}

/* Such as "Linux host 6.1.0-18-amd64 x86_64", or nullptr. */
EXPORT const char *tracedat_uname(struct tracecmd_input *input)
{
	return tracecmd_get_uname ? tracecmd_get_uname(input) : nullptr;
}

/* Returns nullptr, or what the file holds too much of. */
EXPORT const char *tracedat_read(struct tally *tally, struct tracecmd_input *input)
{
	static struct reader reader;

	if (setjmp(refusal_point))
		return refusal;
	reader.tally = tally;
	reader.tep = tracecmd_get_tep(input);
	reader.swapped = tep_is_file_bigendian(reader.tep) != tep_is_local_bigendian(reader.tep);
	read_buffers(&reader, input);
	return nullptr;
}
