// SPDX-License-Identifier: GPL-2.0-only
/* The kernel's stacks as transports. Each takes a connected socket, blocking or not. */
#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/ip_icmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include "lab/bypass/checksum.h"
#include "lab/rtt/transport.h"

#define LONGEST_IP_HEADER 60

struct socket_transport {
	struct transport transport;
	int fd;
	uint8_t echo_request, echo_reply;
	uint16_t sequence;
	size_t filled;
	uint8_t buffer[LONGEST_IP_HEADER + sizeof(struct icmphdr) + MAX_PAYLOAD];
};

static struct socket_transport *socket_of(struct transport *transport)
{
	return (struct socket_transport *)transport;
}

static int none_or_error(void)
{
	return errno == EAGAIN || errno == EINTR ? 0 : -errno;
}

static int plain_send(struct transport *transport, const uint8_t *payload, size_t size)
{
	ssize_t sent = send(socket_of(transport)->fd, payload, size, MSG_DONTWAIT | MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	return (size_t)sent == size ? 0 : -ENOBUFS;
}

static int udp_receive(struct transport *transport, const uint8_t **payload, size_t size)
{
	struct socket_transport *s = socket_of(transport);
	ssize_t got = recv(s->fd, s->buffer, sizeof(s->buffer), 0);

	*payload = s->buffer;
	return got < 0 ? none_or_error() : (size_t)got == size;
}

static int tcp_receive(struct transport *transport, const uint8_t **payload, size_t size)
{
	struct socket_transport *s = socket_of(transport);
	ssize_t got = recv(s->fd, s->buffer + s->filled, size - s->filled, 0);

	if (got <= 0)
		return got ? none_or_error() : -ECONNRESET;
	s->filled += got;
	if (s->filled < size)
		return 0;
	s->filled = 0;
	*payload = s->buffer;
	return 1;
}

/* The kernel redoes the checksum for a ping socket and for IPv6, but not for a raw IPv4 one. */
static int icmp_send(struct transport *transport, const uint8_t *payload, size_t size)
{
	struct socket_transport *s = socket_of(transport);
	struct icmphdr header = {
		.type = s->echo_request,
		.un.echo = { .id = htons(s->fd), .sequence = htons(s->sequence++) },
	};

	header.checksum = checksum_of(sum_words(&header, sizeof(header)) +
				      sum_words(payload, size));
	memcpy(s->buffer, &header, sizeof(header));
	memcpy(s->buffer + sizeof(header), payload, size);
	return plain_send(transport, s->buffer, sizeof(header) + size);
}

/* Counts from the end, because only a raw IPv4 socket puts the IP header first. */
static int icmp_receive(struct transport *transport, const uint8_t **payload, size_t size)
{
	struct socket_transport *s = socket_of(transport);
	ssize_t got = recv(s->fd, s->buffer, sizeof(s->buffer), 0);

	if (got < 0)
		return none_or_error();
	if ((size_t)got < sizeof(struct icmphdr) + size)
		return 0;
	*payload = s->buffer + got - size;
	return *(*payload - sizeof(struct icmphdr)) == s->echo_reply;
}

/* The caller frees the result with free(), and closes `fd`. nullptr: out of memory. */
struct transport *rtt_socket_transport(int fd, int protocol)
{
	struct socket_transport *s = calloc(1, sizeof(*s));

	if (!s)
		return nullptr;
	s->fd = fd;
	s->echo_request = protocol == IPPROTO_ICMP ? ICMP_ECHO : ICMP6_ECHO_REQUEST;
	s->echo_reply = protocol == IPPROTO_ICMP ? ICMP_ECHOREPLY : ICMP6_ECHO_REPLY;
	if (protocol == IPPROTO_UDP)
		s->transport = (struct transport){ plain_send, udp_receive };
	else if (protocol == IPPROTO_TCP)
		s->transport = (struct transport){ plain_send, tcp_receive };
	else
		s->transport = (struct transport){ icmp_send, icmp_receive };
	return &s->transport;
}
