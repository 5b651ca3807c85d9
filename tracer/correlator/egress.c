// SPDX-License-Identifier: GPL-2.0-only
/* From IP output to the driver, for forwarded packets and for the carriers of sends. */
#include "tracer/correlator/state.h"

constexpr uint32_t NETDEV_TX_BUSY = 0x10;

/* Where an egress event's skb came from: a device, or else perhaps a socket. */
struct origin {
	uint32_t iif, socket_id;
};

static struct origin decode_origin(const struct event *event)
{
	return event->flags & FLAG_HAS_IIF ? (struct origin){ .iif = event->c } :
					     (struct origin){ .socket_id = event->c };
}

/* Whether an skb with this origin, at `point`, can be the packet that is bound to its address. */
static bool can_continue(const struct packet *packet, struct origin origin, enum point point)
{
	/* A stacked device's driver passes the skb down, and a tunnel's resets its origin. */
	if (packet->is_in_driver)
		return true;
	if (has_point(packet, DRIVER) || has_point(packet, POSTED) ||
	    (has_point(packet, QUEUED) && point <= QUEUED))
		return false;
	if (packet->kind == KIND_ARRIVAL)
		return !packet->is_in_gro && !packet->is_in_socket && !packet->is_in_tcp &&
		       (origin.iif || point == DRIVER);
	/* Some qdiscs orphan an skb. */
	return !origin.iif &&
	       (!packet->socket_id || !origin.socket_id || packet->socket_id == origin.socket_id);
}

static struct packet *start_carrier(struct correlator *self, struct cpu *cpu,
				    const struct event *event, uint32_t socket_id)
{
	struct packet *carrier = resolve_reference(cpu->task->carrier);
	bool is_in_task = get_level(cpu) == LEVEL_TASK;

	/* Fragmentation copies a datagram into new skbs, and frees the first afterwards. */
	if (carrier && is_in_task && cpu->task->is_sending && carrier->socket_id == socket_id &&
	    !list_is_empty(&carrier->followers) && has_point(carrier, IP_FINISH) &&
	    is_before_point(carrier, QUEUED) && event->type == EVENT_QUEUED &&
	    !(carrier->row.flags & PACKET_AWAITED_NEIGHBOUR)) {
		bind_skb(self, carrier, event->key);
		return carrier;
	}
	carrier = create_packet(self, KIND_CARRIER);
	if (!carrier)
		return nullptr;
	carrier->socket_id = socket_id;
	carrier->is_pure_ack = event->flags & FLAG_PURE_ACK;
	carrier->row.flags = (self->config.selects_all ? PACKET_SELECTED : 0) |
			     (event->flags & FLAG_TCP ? PACKET_TCP : 0);
	bind_skb(self, carrier, event->key);
	/* A neighbour's reply can be handled on top of the call that is waiting for it. */
	if (is_in_task || (event->type == EVENT_NEIGHBOUR_WAIT && cpu->task->allows_message))
		attach_send(self, cpu, carrier);
	return carrier;
}

/* With the first segment the packet goes on. Returns whether `hash` is that of any segment. */
static bool take_segment(struct cpu *cpu, uint32_t hash, struct packet **packet)
{
	for (uint32_t index = cpu->segmented_first; index != cpu->segmented_end; index++) {
		struct segmented *segmented = &cpu->segmented[index % SEGMENTED_CAPACITY];

		if (segmented->hash != hash || !segmented->segment_count)
			continue;
		*packet = resolve_reference(segmented->packet);
		segmented->packet = make_reference(nullptr);
		cpu->segmented_first = index + !--segmented->segment_count;
		return true;
	}
	return false;
}

static struct packet *find_departing_packet(struct correlator *self, struct cpu *cpu,
					    const struct event *event, struct origin origin,
					    enum point point)
{
	struct packet *packet = find_packet(self, event->key);

