// SPDX-License-Identifier: GPL-2.0-only
#include <stdlib.h>

#include "tracer/recorded/tally.h"

struct tally *tally_new(bool separate_calls)
{
	struct tally *tally = calloc(1, sizeof(*tally));

	if (tally)
		tally->calls.separate = separate_calls;
	return tally;
}

struct event_kind *tally_kind(struct tally *tally, const char *name, size_t length)
{
	uint32_t number = names_number(&tally->event_names, name, length);

	if (number == array_count(&tally->event_kinds, struct event_kind))
		array_add(&tally->event_kinds, struct event_kind)->type = get_record_type(name, length);
	return array_at(&tally->event_kinds, struct event_kind, number);
}

void tally_packet_event(struct tally *tally, const struct record *record)
{
	if (record->type >= RECORD_HAND_OFF && !record->skb) {
		tally->totals.unaddressed++;
		return;
	}
	if (record->ns < 0) {
		tally->totals.unstamped++;
		return;
	}
	tally->totals.fine_stamps += record->ns % 1000 != 0;
	add_record(&tally->packets, record);
}

void tally_gap(struct tally *tally, uint64_t lost_events)
{
	tally->totals.gaps++;
	tally->totals.lost_events += lost_events;
	calls_gap(&tally->calls);
	end_packets(&tally->packets, true);
}

const char *tally_finish(struct tally *tally)
{
	if (setjmp(refusal_point))
		return refusal;
	calls_finish(&tally->calls);
	end_packets(&tally->packets, false);
	tally->totals.untracked_records = count_untracked_records(&tally->packets);
	tally->totals.unfinished = tally->calls.unfinished;
	tally->totals.unopened = tally->calls.unopened;
	return nullptr;
}

const void *tally_part(struct tally *tally, unsigned int part, size_t *bytes)
{
	const struct array parts[] = {
		{ .items = &tally->totals, .bytes = sizeof(tally->totals) },
		tally->calls.names.text,
		tally->calls.functions,
		tally->calls.nodes,
		tally->event_names.text,
		tally->event_kinds,
		tally->packets.rows[PATH_ROUTE],
		tally->packets.rows[PATH_TX],
		tally->packets.rows[PATH_RX],
	};

	*bytes = parts[part].bytes;
	return parts[part].items;
}

void tally_free(struct tally *tally)
{
	calls_free(&tally->calls);
	free_packet_log(&tally->packets);
	names_free(&tally->event_names);
	table_free(&tally->running);
	free(tally->event_kinds.items);
	free(tally);
}
