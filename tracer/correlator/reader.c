// SPDX-License-Identifier: GPL-2.0-only
/* Merges the CPUs' rings by time, and feeds their events to a correlator. */
#include <stdlib.h>

#include "host/arch.h"
#include "host/clock.h"
#include "tracer/correlator/state.h"

constexpr int64_t BUSY_PAUSE_NS = 500'000;
constexpr int64_t IDLE_PAUSE_NS = 4'000'000;

struct cursor {
	uint64_t position, end;
	uint64_t time; /* of the next event, or of the last one if the next has no time */
	bool is_after_gap;
	struct event event; /* a copy of the one at `position` */
};

/* A reading of the probes' clock and of the monotonic clock at the same instant. */
struct anchor {
	uint64_t time, ns;
};

struct reader {
	struct correlator *correlator;
	const struct capture_state *state;
	const struct event *rings;
	uint32_t cpu_count, ring_shift;
	bool counts_cycles;
	struct anchor anchor;
	double ns_per_tick;
	uint64_t limit; /* the time up to which the current drain goes */
	uint64_t resume_time; /* the end of the last gap; other CPUs' events before it are lost too */
	uint64_t lost_count; /* not yet reported */
	struct event *log; /* if set, events are also copied here */
	uint16_t *log_cpus;
	uint64_t log_count, log_capacity;
	uint16_t heap[MAX_CPUS];
	struct cursor cursors[];
};

static struct anchor read_anchor(const struct reader *reader)
{
	struct anchor best = {};
	uint64_t best_ticks = UINT64_MAX;

	if (!reader->counts_cycles) {
		best.time = best.ns = now_ns();
		return best;
	}
	for (int round = 0; round < 8; round++) {
		uint64_t before = arch_cycles(), ns = now_ns(), ticks = arch_cycles() - before;

		if (ticks < best_ticks) {
			best_ticks = ticks;
			best = (struct anchor){ before + ticks / 2, ns };
		}
	}
	return best;
}

static uint64_t read_head(const struct reader *reader, uint32_t cpu)
{
	return __atomic_load_n(&reader->state->cpus[cpu].head, __ATOMIC_ACQUIRE);
}

/* Copies the cursor's event. Returns false if its probe has yet to finish, or there is none. */
static bool load_event(struct reader *reader, uint32_t cpu)
{
	struct cursor *cursor = &reader->cursors[cpu];
	struct event *event = &cursor->event;
	uint64_t size = 1ULL << reader->ring_shift;

	while (cursor->position < cursor->end) {
		const struct event *slot = &reader->rings[cpu * size + (cursor->position & (size - 1))];
		uint8_t lap = __atomic_load_n(&slot->lap, __ATOMIC_ACQUIRE);
		uint64_t head;

		*event = *slot;
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		head = read_head(reader, cpu);
		if (head - cursor->position > size) {
			/* It was overwritten. Skipping to half a ring behind leaves room to catch up. */
			cursor->is_after_gap = true;
			reader->lost_count += head - size / 2 - cursor->position;
			cursor->position = head - size / 2;
			cursor->end = head;
		} else if (lap != (uint8_t)(cursor->position >> LAP_SHIFT)) {
			/* Its probe was interrupted. The other CPUs must not get ahead of this one. */
			if (cursor->time < reader->limit)
				reader->limit = cursor->time;
			return false;
		} else if (event->type > EVENT_HEADER_END) {
			cursor->time = event->time;
			if (cursor->is_after_gap && cursor->time > reader->resume_time)
				reader->resume_time = cursor->time;
			cursor->is_after_gap = false;
			return true;
		} else if (cursor->is_after_gap) {
			reader->lost_count++;
			cursor->position++;
		} else {
			return true;
		}
	}
	return false;
}

static void feed_event(struct reader *reader, uint32_t cpu, struct event *event)
{
	uint64_t ns = event->time;

	if (event->type > EVENT_HEADER_END && reader->counts_cycles)
		event->time = ns = reader->anchor.ns +
				   (int64_t)((int64_t)(ns - reader->anchor.time) * reader->ns_per_tick);
	if (reader->log_count < reader->log_capacity) {
		reader->log_cpus[reader->log_count] = cpu;
		reader->log[reader->log_count++] = *event;
	}
	process_event(reader->correlator, cpu, event, ns);
}

