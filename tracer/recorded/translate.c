// SPDX-License-Identifier: GPL-2.0-only
/*
 * Turns a file's records into the correlator's events, and infers what only live probes can log.
 *
 * A record has no skb_iif, socket, header or flow hash, and any tracepoint may be missing from a
 * file. So each skb made on this host is one send, and GRO and GSO segments are not followed.
 */
#include <string.h>

#include "tracer/correlator/state.h"
#include "tracer/recorded/records.h"

constexpr uint32_t MAX_LINK_HEADER_BYTES = 22; /* Ethernet with two VLAN tags */

static void emit_event(struct correlator *self, struct cpu *cpu, struct event event)
{
	process_event(self, cpu->now.cpu, &event, cpu->now.ns);
}

#define EMIT(event_type, ...) emit_event(self, cpu, (struct event){ .type = event_type, __VA_ARGS__ })

/* Returns the packet at the record's address, unless it is in a driver call that has ended. */
static struct packet *find_live_packet(struct correlator *self, const struct cpu *cpu,
				       const struct record *record)
{
	struct packet *packet = find_packet(self, record->skb);

	if (!packet || !packet->is_in_driver)
		return packet;
	/* Within the call, a virtual device can pass the skb to its peer or to a lower device. */
	if (!packet->is_consumed && packet->row.timestamps[DRIVER].cpu == cpu->now.cpu &&
	    packet->row.timestamps[DRIVER].context == cpu->now.context &&
	    (record->type == RECORD_BACKLOG ||
	     (record->type == RECORD_QUEUED && record->ifindex != packet->output_ifindex)))
		return packet;
	finish_packet(self, packet, packet->is_consumed ? STATUS_CONSUMED : STATUS_SKB_REUSED);
	return nullptr;
}

/* A file may have no record that ends a batch. The newer half may be a list yet to be forwarded. */
static void close_older_half(struct correlator *self, struct cpu *cpu)
{
	constexpr uint32_t HALF = BATCH_CAPACITY / 2;

	cpu->batch_count = HALF;
	close_batch(self, cpu);
	memcpy(cpu->batch, cpu->batch + HALF, HALF * sizeof(*cpu->batch));
	cpu->batch_count = HALF;
}

static void translate_arrival(struct correlator *self, struct cpu *cpu, const struct record *record,
			      enum event_type type)
{
	struct packet *packet;

	find_live_packet(self, cpu, record);
	/* A driver hands off a list as a whole, and it is forwarded before the next begins. */
	if (type == EVENT_GRO)
		close_batch(self, cpu);
	else if (cpu->batch_count == BATCH_CAPACITY)
		close_older_half(self, cpu);
	EMIT(type, .key = record->skb, .a = record->ifindex, .flags = FLAG_SELECTED);
	if (!(packet = find_packet(self, record->skb)))
		return;
	/* Without a flow hash, no packet may wait to be merged into another. */
	packet->is_in_gro = false;
	list_remove(&packet->link);
	packet->length = record->length;
	packet->row.tid = record->pid;
}

static bool is_received(const struct packet *packet)
{
	return has_point(packet, RECEIVED) && !has_point(packet, QUEUED);
}

/* A reply often gets its request's address, so output on the input device never counts. */
static bool is_forwarded(const struct packet *packet, const struct cpu *cpu, const struct record *record)
{
	return is_received(packet) && packet->is_in_batch &&
	       packet->row.timestamps[RECEIVED].cpu == cpu->now.cpu && packet->row.tid == record->pid &&
	       packet->row.ifindex != record->ifindex &&
	       record->length - packet->length <= MAX_LINK_HEADER_BYTES;
}

/* Only the first skb of a send call gets the call's timestamp. */
static struct packet *start_local_packet(struct correlator *self, struct cpu *cpu,
					 const struct record *record)
{
	struct packet *packet = create_packet(self, KIND_SEND);
	struct task *task = find_task(self, record->pid);

	if (!packet)
		return nullptr;
	packet->row.flags = PACKET_SELECTED;
	bind_skb(self, packet, record->skb);
	if (task && task->is_sending && !cpu->interrupts[LEVEL_SOFTIRQ].id) {
		set_timestamp(packet, CALL, &task->entered);
		task->is_sending = false;
	}
	return packet;
}

static void translate_queued(struct correlator *self, struct cpu *cpu, const struct record *record)
{
	struct packet *packet = find_live_packet(self, cpu, record);

	if (packet && !packet->is_in_driver && !is_forwarded(packet, cpu, record)) {
		release_stale_skb(self, packet);
		packet = nullptr;
	}
	if (!packet && !(packet = start_local_packet(self, cpu, record)))
		return;
	packet->output_ifindex = record->ifindex;
	EMIT(EVENT_QUEUED, .key = record->skb, .a = record->ifindex, .c = packet->row.ifindex,
	     .flags = packet->kind == KIND_ARRIVAL ? FLAG_HAS_IIF : 0);
}

