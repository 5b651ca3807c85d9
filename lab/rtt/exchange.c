// SPDX-License-Identifier: GPL-2.0-only
/*
 * The timing loop: one request at a time, each due at a fixed interval.
 *
 * A loop that waits for each reply sends nothing during a stall, and so would record the stall
 * once. Here the schedule runs on, and each request keeps the time at which it was due. After
 * PATIENCE_NS the loop moves on, yet a late reply still counts. Only the wait for a reply that
 * never comes is taken off the schedule, since that delay is the loop's own.
 */
#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/prctl.h>

#include "host/clock.h"
#include "lab/rtt/request.h"
#include "lab/rtt/transport.h"

#define PATIENCE_NS 20000000LL
#define LAST_REPLIES_NS NS_PER_S
#define LONGEST_SLEEP_NS 100000000LL
#define WAKE_EARLY_NS 150000LL /* a timer is seldom later than this */

/* Mirrored in exchange.py. */
struct plan {
	int64_t count; /* the warm-up included */
	int64_t warmup;
	int64_t interval_ns;
	int64_t silence_ns; /* give up after this long with no reply */
	int64_t size;
	int64_t token;
	int64_t far_poll_us;
	int64_t may_sleep; /* between requests */
	int64_t yields; /* the far end needs this CPU to answer */
};

struct trip {
	int64_t due, sent, answered;
};

struct exchange {
	struct transport *transport;
	const struct plan *plan;
	struct trip *trips;
	const volatile int *stop;
	int64_t sent, answered;
	int64_t silence_ns; /* counted in waits, so a stop of this process is not the peer's */
	int64_t wasted_ns; /* spent waiting for replies that still have not come */
	union {
		struct request request;
		uint8_t payload[MAX_PAYLOAD];
	};
};

static void pace(const struct exchange *x, int64_t due)
{
	int64_t left;

	while ((left = due - now_ns()) > 0 && !*x->stop) {
		if (x->plan->may_sleep && left > WAKE_EARLY_NS) {
			struct timespec nap = { .tv_nsec = left - WAKE_EARLY_NS };

			if (nap.tv_nsec > LONGEST_SLEEP_NS)
				nap.tv_nsec = LONGEST_SLEEP_NS;
			nanosleep(&nap, nullptr);
		}
	}
}

/* A reply counts once, and only if every byte came back as it was sent. */
static void record(struct exchange *x, const uint8_t *payload, int64_t now)
{
	struct request reply;

	memcpy(&reply, payload, sizeof(reply));
	if (memcmp(&reply, &x->request, offsetof(struct request, sequence)) ||
	    memcmp(payload + sizeof(reply), x->payload + sizeof(reply),
		   x->plan->size - sizeof(reply)))
		return;
	if (reply.sequence >= x->sent || x->trips[reply.sequence].answered)
		return;
	x->trips[reply.sequence].answered = now;
	x->answered++;
	x->silence_ns = 0;
	if (reply.sequence != x->sent - 1)
		x->wasted_ns = 0;
}

/* Takes replies until `trip` has its own, or with no `trip` until all have theirs. */
static int await(struct exchange *x, const struct trip *trip, int64_t deadline)
{
	while (trip ? !trip->answered : x->answered < x->sent) {
		const uint8_t *payload;
		int result = x->transport->receive(x->transport, &payload, x->plan->size);
		int64_t now = now_ns();

		if (result < 0)
			return result;
		if (result)
			record(x, payload, now);
		else if (x->plan->yields)
			sched_yield();
		if (now >= deadline || *x->stop)
			break;
	}
	return 0;
}

static int round_trip(struct exchange *x, int64_t due)
{
	struct trip *trip = &x->trips[x->sent];
	int64_t patience = x->plan->interval_ns > PATIENCE_NS ? x->plan->interval_ns : PATIENCE_NS;
	int error;

	x->request.sequence = x->sent;
	trip->due = due;
	trip->sent = now_ns();
	error = x->transport->send(x->transport, x->payload, x->plan->size);
	if (error)
		return error;
	x->sent++;
	error = await(x, trip, trip->sent + patience);
	if (error || trip->answered)
		return error;

	x->wasted_ns += now_ns() - trip->sent - x->plan->interval_ns;
	x->silence_ns += patience;
	return x->silence_ns > x->plan->silence_ns ? -ETIMEDOUT : 0;
}

/* Fills `trips`, which start as zeros, and sets `*sent`. Returns 0, or why it ended early. */
int rtt_exchange(struct transport *transport, const struct plan *plan, struct trip *trips,
		 int64_t *sent, const volatile int *stop)
{
	struct exchange x = { .transport = transport, .plan = plan, .trips = trips, .stop = stop };
	int64_t due = 0;
	int error = 0;

	for (size_t i = 0; i < sizeof(x.payload); i++)
		x.payload[i] = i;
	x.request = (struct request){ REQUEST_MAGIC, plan->far_poll_us, plan->token, 0 };
	prctl(PR_SET_TIMERSLACK, 1);

	while (x.sent < plan->count && !error && !*stop) {
		struct trip *trip = &trips[x.sent];

		if (x.sent == 0 || x.sent == plan->warmup) {
			due = now_ns();
			x.wasted_ns = 0;
		}
		pace(&x, due);
		error = round_trip(&x, due);
		if (trip->answered && x.wasted_ns) {
			due += x.wasted_ns;
			trip->due = due < trip->sent ? due : trip->sent;
			x.wasted_ns = 0;
		}
		due += plan->interval_ns;
	}
	*sent = x.sent;
	if (error)
		return error;
	return await(&x, nullptr, now_ns() + (x.answered ? LAST_REPLIES_NS : plan->silence_ns));
}
