// SPDX-License-Identifier: GPL-2.0-only
/*
 * A line of function_graph text is any of these columns, then a call indented by its depth:
 *
 *   384.905506 |   1)   ping-1556    |  d..2 | + 15.986 us   |    ip_rcv [module](args) {
 *
 * Columns are told by their shape, since pasted traces seldom come with their header.
 */
#include "tracer/recorded/text.h"

#define INDENT 2
#define MAX_COLUMNS 8
#define MAX_DEPTH 100000

enum step { STEP_ENTER = 1, STEP_EXIT = 2, STEP_LEAF = STEP_ENTER | STEP_EXIT };

static void account(struct tally *tally, struct context *context, enum step step, int depth,
		    struct span name)
{
	uint64_t task = text_task(tally, context);
	uint32_t function = NONE;

	if (length_of(name))
		function = calls_function(&tally->calls, name.at, length_of(name));
	if (step & STEP_ENTER)
		calls_enter(&tally->calls, task, depth, function);
	if (step & STEP_EXIT)
		calls_exit(&tally->calls, task, depth, function, context->duration_ns);
	tally->totals.graph_lines++;
}

/* "name", "name [module]" or "name+0x0/0x40 [module]"; returns the name alone. */
static struct span take_function(struct span *text)
{
	struct span name = take_symbol(text), rest;
	uint64_t offset;

	if (take(text, "+") && take_hex(text, &offset) && take(text, "/"))
		take_hex(text, &offset);
	rest = *text;
	if (take(&rest, " [") && length_of(take_symbol(&rest)) && take(&rest, "]"))
		*text = rest;
	return name;
}

/* The function that the comment after a brace names. It may be cut, or be a person's remark. */
static struct span closed_function(struct span text)
{
	take_spaces(&text);
	if (take(&text, "/* ")) {
		struct span name = take_function(&text);

		if (take(&text, " */") || take(&text, " = ") || take(&text, " ret="))
			return name;
	}
	return (struct span){ text.at, text.at };
}

static bool read_call(struct tally *tally, struct context *context, struct span text, bool timed)
{
	int indent = take_spaces(&text);
	/* After the duration come two spaces at least, unless the paste squeezed them. */
	int depth = timed && indent < INDENT ? UNKNOWN_DEPTH : indent / INDENT;
	struct span name;

	if (take(&text, "}")) {
		account(tally, context, STEP_EXIT, depth, closed_function(text));
		return true;
	}
	if (take(&text, "/* ")) {
		text_task(tally, context);
		if (!read_event(tally, *context, text))
			tally_kind(tally, "print", strlen("print"))->count++;
		return true;
	}
	name = take_function(&text);
	if (!length_of(name) || !take(&text, "("))
		return false;
	while (take_through(&text, ")")) {
		bool leaf = take(&text, ";");

		if (leaf || take(&text, " {")) {
			account(tally, context, leaf ? STEP_LEAF : STEP_ENTER, depth, name);
			return true;
		}
	}
	return false;
}

/* Returns whether the column is that of the duration, which is blank on an entry. */
static bool read_column(struct context *context, struct span column)
{
	struct span word = take_last_word(&column), number;
	int64_t ns;

	if (!length_of(word)) {
		context->duration_ns = UNKNOWN_NS;
		return true;
	}
	if (equals(word, "us")) {
		number = take_last_word(&column);
		if (length_of(number) && !is_digit(*number.at))
			number.at++; /* the mark of a long call */
		if (take_time(&number, NS_PER_US, &ns) && !length_of(number))
			context->duration_ns = ns;
		return true;
	}
	number = word;
	if (memchr(word.at, '-', length_of(word)))
		context->pid = pid_of(word);
	else if (memchr(word.at, '.', length_of(word)) && take_time(&number, NS_PER_SECOND, &ns) &&
		 !length_of(number))
		context->time_ns = ns;
	return false;
}

bool read_graph_columns(struct tally *tally, struct context context, struct span line)
{
	/* With every column off, only the header tells a trace from C source. */
	if (tally->saw_graph_header && read_call(tally, &context, line, false))
		return true;
	for (int i = 0; i < MAX_COLUMNS; i++) {
		const char *bar = memchr(line.at, '|', length_of(line));
		struct span column = { line.at, bar ?: line.end };
		bool timed;

		if (context.cpu == NONE && take_cpu(&column, &context.cpu)) {
			context.duration_ns = UNKNOWN_NS; /* that was the time since the start */
			if (read_call(tally, &context, (struct span){ column.at, line.end }, false))
				return true;
		}
		if (!bar)
			break;
		timed = read_column(&context, column);
		line.at = bar + 1;
		if (read_call(tally, &context, line, timed))
			return true;
	}
	return false;
}

/*
 * trace-cmd without its formatting prints a record's fields, in one of two ways:
 *
 *   func=0xffffffffba5ddc00 calltime=0xa9a8c8a5227 rettime=0xa9a8c8a5299 overrun=0x0 depth=1
 *   <-- ip_rcv (1) (start: a9a8c8a5227  end: a9a8c8a5299) over: 0
 */
bool read_graph_fields(struct tally *tally, struct context context, struct span fields, bool exit)
{
	struct span name, depth_text, start_text, end_text;
	uint64_t depth = 0, start = 0, end = 0;
	bool (*take_stamp)(struct span *span, uint64_t *value);
	bool named, timed;

	take_spaces(&fields);
	named = take(&fields, "func=");
	if (!named && !take(&fields, exit ? "<-- " : "--> "))
		return false;
	name = take_function(&fields);
	depth_text = start_text = end_text = fields;
	if (!length_of(name) || !take_through(&depth_text, named ? "depth=" : "(") ||
	    !take_integer(&depth_text, &depth) || depth > MAX_DEPTH)
		return false;
	/* A trace-cmd that names the function also follows the format's "%llx". */
	take_stamp = named && is_digit(*name.at) ? take_integer : take_hex;
	timed = take_through(&start_text, named ? "calltime=" : "start: ") &&
		take_through(&end_text, named ? "rettime=" : "end: ") &&
		take_stamp(&start_text, &start) && take_stamp(&end_text, &end);
	if (timed && end >= start)
		context.duration_ns = end - start;
	account(tally, &context, exit ? STEP_EXIT : STEP_ENTER, depth, name);
	return true;
}