static bool awaits_driver(const struct packet *packet, const struct record *record)
{
	return packet && has_point(packet, QUEUED) && is_before_point(packet, DRIVER) &&
	       packet->output_ifindex == record->ifindex;
}

static void translate_driver_entry(struct correlator *self, struct cpu *cpu, const struct record *record)
{
	struct packet *packet = find_live_packet(self, cpu, record);

	if (awaits_driver(packet, record))
		EMIT(EVENT_DRIVER, .key = record->skb);
	else if (packet)
		release_stale_skb(self, packet);
}

static void translate_driver_exit(struct correlator *self, struct cpu *cpu, const struct record *record)
{
	struct packet *packet = find_packet(self, record->skb);

	/* The file has no net_dev_start_xmit, so the entry is supplied, with no time. */
	if (awaits_driver(packet, record)) {
		EMIT(EVENT_DRIVER, .key = record->skb);
		packet->row.timestamps[DRIVER].ns = 0;
	}
	if (!packet || !packet->is_in_driver || packet->output_ifindex != record->ifindex)
		return;
	if (packet->is_consumed)
		unbind_skb(self, packet);
	EMIT(EVENT_DRIVER_DONE, .key = record->skb, .a = record->result);
}

/* The copy to user space is the only record of a read. */
static void translate_copy(struct correlator *self, struct cpu *cpu, const struct record *record)
{
	struct packet *packet = find_live_packet(self, cpu, record);

	if (packet && is_received(packet) && record->length <= packet->length) {
		set_timestamp(packet, READING, &cpu->now);
		finish_packet(self, packet, STATUS_COMPLETE);
	} else if (packet) {
		release_stale_skb(self, packet);
	}
}

static void translate_free(struct correlator *self, struct cpu *cpu, const struct record *record)
{
	struct packet *packet = find_packet(self, record->skb);

	if (!packet)
		return;
	/* The free is no substitute for net_dev_xmit, which may follow or be missing from the file. */
	if (packet->is_in_driver)
		packet->is_consumed = true;
	else if (record->type == RECORD_DROPPED)
		EMIT(EVENT_DROPPED, .key = record->skb);
	else if (has_point(packet, DRIVER))
		EMIT(EVENT_TX_COMPLETED, .key = record->skb);
	else
		finish_packet(self, packet, STATUS_CONSUMED);
}

void translate_record(struct correlator *self, uint32_t cpu_index, const struct record *record,
		      uint64_t ns)
{
	struct cpu *cpu;

	if (!self->cpus[cpu_index])
		process_event(self, cpu_index, &(struct event){ .type = EVENT_REFERENCE }, ns);
	cpu = self->cpus[cpu_index];
	/* process_event() never moves a CPU's time back, but a file's next buffer does. */
	self->now_ns = cpu->now.ns = ns;
	switch (record->type) {
	case RECORD_OTHER:
		break;
	case RECORD_IRQ_ENTRY:
		EMIT(EVENT_IRQ_ENTRY);
		break;
	case RECORD_IRQ_EXIT:
		EMIT(EVENT_IRQ_EXIT);
		break;
	case RECORD_SOFTIRQ_RAISE:
		if (record->vector == NET_RX_SOFTIRQ && get_level(cpu) == LEVEL_IRQ)
			EMIT(EVENT_NET_RX_RAISE);
		break;
	case RECORD_SOFTIRQ_ENTRY:
		close_batch(self, cpu);
		cpu->poll.ns = 0; /* the file may have no softirq_exit */
		EMIT(EVENT_SOFTIRQ_ENTRY, .a = record->vector);
		break;
	case RECORD_SOFTIRQ_EXIT:
		EMIT(EVENT_SOFTIRQ_EXIT);
		break;
	case RECORD_SEND_ENTRY:
	case RECORD_SEND_EXIT:
		close_batch(self, cpu);
		cpu->poll.ns = 0;
		EMIT(record->type == RECORD_SEND_ENTRY ? EVENT_SEND_ENTRY : EVENT_CALL_EXIT, .a = record->pid);
		break;
	case RECORD_HAND_OFF:
		translate_arrival(self, cpu, record, EVENT_GRO);
		break;
	case RECORD_BACKLOG:
		cpu->irq.ns = 0; /* if the file has no irq_handler_exit, that handler may have returned */
		translate_arrival(self, cpu, record, EVENT_BACKLOG);
		break;
	case RECORD_RECEIVED:
		translate_arrival(self, cpu, record, EVENT_RECEIVED);
		break;
	case RECORD_QUEUED:
		translate_queued(self, cpu, record);
		break;
	case RECORD_ENQUEUED:
		EMIT(EVENT_ENQUEUED, .key = record->skb);
		break;
	case RECORD_DRIVER_ENTRY:
		translate_driver_entry(self, cpu, record);
		break;
	case RECORD_DRIVER_EXIT:
		translate_driver_exit(self, cpu, record);
		break;
	case RECORD_COPIED:
		translate_copy(self, cpu, record);
		break;
	case RECORD_CONSUMED:
	case RECORD_DROPPED:
		translate_free(self, cpu, record);
		break;
	}
}
