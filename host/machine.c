// SPDX-License-Identifier: GPL-2.0-only
/* Facts about the processor that only C can read. */
#include <sys/syscall.h>
#include <unistd.h>

#include "host/arch.h"
#include "host/clock.h"

/* The counter and the clock at one instant: the tightest of a few tries. */
static void read_both(uint64_t *cycles, int64_t *ns)
{
	uint64_t best = UINT64_MAX;

	for (int i = 0; i < 16; i++) {
		uint64_t before = arch_cycles();
		int64_t now = now_ns();
		uint64_t width = arch_cycles() - before;

		if (width < best) {
			best = width;
			*cycles = before + width / 2;
			*ns = now;
		}
	}
}

double machine_counter_hz(void)
{
	uint64_t first = 0, last = 0;
	int64_t start = 0, end = 0;

	read_both(&first, &start);
	wait_until(start + 5000000);
	read_both(&last, &end);
	return (double)(last - first) * NS_PER_S / (end - start);
}

int machine_is_emulated(void)
{
	return arch_is_emulated();
}

/* The way into the kernel and out again, with nothing done there, after a pause. */
int64_t machine_empty_syscall_ns(int64_t pause_ns)
{
	int64_t first, start;

	wait_until(now_ns() + pause_ns);
	first = now_ns();
	start = now_ns();
	syscall(SYS_getuid);
	return now_ns() - start - (start - first);
}
