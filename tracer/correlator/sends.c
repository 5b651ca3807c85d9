// SPDX-License-Identifier: GPL-2.0-only
/*
 * Send calls. Each message of a call is one packet of KIND_SEND, which gets the rest of its path
 * from a carrier: the first skb that the call makes, or for TCP the segment with its first byte,
 * whenever and wherever that leaves.
 */
#include "tracer/correlator/state.h"

constexpr uint32_t MAX_SENT_SEGMENTS = 64;

static bool is_sampled(struct correlator *self)
{
	if (self->config.sample_interval <= 1)
		return true;
	self->random_state = self->random_state * 6364136223846793005 + 1442695040888963407;
	return !((uint32_t)(self->random_state >> 32) % self->config.sample_interval);
}

static struct packet *start_send(struct correlator *self, struct task *task, uint32_t socket_id)
{
	struct packet *send = create_packet(self, KIND_SEND);

	task->send = make_reference(send);
	task->allows_message = false;
	if (!send)
		return nullptr;
	send->socket_id = socket_id;
	send->is_sampled_out = !is_sampled(self);
	send->row.flags = self->config.selects_all ? PACKET_SELECTED : 0;
	send->row.tid = task->entry.key;
	set_timestamp(send, CALL, &task->entered);
	list_move_before(&task->call_packets, &send->call_link);
	return send;
}

/* `sequence` is that of the send's first byte, or nullptr if no attached probe shows it. */
static void queue_tcp_send(struct correlator *self, struct packet *send, const uint32_t *sequence)
{
	struct socket *socket = get_socket(self, send->socket_id);

	send->row.flags = PACKET_TCP | (socket->is_selected ? PACKET_SELECTED : 0);
	send->row.output_ports = socket->output_ports;
	send->has_sequence = sequence;
	send->sequence = sequence ? *sequence : 0;
	list_move_before(&socket->unsent, &send->link);
}

static struct task *get_sending_task(struct cpu *cpu)
{
	return cpu->task->is_sending && get_level(cpu) == LEVEL_TASK ? cpu->task : nullptr;
}

void handle_socket_step(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct task *task = get_sending_task(cpu);
	bool is_copy = event->type == EVENT_COPY;
	struct packet *send;

	if (!task)
		return;
	send = resolve_reference(task->send);
	/* Each message passes COPY once, but its probe may be detached. */
	if (is_copy || (task->allows_message && self->config.is_calibrating)) {
		send = start_send(self, task, event->a);
		if (send && event->flags & FLAG_TCP)
			queue_tcp_send(self, send, is_copy ? &event->b : nullptr);
	}
	if (send && send->socket_id == event->a && is_before_point(send, is_copy ? COPY : HEADERS))
		set_timestamp(send, is_copy ? COPY : HEADERS, &cpu->now);
}

/* For a carrier's first event. TCP's are matched by sequence number when they have left. */
void attach_send(struct correlator *self, struct cpu *cpu, struct packet *carrier)
{
	struct task *task = cpu->task;
	struct packet *send = resolve_reference(task->send);
	bool is_tcp = carrier->row.flags & PACKET_TCP;

	if (!task->is_sending || carrier->is_pure_ack)
		return;
	if (!resolve_reference(task->carrier))
		task->carrier = make_reference(carrier);
	if (task->allows_message && !(is_tcp && self->config.has_message_probe)) {
		send = start_send(self, task, carrier->socket_id);
		if (send && is_tcp)
			queue_tcp_send(self, send, nullptr);
	}
	if (send && !send->is_finished && list_is_empty(&send->link) &&
	    (send->socket_id == carrier->socket_id || !carrier->socket_id))
		list_move_before(&carrier->followers, &send->link);
}

static void match_sends(struct correlator *self, struct socket *socket, const struct packet *segment)
{
	for (struct packet *send; (send = get_first_packet(&socket->unsent));) {
		bool has_sequences = send->has_sequence && segment->has_sequence;

		if (has_sequences ? !is_sequence_before(send->sequence, segment->end_sequence) :
				    send->row.timestamps[CALL].ns > segment->start_ns)
			break;
		/* If its own segment was dropped, it waits here for the retransmission. */
		if (has_sequences && is_sequence_before(send->sequence, segment->sequence)) {
			finish_packet(self, send, STATUS_SENT_NO_PACKET);
			continue;
		}
		inherit_path(send, segment);
		finish_packet(self, send, STATUS_COMPLETE);
	}
}

/* Returns whether the socket keeps the carrier, for a call that has yet to log its byte range. */
bool complete_tcp_sends(struct correlator *self, struct packet *carrier)
{
	struct socket *socket;

	if (carrier->is_pure_ack || !carrier->socket_id)
		return false;
	socket = get_socket(self, carrier->socket_id);
	socket->is_selected = carrier->row.flags & PACKET_SELECTED;
	socket->output_ports = carrier->row.output_ports;
	match_sends(self, socket, carrier);
	if (!self->config.has_message_probe || !(carrier->row.flags & PACKET_TCP) ||
	    socket->sent_segment_count >= MAX_SENT_SEGMENTS ||
	    (socket->has_write_sequence && carrier->has_sequence &&
	     !is_sequence_before(socket->write_sequence, carrier->end_sequence)))
		return false;
	socket->sent_segment_count++;
	list_move_before(&socket->sent_segments, &carrier->link);
	return true;
}

static void end_tcp_message(struct correlator *self, struct task *task, const struct event *event)
{
	struct socket *socket = get_socket(self, event->a);
	uint32_t sequence = event->b - event->c;
	struct packet *packet;

	if (task && (int32_t)event->c > 0 && (packet = start_send(self, task, event->a)))
		queue_tcp_send(self, packet, &sequence);
	socket->write_sequence = event->b;
	socket->has_write_sequence = true;
	socket->sent_segment_count = 0;
	while ((packet = get_first_packet(&socket->sent_segments))) {
		match_sends(self, socket, packet);
		finish_packet(self, packet, STATUS_IGNORED);
	}
}

/* On tracepoints alone, this is the only event between the messages of a call. */
void handle_message_sent(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct task *task = get_sending_task(cpu);

	if (event->flags & FLAG_TCP)
		end_tcp_message(self, task, event);
	else if (task && task->allows_message && (int32_t)event->c >= 0)
		start_send(self, task, event->a);
	if (task) {
		task->send = make_reference(nullptr);
		task->allows_message = true;
	}
}

void end_send(struct correlator *self, struct cpu *cpu, struct packet *send, int32_t result)
{
	bool is_waiting = !list_is_empty(&send->link), is_tcp = send->row.flags & PACKET_TCP;

	if (send->is_finished)
		finish_packet(self, send, send->row.status);
	else if (result <= 0 && (is_tcp || (result && !is_waiting)))
		finish_packet(self, send, STATUS_IGNORED);
	else if (!is_waiting)
		finish_packet(self, send, STATUS_SENT_NO_PACKET);
}
