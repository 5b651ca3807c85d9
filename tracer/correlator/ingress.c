// SPDX-License-Identifier: GPL-2.0-only
/* From the driver to the transport layer. */
#include <netinet/in.h>
#include <string.h>

#include "tracer/correlator/state.h"

constexpr uint32_t MAX_SCANNED = 256; /* entries of a bucket, so that time stays linear */
constexpr uint32_t MIN_HEADER_BYTES = 28; /* IPv4 and UDP */

static bool has_departed(const struct packet *packet)
{
	return packet->row.points & EGRESS_POINTS;
}

static bool is_same_device(const struct packet *packet, const struct event *event)
{
	return packet->row.ifindex == event->a && packet->row.netns == event->b;
}

/* Ends the packets whose skbs this poll has freed, now that no copy of them can appear. */
void close_batch(struct correlator *self, struct cpu *cpu)
{
	for (uint32_t index = 0; index < cpu->batch_count; index++) {
		struct packet *packet = resolve_reference(cpu->batch[index]);

		if (!packet)
			continue;
		packet->is_in_batch = false;
		if (packet->is_in_socket || packet->is_in_tcp || has_departed(packet))
			continue;
		if (packet->has_copies)
			finish_packet(self, packet, STATUS_IGNORED);
		else if (packet->is_consumed)
			finish_packet(self, packet, packet->is_pure_ack ? STATUS_IGNORED : STATUS_CONSUMED);
	}
	cpu->batch_count = 0;
	cpu->is_batch_partial = false;
	cpu->current = cpu->last_delivered = make_reference(nullptr);
}

static struct list *get_gro_bucket(struct correlator *self, uint32_t flow_key)
{
	return &self->gro_flows[hash_key(flow_key, BUCKET_BITS)];
}

static void enter_gro(struct correlator *self, struct packet *packet, const struct event *event)
{
	packet->flow_key = (event->c >> 16 | event->a << 16) ^ event->b;
	packet->length = event->c & 0xffff;
	packet->is_in_gro = true;
	packet->has_sequence = false; /* it leaves its TCP flow, if this is a second pass */
	list_move_before(get_gro_bucket(self, packet->flow_key), &packet->link);
}

/* If the packet has grown since it entered GRO, the next ones of its flow were merged into it. */
static void leave_gro(struct correlator *self, struct packet *leader, uint32_t length,
		      const struct header_summary *summary)
{
	struct list *bucket = get_gro_bucket(self, leader->flow_key), *node = leader->link.next;
	uint32_t header_bytes = summary->protocol ? summary->header_bytes : MIN_HEADER_BYTES;
	int64_t missing_bytes = (int64_t)length - leader->length;
	struct packet *packet;

	/* The packet was merged already when it entered, if it is longer than the logged 16 bits. */
	if (!(missing_bytes & 0xffff))
		missing_bytes = 0;
	leader->is_in_gro = false;
	list_remove(&leader->link);
	for (uint32_t count = 0; missing_bytes > 0 && count < MAX_SCANNED &&
				 (packet = get_packet_at(bucket, node)); count++) {
		node = node->next;
		if (packet->flow_key != leader->flow_key || packet->length <= header_bytes)
			continue;
		packet->length -= header_bytes;
		missing_bytes -= packet->length;
		packet->is_in_gro = false;
		unbind_skb(self, packet);
		list_move_before(&leader->followers, &packet->link);
		while (!list_is_empty(&packet->followers))
			list_move_before(&leader->followers, packet->followers.next);
	}
}

static struct packet *start_arrival(struct correlator *self, struct cpu *cpu,
				    const struct event *event, uint64_t parent_id)
{
	struct packet *packet = create_packet(self, KIND_ARRIVAL);

	if (!packet)
		return nullptr;
	packet->row.parent_id = parent_id;
	packet->row.ifindex = event->a;
	packet->row.netns = event->b;
	packet->row.input_ports = match_ports(self, event);
	packet->row.output_ports = self->config.is_calibrating ? UINT8_MAX : 0;
	if (packet->row.input_ports && self->config.selects_all && self->config.sample_interval <= 1)
		packet->row.flags = PACKET_SELECTED;
	if (event->type == EVENT_BACKLOG)
		set_timestamp(packet, IRQ, &cpu->irq);
	else
		stamp_poll(cpu, packet);
	bind_skb(self, packet, event->key);
	return packet;
}

/* tc redirected the packet to an ifb, which has now given it back to the device it came from. */
static void reinject_packet(struct packet *packet, const struct cpu *cpu)
{
	if (!has_point(packet, DRIVER))
		note_qdisc_wait(packet, cpu->now.ns);
	packet->row.points &= ~EGRESS_POINTS;
	packet->row.flags &= ~PACKET_IN_QDISC;
	packet->row.output_ports = 0;
	packet->is_redirected = packet->is_in_driver = false;
	/* Kept in a slot that an arrival has no use for, in case no probe is at IP's entry. */
	packet->row.timestamps[CALL] = cpu->now;
	packet->is_reinjected = true;
}

