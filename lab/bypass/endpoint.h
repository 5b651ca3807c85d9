/* SPDX-License-Identifier: GPL-2.0-only */
#ifndef LATPROBE_LAB_BYPASS_ENDPOINT_H
#define LATPROBE_LAB_BYPASS_ENDPOINT_H

#include "lab/bypass/packet.h"
#include "lab/bypass/port.h"
#include "lab/rtt/transport.h"

/* Both are mirrored in endpoint.py, which owns their memory. */
struct endpoint {
	struct transport transport;
	struct port *port;
	struct address self, peer;
	bool pings; /* it asks with ICMP echo, not UDP */
	bool offloaded; /* see packet_parse() */
	uint16_t sequence;
	uint64_t answered;
	uint64_t drops[DROP_REASONS];
};

/* One request turned round. */
struct turn {
	int64_t seen, loaded, built, doorbell;
	int64_t stamp_cost; /* from one stamp to the next, with nothing between */
};

struct transport *endpoint_transport(struct endpoint *e);

/* Asks by ARP for the peer's MAC address, and returns whether it came. */
bool endpoint_resolve(struct endpoint *e, int64_t timeout_ns, const volatile int *stop);

/* Answers ARP, ping and UDP until `*stop`. `turns` is a ring that keeps the last `room`. */
void endpoint_serve(struct endpoint *e, struct turn *turns, int64_t room, bool yields,
		    const volatile int *stop);

/* Adds to `drops` the frames that never reached the stack. */
void endpoint_count_missed(struct endpoint *e);

void port_close(struct port *port);

#endif
