// SPDX-License-Identifier: GPL-2.0-only
/* What runs on each CPU: tasks and their system calls, softirqs and interrupt handlers. */
#include <string.h>

#include "tracer/correlator/state.h"

/* Context IDs below these are TIDs. Each CPU has its own idle task, and one for "not yet known". */
constexpr uint32_t IDLE_TASKS = MAX_PIDS;
constexpr uint32_t UNKNOWN_TASKS = IDLE_TASKS + MAX_CPUS;
constexpr uint32_t INTERRUPT_CONTEXTS = 1U << 31;

static struct context *get_context(struct cpu *cpu)
{
	enum level level = get_level(cpu);

	return level ? &cpu->interrupts[level] : &cpu->task->context;
}

void update_timestamp_context(struct cpu *cpu)
{
	const struct context *context = get_context(cpu);

	cpu->now.context = context->id;
	cpu->now.interrupted_ns = context->interrupted_ns;
}

static bool is_idle_task(const struct task *task)
{
	return task->entry.key >= IDLE_TASKS && task->entry.key < UNKNOWN_TASKS;
}

static void record_context(struct correlator *self, struct cpu *cpu)
{
	const struct context *context = get_context(cpu);
	bool is_idle = !get_level(cpu) && is_idle_task(cpu->task);

	update_timestamp_context(cpu);
	cpu->history[cpu->history_count++ & self->history_mask] =
		(struct activity){ cpu->now.ns, is_idle ? 0 : context->id, context->kind, context->number };
}

static void set_task(struct correlator *self, struct cpu *cpu, uint32_t tid)
{
	cpu->task = get_task(self, tid);
	cpu->task->context.start_ns = cpu->now.ns;
	cpu->interrupts[LEVEL_SOFTIRQ].id = cpu->interrupts[LEVEL_IRQ].id = 0;
}

void reset_context(struct correlator *self, struct cpu *cpu)
{
	set_task(self, cpu, UNKNOWN_TASKS + cpu->now.cpu);
	record_context(self, cpu);
}

/* For an event that names its task, which corrects the state after any events that were missed. */
struct task *enter_task(struct correlator *self, struct cpu *cpu, uint32_t tid)
{
	if (cpu->task->entry.key != tid || get_level(cpu)) {
		set_task(self, cpu, tid);
		record_context(self, cpu);
	}
	cpu->task->entry.last_ns = self->now_ns;
	return cpu->task;
}

void handle_interrupt_entry(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	bool is_softirq = event->type == EVENT_SOFTIRQ_ENTRY;

	cpu->interrupts[LEVEL_IRQ].id = 0;
	cpu->interrupts[is_softirq ? LEVEL_SOFTIRQ : LEVEL_IRQ] = (struct context){
		.id = ++self->last_context_id | INTERRUPT_CONTEXTS,
		.start_ns = cpu->now.ns,
		.kind = is_softirq			? OCCUPANT_SOFTIRQ :
			event->type == EVENT_IRQ_ENTRY	? OCCUPANT_IRQ :
							  OCCUPANT_VECTOR,
		.number = event->a,
	};
	record_context(self, cpu);
	cpu->irq.ns = 0;
	if (event->type == EVENT_IRQ_ENTRY)
		cpu->irq = cpu->now;
	else if (is_softirq && event->a == NET_RX_SOFTIRQ && self->config.polls_by_softirq)
		begin_softirq_poll(self, cpu);
}

void handle_interrupt_exit(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	bool is_softirq = event->type == EVENT_SOFTIRQ_EXIT;
	struct context *ended = &cpu->interrupts[is_softirq ? LEVEL_SOFTIRQ : LEVEL_IRQ];

	cpu->irq.ns = 0;
	if (is_softirq) {
		close_batch(self, cpu);
		cpu->poll.ns = 0;
	}
	if (!ended->id)
		return;
	ended->id = cpu->interrupts[LEVEL_IRQ].id = 0;
	get_context(cpu)->interrupted_ns += cpu->now.ns - ended->start_ns;
	record_context(self, cpu);
}

void handle_task_switch(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct task *previous = cpu->task, *next;

	memcpy(previous->name, &event->key, sizeof(event->key));
	memcpy(previous->name + sizeof(event->key), &event->b, sizeof(event->b) + sizeof(event->c));
	if (is_idle_task(previous))
		cpu->idle_ns += cpu->now.ns - previous->context.start_ns;
	previous->entry.last_ns = previous->switched_out_ns = cpu->now.ns;
	previous->idle_ns_at_switch = cpu->idle_ns;
	previous->last_cpu = cpu->now.cpu;

	set_task(self, cpu, event->a ?: IDLE_TASKS + cpu->now.cpu);
	next = cpu->task;
	if (next->switched_out_ns && next->last_cpu == cpu->now.cpu)
		next->context.interrupted_ns +=
			cpu->now.ns - next->switched_out_ns - (cpu->idle_ns - next->idle_ns_at_switch);
	next->switched_out_ns = 0;
	record_context(self, cpu);
	if (next->waking_ready_id && !next->running.ns)
		next->running = cpu->now;
}

/* A packet woke the task if this directly follows its socket's data_ready. */
void handle_waking(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct task *task;

	if (cpu->previous_type != EVENT_TCP_READY && cpu->previous_type != EVENT_UDP_READY)
		return;
	task = get_task(self, event->a);
	task->waking_ready_id = cpu->ready_id;
	task->woken = cpu->now;
	task->running.ns = 0;
}

static struct packet *get_call_packet(struct task *task)
{
	return list_is_empty(&task->call_packets) ?
		       nullptr : CONTAINER_OF(task->call_packets.next, struct packet, call_link);
}

void handle_call_entry(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct task *task = enter_task(self, cpu, event->a);

	/* What io_uring or splice has read belongs to no call that the probes see return. */
	for (struct packet *packet; (packet = get_call_packet(task));) {
		list_remove(&packet->call_link);
		if (packet->kind != KIND_SEND || packet->is_finished || list_is_empty(&packet->link))
			finish_packet(self, packet, packet->kind == KIND_SEND ? STATUS_SENT_NO_PACKET :
										STATUS_READ_WITHOUT_CALL);
	}
	if (cpu->batch_count)
		close_batch(self, cpu);
	task->entered = cpu->now;
	task->is_sending = task->allows_message = event->type == EVENT_SEND_ENTRY;
	task->send = task->carrier = task->consumed = make_reference(nullptr);
}

void handle_call_exit(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	struct task *task = enter_task(self, cpu, event->a);
	struct packet *packet = resolve_reference(task->carrier);

	/* The probe that ends a carrier may be detached. */
	if (packet && self->config.is_calibrating && !packet->is_finished)
		finish_packet(self, packet, STATUS_COMPLETE);
	while ((packet = get_call_packet(task))) {
		list_remove(&packet->call_link);
		set_timestamp(packet, RETURNED, &cpu->now);
		if (packet->kind == KIND_SEND)
			end_send(self, cpu, packet, event->b);
		else
			end_read(self, cpu, packet);
	}
	task->is_sending = false;
	task->entered.ns = 0;
}
