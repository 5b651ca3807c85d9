/* SPDX-License-Identifier: GPL-2.0-only */
/* Reads and writes Ethernet frames of ARP, ICMP echo and UDP over IPv4. It keeps no state. */
#ifndef LATPROBE_LAB_BYPASS_PACKET_H
#define LATPROBE_LAB_BYPASS_PACKET_H

#include <linux/if_ether.h>
#include <stddef.h>
#include <stdint.h>

/* In network byte order. For ICMP, `port` is the echo's identifier. */
struct address {
	uint8_t mac[ETH_ALEN];
	uint16_t port;
	uint32_t ip;
};

/* The reasons for a drop are mirrored in endpoint.py. */
enum kind {
	DROP_SHORT,
	DROP_OVERSIZED,
	DROP_BAD_CHECKSUM,
	DROP_MALFORMED,
	DROP_FRAGMENT,
	DROP_FOREIGN,
	DROP_RX_FULL,
	DROP_TX_FULL,
	DROP_REASONS,

	ARP_REQUEST = DROP_REASONS,
	ARP_REPLY,
	ECHO_REQUEST,
	ECHO_REPLY,
	DATAGRAM,
};

struct packet {
	struct address peer;
	uint16_t sequence; /* of an echo, in network byte order */
	const uint8_t *payload;
	size_t size;
};

/* Two echo services that answered each other would never stop. */
static inline bool is_service_port(uint16_t port, uint16_t own_port)
{
	return port < 1024 || port == own_port;
}

/*
 * Says what a frame is to `self`, and unless it is a drop fills `packet`, whose payload then
 * points into the frame. With `offloaded`, a UDP checksum may be one that the sender left for
 * a NIC to finish, as it does on veth, where there is none.
 */
enum kind packet_parse(const struct address *self, const uint8_t *frame, size_t length,
		       bool offloaded, struct packet *packet);

/* Writes at most ETH_FRAME_LEN bytes, for a payload of at most MAX_PAYLOAD; returns how many. */
size_t packet_build(const struct address *self, enum kind kind, const struct packet *packet,
		    uint8_t *frame);

#endif
