// SPDX-License-Identifier: GPL-2.0-only
/*
 * Each task has a stack of open calls. Real traces do not nest cleanly, so an exit is matched by
 * depth and name, never just by popping, and a duration is only ever the exit's own:
 *
 * - A trace starts and ends inside calls, loses events, and hides entries (set_graph_notrace).
 *   A frame with no function stands for a caller that was not seen, and collects its callees' time.
 * - The kernel lowers the depth before it writes an exit. An interrupt in between shows at the
 *   depth of a call that is still open, so a frame survives one newer frame at its own depth.
 * - It raises the depth before it writes an entry. An interrupt in between shows one level too
 *   deep, ahead of the call whose duration may include it.
 */
#include <stdlib.h>

#include "tracer/graph/calls.h"

#define MAX_NESTING 200
#define MAX_NODES 2000000
#define OFF_TREE (NONE - 1)

struct frame {
	int depth;
	uint32_t function;
	uint32_t node;
	uint32_t gaps; /* how many gaps came before the entry */
	uint64_t callees_ns;
	uint64_t early_ns; /* of callees that showed ahead of the entry */
};

struct stack {
	struct array frames;
};

uint32_t calls_function(struct calls *calls, const char *name, size_t length)
{
	uint32_t function = names_number(&calls->names, name, length);

	if (function == array_count(&calls->functions, struct function))
		array_add(&calls->functions, struct function);
	return function;
}

static struct stack *stack_of(struct calls *calls, uint64_t task)
{
	if (!calls->current || calls->current_task != task) {
		calls->current = table_item(&calls->stacks, task, sizeof(struct stack));
		calls->current_task = task;
	}
	return calls->current;
}

/* The frame that lies `below` frames under the top one, or nullptr. */
static struct frame *peek(struct stack *stack, size_t below)
{
	if (stack->frames.bytes <= below * sizeof(struct frame))
		return nullptr;
	return (struct frame *)((char *)stack->frames.items + stack->frames.bytes) - 1 - below;
}

static struct frame *caller_at(struct stack *stack, int depth)
{
	struct frame *frame;

	for (size_t below = 0; (frame = peek(stack, below)); below++)
		if (frame->depth < depth)
			break;
	return frame;
}

static void push(struct stack *stack, struct frame frame)
{
	if (stack->frames.bytes > MAX_NESTING * sizeof(frame))
		refuse("calls nested more than " TEXT_OF(MAX_NESTING) " deep");
	if (stack->frames.bytes < stack->frames.capacity)
		stack->frames.bytes += sizeof(frame);
	else
		array_add(&stack->frames, struct frame);
	*peek(stack, 0) = frame;
}

static struct frame pop(struct stack *stack)
{
	struct frame frame = *peek(stack, 0);

	stack->frames.bytes -= sizeof(frame);
	return frame;
}

/* Gives up on the top frame's exit. Its callees still ran inside its caller. */
static void abandon(struct calls *calls, struct stack *stack)
{
	struct frame frame = pop(stack), *caller = caller_at(stack, frame.depth);

	calls->unfinished += frame.function != NONE;
	if (caller)
		caller->callees_ns += frame.callees_ns + frame.early_ns;
}

static void abandon_deeper(struct calls *calls, struct stack *stack, int depth)
{
	while (peek(stack, 0) && peek(stack, 0)->depth > depth)
		abandon(calls, stack);
}

static uint32_t node_under(struct calls *calls, const struct frame *caller, uint32_t function)
{
	uint32_t parent = caller ? caller->node : NONE, fresh = NONE, *node = &fresh;
	size_t count = array_count(&calls->nodes, struct node);

	if (parent == OFF_TREE)
		return OFF_TREE;
	if (!calls->separate)
		node = map_value(&calls->children, (uint64_t)parent << 32 | function);
	if (*node == NONE && count == MAX_NODES)
		*node = OFF_TREE;
	if (*node == NONE) {
		*array_add(&calls->nodes, struct node) =
			(struct node){ .parent = parent, .function = function };
		*node = count;
	}
	return *node;
}

/* The caller of a call at `depth`. If none was seen, a stand-in; the stack holds nothing deeper. */
static struct frame *ensure_caller(struct calls *calls, struct stack *stack, int depth)
{
	struct frame *caller = caller_at(stack, depth);
	uint32_t node = caller ? caller->node : NONE;

	if (caller && caller->depth == depth - 1)
		return caller;
	abandon_deeper(calls, stack, depth - 1);
	push(stack, (struct frame){ .depth = depth - 1, .function = NONE, .node = node });
	return peek(stack, 0);
}

