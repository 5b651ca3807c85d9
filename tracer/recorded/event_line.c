// SPDX-License-Identifier: GPL-2.0-only
/*
 * A line with one event, as tracefs, trace-cmd (plain and -l) and perf script print it:
 *
 *   ping-1556  [001] d..2.  384.905506: net_dev_queue: dev=eth0 skbaddr=00000000c0ffee00 len=98
 *   ping-1556    1d..2.  384.905506: funcgraph_entry:        0.213 us   |    ip_rcv();
 *   ping  1556 [001]  384.905506123:  net:net_dev_queue: dev=eth0 skbaddr=0xffff8880 len=98
 */
#include "tracer/recorded/text.h"

#define MAX_EVENT_NAME 128

/* Reads what stands before the timestamp from the right, since a task's name can be anything. */
static void read_task_and_cpu(struct context *context, struct span head)
{
	struct span last = take_last_word(&head), before = head, word = last;
	uint64_t cpu;

	if (length_of(word) && *word.at != '[')
		word = take_last_word(&before); /* the last was the flags */
	if (take(&word, "[") && take_decimal(&word, &cpu) && equals(word, "]")) {
		context->cpu = cpu;
		word = take_last_word(&before);
		if (length_of(word) && word.end[-1] == ')') { /* the thread group, "(  812)" */
			if (*word.at != '(')
				take_last_word(&before);
			word = take_last_word(&before);
		}
		context->pid = pid_of(word);
	} else if (pid_of(last) != NONE) {
		context->pid = pid_of(last);
	} else if (take_decimal(&last, &cpu)) {
		context->cpu = cpu;
		context->pid = pid_of(take_last_word(&head));
	}
}

static uint64_t field(struct span fields, const char *key, bool hex)
{
	uint64_t value = 0;

	if (take_through(&fields, key))
		(hex ? take_hex : take_integer)(&fields, &value);
	return value;
}

static void read_packet_fields(struct tally *tally, const struct context *context,
			       enum record_type type, struct span fields)
{
	struct record record = {
		.type = type, .ns = context->time_ns, .cpu = context->cpu, .pid = context->pid
	};
	struct span device = fields;

	if (type < RECORD_HAND_OFF) {
		record.vector = field(fields, "vec=", false);
	} else {
		record.skb = field(fields, "skbaddr=", true);
		record.length = field(fields, " len=", false);
		if (type == RECORD_DRIVER_EXIT)
			record.result = field(fields, "rc=", false);
		if (take_through(&device, "dev=") || take_through(&device, "name=")) {
			struct span name = take_word(&device);

			record.ifindex = get_ifindex(&tally->packets, name.at, length_of(name));
		}
	}
	tally_packet_event(tally, &record);
}

/* tracefs prints system calls as "sys_sendto(fd: 3, ...)" and "sys_sendto -> 0x40". */
static struct event_kind *syscall_kind(struct tally *tally, struct span text)
{
	char name[2 * MAX_EVENT_NAME];
	struct span call;
	char *end;

	if (!take(&text, "sys_"))
		return nullptr;
	call = take_symbol(&text);
	if (length_of(call) > MAX_EVENT_NAME)
		return nullptr;
	if (take(&text, "("))
		end = stpcpy(name, "sys_enter_");
	else if (take(&text, " -> "))
		end = stpcpy(name, "sys_exit_");
	else
		return nullptr;
	end = mempcpy(end, call.at, length_of(call));
	return tally_kind(tally, name, end - name);
}

/* "name:" or perf's "system:name:", where a counter's name may end in modifiers: "cycles:ppp:". */
static struct span event_name(struct span word)
{
	struct span rest = word;

	if (length_of(word) < 2 || length_of(word) > MAX_EVENT_NAME || word.end[-1] != ':' ||
	    memchr(word.at, '\0', length_of(word)))
		return (struct span){ word.at, word.at };
	rest.end = --word.end;
	if (take_through(&rest, ":") && length_of(rest) > strlen("Gukppp"))
		return rest;
	return word;
}

bool read_event(struct tally *tally, struct context context, struct span event)
{
	struct event_kind *kind = syscall_kind(tally, event);

	if (!kind) {
		struct span name = event_name(take_word(&event));

		if (!length_of(name))
			return false;
		kind = tally_kind(tally, name.at, length_of(name));
	}
	kind->count++;
	if (kind->type != RECORD_OTHER)
		read_packet_fields(tally, &context, kind->type, event);
	return true;
}

/* Takes all up to and including the timestamp, and reads it. */
static bool take_head(struct span *line, struct context *context)
{
	const char *bar = memchr(line->at, '|', length_of(*line));
	struct span rest = { line->at, bar ?: line->end };

	while (take_through(&rest, ":")) {
		struct span head = { line->at, rest.at - 1 };
		struct span stamp = take_last_word(&head), number = stamp;
		int64_t ns;

		if (!take_time(&number, NS_PER_SECOND, &ns) || length_of(number))
			continue;
		read_task_and_cpu(context, head);
		/* The clocks that count cycles or events print no fraction. */
		if (memchr(stamp.at, '.', length_of(stamp))) {
			context->time_ns = ns;
		} else if (context->cpu == NONE || context->pid == NONE) {
			*context = NO_CONTEXT;
			continue;
		}
		line->at = rest.at;
		return true;
	}
	return false;
}

bool has_event_head(struct span line)
{
	struct context context = NO_CONTEXT;

	return take_head(&line, &context) && context.pid != NONE;
}

bool read_event_line(struct tally *tally, struct span line)
{
	struct context context = NO_CONTEXT;
	struct span counter;
	uint64_t number = 0;
	bool exit;

	if (!take_head(&line, &context))
		return false;
	take_spaces(&line);
	if (take(&line, "(")) /* trace-cmd's --ts-diff */
		take_through(&line, ")");
	counter = line;
	if (take_decimal(&counter, &number) && take(&counter, " ")) /* perf's period */
		line = counter;
	take_spaces(&line);

	exit = take(&line, "funcgraph_exit:");
	if (exit || take(&line, "funcgraph_entry:") || take(&line, "fgraph_retaddr_entry:"))
		return read_graph_fields(tally, context, line, exit) ||
		       read_graph_columns(tally, context, line);
	if (take(&line, "PERF_RECORD_LOST")) {
		tally_gap(tally, field(line, "lost ", false));
		return true;
	}
	text_task(tally, &context);
	if (read_event(tally, context, line))
		return true;
	if (!length_of(take_symbol(&line)) || !take_through(&line, " <-"))
		return false;
	tally_kind(tally, "function", strlen("function"))->count++;
	return true;
}
