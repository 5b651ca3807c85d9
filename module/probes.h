/* SPDX-License-Identifier: GPL-2.0-only */
/* The state of one capture, and the probes that log to it. */
#ifndef LATPROBE_PROBES_H
#define LATPROBE_PROBES_H

#include <linux/ftrace.h>
#include <linux/mutex.h>

#include "events.h"
#include "trace_points.h"

#define FUNCTION_SLOT_COUNT 256

struct capture;

typedef void function_handler(struct capture *capture, struct ftrace_regs *registers);

struct probe_definition {
	const char *hook;
	void *tracepoint_handler;	/* at most one of these two is set */
	function_handler *function_handler;
};

struct function_slot {
	unsigned long address;
	function_handler *handler;
};

struct capture {
	struct capture_constants constants;
	struct capture_state *state;	/* user space can write it, so no probe trusts its values */
	struct event *rings;
	struct bpf_prog *filter;
	struct function_slot function_slots[FUNCTION_SLOT_COUNT];	/* by address, open hashing */
	struct ftrace_ops ftrace_ops;

	struct mutex lock;	/* of all below */
	bool is_ftrace_registered;
	unsigned long hooks[TRACE_POINT_COUNT];	/* a struct tracepoint or a function; 0 if absent */
	bool is_attached[TRACE_POINT_COUNT];
};

extern const struct probe_definition probe_definitions[TRACE_POINT_COUNT];

/* The slot of the function at `address`, or the free one where it belongs. */
static __always_inline struct function_slot *find_function_slot(struct capture *capture,
								unsigned long address)
{
	u8 index = address >> 4;

	while (capture->function_slots[index].address != address &&
	       capture->function_slots[index].address)
		index++;
	return &capture->function_slots[index];
}

void dispatch_function(unsigned long address, unsigned long caller, struct ftrace_ops *ops,
		       struct ftrace_regs *registers);

#endif
