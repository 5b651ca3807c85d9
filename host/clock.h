/* SPDX-License-Identifier: GPL-2.0-only */
/* The one clock that every stamp uses, and pacing by it. */
#ifndef LATPROBE_HOST_CLOCK_H
#define LATPROBE_HOST_CLOCK_H

#include <stdint.h>
#include <time.h>

#define NS_PER_S 1000000000LL

/* The same clock as bpf_ktime_get_ns(). */
static inline int64_t now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * NS_PER_S + now.tv_nsec;
}

/* Sleeps through a long wait, and spins through one too short for a timer to keep. */
static inline void wait_until(int64_t deadline)
{
	struct timespec until = { deadline / NS_PER_S, deadline % NS_PER_S };

	if (deadline - now_ns() > 60000)
		clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, nullptr);
	while (now_ns() < deadline)
		;
}

#endif
