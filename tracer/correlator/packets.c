// SPDX-License-Identifier: GPL-2.0-only
/* The packets in flight: their memory, their binding to skb addresses, and their end. */
#include <stdlib.h>
#include <string.h>

#include "tracer/correlator/state.h"

constexpr size_t ROW_PREFIX_BYTES = offsetof(struct packet_row, timestamps);

/* For small objects, of which a correlator holds a bounded number. */
void *allocate_zeroed(size_t bytes)
{
	void *memory = calloc(1, bytes);

	if (!memory)
		abort();
	return memory;
}

/* Returns nullptr, and counts the loss, if MAX_PACKETS are in flight. */
struct packet *create_packet(struct correlator *self, enum packet_kind kind)
{
	struct packet *packet = self->free_packets;

	if (packet) {
		self->free_packets = packet->next_in_bucket;
	} else if (self->pool_used < MAX_PACKETS) {
		packet = &self->pool[self->pool_used++];
	} else {
		self->counters.lost_packets++;
		return nullptr;
	}
	memset(packet, 0, offsetof(struct packet, row.timestamps));
	list_init(&packet->link);
	list_init(&packet->call_link);
	list_init(&packet->followers);
	packet->kind = kind;
	packet->start_ns = packet->last_ns = self->now_ns;
	packet->row.packet_id = ++self->last_id;
	return packet;
}

/* Only the timestamps in `points` are valid, and so only those are copied. */
static void copy_row(struct packet_row *target, const struct packet_row *source)
{
	memcpy(target, source, ROW_PREFIX_BYTES);
	for (uint64_t points = source->points; points; points &= points - 1) {
		unsigned int point = __builtin_ctzll(points);

		target->timestamps[point] = source->timestamps[point];
	}
}

struct packet *copy_packet(struct correlator *self, const struct packet *source)
{
	struct packet *copy = create_packet(self, source->kind);

	if (copy) {
		copy_row(&copy->row, &source->row);
		copy->row.packet_id = self->last_id;
	}
	return copy;
}

static struct packet **get_bucket(struct correlator *self, uint64_t skb)
{
	return &self->by_skb[hash_key(skb, SKB_BUCKET_BITS)];
}

struct packet *find_packet(struct correlator *self, uint64_t skb)
{
	struct packet *packet = *get_bucket(self, skb);

	while (packet && packet->skb != skb)
		packet = packet->next_in_bucket;
	return packet;
}

void unbind_skb(struct correlator *self, struct packet *packet)
{
	struct packet **link = get_bucket(self, packet->skb);

	if (!packet->skb)
		return;
	while (*link != packet)
		link = &(*link)->next_in_bucket;
	*link = packet->next_in_bucket;
	packet->skb = 0;
}

void bind_skb(struct correlator *self, struct packet *packet, uint64_t skb)
{
	struct packet *previous = find_packet(self, skb);

	if (previous == packet)
		return;
	if (previous)
		release_stale_skb(self, previous);
	unbind_skb(self, packet);
	if (!skb) /* 0 means unbound, so unbind_skb() would never take it out of the bucket */
		return;
	packet->skb = skb;
	packet->next_in_bucket = *get_bucket(self, skb);
	*get_bucket(self, skb) = packet;
}

/* Another packet has this one's address, so its skb was freed with no event. */
void release_stale_skb(struct correlator *self, struct packet *packet)
{
	bool is_listed = !list_is_empty(&packet->link);

	/* GRO and TCP free the skbs that they merge, and the data lives on. */
	if (is_listed || packet->is_in_driver || (packet->is_in_batch && packet->has_copies))
		unbind_skb(self, packet);
	else if (has_point(packet, POSTED) || self->config.is_calibrating)
		finish_packet(self, packet, STATUS_COMPLETE);
	else
		finish_packet(self, packet, is_local_ack(packet) ? STATUS_IGNORED : STATUS_SKB_REUSED);
}

void copy_timestamps(struct packet *target, const struct packet *source, uint64_t points)
{
	for (points &= source->row.points; points; points &= points - 1) {
		unsigned int point = __builtin_ctzll(points);

		set_timestamp(target, point, &source->row.timestamps[point]);
	}
}

