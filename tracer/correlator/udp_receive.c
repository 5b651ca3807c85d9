// SPDX-License-Identifier: GPL-2.0-only
/*
 * Datagrams in their sockets. Each socket that gets a clone or a segment gets its own packet.
 *
 * The kernel announces a datagram after it has released the queue's lock, so a reader on another
 * CPU can log its read first. Such an early read waits in the socket for the announcement.
 */
#include <netinet/in.h>

#include "tracer/correlator/state.h"

constexpr uint32_t MAX_EARLY_READS = 8;

static bool awaits_delivery(const struct packet *packet)
{
	return packet && packet->kind == KIND_ARRIVAL && !packet->is_in_gro && !packet->is_in_socket &&
	       !packet->is_in_tcp && !packet->has_sequence && !(packet->row.points & EGRESS_POINTS);
}

static bool is_for_port(const struct packet *packet, uint16_t port)
{
	struct header_summary summary = summarize_packet(packet);

	return summary.protocol == IPPROTO_UDP && summary.destination_port == port;
}

/* The packet that this CPU is delivering, if `queued`, the queue's last, is not known to be it. */
static struct packet *find_delivered_packet(struct cpu *cpu, struct packet *queued, uint16_t port)
{
	struct packet *current = resolve_reference(cpu->current);

	/* The datagram may be one of the same list whose arrival was lost. */
	if (current && cpu->is_batch_partial && !has_point(current, TRANSPORT))
		current = nullptr;
	if (awaits_delivery(current) && (has_point(current, TRANSPORT) || cpu->batch_count == 1))
		return current;
	if (awaits_delivery(queued))
		return queued;
	/* A list passes netif_receive_skb as a whole, before its first packet is delivered. */
	for (uint32_t index = 0; index < cpu->batch_count; index++) {
		struct packet *packet = resolve_reference(cpu->batch[index]);

		if (awaits_delivery(packet) && is_for_port(packet, port) &&
		    !(packet->has_copies && packet->is_consumed && !packet->segment_count))
			return packet;
	}
	if (!awaits_delivery(current))
		return nullptr;
	/* `current` is for another port, unless NAT changed it. An unselected packet has no header. */
	for (uint32_t index = 0; current->row.header_length && index < cpu->batch_count; index++) {
		struct packet *packet = resolve_reference(cpu->batch[index]);

		if (awaits_delivery(packet) && !packet->row.header_length &&
		    packet->row.ifindex == current->row.ifindex && packet->row.netns == current->row.netns)
			return packet;
	}
	return current;
}

/* For a clone or a segment. A datagram that GRO merged becomes the next segment again. */
static struct packet *split_packet(struct correlator *self, struct packet *original)
{
	struct packet *packet = original->has_copies ? get_first_packet(&original->followers) : nullptr;

	if (packet) {
		list_remove(&packet->link);
		inherit_path(packet, original);
	} else {
		packet = copy_packet(self, original);
	}
	original->segment_count -= original->segment_count > 0;
	original->has_copies = true;
	return packet;
}

/* Returns whether a read that was logged earlier took `packet`. */
static bool match_early_read(struct correlator *self, struct socket *socket, struct packet *packet)
{
	struct packet *read;

	while ((read = get_first_packet(&socket->early_reads))) {
		bool is_match = read->start_ns >= packet->last_ns;

		socket->early_read_count--;
		if (is_match) {
			unbind_skb(self, packet);
			copy_timestamps(packet, read, POINTS_BETWEEN(IN_SOCKET, RETURNED));
			packet->row.tid = read->row.tid;
			packet->is_sampled_out = read->is_sampled_out;
			if (!list_is_empty(&read->call_link))
				list_move_before(&read->call_link, &packet->call_link);
			else
				finish_packet(self, packet, has_point(read, RETURNED) ? STATUS_COMPLETE :
										       STATUS_IGNORED);
		}
		finish_packet(self, read, STATUS_IGNORED);
		if (is_match)
			return true;
	}
	socket->early_read_count = 0;
	return false;
}

