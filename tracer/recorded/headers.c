// SPDX-License-Identifier: GPL-2.0-only
/*
 * libtracecmd opens a file by having libtraceevent parse all of the kernel's 2,000 event formats,
 * and scanf() its 100,000 symbols. That takes longer than reading a million records, and no flag
 * turns it off. The loader finds the two functions here before libtraceevent's of the same names.
 * They only save time: a libtracecmd that does not call them gives the same result.
 */
#include <stdlib.h>
#include <string.h>

#include "tracer/recorded/headers.h"
#include "tracer/recorded/tally.h"

#define ID_LINE "\nID: "

static char *unparsed[EVENT_IDS];

/* Keeps the format until a record needs it. libtracecmd looks ftrace's own up at once. */
EXPORT enum tep_errno tep_parse_event(struct tep_handle *tep, const char *text, unsigned long size,
				      const char *system)
{
	char *copy = strcmp(system, "ftrace") ? strndup(text, size) : nullptr;
	const char *id = copy ? strstr(copy, ID_LINE) : nullptr;
	struct tep_event *event;

	if (!id) {
		free(copy);
		return tep_parse_format(tep, &event, text, size, system);
	}
	unparsed[strtoul(id + strlen(ID_LINE), nullptr, 10) % EVENT_IDS] = copy;
	return 0;
}

struct tep_event *headers_event(struct tep_handle *tep, uint16_t id)
{
	struct tep_event *event;

	if (unparsed[id])
		tep_parse_format(tep, &event, unparsed[id], strlen(unparsed[id]), "");
	free(unparsed[id]);
	unparsed[id] = nullptr;
	return tep_find_event(tep, id);
}

/* Each line is "ffffffff81000000 T name", and perhaps a tab and the module. */
EXPORT int tep_parse_kallsyms(struct tep_handle *tep, const char *kallsyms)
{
	char *copy = strdup(kallsyms), *rest = copy, *line;

	while ((line = strsep(&rest, "\n"))) {
		unsigned long long address = strtoull(line, &line, 16);

		if (strnlen(line, 4) < 4)
			continue;
		/* Absolute symbols are per-CPU offsets, and those with $ are ARM's markers. */
		if (line[1] != 'A' && line[1] != 'a' && line[3] != '$')
			tep_register_function(tep, line + 3, address, nullptr);
	}
	free(copy);
	return 0;
}
