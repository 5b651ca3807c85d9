// SPDX-License-Identifier: GPL-2.0-only
/*
 * Times packets from send() to delivery, in one thread and without probes. On veth the whole
 * path, netfilter included, runs inside the send call.
 */
#include <errno.h>
#include <linux/sock_diag.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/clock.h"

static constexpr int PAYLOAD_BYTES = 128;
static constexpr int64_t DELIVERY_TIMEOUT_NS = NS_PER_S / 2;

/* Mirrored by _Block in flows.py. */
struct block {
	const char *address;
	int port;
	int source_fd; /* -1: a new socket, and so a new flow, for each packet */
	int first_source_port; /* of the new sockets */
	int sink_fd;
	int interval_ns;
	bool tcp;
};

static void set_option(int fd, int level, int name, int value)
{
	setsockopt(fd, level, name, &value, sizeof(value));
}

static int open_source(const struct addrinfo *destination, int port)
{
	/* The port has the same offset in sockaddr_in, and the rest is the wildcard address. */
	struct sockaddr_in6 local = { .sin6_family = destination->ai_family,
				      .sin6_port = htons(port) };
	int fd = socket(destination->ai_family,
			destination->ai_socktype | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -1;
	set_option(fd, SOL_SOCKET, SO_REUSEADDR, 1);
	if (bind(fd, (struct sockaddr *)&local, destination->ai_addrlen) == 0)
		return fd;
	close(fd);
	return -1;
}

static uint32_t get_drop_count(int fd)
{
	uint32_t values[SK_MEMINFO_VARS] = {};
	socklen_t size = sizeof(values);

	getsockopt(fd, SOL_SOCKET, SO_MEMINFO, values, &size);
	return values[SK_MEMINFO_DROPS];
}

/* The listener's socket filter drops each SYN, so that no SYN-ACK is timed with it. */
static int64_t time_syn(const struct block *block, int fd, const struct addrinfo *destination)
{
	uint32_t drop_count = get_drop_count(block->sink_fd);
	int64_t start = now_ns();

	if (connect(fd, destination->ai_addr, destination->ai_addrlen) && errno != EINPROGRESS)
		return -1;
	while (get_drop_count(block->sink_fd) == drop_count) {
		if (now_ns() - start > DELIVERY_TIMEOUT_NS)
			return -1;
		poll(nullptr, 0, 1);
	}
	return now_ns() - start;
}

static int64_t time_payload(const struct block *block, int fd, const struct addrinfo *destination)
{
	struct pollfd sink = { .fd = block->sink_fd, .events = POLLIN };
	char payload[PAYLOAD_BYTES] = {};
	int64_t start, duration;

	/* Delay the ACK until the clock has been read: it would traverse the rules too. */
	if (block->tcp)
		set_option(sink.fd, IPPROTO_TCP, TCP_QUICKACK, 0);
	start = now_ns();
	if (sendto(fd, payload, sizeof(payload), MSG_DONTWAIT | MSG_NOSIGNAL, destination->ai_addr,
		   destination->ai_addrlen) < 0)
		return -1;
	while (recv(sink.fd, payload, sizeof(payload), MSG_DONTWAIT) <= 0) {
		if (now_ns() - start > DELIVERY_TIMEOUT_NS)
			return -1;
		poll(&sink, 1, 1);
	}
	duration = now_ns() - start;
	if (block->tcp)
		set_option(sink.fd, IPPROTO_TCP, TCP_QUICKACK, 1);
	return duration;
}

/*
 * Call in the sender's namespace. Returns the number of packets delivered before the first loss,
 * or -1 with errno set if a socket cannot be opened.
 */
int time_packets(const struct block *block, int count, int64_t *durations_ns)
{
	struct addrinfo *destination, hints = {
		.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
		.ai_socktype = block->tcp ? SOCK_STREAM : SOCK_DGRAM,
	};
	bool new_flows = block->source_fd < 0;
	char service[16];
	int index;

	snprintf(service, sizeof(service), "%d", block->port);
	if (getaddrinfo(block->address, service, &hints, &destination)) {
		errno = EINVAL;
		return -1;
	}
	for (index = 0; index < count; index++) {
		int64_t next_send_ns = now_ns() + block->interval_ns;
		int fd = new_flows ? open_source(destination, block->first_source_port + index) :
				     block->source_fd;

		if (fd < 0) {
			index = -1;
			break;
		}
		durations_ns[index] = new_flows && block->tcp ? time_syn(block, fd, destination) :
								time_payload(block, fd, destination);
		if (new_flows)
			close(fd);
		if (durations_ns[index] < 0)
			break;
		/* Spin: an idle CPU would add its wake-up and cold caches to the next packet. */
		while (now_ns() < next_send_ns)
			;
	}
	freeaddrinfo(destination);
	return index;
}
