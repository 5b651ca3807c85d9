// SPDX-License-Identifier: GPL-2.0-only
/* The far end in the kernel: sends back what a UDP socket or a TCP connection receives. */
#include <errno.h>
#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

#include "host/clock.h"
#include "lab/bypass/packet.h"
#include "lab/rtt/request.h"

#define LONGEST_POLL_US 1100000
#define IDLE_CONNECTION_NS (10 * NS_PER_S)

static int64_t poll_asked_ns(const uint8_t *payload, size_t size)
{
	struct request request;

	if (size < sizeof(request))
		return 0;
	memcpy(&request, payload, sizeof(request));
	if (request.magic != REQUEST_MAGIC || request.poll_us > LONGEST_POLL_US)
		return 0;
	return request.poll_us * 1000LL;
}

/*
 * Runs until `*stop`, or until the connection ends or idles, and adds its replies to `*answered`.
 * `fd` must have timeouts, so that `*stop` is seen.
 */
void rtt_echo(int fd, int port, bool is_stream, bool may_poll, int64_t *answered,
	      const volatile int *stop)
{
	int64_t last = now_ns(), poll_ns = 0;
	uint8_t payload[65536];

	while (!*stop) {
		struct sockaddr_in6 from; /* the port lies where IPv4 has it */
		struct sockaddr *sender = is_stream ? nullptr : (struct sockaddr *)&from;
		socklen_t length = is_stream ? 0 : sizeof(from);
		int flags = poll_ns && now_ns() - last < poll_ns ? MSG_DONTWAIT : 0;
		ssize_t size = recvfrom(fd, payload, sizeof(payload), flags, sender, &length);

		if (size < 0) {
			bool waiting = errno == EAGAIN || errno == EINTR;

			if (is_stream && (!waiting || now_ns() - last > IDLE_CONNECTION_NS))
				return;
			continue;
		}
		if (is_stream && size == 0)
			return;
		if (!is_stream && is_service_port(ntohs(from.sin6_port), port))
			continue;
		if (sendto(fd, payload, size, MSG_NOSIGNAL, sender, length) == size)
			__atomic_fetch_add(answered, 1, __ATOMIC_RELAXED);
		else if (is_stream)
			return;
		last = now_ns();
		poll_ns = may_poll ? poll_asked_ns(payload, size) : 0;
	}
}
