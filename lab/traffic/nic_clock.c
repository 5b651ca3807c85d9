// SPDX-License-Identifier: GPL-2.0-only
/* Reads a NIC's PTP clock against the monotonic one. It never sets either. */
#include <errno.h>
#include <linux/ptp_clock.h>
#include <sys/ioctl.h>

#include "host/clock.h"

#define TRIES 9
#define CLOCK_OF_FD(fd) ((clockid_t)(~(unsigned int)(fd) << 3 | 3))

struct reading {
	int64_t host_ns, other_ns;
	int64_t error_ns; /* the other clock was read within this much of host_ns */
};

static void keep_tightest(struct reading *best, int64_t before, int64_t other, int64_t after)
{
	int64_t half = (after - before + 1) / 2;

	if (after >= before && half < best->error_ns)
		*best = (struct reading){ before + half, other, half };
}

static int bracket(clockid_t clock, struct reading *best)
{
	best->error_ns = INT64_MAX;
	for (int i = 0; i < TRIES; i++) {
		int64_t before = now_ns();
		struct timespec other;

		if (clock_gettime(clock, &other))
			return -errno;
		keep_tightest(best, before, other.tv_sec * NS_PER_S + other.tv_nsec, now_ns());
	}
	return 0;
}

static int64_t ns_of(const struct ptp_clock_time *time)
{
	return time->sec * NS_PER_S + time->nsec;
}

/* A driver can bracket the register read alone, though only with the wall clock. */
int64_t traffic_read_nic_clock(int fd, struct reading *best)
{
	struct ptp_sys_offset_extended asked = { .n_samples = TRIES };
	struct reading wall;

	if (ioctl(fd, PTP_SYS_OFFSET_EXTENDED, &asked) || bracket(CLOCK_REALTIME, &wall))
		return bracket(CLOCK_OF_FD(fd), best);
	best->error_ns = INT64_MAX;
	for (int i = 0; i < TRIES; i++)
		keep_tightest(best, ns_of(&asked.ts[i][0]), ns_of(&asked.ts[i][1]),
			      ns_of(&asked.ts[i][2]));
	if (best->error_ns == INT64_MAX)
		return -EAGAIN;
	best->host_ns += wall.host_ns - wall.other_ns;
	best->error_ns += wall.error_ns;
	return 0;
}
