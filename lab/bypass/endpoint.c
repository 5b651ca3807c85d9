// SPDX-License-Identifier: GPL-2.0-only
/* One IPv4 address on a port. It asks, as a transport for the timing loop, and it answers. */
#include <netinet/in.h>
#include <sched.h>
#include <string.h>

#include "host/arch.h"
#include "host/clock.h"
#include "lab/bypass/endpoint.h"

#define ARP_RETRY_NS 100000000LL

static enum kind parse(struct endpoint *e, const struct frame *frame, struct packet *packet)
{
	if (frame->damaged)
		return DROP_BAD_CHECKSUM;
	return packet_parse(&e->self, frame->data, frame->length, e->offloaded, packet);
}

/* With `turn`, it stamps the last two events. A full ring loses the frame, as a wire might. */
static bool transmit(struct endpoint *e, enum kind kind, const struct packet *packet,
		     struct turn *turn)
{
	uint8_t *frame = e->port->claim(e->port);
	size_t length;

	if (!frame) {
		e->drops[DROP_TX_FULL]++;
		return false;
	}
	length = packet_build(&e->self, kind, packet, frame);
	if (turn)
		turn->built = now_ns();
	e->port->send(e->port, length, turn ? &turn->doorbell : nullptr);
	return true;
}

/* Deals with a frame that the caller was not waiting for. */
static void dispose(struct endpoint *e, enum kind kind, const struct packet *packet)
{
	if (kind == ARP_REQUEST)
		transmit(e, ARP_REPLY, packet, nullptr);
	else if (kind != ARP_REPLY)
		e->drops[kind < DROP_REASONS ? kind : DROP_FOREIGN]++;
}

static int ask(struct transport *transport, const uint8_t *payload, size_t size)
{
	struct endpoint *e = (struct endpoint *)transport;
	struct packet packet = { e->peer, htons(e->sequence++), payload, size };

	transmit(e, e->pings ? ECHO_REQUEST : DATAGRAM, &packet, nullptr);
	return 0;
}

static int take_reply(struct transport *transport, const uint8_t **payload, size_t size)
{
	struct endpoint *e = (struct endpoint *)transport;
	struct packet packet;
	struct frame frame;
	enum kind kind;

	if (!e->port->receive(e->port, &frame))
		return 0;
	kind = parse(e, &frame, &packet);
	if (kind == (e->pings ? ECHO_REPLY : DATAGRAM) && packet.peer.ip == e->peer.ip &&
	    packet.peer.port == e->peer.port && packet.size == size) {
		*payload = packet.payload;
		return 1;
	}
	dispose(e, kind, &packet);
	return 0;
}

struct transport *endpoint_transport(struct endpoint *e)
{
	e->transport = (struct transport){ ask, take_reply };
	return &e->transport;
}

bool endpoint_resolve(struct endpoint *e, int64_t timeout_ns, const volatile int *stop)
{
	int64_t deadline = now_ns() + timeout_ns, retry = 0;

	for (int64_t now = now_ns(); now < deadline && !*stop; now = now_ns()) {
		struct packet packet = { .peer = e->peer };
		struct frame frame;
		enum kind kind;

		if (now >= retry) {
			transmit(e, ARP_REQUEST, &packet, nullptr);
			retry = now + ARP_RETRY_NS;
		}
		if (!e->port->receive(e->port, &frame)) {
			wait_until(now + ARP_RETRY_NS / 100);
			continue;
		}
		kind = parse(e, &frame, &packet);
		if (kind == ARP_REPLY && packet.peer.ip == e->peer.ip) {
			memcpy(e->peer.mac, packet.peer.mac, ETH_ALEN);
			return true;
		}
		dispose(e, kind, &packet);
	}
	return false;
}

/* Brings in what the NIC wrote, so that its cache misses are not taken for protocol work. */
static void load(const struct frame *frame)
{
	const volatile uint8_t *data = frame->data;

	if (frame->length > ETH_FRAME_LEN)
		return;
	for (size_t at = 0; at < frame->length; at += ARCH_CACHE_LINE)
		(void)data[at];
}

static bool answer(struct endpoint *e, const struct frame *frame, struct turn *turn)
{
	struct packet packet;
	enum kind kind;

	turn->seen = now_ns();
	load(frame);
	turn->loaded = now_ns();
	kind = parse(e, frame, &packet);
	if (kind == ECHO_REQUEST)
		return transmit(e, ECHO_REPLY, &packet, turn);
	if (kind == DATAGRAM && !is_service_port(ntohs(packet.peer.port), ntohs(e->self.port)))
		return transmit(e, DATAGRAM, &packet, turn);
	dispose(e, kind, &packet);
	return false;
}

void endpoint_serve(struct endpoint *e, struct turn *turns, int64_t room, bool yields,
		    const volatile int *stop)
{
	while (!*stop) {
		struct frame frame;
		struct turn turn;
		int64_t before;

		if (!e->port->receive(e->port, &frame)) {
			if (yields)
				sched_yield();
		} else if (answer(e, &frame, &turn)) {
			before = now_ns();
			turn.stamp_cost = now_ns() - before;
			turns[e->answered++ % room] = turn;
		}
	}
}

void endpoint_count_missed(struct endpoint *e)
{
	e->drops[DROP_RX_FULL] = e->port->missed(e->port);
}

void port_close(struct port *port)
{
	port->close(port);
}
