/* SPDX-License-Identifier: GPL-2.0-only */
/* The event formats and kernel symbols at the head of a trace.dat. */
#ifndef LATPROBE_RECORDED_HEADERS_H
#define LATPROBE_RECORDED_HEADERS_H

#include <event-parse.h>
#include <stdint.h>

#define EVENT_IDS 65536

/* The event with that id, or nullptr. It belongs to `tep`. */
struct tep_event *headers_event(struct tep_handle *tep, uint16_t id);

#endif