static void sift_down(struct reader *reader, uint32_t index, uint32_t count)
{
	uint16_t *heap = reader->heap, cpu = heap[index];

	for (uint32_t child; (child = 2 * index + 1) < count; index = child) {
		child += child + 1 < count &&
			 reader->cursors[heap[child + 1]].time < reader->cursors[heap[child]].time;
		if (reader->cursors[heap[child]].time >= reader->cursors[cpu].time)
			break;
		heap[index] = heap[child];
	}
	heap[index] = cpu;
}

/* No packet may be followed across a gap on any CPU, so the correlator starts afresh on each. */
static void report_gap(struct reader *reader, uint64_t time, uint64_t lost_count)
{
	feed_event(reader, 0, &(struct event){ .time = time, .key = lost_count, .type = EVENT_GAP });
}

/* Correlates the events that were logged before now. Returns the most that any ring held. */
EXPORT uint64_t reader_drain(struct reader *reader)
{
	pthread_mutex_t *lock = &reader->correlator->lock;
	uint64_t max_backlog = 0;
	uint32_t count = 0;

	pthread_mutex_lock(lock);

	struct anchor now = read_anchor(reader);
	uint64_t fed_time = reader->anchor.time;

	reader->limit = now.time;
	/* Linear between the two anchors, so that it follows the kernel's clock adjustments. */
	reader->ns_per_tick = (double)(now.ns - reader->anchor.ns) / (now.time - reader->anchor.time ?: 1);
	for (uint32_t cpu = 0; cpu < reader->cpu_count; cpu++) {
		struct cursor *cursor = &reader->cursors[cpu];

		cursor->end = read_head(reader, cpu);
		if (cursor->end - cursor->position > max_backlog)
			max_backlog = cursor->end - cursor->position;
		if (load_event(reader, cpu))
			reader->heap[count++] = cpu;
	}
	for (uint32_t index = count / 2; index--;)
		sift_down(reader, index, count);
	while (count && reader->cursors[reader->heap[0]].time <= reader->limit) {
		uint32_t cpu = reader->heap[0];
		struct cursor *cursor = &reader->cursors[cpu];

		if (reader->lost_count) {
			report_gap(reader, fed_time, reader->lost_count);
			reader->lost_count = 0;
		}
		fed_time = cursor->time;
		if (fed_time >= reader->resume_time)
			feed_event(reader, cpu, &cursor->event);
		else
			reader->correlator->counters.lost_events++;
		cursor->position++;
		if (!load_event(reader, cpu))
			reader->heap[0] = reader->heap[--count];
		sift_down(reader, 0, count);
	}
	reader->anchor = now;
	pthread_mutex_unlock(lock);
	return max_backlog;
}

/* Drains until `*stop` is set, more often while the rings fill quickly. */
EXPORT void reader_run(struct reader *reader, const volatile int *stop)
{
	while (!*stop) {
		bool is_busy = reader_drain(reader) > 1ULL << reader->ring_shift >> 4;

		nanosleep(&(struct timespec){ .tv_nsec = is_busy ? BUSY_PAUSE_NS : IDLE_PAUSE_NS }, nullptr);
	}
}

/* Call before any probe is attached. A ring starts at its second lap, so a zeroed slot is empty. */
EXPORT struct reader *reader_create(struct correlator *correlator, struct capture_state *state,
				    const struct event *rings, uint32_t cpu_count, uint32_t ring_shift,
				    bool counts_cycles)
{
	struct reader *reader = allocate_zeroed(sizeof(*reader) + cpu_count * sizeof(struct cursor));

	*reader = (struct reader){ correlator, state, rings, cpu_count, ring_shift, counts_cycles, .log = nullptr };
	reader->anchor = read_anchor(reader);
	for (uint32_t cpu = 0; cpu < cpu_count; cpu++)
		reader->cursors[cpu].position = state->cpus[cpu].head = 1ULL << ring_shift;
	return reader;
}

/* From now on, copies events to `log` for correlator_replay(). Returns how many the last log got. */
EXPORT uint64_t reader_set_log(struct reader *reader, struct event *log, uint16_t *cpus, uint64_t capacity)
{
	uint64_t count;

	pthread_mutex_lock(&reader->correlator->lock);
	count = reader->log_count;
	reader->log = log;
	reader->log_cpus = cpus;
	reader->log_count = 0;
	reader->log_capacity = capacity;
	pthread_mutex_unlock(&reader->correlator->lock);
	return count;
}

EXPORT void reader_destroy(struct reader *reader)
{
	free(reader);
}