	/* This precedes take_segment(), which must count a segment that has a stale packet's address. */
	if (packet && (!can_continue(packet, origin, point) ||
		       (point == DRIVER && !has_point(packet, QUEUED) && !self->config.is_calibrating))) {
		release_stale_skb(self, packet);
		packet = nullptr;
	}
	if (!packet && point == DRIVER && take_segment(cpu, event->a, &packet)) {
		if (packet)
			bind_skb(self, packet, event->key);
		return packet;
	}
	if (!packet && origin.iif)
		packet = find_received_packet(self, cpu, event->key, origin.iif);
	if (!packet)
		return origin.socket_id && (point != DRIVER || self->config.is_calibrating) ?
			       start_carrier(self, cpu, event, origin.socket_id) : nullptr;
	if (packet->kind == KIND_CARRIER) {
		packet->socket_id = packet->socket_id ?: origin.socket_id;
	} else if (!(packet->row.points & EGRESS_POINTS)) {
		list_remove(&packet->link); /* it is not for a TCP socket of this host */
		packet->has_sequence = false;
		packet->row.input_ifindex = packet->row.input_ifindex ?: origin.iif;
		if (packet->is_reinjected && !has_point(packet, IP_RX) && !(event->flags & FLAG_REDIRECTED)) {
			if (!(packet->row.points & (BIT(RECEIVED) - 1)))
				set_timestamp(packet, GRO, &packet->row.timestamps[RECEIVED]);
			set_timestamp(packet, RECEIVED, &packet->row.timestamps[CALL]);
		}
	}
	return packet;
}

/* The first pass counts: the work of a tunnel or a VLAN belongs to the stage it is done in. */
void handle_egress_step(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	static const enum point points[] = {
		[EVENT_LOCAL_OUT] = LOCAL_OUT, [EVENT_ENCRYPT] = ENCRYPT, [EVENT_IP_OUT] = IP_OUT,
		[EVENT_IP_FINISH] = IP_FINISH, [EVENT_DEVICE] = DEVICE,
	};
	enum point point = points[event->type];
	struct origin origin = { event->a, event->a ? 0 : event->b };
	struct packet *packet = find_departing_packet(self, cpu, event, origin, point);

	if (packet && is_before_point(packet, point))
		set_timestamp(packet, point, &cpu->now);
}

void handle_neighbour_wait(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = find_packet(self, event->key);

	if (packet && (packet->is_in_gro || packet->is_in_socket || packet->is_in_tcp ||
		       (!is_before_point(packet, QUEUED) && !packet->is_in_driver))) {
		release_stale_skb(self, packet);
		packet = nullptr;
	}
	/* On tracepoints alone this is the first event of a sent packet. */
	if (!packet && cpu->task->is_sending && cpu->task->allows_message)
		packet = start_carrier(self, cpu, event, 0);
	if (packet)
		packet->row.flags |= PACKET_AWAITED_NEIGHBOUR;
}

void note_qdisc_wait(struct packet *packet, uint64_t end_ns)
{
	uint64_t start_ns = packet->row.timestamps[QUEUED].ns;

	if (packet->row.flags & PACKET_IN_QDISC && end_ns > start_ns + packet->row.qdisc_ns) {
		packet->row.qdisc_start_ns = start_ns;
		packet->row.qdisc_ns = end_ns - start_ns;
	}
}

/* The first device shows the packet as it was sent, before any tunnel. */
static void describe_carrier(struct packet *carrier, const struct event *event,
			     const struct header *header)
{
	carrier->row.flags &= ~PACKET_SELECTED;
	carrier->row.flags |= (event->flags & FLAG_SELECTED ? PACKET_SELECTED : 0) |
			      (event->flags & FLAG_TCP ? PACKET_TCP : 0);
	carrier->is_pure_ack = event->flags & FLAG_PURE_ACK;
	store_header(carrier, header);
	if (event->flags & FLAG_TCP && header) {
		struct header_summary summary = summarize_packet(carrier);

		carrier->has_sequence = summary.has_sequence;
		carrier->sequence = summary.sequence;
		carrier->end_sequence = summary.sequence + summary.payload_bytes;
		carrier->is_pure_ack = summary.has_sequence && !summary.payload_bytes;
	}
}

