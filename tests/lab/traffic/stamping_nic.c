// SPDX-License-Identifier: GPL-2.0-only
/*
 * Preloaded, this gives QEMU's e1000e the stamps and the clock that it lacks. The clock is 37 s
 * ahead and 200 ppm fast, and a packet's stamp lies WIRE_NS before the kernel's software stamp.
 */
#define _GNU_SOURCE
#include <linux/net_tstamp.h>
#include <linux/ptp_clock.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define S 1000000000L

static long nic_clock(long wall)
{
	return wall + 37 * S + wall / 5000;
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size)
{
	int flags;

	if (level == SOL_SOCKET && name == SO_TIMESTAMPING) {
		flags = *(int *)value | SOF_TIMESTAMPING_RX_SOFTWARE | SOF_TIMESTAMPING_SOFTWARE;
		value = &flags;
	}
	return syscall(SYS_setsockopt, fd, level, name, value, size);
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
	ssize_t got = syscall(SYS_recvmsg, fd, message, flags);
	struct cmsghdr *header = got > 0 ? CMSG_FIRSTHDR(message) : NULL;

	if (header && header->cmsg_type == SO_TIMESTAMPING) {
		struct timespec *times = (void *)CMSG_DATA(header);
		long ns = nic_clock(times[0].tv_sec * S + times[0].tv_nsec - WIRE_NS);

		times[2] = (struct timespec){ ns / S, ns % S };
	}
	return got;
}

int ioctl(int fd, unsigned long request, void *argument)
{
	struct ptp_sys_offset_extended *asked = argument;

	if (request != PTP_SYS_OFFSET_EXTENDED)
		return syscall(SYS_ioctl, fd, request, argument);
	for (unsigned int i = 0; i < 3 * asked->n_samples; i++) {
		struct timespec now;
		long ns;

		clock_gettime(CLOCK_REALTIME, &now);
		ns = now.tv_sec * S + now.tv_nsec;
		ns = i % 3 == 1 ? nic_clock(ns) : ns;
		asked->ts[i / 3][i % 3] = (struct ptp_clock_time){ ns / S, ns % S };
	}
	return 0;
}
