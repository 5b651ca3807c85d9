/* SPDX-License-Identifier: GPL-2.0-only */
/* A stretch of a line. Each take_*() shortens it by what it matched, or else leaves it alone. */
#ifndef LATPROBE_RECORDED_SPAN_H
#define LATPROBE_RECORDED_SPAN_H

#include <stdint.h>
#include <string.h>

struct span {
	const char *at;
	const char *end;
};

static inline size_t length_of(struct span span)
{
	return span.end - span.at;
}

static inline bool is_digit(char c)
{
	return c >= '0' && c <= '9';
}

static inline bool is_symbol(char c)
{
	return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || c == '_' || is_digit(c) || c == '.' ||
	       c == '$';
}

static inline size_t take_spaces(struct span *span)
{
	const char *start = span->at;

	while (length_of(*span) >= 4 && !memcmp(span->at, "    ", 4))
		span->at += 4;
	while (span->at < span->end && *span->at == ' ')
		span->at++;
	return span->at - start;
}

static inline bool take(struct span *span, const char *text)
{
	if (length_of(*span) < strlen(text) || memcmp(span->at, text, strlen(text)))
		return false;
	span->at += strlen(text);
	return true;
}

static inline bool equals(struct span span, const char *text)
{
	return take(&span, text) && !length_of(span);
}

/* Takes all up to and including the first `text`. */
static inline bool take_through(struct span *span, const char *text)
{
	for (const char *at = span->at; (at = memchr(at, text[0], span->end - at)); at++) {
		struct span rest = { at, span->end };

		if (take(&rest, text)) {
			*span = rest;
			return true;
		}
	}
	return false;
}

static inline struct span take_symbol(struct span *span)
{
	const char *start = span->at;

	while (span->at < span->end && is_symbol(*span->at))
		span->at++;
	return (struct span){ start, span->at };
}

static inline struct span take_word(struct span *span)
{
	const char *start = span->at;

	while (span->at < span->end && *span->at != ' ')
		span->at++;
	return (struct span){ start, span->at };
}

static inline struct span take_last_word(struct span *span)
{
	const char *end;

	while (span->end > span->at && span->end[-1] == ' ')
		span->end--;
	end = span->end;
	while (span->end > span->at && span->end[-1] != ' ')
		span->end--;
	return (struct span){ span->end, end };
}

static inline bool take_decimal(struct span *span, uint64_t *value)
{
	const char *start = span->at;
	uint64_t sum = 0;

	for (; span->at < span->end && is_digit(*span->at); span->at++)
		sum = sum * 10 + (*span->at - '0');
	if (span->at > start)
		*value = sum;
	return span->at > start;
}

static inline bool take_hex(struct span *span, uint64_t *value)
{
	const char *start;

	take(span, "0x");
	start = span->at;
	for (*value = 0; span->at < span->end; span->at++) {
		char letter = *span->at | 0x20;

		if (is_digit(*span->at))
			*value = *value << 4 | (*span->at - '0');
		else if (letter >= 'a' && letter <= 'f')
			*value = *value << 4 | (letter - 'a' + 10);
		else
			break;
	}
	return span->at > start;
}

static inline bool take_integer(struct span *span, uint64_t *value)
{
	return take(span, "0x") ? take_hex(span, value) : take_decimal(span, value);
}

/* A number such as 12.345 of a unit that is `unit_ns` long, in nanoseconds. */
static inline bool take_time(struct span *span, uint64_t unit_ns, int64_t *ns)
{
	uint64_t sum;

	if (!take_decimal(span, &sum))
		return false;
	sum *= unit_ns;
	if (take(span, "."))
		for (; span->at < span->end && is_digit(*span->at); span->at++)
			sum += (*span->at - '0') * (unit_ns /= 10);
	*ns = sum & INT64_MAX;
	return true;
}

#endif
