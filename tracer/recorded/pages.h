/* SPDX-License-Identifier: GPL-2.0-only */
/* Walks the ring-buffer pages of a trace.dat that libtracecmd has opened. */
#ifndef LATPROBE_RECORDED_PAGES_H
#define LATPROBE_RECORDED_PAGES_H

#include <stdint.h>
#include <trace-cmd.h>

#define TRACE_FILE "/dev/stdin"
#define MAX_CPUS 8192

/* tracedat.py knows this refusal by its text. */
#define DAMAGED "damage"

typedef int (*record_reader)(struct tracecmd_input *, struct tep_record *, int cpu, void *data);

/*
 * Gives `read` the buffer's records in order of time, as tracecmd_iterate_events() does, with
 * unadjusted timestamps. Returns false, having read none, if the pages are in a form that only
 * libtracecmd knows. `buffer` is the instance's name, or "" for the top one.
 */
bool pages_iterate(struct tracecmd_input *input, const char *buffer, record_reader read,
		   void *data);

/* Sets each CPU's offset in the file if zstd compressed it, and else 0. */
void find_compressed(struct tep_handle *tep, const char *buffer, uint64_t places[MAX_CPUS]);

#endif