void handle_udp_ready(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *queued = event->key ? find_packet(self, event->key) : nullptr;
	struct packet *packet = find_delivered_packet(cpu, queued, event->b);
	struct socket *socket = get_socket(self, event->a);
	/* The queue's last skb is another CPU's, or the reader has emptied the queue. */
	bool is_hidden = !event->key || (queued && queued != packet && queued->kind == KIND_ARRIVAL &&
					 (awaits_delivery(queued) ? queued->is_in_batch && queued->row.flags & PACKET_SELECTED :
								    queued->socket_id == event->a));
	uint64_t read_limit_ns = packet ? packet->last_ns : cpu->now.ns;

	is_hidden |= packet && packet->is_read_early;
	if (!packet) {
		/* A multicast clone was taken for the original, or the datagram is not followed. */
		packet = resolve_reference(cpu->last_delivered);
		packet = packet && packet->socket_id != event->a && is_for_port(packet, event->b) ?
				 copy_packet(self, packet) : create_packet(self, KIND_ARRIVAL);
		if (packet)
			packet->row.points &= ~POINTS_BETWEEN(IN_SOCKET, RETURNED);
	} else if (packet != queued && (!is_hidden || packet->has_copies || packet->segment_count > 1)) {
		packet = split_packet(self, packet);
	}
	cpu->ready_id = ++self->last_id;
	if (!packet)
		return;
	packet->last_ns = read_limit_ns;
	packet->is_in_socket = true;
	packet->is_consumed = packet->has_copies = packet->is_read_early = false;
	packet->has_uncertain_skb = is_hidden;
	packet->socket_id = event->a;
	packet->ready_id = cpu->ready_id;
	packet->row.input_ifindex = packet->row.input_ifindex ?: event->c;
	cpu->last_delivered = make_reference(packet);
	if (is_hidden && match_early_read(self, socket, packet))
		return;
	if (!is_hidden)
		bind_skb(self, packet, event->key);
	set_timestamp(packet, IN_SOCKET, &cpu->now);
	list_move_before(&socket->unread, &packet->link);
}

static void read_datagram(struct correlator *self, struct cpu *cpu, struct socket *socket,
			  struct packet *packet, const struct event *event)
{
	if (packet) {
		mark_read(self, cpu, packet, event);
		return;
	}
	if (socket->early_read_count >= MAX_EARLY_READS && get_first_packet(&socket->early_reads)) {
		finish_packet(self, get_first_packet(&socket->early_reads), STATUS_IGNORED);
		socket->early_read_count--;
	}
	packet = create_packet(self, KIND_EARLY_READ);
	if (!packet)
		return;
	mark_read(self, cpu, packet, event);
	list_move_before(&socket->early_reads, &packet->link);
	socket->early_read_count++;
}

static struct packet *check_unread(struct packet *packet, uint32_t socket_id)
{
	return packet && packet->is_in_socket && packet->socket_id == socket_id &&
			       !list_is_empty(&packet->link) ? packet : nullptr;
}

void handle_udp_read(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct socket *socket = get_socket(self, event->a);
	struct packet *owner = find_packet(self, event->key), *packet = check_unread(owner, event->a);
	struct packet *oldest = get_first_packet(&socket->unread);

	if (awaits_delivery(owner) && owner->is_in_batch)
		owner->is_read_early = true;
	if (!packet && oldest && oldest->has_uncertain_skb)
		packet = oldest;
	read_datagram(self, cpu, socket, packet, event);
}

/* The event names the skb that will be read next, so this read took the one before it. */
void handle_udp_read_next(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct socket *socket = get_socket(self, event->a);
	struct task *task = enter_task(self, cpu, event->c);
	/* Before 6471658dc66c (6.18) the reader frees the skb itself, which names it. */
	struct packet *packet = check_unread(resolve_reference(task->consumed), event->a);
	struct packet *next = event->key ? check_unread(find_packet(self, event->key), event->a) : nullptr;

	if (!packet && next)
		packet = get_packet_at(&socket->unread, next->link.previous);
	else if (!packet && !event->key)
		packet = get_last_packet(&socket->unread);
	else if (!packet && socket->is_synchronized) /* or else older datagrams may be ahead */
		packet = get_first_packet(&socket->unread);
	socket->is_synchronized |= next || !event->key;
	read_datagram(self, cpu, socket, packet, event);
}
