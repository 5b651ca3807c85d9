// SPDX-License-Identifier: GPL-2.0-only
/*
 * Received TCP data, followed by sequence number: TCP merges skbs and frees them with no event.
 * A segment is in its socket once rcv_nxt passes its end, and is read once copied_seq does.
 */
#include "tracer/correlator/state.h"

constexpr uint32_t MAX_SCANNED = 256;

static struct list *get_flow_bucket(struct correlator *self, uint32_t flow_key)
{
	return &self->tcp_flows[hash_key(flow_key, BUCKET_BITS)];
}

/* Until TCP shows its socket. In a socket's backlog it may be merged into an earlier segment. */
void add_to_tcp_flow(struct correlator *self, struct packet *packet,
		     const struct header_summary *summary)
{
	packet->flow_key = summary->flow_key ^ packet->row.netns;
	packet->sequence = summary->sequence;
	packet->end_sequence = summary->sequence + summary->payload_bytes;
	packet->has_sequence = true;
	list_move_before(get_flow_bucket(self, packet->flow_key), &packet->link);
}

static void insert_sorted(struct socket *socket, struct packet *packet)
{
	struct list *list = &socket->unready, *position = list;
	const struct packet *other = get_first_packet(list);

	/* A retransmission usually belongs at the start, and anything else at the end. */
	if (other && is_sequence_before(packet->end_sequence, other->end_sequence))
		position = list->next;
	else
		while ((other = get_packet_at(list, position->previous)) &&
		       is_sequence_before(packet->end_sequence, other->end_sequence))
			position = position->previous;
	packet->is_in_tcp = true;
	packet->is_consumed = false;
	packet->row.flags |= PACKET_TCP;
	list_move_before(position, &packet->link);
}

/* Each segment that GRO merged ends at its own byte, since a read may end inside the skb. */
static void add_to_socket(struct socket *socket, struct packet *packet)
{
	uint32_t end_sequence = packet->end_sequence;
	struct packet *follower;

	list_remove(&packet->link);
	for (struct list *node = packet->followers.next; node != &packet->followers; node = node->next)
		packet->end_sequence -= get_packet_at(&packet->followers, node)->length;
	if (!is_sequence_before(packet->sequence, packet->end_sequence))
		packet->end_sequence = end_sequence;
	insert_sorted(socket, packet);
	for (uint32_t sequence = packet->end_sequence; (follower = get_first_packet(&packet->followers));) {
		sequence += follower->length;
		follower->end_sequence = is_sequence_before(sequence, end_sequence) ? sequence : end_sequence;
		inherit_path(follower, packet);
		list_remove(&follower->link);
		insert_sorted(socket, follower);
	}
}

void handle_tcp_segment(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = find_received_packet(self, cpu, event->key, 0), *merged;
	uint32_t sequence = event->b, end_sequence = event->c;

	if (!packet || packet->row.points & EGRESS_POINTS)
		return;
	packet->last_ns = cpu->now.ns;

	struct socket *socket = self->config.reads ? get_socket(self, event->a) : nullptr;
	struct list *bucket = get_flow_bucket(self, packet->flow_key), *node = packet->link.next;
	uint32_t flow_key = packet->flow_key;
	bool has_grown = packet->has_sequence && packet->sequence == sequence &&
			 is_sequence_before(packet->end_sequence, end_sequence);

	/* A FIN takes a sequence number too, but is no data. */
	if (!socket || sequence == end_sequence || (packet->is_pure_ack && sequence + 1 == end_sequence)) {
		finish_packet(self, packet, STATUS_IGNORED);
		return;
	}
	if (packet->is_pure_ack) {
		/* Data was merged into an acknowledgement in the backlog. */
		flow_key = summarize_packet(packet).flow_key ^ packet->row.netns;
		bucket = get_flow_bucket(self, flow_key);
		node = bucket->next;
		has_grown = true;
		finish_packet(self, packet, STATUS_IGNORED);
	} else {
		if (!has_grown) {
			packet->sequence = sequence;
			packet->end_sequence = end_sequence;
		}
		add_to_socket(socket, packet);
	}
	for (uint32_t count = 0; has_grown && count < MAX_SCANNED && (merged = get_packet_at(bucket, node));) {
		node = node->next;
		if (merged->flow_key != flow_key || is_sequence_before(merged->sequence, sequence) ||
		    is_sequence_before(end_sequence, merged->end_sequence)) {
			count++;
			continue;
		}
		has_grown = merged->end_sequence != end_sequence;
		add_to_socket(socket, merged);
	}
}

void handle_tcp_ready(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct socket *socket = get_socket(self, event->a);
	struct packet *packet = resolve_reference(cpu->current);

	/* Only an established socket passes tcp_probe. */
	if (packet && packet->has_sequence && !packet->is_in_tcp && event->b - packet->end_sequence <= 1)
		add_to_socket(socket, packet);
	cpu->ready_id = ++self->last_id;
	while ((packet = get_first_packet(&socket->unready)) &&
	       !is_sequence_before(event->b, packet->end_sequence)) {
		set_timestamp(packet, IN_SOCKET, &cpu->now);
		packet->ready_id = cpu->ready_id;
		packet->is_in_socket = true;
		unbind_skb(self, packet);
		list_move_before(&socket->unread, &packet->link);
	}
}

static void read_up_to(struct correlator *self, struct cpu *cpu, struct list *list,
		       const struct event *event)
{
	for (struct packet *packet; (packet = get_first_packet(list)) &&
				    !is_sequence_before(event->b, packet->end_sequence);)
		mark_read(self, cpu, packet, event);
}

void handle_tcp_read(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct socket *socket = get_socket(self, event->a);

	read_up_to(self, cpu, &socket->unread, event);
	read_up_to(self, cpu, &socket->unready, event);
}
