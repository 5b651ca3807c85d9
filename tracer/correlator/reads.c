// SPDX-License-Identifier: GPL-2.0-only
/* From a socket's queue to the return of the call that reads the packet. */
#include "tracer/correlator/state.h"

/* Moves `packet` from its socket to the running call of the task that `event` names. */
void mark_read(struct correlator *self, struct cpu *cpu, struct packet *packet,
	       const struct event *event)
{
	struct task *task = enter_task(self, cpu, event->c);
	const struct timestamp *ready;

	unbind_skb(self, packet);
	list_remove(&packet->link);
	if (!(event->flags & FLAG_SELECTED)) {
		packet->is_sampled_out = true;
		if (packet->kind != KIND_EARLY_READ)
			finish_packet(self, packet, STATUS_IGNORED);
		return;
	}
	/* TCP does not announce data below SO_RCVLOWAT, nor a reader's own backlog at times. */
	if (!has_point(packet, IN_SOCKET))
		set_timestamp(packet, IN_SOCKET, &cpu->now);
	ready = &packet->row.timestamps[IN_SOCKET];
	if (packet->ready_id && packet->ready_id == task->waking_ready_id && task->running.ns) {
		set_timestamp(packet, WOKEN, &task->woken);
		set_timestamp(packet, RUNNING, &task->running);
		ready = &task->running;
	}
	/* A reader that was in the call already starts to copy as soon as it can. */
	set_timestamp(packet, READING, task->entered.ns > ready->ns ? &task->entered : ready);
	packet->row.tid = event->c;
	packet->last_ns = cpu->now.ns;
	list_move_before(&task->call_packets, &packet->call_link);
}

void end_read(struct correlator *self, struct cpu *cpu, struct packet *packet)
{
	if (packet->kind != KIND_EARLY_READ)
		finish_packet(self, packet, STATUS_COMPLETE);
}
