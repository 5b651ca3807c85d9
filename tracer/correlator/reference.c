// SPDX-License-Identifier: GPL-2.0-only
/* Times a system call that passes the reference trace points and changes nothing. */
#include <sys/prctl.h>

#include "host/clock.h"
#include "tracer/correlator/state.h"

constexpr int BATCH_COUNT = 64;
constexpr int CALLS_PER_BATCH = 16;

/* The mean of the fastest batch: interference only adds time. */
EXPORT double measure_reference_call_ns(void)
{
	int64_t best_ns = INT64_MAX;
	char name[16];

	prctl(PR_GET_NAME, name);
	for (int batch = 0; batch < BATCH_COUNT; batch++) {
		int64_t start_ns = now_ns(), elapsed_ns;

		for (int call = 0; call < CALLS_PER_BATCH; call++)
			prctl(PR_SET_NAME, name);
		elapsed_ns = now_ns() - start_ns;
		best_ns = elapsed_ns < best_ns ? elapsed_ns : best_ns;
	}
	return (double)best_ns / CALLS_PER_BATCH;
}
