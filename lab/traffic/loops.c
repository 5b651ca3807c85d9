// SPDX-License-Identifier: GPL-2.0-only
/* The loops that make test traffic. A sending loop is bounded by a count and a deadline. */
#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "host/clock.h"

#define READER_TIMEOUT_NS 50000000 /* senders.py has it too */
#define STOP_CHECK_MS 100

struct sender {
	int fd;
	int sink_fd; /* a socket to empty after each send, or -1 */
	const struct sockaddr *to;
	int64_t to_size;
	char *buffer;
	int64_t size;
	int64_t interval_ns, next_ns;
	int64_t sent;
	const volatile int64_t *bytes_read; /* a reader's count to keep in step with, or nullptr */
	int64_t error; /* the errno that ended the last loop, or 0 */
};

/* After a stall the pace starts again; catching up would make a burst. */
static void keep_pace(struct sender *sender)
{
	int64_t now = now_ns();

	if (sender->next_ns < now - sender->interval_ns)
		sender->next_ns = now;
	wait_until(sender->next_ns);
	sender->next_ns += sender->interval_ns;
}

static void empty_sink(struct sender *sender)
{
	int64_t left = sender->size;
	ssize_t got;

	do
		got = recv(sender->sink_fd, sender->buffer, sender->size, MSG_DONTWAIT);
	while (got > 0 && (left -= got) > 0);
}

static void await_reader(const struct sender *sender, int64_t wanted)
{
	int64_t deadline = now_ns() + READER_TIMEOUT_NS;

	while (*sender->bytes_read < wanted && now_ns() < deadline)
		sched_yield();
}

/* Gives how many were sent before `deadline_ns`, with the clock before and after each call. */
int64_t traffic_send(struct sender *sender, int64_t count, int64_t deadline_ns, int64_t *before,
		     int64_t *after)
{
	int64_t done = 0;

	while (done < count) {
		int64_t wanted = sender->bytes_read ? *sender->bytes_read + sender->size : 0;
		int64_t start;
		ssize_t result;

		keep_pace(sender);
		start = now_ns();
		result = sendto(sender->fd, sender->buffer, sender->size, MSG_NOSIGNAL, sender->to,
				sender->to_size);
		after[done] = now_ns();
		before[done] = start;
		if (result < 0) {
			sender->error = errno;
			break;
		}
		if (sender->sink_fd >= 0)
			empty_sink(sender);
		if (sender->bytes_read)
			await_reader(sender, wanted);
		if (after[done++] > deadline_ns)
			break;
	}
	return done;
}

/* What two readings of the clock, with nothing between them, are apart. */
int64_t traffic_clock_ns(void)
{
	int64_t start = now_ns(), best = INT64_MAX;

	for (int round = 0; round < 16; round++) {
		int64_t end = 0;

		for (int i = 0; i < 32; i++)
			end = now_ns();
		if (end - start < best)
			best = end - start;
		start = end;
	}
	return best / 32;
}

/* Updates the checksum for a new sequence number (RFC 1624). IPv6's is the kernel's job. */
static void number_echo(struct icmphdr *echo, uint16_t sequence)
{
	uint32_t sum = (uint16_t)~echo->checksum + (uint16_t)~echo->un.echo.sequence + sequence;

	sum = (sum & 0xffff) + (sum >> 16);
	echo->checksum = ~(sum + (sum >> 16));
	echo->un.echo.sequence = sequence;
}