/* Gives a send or a merged segment the rest of the path of the packet that carried its data. */
void inherit_path(struct packet *follower, const struct packet *leader)
{
	const struct packet_row *source = &leader->row;
	struct packet_row *row = &follower->row;
	bool is_send = follower->kind == KIND_SEND;

	copy_timestamps(follower, leader, is_send ? EGRESS_POINTS : POINTS_BETWEEN(RECEIVED, RETURNED));
	row->flags = (row->flags & ~PACKET_SELECTED) | source->flags;
	row->output_ports = source->output_ports;
	row->queue = source->queue;
	row->drop_reason = source->drop_reason;
	row->qdisc_start_ns = source->qdisc_start_ns;
	row->qdisc_ns = source->qdisc_ns;
	row->header_length = source->header_length;
	memcpy(row->header, source->header, sizeof(row->header));
	if (is_send) {
		/* TCP can hold data back without reaching the point at which it builds headers. */
		if (has_point(follower, COPY) && !has_point(follower, HEADERS) && has_point(follower, LOCAL_OUT))
			set_timestamp(follower, HEADERS,
				      &row->timestamps[has_point(follower, RETURNED) && row->timestamps[RETURNED].ns <
							       row->timestamps[LOCAL_OUT].ns ? RETURNED : LOCAL_OUT]);
	} else {
		row->input_ports = source->input_ports;
		row->input_ifindex = source->input_ifindex;
		row->tid = source->tid;
	}
}

static void emit_row(struct correlator *self, const struct packet *packet)
{
	if (packet->row.status == STATUS_IGNORED || packet->kind >= KIND_CARRIER ||
	    packet->is_sampled_out || !(packet->row.flags & PACKET_SELECTED))
		return;
	if (self->row_count == self->row_capacity)
		self->counters.lost_packets++;
	else
		copy_row(&self->rows[(self->first_row + self->row_count++) % self->row_capacity],
			 &packet->row);
}

/* A send keeps its status until its call returns, and is returned then. */
void finish_packet(struct correlator *self, struct packet *packet, enum packet_status status)
{
	bool is_forced = status == STATUS_IN_FLIGHT || status == STATUS_EXPIRED ||
			 status == STATUS_LOST_EVENTS;

	if (!packet->is_finished) {
		packet->is_finished = true;
		packet->row.status = status;
		packet->row.end_ns = self->now_ns;
		unbind_skb(self, packet);
		list_remove(&packet->link);
		for (struct packet *follower; (follower = get_first_packet(&packet->followers));) {
			inherit_path(follower, packet);
			finish_packet(self, follower, status);
		}
		if (packet->kind == KIND_CARRIER && status == STATUS_COMPLETE &&
		    complete_tcp_sends(self, packet))
			return;
	}
	if (packet->kind == KIND_SEND && !list_is_empty(&packet->call_link) && !is_forced)
		return;
	list_remove(&packet->link);
	list_remove(&packet->call_link);
	emit_row(self, packet);
	packet->row.packet_id = 0;
	packet->next_in_bucket = self->free_packets;
	self->free_packets = packet;
}

void finish_list(struct correlator *self, struct list *list, enum packet_status status)
{
	for (struct packet *packet; (packet = get_first_packet(list));)
		finish_packet(self, packet, status);
}

/* Ends every packet that has not moved since `before_ns`. */
void finish_older_packets(struct correlator *self, uint64_t before_ns, enum packet_status status)
{
	/* Leaders go first, so that their followers inherit as much of the path as there is. */
	for (int pass = 0; pass < 2; pass++)
		for (struct packet *packet = self->pool; packet < self->pool + self->pool_used; packet++) {
			if (!packet->row.packet_id || packet->last_ns >= before_ns ||
			    (!pass && list_is_empty(&packet->followers)))
				continue;
			bool has_ended = packet->has_copies || is_local_ack(packet);

			finish_packet(self, packet, has_ended ? STATUS_IGNORED : status);
		}
}

/* The ports of the device that `event` names. */
uint8_t match_ports(const struct correlator *self, const struct event *event)
{
	uint8_t ports = 0;

	for (uint32_t index = 0; index < self->config.port_rule_count; index++) {
		const struct port_rule *rule = &self->config.port_rules[index];

		if ((!rule->netns || rule->netns == event->b) && (!rule->ifindex || rule->ifindex == event->a) &&
		    !(rule->is_input_only && event->type == EVENT_QUEUED))
			ports |= 1 << rule->port;
	}
	return ports;
}
