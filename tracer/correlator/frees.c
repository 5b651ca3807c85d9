// SPDX-License-Identifier: GPL-2.0-only
/* The end of an skb: transmitted, dropped, read, or replaced by others. */
#include "tracer/correlator/state.h"

static void complete_transmit(struct correlator *self, struct cpu *cpu, struct packet *packet)
{
	/* A send ends at the driver's exit. */
	if (packet->kind == KIND_CARRIER && packet->is_in_driver) {
		unbind_skb(self, packet);
		return;
	}
	set_timestamp(packet, COMPLETED, &cpu->now);
	if (!has_point(packet, POSTED))
		set_timestamp(packet, POSTED, &cpu->now);
	finish_packet(self, packet, STATUS_COMPLETE);
}

void handle_tx_completed(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = find_packet(self, event->key);

	if (packet && has_point(packet, DRIVER))
		complete_transmit(self, cpu, packet);
}

/*
 * A segment logs nothing if its address has a stale mark. Unless a qdisc holds them, a flow's
 * segments are sent before its next skb is segmented, but for a list that is dequeued in bulk.
 */
static void discard_unlogged_segments(struct cpu *cpu, uint32_t hash, bool may_be_bulk)
{
	for (uint32_t index = cpu->segmented_first; index != cpu->segmented_end; index++) {
		struct segmented *segmented = &cpu->segmented[index % SEGMENTED_CAPACITY];

		if (segmented->hash == hash && !segmented->is_queued &&
		    !(may_be_bulk && segmented->packet.packet))
			segmented->segment_count = 0;
	}
}

/* GSO frees the skb and passes its segments to the driver. They have its hash. */
static void await_segments(struct correlator *self, struct cpu *cpu, struct packet *packet,
			   const struct event *event)
{
	unbind_skb(self, packet);
	discard_unlogged_segments(cpu, event->a, packet->row.flags & PACKET_IN_QDISC);
	if (cpu->segmented_end - cpu->segmented_first == SEGMENTED_CAPACITY)
		cpu->segmented_first++;
	cpu->segmented[cpu->segmented_end++ % SEGMENTED_CAPACITY] =
		(struct segmented){ make_reference(packet), event->a, event->b ?: 1, event->key, false };
}

/* Reassembly frees the first fragment's skb, and the datagram goes on in the last one's. */
static bool take_over_datagram(struct correlator *self, struct cpu *cpu, struct packet *fragment)
{
	struct packet *last = resolve_reference(cpu->current);
	struct header_summary summary = summarize_packet(fragment);

	if (!summary.is_fragment || summary.is_later_fragment || !last || last == fragment ||
	    !last->skb || !summarize_packet(last).is_fragment)
		return false;

	uint64_t skb = last->skb;

	finish_packet(self, last, STATUS_IGNORED);
	bind_skb(self, fragment, skb);
	cpu->current = make_reference(fragment);
	return true;
}

void handle_consumed(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = find_packet(self, event->key);

	if (!packet)
		return;
	if (has_point(packet, DRIVER)) {
		complete_transmit(self, cpu, packet);
	} else if (has_point(packet, QUEUED)) {
		await_segments(self, cpu, packet, event);
	} else if (packet->is_in_socket || packet->is_in_gro || packet->is_in_tcp) {
		cpu->task->consumed = make_reference(packet);
		unbind_skb(self, packet);
	} else if (packet->kind == KIND_ARRIVAL && take_over_datagram(self, cpu, packet)) {
		return;
	} else if (packet->is_in_batch && !(packet->row.points & EGRESS_POINTS)) {
		/* A copy or segments of it may follow in this poll. */
		packet->is_consumed = true;
		packet->is_read_early |= packet->row.timestamps[RECEIVED].cpu != cpu->now.cpu;
		packet->segment_count = event->b;
		unbind_skb(self, packet);
	} else {
		finish_packet(self, packet, STATUS_CONSUMED);
	}
}

static bool is_transmitting(const struct cpu *cpu, const struct packet *packet)
{
	return packet->is_in_driver && packet->row.timestamps[DRIVER].context == cpu->now.context;
}

void handle_dropped(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = find_packet(self, event->key);
	bool has_reason = event->b > self->config.unspecified_drop_reason;

	if (!packet && event->a)
		packet = find_received_packet(self, cpu, event->key, event->a);
	if (!packet)
		return;
	/* Some drivers, such as e100, free what they have sent as if it were dropped. */
	if (has_point(packet, DRIVER) && !is_transmitting(cpu, packet)) {
		complete_transmit(self, cpu, packet);
		return;
	}
	/* A packet from this host has the address of one that was freed with no event. */
	if (packet->kind == KIND_ARRIVAL && !event->a && !(packet->row.points & EGRESS_POINTS) &&
	    (packet->is_in_tcp || packet->has_sequence || packet->is_pure_ack)) {
		release_stale_skb(self, packet);
		return;
	}
	/* It has become a part of another skb. */
	if (!has_reason && packet->is_in_gro) {
		unbind_skb(self, packet);
		return;
	}
	if (!has_reason && is_local_ack(packet) && has_point(packet, TRANSPORT)) {
		finish_packet(self, packet, STATUS_IGNORED);
		return;
	}
	if (packet->has_copies && !has_reason) {
		handle_consumed(self, cpu, &(struct event){ .key = event->key });
		return;
	}
	packet->row.drop_reason = event->b;
	packet->row.flags |= (event->flags & FLAG_ROUTED_LOCAL ? PACKET_ROUTED_LOCAL : 0) |
			     (event->flags & FLAG_ROUTED_OUT ? PACKET_ROUTED_OUT : 0);
	if (packet->kind == KIND_ARRIVAL && event->a && !packet->row.input_ifindex)
		packet->row.input_ifindex = event->a;
	finish_packet(self, packet, !has_reason && summarize_packet(packet).is_fragment ? STATUS_CONSUMED :
											  STATUS_DROPPED);
}