/* Whether the event shows a received packet again: out of a bridge, an ifb, a tunnel or IPsec. */
static bool is_second_pass(const struct packet *packet, const struct event *event)
{
	if (packet->kind != KIND_ARRIVAL || !has_point(packet, RECEIVED) || packet->is_in_socket ||
	    packet->is_in_tcp)
		return false;
	if (event->type == EVENT_RECEIVED && event->flags & FLAG_HAS_IIF)
		return !has_departed(packet) || (packet->is_redirected && is_same_device(packet, event));
	if (has_departed(packet) || !(packet->row.flags & PACKET_SELECTED))
		return false;
	if (packet->is_reentering)
		return true;

	uint8_t protocol = summarize_packet(packet).protocol;

	/* A tunnel resets skb_iif. Only TCP frees a received skb with no event. */
	return protocol == IPPROTO_ESP ||
	       (protocol && protocol != IPPROTO_TCP && !is_same_device(packet, event));
}

static void stamp_doorbell(struct correlator *self, struct packet *packet)
{
	uint32_t offset = packet->row.header[0] >> 4 == 4 ? (packet->row.header[0] & 15) * 4 : 40;
	const struct doorbell *doorbell;
	uint64_t signature;

	if (offset + sizeof(signature) > packet->row.header_length)
		return;
	memcpy(&signature, packet->row.header + offset, sizeof(signature));
	doorbell = &self->doorbells[hash_key(signature, BUCKET_BITS)];
	if (doorbell->signature == signature)
		set_timestamp(packet, DOORBELL, &doorbell->timestamp);
}

static void stamp_backlog_poll(struct correlator *self, struct cpu *cpu, struct packet *packet)
{
	if (self->config.reads && has_point(packet, BACKLOG) &&
	    cpu->poll.ns > packet->row.timestamps[BACKLOG].ns)
		set_timestamp(packet, POLL, &cpu->poll);
}

static void stamp_first_receive(struct correlator *self, struct cpu *cpu, struct packet *packet,
				const struct event *event, const struct header *header)
{
	struct packet_row *row = &packet->row;

	row->flags &= ~PACKET_SELECTED;
	if (event->flags & FLAG_SELECTED && row->input_ports)
		row->flags |= PACKET_SELECTED;
	row->queue = event->c >> RECEIVED_LENGTH_BITS;
	stamp_backlog_poll(self, cpu, packet);
	/* RPS queues to another CPU's backlog after GRO, with no tracepoint. */
	if (has_point(packet, GRO) && row->timestamps[GRO].cpu != cpu->now.cpu) {
		set_timestamp(packet, STEERED, &row->timestamps[GRO]);
		row->points &= ~BIT(GRO);
	}
	set_timestamp(packet, RECEIVED, &cpu->now);
	store_header(packet, header);
	stamp_doorbell(self, packet);
}

static void receive_packet(struct correlator *self, struct cpu *cpu, struct packet *packet,
			   const struct event *event, const struct header *header)
{
	struct header_summary summary = header ? summarize_header(header->bytes, header->length) :
						 (struct header_summary){};

	if (packet->is_in_gro)
		leave_gro(self, packet, event->c & ((1 << RECEIVED_LENGTH_BITS) - 1), &summary);
	if (!has_point(packet, RECEIVED))
		stamp_first_receive(self, cpu, packet, event, header);
	packet->is_reentering = false;
	packet->is_pure_ack = summary.has_sequence && !summary.payload_bytes;
	if (self->config.reads && summary.has_sequence && summary.payload_bytes)
		add_to_tcp_flow(self, packet, &summary);
	if (cpu->batch_count == BATCH_CAPACITY)
		close_batch(self, cpu);
	packet->is_in_batch = true;
	cpu->current = cpu->batch[cpu->batch_count++] = make_reference(packet);
}

/* Returns the packet that the event continues, or nullptr after ending the address's last one. */
static struct packet *continue_packet(struct correlator *self, struct cpu *cpu, struct packet *packet,
				      const struct event *event, uint64_t *parent_id)
{
	if (is_second_pass(packet, event)) {
		/* A bridge can be a port whose own ports are not. */
		if (!(packet->row.flags & PACKET_SELECTED) && event->flags & FLAG_SELECTED &&
		    !is_same_device(packet, event)) {
			finish_packet(self, packet, STATUS_IGNORED);
			return nullptr;
		}
		if (packet->is_redirected)
			reinject_packet(packet, cpu);
		packet->row.points &= ~(BIT(DELIVER) | BIT(TRANSPORT));
		packet->row.input_ports |= match_ports(self, event);
		packet->is_reentering = true;
		packet->last_ns = cpu->now.ns;
		return packet;
	}
	if (packet->kind == KIND_ARRIVAL && event->type == EVENT_RECEIVED &&
	    is_before_point(packet, RECEIVED) && is_same_device(packet, event))
		return packet;

	/* A virtual device gave the skb to its peer, where it is the next hop. */
	bool has_left = has_point(packet, DRIVER) ? packet->is_in_driver || event->type == EVENT_GRO :
						    self->config.is_calibrating && event->type == EVENT_BACKLOG &&
							    !is_same_device(packet, event);
	if (!has_left || packet->is_in_socket || packet->is_in_tcp) {
		release_stale_skb(self, packet);
		return nullptr;
	}
	*parent_id = (get_first_packet(&packet->followers) ?: packet)->row.packet_id;
	packet->row.flags |= PACKET_HANDED_OVER;
	if (packet->kind == KIND_CARRIER) {
		unbind_skb(self, packet);
	} else {
		*parent_id = packet->row.packet_id;
		if (!has_point(packet, POSTED))
			set_timestamp(packet, POSTED, &cpu->now);
		finish_packet(self, packet, STATUS_COMPLETE);
	}
	return nullptr;
}

