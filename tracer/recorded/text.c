// SPDX-License-Identifier: GPL-2.0-only
#include "tracer/recorded/text.h"

#define MAX_LINE 65536 /* text.py has it too */
#define TAB_WIDTH 8

struct running {
	bool known;
	uint32_t pid;
};

static uint64_t unknown_task(uint32_t cpu)
{
	return 2ULL << 32 | cpu;
}

uint32_t pid_of(struct span word)
{
	struct span digits = { word.end, word.end };
	uint64_t pid;

	while (digits.at > word.at && is_digit(digits.at[-1]))
		digits.at--;
	if (digits.at > word.at && digits.at[-1] != '-' && digits.at[-1] != '/')
		return NONE;
	return take_decimal(&digits, &pid) ? pid : NONE;
}

bool take_cpu(struct span *span, uint32_t *cpu)
{
	const char *bracket = memchr(span->at, ')', length_of(*span));
	struct span before = { span->at, bracket ?: span->at };
	struct span digits = take_last_word(&before);
	uint64_t number;

	while (take(&digits, ">")) /* quoted in a mail */
		;
	if (digits.end != bracket || !take_decimal(&digits, &number) || length_of(digits))
		return false;
	*cpu = number;
	span->at = bracket + 1;
	return true;
}

uint64_t text_task(struct tally *tally, struct context *context)
{
	if (context->cpu == NONE)
		context->cpu = tally->cpu;
	tally->cpu = context->cpu;
	if (context->pid == NONE) {
		struct running *task = table_item(&tally->running, context->cpu, sizeof(*task));

		if (!task->known)
			return unknown_task(context->cpu);
		context->pid = task->pid;
	}
	return task_key(context->pid, context->cpu);
}

/* " 0)  sshd-812  =>  <idle>-0", which is all that tells tasks apart without their column. */
static bool read_task_switch(struct tally *tally, struct span line)
{
	struct span after = line, before;
	uint32_t previous, next, cpu;
	struct running *task;

	if (!take_through(&after, "=> "))
		return false;
	before = (struct span){ line.at, after.at - strlen("=> ") };
	previous = pid_of(take_last_word(&before));
	next = pid_of(take_last_word(&after));
	if (previous == NONE || next == NONE || !take_cpu(&before, &cpu))
		return false;
	task = table_item(&tally->running, cpu, sizeof(*task));
	if (!task->known)
		calls_identify(&tally->calls, unknown_task(cpu), task_key(previous, cpu));
	*task = (struct running){ .known = true, .pid = next };
	tally->cpu = cpu;
	return true;
}

/* The kernel's "CPU:1 [LOST 52 EVENTS]" and trace-cmd's "CPU:1 [52 EVENTS DROPPED]". */
static bool read_loss(struct tally *tally, struct span line)
{
	uint64_t lost = 0;

	if (!take_through(&line, "CPU:") || !take_through(&line, " ["))
		return false;
	take(&line, "LOST ");
	take_decimal(&line, &lost);
	take_spaces(&line);
	if (!take(&line, "EVENTS"))
		return false;
	tally_gap(tally, lost);
	return true;
}

/* Undoes what editors and web pages do to spaces, and drops a terminal's colours. */
static struct span respaced(struct span line, char *buffer)
{
	size_t used = 0;

	while (length_of(line) && used < MAX_LINE) {
		if (take(&line, "\t")) {
			do
				buffer[used++] = ' ';
			while (used % TAB_WIDTH);
		} else if (take(&line, "\xc2\xa0")) {
			buffer[used++] = ' ';
		} else if (take(&line, "\033[")) {
			while (length_of(line) && *line.at++ < '@')
				;
		} else if (!take(&line, "\xef\xbb\xbf")) {
			buffer[used++] = *line.at++;
		}
	}
	return (struct span){ buffer, buffer + used };
}

static bool is_plain(struct span text)
{
	for (const char *odd = "\t\033\xc2\xef"; *odd; odd++)
		if (memchr(text.at, *odd, length_of(text)))
			return false;
	return true;
}

static bool is_broken_call(struct span line)
{
	struct span rest = line;
	uint32_t cpu;

	return take_through(&rest, "funcgraph_e") || take_through(&rest, " us ") ||
	       (take_cpu(&line, &cpu) && take_through(&line, "|"));
}

/* A comment, separator, interrupt marker or stack frame: the tools print these between records. */
static bool is_annotation(struct span line)
{
	struct span rest = line;
	uint64_t address;

	if (take_through(&rest, "=========="))
		return true;
	while (take_spaces(&rest) || take(&rest, ">")) /* quoted in a mail */
		;
	if (take(&rest, "#") || take(&rest, "=> "))
		return true;
	line = rest;
	if (take_hex(&rest, &address) && take(&rest, " ") && rest.end[-1] == ')' &&
	    !memchr(rest.at, ':', length_of(rest))) /* perf's "ffffffff8100 name+0x1 (object)" */
		return true;
	while (take(&line, "-") || take_spaces(&line))
		;
	return !length_of(line);
}

static bool has_records(const struct tally *tally)
{
	return tally->totals.graph_lines || tally->event_kinds.bytes;
}

static void count_pending_lines(struct tally *tally)
{
	if (tally->pending_lines && !tally->totals.broken_lines)
		tally->totals.first_broken_line = tally->first_pending_line;
	tally->totals.broken_lines += tally->pending_lines;
	tally->pending_lines = 0;
}

/* A line that looks like a record always counts. Others may be a prompt: only between records. */
static void skip_line(struct tally *tally, bool is_record)
{
	if (!is_record && !has_records(tally))
		return;
	if (!tally->pending_lines++)
		tally->first_pending_line = tally->totals.lines;
	if (is_record)
		count_pending_lines(tally);
}

static void read_line(struct tally *tally, struct span line)
{
	if (read_event_line(tally, line) || read_graph_columns(tally, NO_CONTEXT, line) ||
	    read_task_switch(tally, line) || read_loss(tally, line)) {
		count_pending_lines(tally);
		return;
	}
	if (take_through(&line, "# tracer: function_graph"))
		tally->saw_graph_header = true;
	else if (!is_annotation(line))
		skip_line(tally, is_broken_call(line) || has_event_head(line));
}

static void read_lines(struct tally *tally, struct span text)
{
	bool plain = is_plain(text);
	char buffer[MAX_LINE];

	while (length_of(text)) {
		const char *end = memchr(text.at, '\n', length_of(text));
		struct span line = { text.at, end ?: text.end };

		text.at = end ? end + 1 : text.end;
		tally->totals.lines++;
		if (length_of(line) > MAX_LINE && !has_records(tally))
			refuse("a line of more than " TEXT_OF(MAX_LINE) " bytes");
		if (length_of(line) > MAX_LINE)
			skip_line(tally, true);
		else if (length_of(line))
			read_line(tally, plain || is_plain(line) ? line : respaced(line, buffer));
	}
}

const char *text_read(struct tally *tally, const char *text, size_t length)
{
	if (setjmp(refusal_point))
		return refusal;
	read_lines(tally, (struct span){ text, text + length });
	return nullptr;
}