void calls_enter(struct calls *calls, uint64_t task, int depth, uint32_t function)
{
	struct stack *stack = stack_of(calls, task);
	struct frame frame = { .function = function, .gaps = calls->gaps }, *top = peek(stack, 0);

	if (depth == UNKNOWN_DEPTH)
		depth = top ? top->depth + 1 : 0;
	if (!top || top->depth != depth - 1) {
		struct frame *under;

		abandon_deeper(calls, stack, depth);
		top = peek(stack, 0);
		under = peek(stack, 1);
		if (top && top->depth == depth) {
			if (top->function == NONE && under && under->function != NONE)
				frame.early_ns = pop(stack).callees_ns;
			else if (top->function == NONE || (under && under->depth == depth))
				abandon(calls, stack);
		}
		top = ensure_caller(calls, stack, depth);
	}
	frame.depth = depth;
	frame.node = node_under(calls, top, function);
	push(stack, frame);
}

static bool returns_from(const struct calls *calls, const struct frame *frame, int depth,
			 uint32_t function)
{
	if (!frame || frame->depth != depth || frame->function == NONE)
		return false;
	return function == NONE ? frame->gaps == calls->gaps : frame->function == function;
}

/* Takes the frame that an exit ends off the stack, or makes one up if its entry was not seen. */
static struct frame ended_frame(struct calls *calls, struct stack *stack, int depth,
				uint32_t function)
{
	struct frame frame = { .depth = depth, .function = function };

	abandon_deeper(calls, stack, depth);
	if (returns_from(calls, peek(stack, 0), depth, function))
		return pop(stack);
	if (peek(stack, 0) && peek(stack, 0)->depth == depth) {
		if (peek(stack, 0)->function == NONE)
			frame.callees_ns = pop(stack).callees_ns;
		else
			abandon(calls, stack);
		if (returns_from(calls, peek(stack, 0), depth, function))
			return pop(stack);
	}
	calls->unopened++;
	frame.node = OFF_TREE;
	if (function != NONE && !calls->separate)
		frame.node = node_under(calls, caller_at(stack, depth), function);
	return frame;
}

static void count_call(struct calls *calls, const struct frame *frame, int64_t ns)
{
	struct function *function = array_at(&calls->functions, struct function, frame->function);
	uint64_t timed = ns >= 0, total_ns = timed ? ns : 0;

	function->calls++;
	function->timed_calls += timed;
	function->total_ns += total_ns;
	if (total_ns > frame->callees_ns)
		function->self_ns += total_ns - frame->callees_ns;
	if (frame->node != OFF_TREE) {
		struct node *node = array_at(&calls->nodes, struct node, frame->node);

		node->calls++;
		node->timed_calls += timed;
		node->total_ns += total_ns;
	}
}

void calls_exit(struct calls *calls, uint64_t task, int depth, uint32_t function, int64_t ns)
{
	struct stack *stack = stack_of(calls, task);
	uint64_t elapsed_ns = ns > 0 ? ns : 0;
	struct frame frame;

	if (depth == UNKNOWN_DEPTH) {
		struct frame *top = peek(stack, 0);

		depth = top ? top->depth : 0;
		if (top && !returns_from(calls, top, depth, function) &&
		    (function != NONE || top->function == NONE))
			depth++;
	}
	frame = ended_frame(calls, stack, depth, function);
	if (frame.callees_ns + frame.early_ns <= elapsed_ns)
		frame.callees_ns += frame.early_ns;
	else
		elapsed_ns += frame.early_ns;
	ensure_caller(calls, stack, depth)->callees_ns += elapsed_ns;
	if (frame.function != NONE)
		count_call(calls, &frame, ns);
}

static bool has_open_call(struct stack *stack)
{
	for (size_t below = 0; peek(stack, below); below++)
		if (peek(stack, below)->function != NONE)
			return true;
	return false;
}

void calls_identify(struct calls *calls, uint64_t unknown, uint64_t task)
{
	struct stack open = *stack_of(calls, unknown), stale = *stack_of(calls, task);

	/* The news comes only with the CPU's next event; the task may be busy elsewhere by then. */
	if (!has_open_call(&open) || has_open_call(&stale))
		return;
	*stack_of(calls, task) = open;
	*stack_of(calls, unknown) = stale;
}

void calls_gap(struct calls *calls)
{
	calls->gaps++;
}

void calls_finish(struct calls *calls)
{
	for (size_t i = 0; i < array_count(&calls->stacks.items, struct stack); i++)
		abandon_deeper(calls, array_at(&calls->stacks.items, struct stack, i), INT32_MIN);
	for (size_t i = array_count(&calls->nodes, struct node); i--;) {
		struct node *node = array_at(&calls->nodes, struct node, i);

		if (node->weight < node->total_ns)
			node->weight = node->total_ns;
		if (node->parent != NONE)
			array_at(&calls->nodes, struct node, node->parent)->weight += node->weight;
	}
}

void calls_free(struct calls *calls)
{
	for (size_t i = 0; i < array_count(&calls->stacks.items, struct stack); i++)
		free(array_at(&calls->stacks.items, struct stack, i)->frames.items);
	table_free(&calls->stacks);
	names_free(&calls->names);
	free(calls->functions.items);
	free(calls->nodes.items);
	free(calls->children.slots);
}
