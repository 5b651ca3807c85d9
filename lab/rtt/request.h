/* SPDX-License-Identifier: GPL-2.0-only */
/* How a timed request's payload starts. Any echo service can answer it. */
#ifndef LATPROBE_LAB_RTT_REQUEST_H
#define LATPROBE_LAB_RTT_REQUEST_H

#include <stdint.h>

#define REQUEST_MAGIC 0x7474726c /* "lrtt" */

struct request {
	uint32_t magic;
	uint32_t poll_us; /* the far end is to poll this long for the next one, then block */
	uint32_t token; /* tells this exchange's replies from any other's */
	uint32_t sequence;
};

#endif