/* 1: the reply came; 0: it did not. */
static int await_echo(const struct sender *sender, int64_t patience_ns)
{
	const struct icmphdr *request = (void *)sender->buffer;
	struct pollfd readable = { .fd = sender->fd, .events = POLLIN };
	int64_t deadline = now_ns() + patience_ns;
	int ipv4 = sender->to->sa_family == AF_INET;
	uint32_t packet[32];

	for (int64_t left = patience_ns; left > 0; left = deadline - now_ns()) {
		const struct icmphdr *reply = (void *)packet;
		ssize_t got;

		/* A signal must not turn a reply that is in flight into a lost one. */
		if (poll(&readable, 1, left / 1000000 + 1) < 0 && errno != EINTR)
			return -errno;
		got = recv(sender->fd, packet, sizeof(packet), MSG_DONTWAIT);
		if (got < 0 && errno != EAGAIN)
			return -errno;
		if (got < (ssize_t)sizeof(*reply))
			continue;
		if (ipv4)
			reply = (void *)(packet + ((struct iphdr *)packet)->ihl);
		if (reply->type == (ipv4 ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY) &&
		    !memcmp(&reply->un, &request->un, sizeof(reply->un)))
			return 1;
	}
	return 0;
}

/* One echo request at a time. Gives how many were sent; `answered` counts their replies. */
int64_t traffic_ping(struct sender *sender, int64_t count, int64_t deadline_ns,
		     int64_t patience_ns, int64_t *answered)
{
	int64_t done = 0;

	while (done < count && (!done || now_ns() < deadline_ns)) {
		int result;

		number_echo((void *)sender->buffer, htons(++sender->sent));
		keep_pace(sender);
		if (sendto(sender->fd, sender->buffer, sender->size, 0, sender->to,
			   sender->to_size) < 0) {
			sender->error = errno;
			break;
		}
		done++;
		result = await_echo(sender, patience_ns);
		if (result < 0) {
			sender->error = -result;
			break;
		}
		*answered += result;
	}
	return done;
}

#define LOGGED_READS 65536

/* A ring of the latest reads: when each was over, and the NIC's stamp on its packet or 0. */
struct stamp_log {
	int64_t reads;
	int64_t rows[LOGGED_READS][2];
};

static ssize_t receive_stamped(int fd, char *buffer, size_t size, int flags, struct stamp_log *log)
{
	/* The kernel gives three times, and the NIC's own is the last. */
	union {
		struct cmsghdr aligned;
		char bytes[CMSG_SPACE(3 * sizeof(struct timespec))];
	} control;
	struct iovec data = { buffer, size };
	struct msghdr message = { .msg_iov = &data,
				  .msg_iovlen = 1,
				  .msg_control = &control,
				  .msg_controllen = sizeof(control) };
	ssize_t got = recvmsg(fd, &message, flags);
	int64_t *row = log->rows[log->reads % LOGGED_READS];
	struct timespec times[3] = { 0 };
	struct cmsghdr *header;

	if (got <= 0)
		return got;
	header = CMSG_FIRSTHDR(&message);
	if (header && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SO_TIMESTAMPING)
		memcpy(times, CMSG_DATA(header), sizeof(times));
	row[0] = now_ns();
	row[1] = times[2].tv_sec * NS_PER_S + times[2].tv_nsec;
	__atomic_store_n(&log->reads, log->reads + 1, __ATOMIC_RELEASE);
	return got;
}

enum reader_mode { BLOCKING, EPOLL, POLLING, POLLING_SHARED_CPU };

/* Reads until told to stop. A blocking socket needs a receive timeout, for that to be seen. */
int64_t traffic_read(int fd, int epoll_fd, enum reader_mode mode, char *buffer, int64_t size,
		     volatile int64_t *bytes_read, struct stamp_log *log, const volatile int *stop)
{
	int flags = mode == BLOCKING ? 0 : MSG_DONTWAIT;

	while (!*stop) {
		struct epoll_event event;
		ssize_t got;

		if (mode == EPOLL && epoll_wait(epoll_fd, &event, 1, STOP_CHECK_MS) <= 0)
			continue;
		got = log ? receive_stamped(fd, buffer, size, flags, log) :
			    recv(fd, buffer, size, flags);
		if (got >= 0)
			*bytes_read += got;
		else if (errno != EAGAIN && errno != EINTR)
			return -errno;
		if (got <= 0 && mode == POLLING_SHARED_CPU)
			sched_yield();
	}
	return 0;
}