void handle_queued(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	const struct header *header = pop_header(cpu, event);
	struct packet *packet = find_departing_packet(self, cpu, event, decode_origin(event), QUEUED);

	if (!packet)
		return;
	packet->is_redirected = event->flags & FLAG_REDIRECTED;
	if (packet->kind == KIND_ARRIVAL && !self->config.forwards && !packet->is_redirected) {
		finish_packet(self, packet, STATUS_IGNORED);
		return;
	}
	if (packet->is_in_driver) {
		/* The last device was stacked on this one, whose queue and driver are what count. */
		packet->row.points &= ~POINTS_BETWEEN(DRIVER, COMPLETED);
		packet->row.flags &= ~(PACKET_IN_QDISC | PACKET_DRIVER_POSTED);
		packet->is_in_driver = false;
		for (uint32_t index = 0; index < cpu->transmit_count; index++)
			if (resolve_reference(cpu->transmits[index].packet) == packet)
				cpu->transmits[index].packet = make_reference(nullptr);
	} else if (packet->kind == KIND_CARRIER) {
		describe_carrier(packet, event, header);
	}
	packet->row.output_ports |= match_ports(self, event);
	set_timestamp(packet, QUEUED, &cpu->now);
}

void handle_enqueued(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = find_packet(self, event->key);
	struct segmented *last = &cpu->segmented[(cpu->segmented_end - 1) % SEGMENTED_CAPACITY];

	/* tbf, cake and netem segment an skb as they enqueue it. */
	if (!packet && last->skb == event->key)
		last->is_queued = true;
	/* Another CPU may have taken the packet out again already. */
	if (packet && has_point(packet, QUEUED) && is_before_point(packet, DRIVER)) {
		packet->row.flags |= PACKET_IN_QDISC;
		set_timestamp(packet, QUEUED, &cpu->now);
	}
}

void handle_driver_entry(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = find_departing_packet(self, cpu, event, decode_origin(event), DRIVER);

	if (packet && !has_point(packet, QUEUED) && !self->config.is_calibrating) {
		release_stale_skb(self, packet);
		packet = nullptr;
	}
	if (!packet || packet->is_in_driver)
		return;
	if (cpu->transmit_count == TRANSMIT_DEPTH)
		cpu->transmit_count = 0;
	cpu->transmits[cpu->transmit_count++] = (struct transmit){ event->key, make_reference(packet) };
	if (packet->kind == KIND_CARRIER)
		packet->row.queue = event->b;
	packet->is_in_driver = true;
	packet->is_consumed = false;
	note_qdisc_wait(packet, cpu->now.ns);
	set_timestamp(packet, DRIVER, &cpu->now);
}

void handle_posted(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	uint64_t signature = (uint64_t)event->b << 32 | event->a;
	struct packet *packet = find_packet(self, event->key);

	if (signature)
		self->doorbells[hash_key(signature, BUCKET_BITS)] = (struct doorbell){ signature, cpu->now };
	if (packet && packet->kind == KIND_ARRIVAL && is_before_point(packet, POSTED) &&
	    (packet->is_in_driver || self->config.is_calibrating)) {
		set_timestamp(packet, POSTED, &cpu->now);
		packet->row.flags |= PACKET_DRIVER_POSTED;
	}
}

/* The driver may have freed the skb by now, and another packet may have its address. */
static struct packet *pop_transmit(struct correlator *self, struct cpu *cpu, uint64_t skb)
{
	for (uint32_t index = cpu->transmit_count; index--;)
		if (cpu->transmits[index].skb == skb) {
			cpu->transmit_count = index;
			return resolve_reference(cpu->transmits[index].packet);
		}
	if (!self->config.is_calibrating)
		return nullptr;

	struct packet *packet = find_packet(self, skb);

	return packet && packet->kind == KIND_CARRIER ? packet : nullptr;
}

void handle_driver_exit(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = pop_transmit(self, cpu, event->key);

	if (!packet || packet->is_finished || !(packet->row.points & EGRESS_POINTS))
		return;
	packet->is_in_driver = false;
	if (event->a == NETDEV_TX_BUSY) {
		packet->row.points &= ~POINTS_BETWEEN(DRIVER, COMPLETED);
	} else if (packet->kind == KIND_CARRIER) {
		set_timestamp(packet, DRIVER_DONE, &cpu->now);
		finish_packet(self, packet, STATUS_COMPLETE);
	} else {
		/* This driver does not show when it posts; it has done so by now. */
		if (!has_point(packet, POSTED))
			set_timestamp(packet, POSTED, &cpu->now);
		if (!packet->skb || (!self->config.awaits_completion && !packet->is_redirected))
			finish_packet(self, packet, STATUS_COMPLETE);
	}
}