void handle_arrival(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	const struct header *header = pop_header(cpu, event);
	struct packet *packet = find_packet(self, event->key);
	uint64_t parent_id = 0;

	if (packet)
		packet = continue_packet(self, cpu, packet, event, &parent_id);
	if (!packet && !(packet = start_arrival(self, cpu, event, parent_id)))
		return;
	if (event->type == EVENT_RECEIVED) {
		receive_packet(self, cpu, packet, event, header);
		return;
	}
	if (!packet->is_reentering)
		set_timestamp(packet, event->type == EVENT_GRO ? GRO : BACKLOG, &cpu->now);
	if (event->type == EVENT_GRO)
		enter_gro(self, packet, event);
}

/* Generic XDP and segmentation free a received skb and go on with new ones. */
static struct packet *find_replaced_packet(struct cpu *cpu, uint32_t iif)
{
	for (uint32_t index = 0; index < cpu->batch_count; index++) {
		struct packet *packet = resolve_reference(cpu->batch[index]);

		if (packet && packet->is_consumed && !packet->has_copies && !has_departed(packet) &&
		    (packet->segment_count > 1 || is_before_point(packet, IP_RX)) &&
		    (iif ? (packet->row.input_ifindex ?: packet->row.ifindex) == iif :
			   packet == resolve_reference(cpu->current) && has_point(packet, GENERIC_XDP)))
			return packet;
	}
	return nullptr;
}

/* The arrival that has this skb, which has passed netif_receive_skb. `iif` is 0 if unknown. */
struct packet *find_received_packet(struct correlator *self, struct cpu *cpu, uint64_t skb,
				    uint32_t iif)
{
	struct packet *packet = find_packet(self, skb);

	if (packet && (packet->kind != KIND_ARRIVAL || packet->is_in_gro || packet->is_in_socket ||
		       packet->is_in_tcp)) {
		release_stale_skb(self, packet);
		packet = nullptr;
	}
	if (!packet && (packet = find_replaced_packet(cpu, iif))) {
		packet->is_consumed = false;
		bind_skb(self, packet, skb);
	}
	if (packet && self->config.is_calibrating && is_before_point(packet, POLL))
		stamp_backlog_poll(self, cpu, packet); /* the probe that does so is detached */
	if (packet && iif && !packet->row.input_ifindex)
		packet->row.input_ifindex = iif;
	return packet;
}

void handle_ingress_step(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	static const enum point points[] = {
		[EVENT_IP_RX] = IP_RX,	   [EVENT_PREROUTING] = PREROUTING,
		[EVENT_DELIVER] = DELIVER, [EVENT_PREROUTING_DONE] = PREROUTING_DONE,
		[EVENT_TRANSPORT] = TRANSPORT,
	};
	enum point point = points[event->type];
	struct packet *packet;

	/* This one may be logged after its skb was freed, or where no rule is hooked in. */
	if (point == PREROUTING_DONE) {
		packet = find_packet(self, event->key);
		if (packet && has_point(packet, PREROUTING) && is_before_point(packet, point))
			set_timestamp(packet, point, &cpu->now);
		return;
	}
	packet = find_received_packet(self, cpu, event->key, event->a);
	if (packet && has_departed(packet))
		packet = nullptr;
	cpu->current = make_reference(packet);
	if (packet && is_before_point(packet, point))
		set_timestamp(packet, point, &cpu->now);
}

/* A list holds the packets that were received last, from the logged one on, of one device. */
void handle_list_receive(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	const struct packet *first = find_received_packet(self, cpu, event->key, event->a);
	uint32_t index = cpu->batch_count;

	while (index && (!first || resolve_reference(cpu->batch[index - 1]) != first))
		index--;
	for (; index && index <= cpu->batch_count; index++) {
		struct packet *packet = resolve_reference(cpu->batch[index - 1]);

		if (packet && packet->row.ifindex == first->row.ifindex && is_before_point(packet, IP_RX))
			set_timestamp(packet, IP_RX, &cpu->now);
	}
}
