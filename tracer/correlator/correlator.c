// SPDX-License-Identifier: GPL-2.0-only
/* The correlator's interface, and the dispatch of each event. Any thread may call it. */
#include <stdlib.h>
#include <string.h>

#include "module/trace_points.h"
#include "tracer/correlator/state.h"

constexpr uint64_t EXPIRY_NS = 30'000'000'000;
constexpr uint64_t SWEEP_INTERVAL_NS = 1'000'000'000;
constexpr uint32_t MAX_FUNCTION_EVENTS = 1 << 20;

static void handle_function(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	if (self->function_event_count < MAX_FUNCTION_EVENTS)
		self->function_events[self->function_event_count++] =
			(struct function_event){ cpu->now, event->a, event->type == EVENT_FUNCTION_EXIT };
	else
		self->counters.lost_events++;
}

static void handle_tcp_destroy(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	close_socket(self, event->a);
}

/* Any packet in flight may have moved during the gap, and another may have its address now. */
static void handle_gap(struct correlator *self, struct cpu *cpu, const struct event *event)
{
	self->counters.lost_events += event->key;
	finish_older_packets(self, UINT64_MAX, STATUS_LOST_EVENTS);
	discard_poll_requests(self);
	for (uint32_t bucket = 0; bucket < 1 << BUCKET_BITS; bucket++) {
		for (struct table_entry *entry = self->tasks[bucket]; entry; entry = entry->next) {
			struct task *task = (struct task *)entry;

			task->is_sending = false;
			task->entered.ns = task->switched_out_ns = 0;
		}
		for (struct table_entry *entry = self->sockets[bucket]; entry; entry = entry->next)
			((struct socket *)entry)->is_synchronized = false;
	}
	for (uint32_t index = 0; index < self->cpu_limit; index++) {
		if (!(cpu = self->cpus[index]))
			continue;
		cpu->has_silent_hits = false;
		cpu->is_batch_partial = true;
		cpu->header_count = cpu->transmit_count = cpu->xdp_pass_count = 0;
		cpu->segmented_first = cpu->segmented_end;
		cpu->irq.ns = cpu->poll.ns = 0;
		reset_context(self, cpu);
	}
}

static event_handler *const handlers[EVENT_TYPE_COUNT] = {
	[EVENT_IRQ_ENTRY] = handle_interrupt_entry,
	[EVENT_VECTOR_ENTRY] = handle_interrupt_entry,
	[EVENT_SOFTIRQ_ENTRY] = handle_interrupt_entry,
	[EVENT_IRQ_EXIT] = handle_interrupt_exit,
	[EVENT_SOFTIRQ_EXIT] = handle_interrupt_exit,
	[EVENT_TASK_SWITCH] = handle_task_switch,
	[EVENT_WAKING] = handle_waking,
	[EVENT_SEND_ENTRY... EVENT_RECEIVE_ENTRY] = handle_call_entry,
	[EVENT_CALL_EXIT] = handle_call_exit,
	[EVENT_FUNCTION_ENTRY... EVENT_FUNCTION_EXIT] = handle_function,
	[EVENT_NET_RX_RAISE... EVENT_NAPI_SCHEDULE] = handle_poll_request,
	[EVENT_POLL_ENTRY] = handle_poll_entry,
	[EVENT_POLL_EXIT] = handle_poll_exit,
	[EVENT_XDP_ENTRY... EVENT_XDP_REDIRECT] = handle_xdp,
	[EVENT_BACKLOG... EVENT_RECEIVED] = handle_arrival,
	[EVENT_IP_RX... EVENT_TRANSPORT] = handle_ingress_step,
	[EVENT_IP_RX_LIST] = handle_list_receive,
	[EVENT_TCP_SEGMENT] = handle_tcp_segment,
	[EVENT_TCP_READY] = handle_tcp_ready,
	[EVENT_TCP_READ] = handle_tcp_read,
	[EVENT_TCP_DESTROY] = handle_tcp_destroy,
	[EVENT_UDP_READY] = handle_udp_ready,
	[EVENT_UDP_READ] = handle_udp_read,
	[EVENT_UDP_READ_NEXT] = handle_udp_read_next,
	[EVENT_COPY... EVENT_HEADERS] = handle_socket_step,
	[EVENT_MESSAGE_SENT] = handle_message_sent,
	[EVENT_LOCAL_OUT... EVENT_DEVICE] = handle_egress_step,
	[EVENT_NEIGHBOUR_WAIT] = handle_neighbour_wait,
	[EVENT_QUEUED] = handle_queued,
	[EVENT_ENQUEUED] = handle_enqueued,
	[EVENT_DRIVER] = handle_driver_entry,
	[EVENT_POSTED] = handle_posted,
	[EVENT_DRIVER_DONE] = handle_driver_exit,
	[EVENT_TX_COMPLETED] = handle_tx_completed,
	[EVENT_CONSUMED] = handle_consumed,
	[EVENT_DROPPED] = handle_dropped,
	[EVENT_GAP] = handle_gap,
};

