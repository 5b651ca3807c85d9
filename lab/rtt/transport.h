/* SPDX-License-Identifier: GPL-2.0-only */
/* What the timing loop needs from a stack, so that one loop times them all. */
#ifndef LATPROBE_LAB_RTT_TRANSPORT_H
#define LATPROBE_LAB_RTT_TRANSPORT_H

#include <stddef.h>
#include <stdint.h>

#define MAX_PAYLOAD 1472 /* what fits in one Ethernet frame, over IPv4 */

struct transport {
	/* Returns 0 or a negative errno. */
	int (*send)(struct transport *, const uint8_t *payload, size_t size);
	/*
	 * Returns 1 and points at a payload of `size` bytes, which stays valid until the next call;
	 * 0 if there is none yet; or a negative errno. It blocks for some milliseconds at most.
	 */
	int (*receive)(struct transport *, const uint8_t **payload, size_t size);
};

#endif
