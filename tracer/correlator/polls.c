// SPDX-License-Identifier: GPL-2.0-only
/* What precedes a packet's skb: the interrupt, the NAPI poll and native XDP. */
#include <linux/bpf.h>

#include "tracer/correlator/state.h"

/* By NAPI instance, since a threaded poll may run on another CPU; without that, by CPU. */
static struct napi *get_napi(struct correlator *self, uint64_t key)
{
	return &self->napis[hash_key(key, BUCKET_BITS)];
}

static uint64_t get_cpu_key(const struct cpu *cpu)
{
	return cpu->now.cpu + 1;
}

void handle_poll_request(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	bool is_raise = event->type == EVENT_NET_RX_RAISE;
	uint64_t key = is_raise ? get_cpu_key(cpu) : event->key;
	struct napi *napi = get_napi(self, key);

	/* The backlog's request is not a NIC's. Its packets have their own timestamp. */
	if (is_raise && cpu->previous_type == EVENT_BACKLOG)
		return;
	/* A raise names no NAPI instance, so the first handler to raise starts the wait. */
	if (is_raise && napi->key == key && napi->irq.ns)
		return;
	*napi = (struct napi){ key, cpu->irq, cpu->now };
}

void discard_poll_requests(struct correlator *self)
{
	for (uint32_t bucket = 0; bucket < 1 << BUCKET_BITS; bucket++)
		self->napis[bucket].key = 0;
}

/* A poll that follows another, because there was more to do, has no interrupt of its own. */
static void begin_poll(struct correlator *self, struct cpu *cpu, uint64_t key)
{
	struct napi *napi = get_napi(self, key);

	cpu->poll_irq.ns = cpu->poll_scheduled.ns = 0;
	if (napi->key == key) {
		napi->key = 0;
		cpu->poll_irq = napi->irq;
		cpu->poll_scheduled = napi->scheduled;
	}
	cpu->poll = cpu->now;
}

void begin_softirq_poll(struct correlator *self, struct cpu *cpu)
{
	begin_poll(self, cpu, get_cpu_key(cpu));
}

void handle_poll_entry(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	close_batch(self, cpu);
	begin_poll(self, cpu, event->key);
}

/*
 * After a poll that used its whole budget, GRO is flushed behind this event. Those packets have
 * their poll's timestamps already.
 */
void handle_poll_exit(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	close_batch(self, cpu);
	cpu->poll_irq.ns = cpu->poll_scheduled.ns = cpu->poll.ns = 0;
	cpu->xdp_pass_count = 0;
	/* With no probe at a poll's entry, the end of one is all that shows the start of the next. */
	if (self->config.polls_by_softirq && get_level(cpu) == LEVEL_SOFTIRQ)
		cpu->poll = cpu->now;
}

void stamp_poll(struct cpu *cpu, struct packet *packet)
{
	if (cpu->poll.ns) {
		set_timestamp(packet, IRQ, &cpu->poll_irq);
		set_timestamp(packet, SCHEDULED, &cpu->poll_scheduled);
		set_timestamp(packet, POLL, &cpu->poll);
	}
	/* A driver that passes a list has run XDP on all of it, so no run is known to be this one's. */
	if (cpu->xdp_pass_count == 1) {
		set_timestamp(packet, XDP, &cpu->xdp);
		set_timestamp(packet, XDP_DONE, &cpu->xdp_done);
	}
	cpu->xdp_pass_count = 0;
}

/* Generic XDP runs on the skb that netif_receive_skb has just logged. */
static void handle_generic_xdp(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct packet *packet = resolve_reference(cpu->current);

	if (!packet)
		return;
	if ((event->type == EVENT_XDP_ENTRY || event->type == EVENT_XDP_STAMP) &&
	    is_before_point(packet, GENERIC_XDP))
		set_timestamp(packet, GENERIC_XDP, &cpu->now);
	if (event->type == EVENT_XDP_REDIRECT || (event->type == EVENT_XDP_EXIT && event->c > XDP_PASS)) {
		packet->row.flags |= PACKET_XDP_VERDICT;
		finish_packet(self, packet, STATUS_XDP_REDIRECT);
	} else if (event->type != EVENT_XDP_ENTRY && is_before_point(packet, GENERIC_XDP_DONE)) {
		if (event->type == EVENT_XDP_STAMP || event->c == XDP_PASS)
			set_timestamp(packet, GENERIC_XDP_DONE, &cpu->now);
		else
			packet->row.flags |= PACKET_XDP_VERDICT;
	}
}

/* The packet never gets an skb, so no filter has seen it. */
static void count_xdp_verdict(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	bool is_drop = event->type == EVENT_XDP_EXIT && event->c <= XDP_DROP;
	uint8_t ports = match_ports(self, event);
	struct packet *packet = ports ? create_packet(self, KIND_ARRIVAL) : nullptr;

	if (!packet)
		return;
	packet->row.flags = PACKET_SELECTED | PACKET_XDP_VERDICT;
	packet->row.input_ports = ports;
	packet->row.ifindex = event->a;
	packet->row.netns = event->b;
	set_timestamp(packet, XDP, &cpu->now);
	finish_packet(self, packet, is_drop ? STATUS_DROPPED : STATUS_XDP_REDIRECT);
}

void handle_xdp(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	if (self->config.has_generic_xdp) {
		handle_generic_xdp(self, cpu, event);
	} else if (event->type == EVENT_XDP_ENTRY) {
		cpu->xdp = cpu->now;
	} else if (event->type == EVENT_XDP_STAMP) {
		cpu->xdp = cpu->xdp_done = cpu->now;
		cpu->xdp_pass_count++;
	} else if (event->type == EVENT_XDP_EXIT && event->c == XDP_PASS) {
		cpu->xdp_done = cpu->now;
		cpu->xdp_pass_count++;
	} else {
		count_xdp_verdict(self, cpu, event);
	}
}