static struct cpu *create_cpu(struct correlator *self, uint32_t index, uint64_t ns)
{
	struct cpu *cpu = self->cpus[index] = allocate_zeroed(sizeof(*cpu));

	cpu->history = allocate_zeroed((self->history_mask + 1) * sizeof(*cpu->history));
	cpu->now = (struct timestamp){ .ns = ns, .cpu = index };
	if (index >= self->cpu_limit)
		self->cpu_limit = index + 1;
	reset_context(self, cpu);
	return cpu;
}

/* `ns` is the event's time on the monotonic clock. A header event has none. */
void process_event(struct correlator *self, uint32_t cpu_index, const struct event *event, uint64_t ns)
{
	struct cpu *cpu = self->cpus[cpu_index] ?: create_cpu(self, cpu_index, self->now_ns);
	uint8_t silent_count;

	self->counters.event_count++;
	if (event->type >= EVENT_TYPE_COUNT)
		return;
	cpu->now.weight += self->config.weights[event->type];
	if (event->type <= EVENT_HEADER_END) {
		push_header(cpu, event);
		return;
	}
	/* No calibration can leave the filter out. It copies a header and runs a program, like a probe. */
	if (!self->config.selects_all && event->flags & FLAG_SELECTED &&
	    (event->type == EVENT_RECEIVED || event->type == EVENT_QUEUED))
		cpu->now.weight += WEIGHT_UNIT;
	silent_count = cpu->has_silent_hits ? event->silent_hits - cpu->silent_hits : 0;
	cpu->silent_hits = event->silent_hits;
	cpu->has_silent_hits = true;
	cpu->now.hits += 1 + silent_count;
	cpu->now.weight += silent_count * self->config.silent_weight;
	/* A probe that was interrupted after it read the clock is behind the interrupt's events. */
	if (ns > cpu->now.ns)
		cpu->now.ns = ns;
	self->now_ns = cpu->now.ns;
	if (handlers[event->type])
		handlers[event->type](self, cpu, event);
	cpu->previous_type = event->type;

	if (self->now_ns >= self->next_sweep_ns && self->now_ns > EXPIRY_NS) {
		self->next_sweep_ns = self->now_ns + SWEEP_INTERVAL_NS;
		finish_older_packets(self, self->now_ns - EXPIRY_NS, STATUS_EXPIRED);
		free_idle_entries(self, self->now_ns - EXPIRY_NS);
	}
}

#define LOCKED(self) \
	[[gnu::cleanup(unlock_correlator)]] struct correlator *locked = (pthread_mutex_lock(&(self)->lock), (self))

static void unlock_correlator(struct correlator **self)
{
	pthread_mutex_unlock(&(*self)->lock);
}

/* `history_size`, a power of two, is how many context switches of each CPU are kept. */
EXPORT struct correlator *correlator_create(uint32_t row_capacity, uint32_t history_size)
{
	struct correlator *self = allocate_zeroed(sizeof(*self));

	pthread_mutex_init(&self->lock, nullptr);
	/* Pages that are never touched take no memory. */
	self->pool = allocate_zeroed(MAX_PACKETS * sizeof(*self->pool));
	self->function_events = allocate_zeroed(MAX_FUNCTION_EVENTS * sizeof(*self->function_events));
	self->rows = allocate_zeroed(row_capacity * sizeof(*self->rows));
	self->row_capacity = row_capacity;
	self->history_mask = history_size - 1;
	for (uint32_t bucket = 0; bucket < 1 << BUCKET_BITS; bucket++) {
		list_init(&self->gro_flows[bucket]);
		list_init(&self->tcp_flows[bucket]);
	}
	return self;
}

EXPORT void correlator_destroy(struct correlator *self)
{
	finish_older_packets(self, UINT64_MAX, STATUS_IN_FLIGHT);
	for (uint32_t index = 0; index < self->cpu_limit; index++)
		if (self->cpus[index]) {
			free(self->cpus[index]->history);
			free(self->cpus[index]);
		}
	self->cpu_limit = 0;
	free_idle_entries(self, UINT64_MAX);
	free(self->rows);
	free(self->function_events);
	free(self->pool);
	free(self);
}

