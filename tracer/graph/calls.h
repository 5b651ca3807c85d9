/* SPDX-License-Identifier: GPL-2.0-only */
/* Turns function entries and exits, from any source, into functions' times and a call tree. */
#ifndef LATPROBE_GRAPH_CALLS_H
#define LATPROBE_GRAPH_CALLS_H

#include "tracer/graph/store.h"

#define UNKNOWN_NS (-1)
#define UNKNOWN_DEPTH INT32_MIN /* the order of entries and exits then gives the nesting */

/* tracer/recorded/tally.py mirrors the next two. */
struct function {
	uint64_t calls;
	uint64_t timed_calls;
	uint64_t total_ns;
	uint64_t self_ns;
};

/* A node comes after its parent, and after the siblings that were first called before it. */
struct node {
	uint32_t parent;
	uint32_t function;
	uint64_t calls;
	uint64_t timed_calls;
	uint64_t total_ns;
	uint64_t weight; /* at least that of its children together; set by calls_finish() */
};

struct calls {
	bool separate; /* a node for each call, rather than for each path of calls */
	struct names names;
	struct array functions;
	struct array nodes;
	struct map children;
	struct table stacks;
	struct stack *current;
	uint64_t current_task;
	uint32_t gaps;
	uint64_t unfinished; /* entries with no exit */
	uint64_t unopened; /* exits with no entry */
};

/* A task's key. Every CPU has an idle task of its own, and all of them are pid 0. */
static inline uint64_t task_key(uint32_t pid, uint32_t cpu)
{
	return pid ? pid : (1ULL << 32 | cpu);
}

uint32_t calls_function(struct calls *calls, const char *name, size_t length);
void calls_enter(struct calls *calls, uint64_t task, int depth, uint32_t function);
/* `function` is NONE where the source does not name the function that returned. */
void calls_exit(struct calls *calls, uint64_t task, int depth, uint32_t function, int64_t ns);
/* Hands the open calls of a task whose identity was not known to the task that it proved to be. */
void calls_identify(struct calls *calls, uint64_t unknown, uint64_t task);
/* Events were lost here. */
void calls_gap(struct calls *calls);
void calls_finish(struct calls *calls);
void calls_free(struct calls *calls);

#endif