EXPORT void correlator_configure(struct correlator *self, const struct correlator_config *config)
{
	LOCKED(self);
	self->config = *config;
	discard_poll_requests(self); /* their polls may have run while a probe was detached */
}

/* Replays a log: `events` in time order, in nanoseconds, and the CPU of each. */
EXPORT void correlator_replay(struct correlator *self, const struct event *events, const uint16_t *cpus,
			      uint64_t count)
{
	LOCKED(self);
	for (uint64_t index = 0; index < count; index++)
		process_event(self, cpus[index] % MAX_CPUS, &events[index], events[index].time);
}

/* Ends all packets as in flight at `now_ns`, and forgets what detached probes would have ended. */
EXPORT void correlator_flush(struct correlator *self, uint64_t now_ns)
{
	LOCKED(self);
	if (now_ns > self->now_ns)
		self->now_ns = now_ns;
	finish_older_packets(self, UINT64_MAX, STATUS_IN_FLIGHT);
	handle_gap(self, nullptr, &(struct event){});
}

/* Moves up to `capacity` finished packets to `rows`, and returns how many. */
EXPORT uint32_t correlator_take_rows(struct correlator *self, struct packet_row *rows, uint32_t capacity)
{
	LOCKED(self);
	uint32_t count = self->row_capacity - self->first_row;

	count = count < self->row_count ? count : self->row_count;
	count = count < capacity ? count : capacity;
	memcpy(rows, self->rows + self->first_row, count * sizeof(*rows));
	self->row_count -= count;
	/* Starting again at 0 keeps the rest of the ring's pages untouched. */
	self->first_row = self->row_count ? (self->first_row + count) % self->row_capacity : 0;
	return count;
}

/* How many selected packets that began between the two times have not ended. */
EXPORT uint32_t correlator_count_in_flight(struct correlator *self, uint64_t start_ns, uint64_t end_ns)
{
	LOCKED(self);
	uint32_t count = 0;

	for (const struct packet *packet = self->pool; packet < self->pool + self->pool_used; packet++)
		count += packet->row.packet_id && packet->start_ns >= start_ns && packet->start_ns < end_ns &&
			 !packet->is_sampled_out && !packet->is_pure_ack &&
			 (packet->kind == KIND_SEND ||
			  (packet->kind == KIND_ARRIVAL && packet->row.flags & PACKET_SELECTED));
	return count;
}

EXPORT void correlator_get_counters(struct correlator *self, struct correlator_counters *counters)
{
	LOCKED(self);
	*counters = self->counters;
}

/* Copies what ran on a CPU between two times, from the context that was running at `start_ns`. */
EXPORT uint32_t correlator_get_activity(struct correlator *self, uint32_t cpu_index, uint64_t start_ns,
					uint64_t end_ns, struct activity *entries, uint32_t capacity)
{
	LOCKED(self);
	const struct cpu *cpu = self->cpus[cpu_index % MAX_CPUS];
	uint32_t count = 0;

	if (!cpu)
		return 0;

	uint64_t high = cpu->history_count;
	uint64_t low = high > self->history_mask ? high - self->history_mask : 0;

	while (high - low > 1) {
		uint64_t middle = (low + high) / 2;

		*(cpu->history[middle & self->history_mask].ns <= start_ns ? &low : &high) = middle;
	}
	for (; low < cpu->history_count && count < capacity &&
	       cpu->history[low & self->history_mask].ns <= end_ns; low++)
		entries[count++] = cpu->history[low & self->history_mask];
	return count;
}

/* Copies the 16 bytes of the name that a task had when it last left a CPU; empty if unknown. */
EXPORT void correlator_get_task_name(struct correlator *self, uint32_t tid, char *name)
{
	LOCKED(self);
	const struct task *task = find_task(self, tid);

	memcpy(name, task ? task->name : (char[sizeof(task->name)]){}, sizeof(task->name));
}

/* Moves the function events to `events` if they fit, and returns how many there were. */
EXPORT uint32_t correlator_take_function_events(struct correlator *self, struct function_event *events,
						uint32_t capacity)
{
	LOCKED(self);
	uint32_t count = self->function_event_count;

	if (count <= capacity) {
		memcpy(events, self->function_events, count * sizeof(*events));
		self->function_event_count = 0;
	}
	return count;
}

#define DESCRIBE_ROW(name, kind, hook, roles, traffic, fallback_for, points, handler) \
	#name "\t" #kind "\t" #hook "\t" roles "\t" traffic "\t" fallback_for "\t" points "\n"

/* The trace-point table: a line for each row, with tabs between its columns. */
EXPORT const char *correlator_get_trace_points(void)
{
	return FOR_EACH_TRACE_POINT(DESCRIBE_ROW);
}
