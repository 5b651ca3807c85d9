// SPDX-License-Identifier: GPL-2.0-only
/* Headers are copied in and out, since a frame leaves them unaligned. */
#include <net/if_arp.h>
#include <netinet/ip.h>
#include <netinet/ip_icmp.h>
#include <netinet/udp.h>

#include "lab/bypass/checksum.h"
#include "lab/bypass/packet.h"

#define TIME_TO_LIVE 64

struct arp {
	struct arphdr header;
	uint8_t sender_mac[ETH_ALEN];
	uint32_t sender_ip;
	uint8_t target_mac[ETH_ALEN];
	uint32_t target_ip;
} __attribute__((packed));

static struct arphdr arp_header(uint16_t operation)
{
	return (struct arphdr){ htons(ARPHRD_ETHER), htons(ETH_P_IP), ETH_ALEN, 4, operation };
}

static uint64_t sum_pseudo_header(uint32_t from, uint32_t to, size_t size)
{
	return (uint64_t)from + to + htons(IPPROTO_UDP) + htons(size);
}

static enum kind parse_arp(const struct address *self, const uint8_t *data, size_t size,
			   struct packet *packet)
{
	struct arphdr expected;
	struct arp arp;

	if (size < sizeof(arp))
		return DROP_SHORT;
	memcpy(&arp, data, sizeof(arp));
	expected = arp_header(arp.header.ar_op);
	if (memcmp(data, &expected, sizeof(expected)))
		return DROP_MALFORMED;
	if (arp.target_ip != self->ip)
		return DROP_FOREIGN;
	packet->peer.ip = arp.sender_ip;
	if (arp.header.ar_op == htons(ARPOP_REQUEST))
		return ARP_REQUEST;
	return arp.header.ar_op == htons(ARPOP_REPLY) ? ARP_REPLY : DROP_FOREIGN;
}

static enum kind parse_icmp(const uint8_t *data, size_t size, struct packet *packet)
{
	struct icmphdr icmp;

	if (size < sizeof(icmp))
		return DROP_SHORT;
	if (checksum_of(sum_words(data, size)))
		return DROP_BAD_CHECKSUM;
	memcpy(&icmp, data, sizeof(icmp));
	if (icmp.code || (icmp.type != ICMP_ECHO && icmp.type != ICMP_ECHOREPLY))
		return DROP_FOREIGN;
	packet->peer.port = icmp.un.echo.id;
	packet->sequence = icmp.un.echo.sequence;
	packet->payload = data + sizeof(icmp);
	packet->size = size - sizeof(icmp);
	return icmp.type == ICMP_ECHO ? ECHO_REQUEST : ECHO_REPLY;
}

static enum kind parse_udp(const struct address *self, const uint8_t *data, size_t size,
			   bool offloaded, struct packet *packet)
{
	struct udphdr udp;
	uint64_t pseudo;

	if (size < sizeof(udp))
		return DROP_SHORT;
	memcpy(&udp, data, sizeof(udp));
	if (ntohs(udp.len) > size)
		return DROP_SHORT;
	size = ntohs(udp.len);
	if (size < sizeof(udp))
		return DROP_MALFORMED;
	pseudo = sum_pseudo_header(packet->peer.ip, self->ip, size);
	/* 0 stands for no checksum; an unfinished one covers the pseudo-header only. */
	if (udp.check && checksum_of(pseudo + sum_words(data, size)) &&
	    !(offloaded && (udp.check ^ checksum_of(pseudo)) == 0xffff))
		return DROP_BAD_CHECKSUM;
	if (udp.dest != self->port)
		return DROP_FOREIGN;
	packet->peer.port = udp.source;
	packet->payload = data + sizeof(udp);
	packet->size = size - sizeof(udp);
	return DATAGRAM;
}

static enum kind parse_ip(const struct address *self, const uint8_t *data, size_t size,
			  bool offloaded, struct packet *packet)
{
	size_t header, total;
	struct iphdr ip;

	if (size < sizeof(ip))
		return DROP_SHORT;
	memcpy(&ip, data, sizeof(ip));
	header = ip.ihl * 4;
	total = ntohs(ip.tot_len);
	if (ip.version != IPVERSION || header < sizeof(ip) || total < header)
		return DROP_MALFORMED;
	if (total > size)
		return DROP_SHORT;
	if (checksum_of(sum_words(data, header)))
		return DROP_BAD_CHECKSUM;
	if (ip.daddr != self->ip)
		return DROP_FOREIGN;
	/* Nobody can be answered at no address, at our own, or at a multicast or broadcast one. */
	if (!ip.saddr || ip.saddr == self->ip || ntohl(ip.saddr) >= INADDR_UNSPEC_GROUP)
		return DROP_MALFORMED;
	if (ip.frag_off & htons(IP_MF | IP_OFFMASK))
		return DROP_FRAGMENT;

	packet->peer.ip = ip.saddr;
	if (ip.protocol == IPPROTO_ICMP)
		return parse_icmp(data + header, total - header, packet);
	if (ip.protocol == IPPROTO_UDP)
		return parse_udp(self, data + header, total - header, offloaded, packet);
	return DROP_FOREIGN;
}

enum kind packet_parse(const struct address *self, const uint8_t *frame, size_t length,
		       bool offloaded, struct packet *packet)
{
	struct ethhdr ethernet;

	if (length < ETH_HLEN)
		return DROP_SHORT;
	if (length > ETH_FRAME_LEN)
		return DROP_OVERSIZED;
	memcpy(&ethernet, frame, ETH_HLEN);
	if (ethernet.h_source[0] & 1)
		return DROP_MALFORMED;
	memcpy(packet->peer.mac, ethernet.h_source, ETH_ALEN);
	if (ethernet.h_proto == htons(ETH_P_ARP))
		return parse_arp(self, frame + ETH_HLEN, length - ETH_HLEN, packet);
	if (ethernet.h_proto != htons(ETH_P_IP) || memcmp(ethernet.h_dest, self->mac, ETH_ALEN))
		return DROP_FOREIGN;
	return parse_ip(self, frame + ETH_HLEN, length - ETH_HLEN, offloaded, packet);
}

static size_t build_arp(const struct address *self, enum kind kind, const struct address *peer,
			uint8_t *data)
{
	struct arp arp = {
		.header = arp_header(htons(kind == ARP_REPLY ? ARPOP_REPLY : ARPOP_REQUEST)),
		.sender_ip = self->ip,
		.target_ip = peer->ip,
	};

	memcpy(arp.sender_mac, self->mac, ETH_ALEN);
	if (kind == ARP_REPLY)
		memcpy(arp.target_mac, peer->mac, ETH_ALEN);
	memcpy(data, &arp, sizeof(arp));
	return sizeof(arp);
}

static size_t build_ip(const struct address *self, enum kind kind, const struct packet *packet,
		       uint8_t *data)
{
	union {
		struct icmphdr icmp;
		struct udphdr udp;
	} inner;
	size_t size = sizeof(inner) + packet->size;
	uint64_t sum = sum_words(packet->payload, packet->size);
	struct iphdr ip = {
		.version = IPVERSION,
		.ihl = sizeof(ip) / 4,
		.tot_len = htons(sizeof(ip) + size),
		.frag_off = htons(IP_DF),
		.ttl = TIME_TO_LIVE,
		.protocol = kind == DATAGRAM ? IPPROTO_UDP : IPPROTO_ICMP,
		.saddr = self->ip,
		.daddr = packet->peer.ip,
	};

	ip.check = checksum_of(sum_words(&ip, sizeof(ip)));
	if (kind == DATAGRAM) {
		inner.udp = (struct udphdr){
			.source = self->port, .dest = packet->peer.port, .len = htons(size)
		};
		sum += sum_pseudo_header(ip.saddr, ip.daddr, size);
		sum += sum_words(&inner, sizeof(inner));
		inner.udp.check = checksum_of(sum) ?: 0xffff;
	} else {
		inner.icmp = (struct icmphdr){
			.type = kind == ECHO_REQUEST ? ICMP_ECHO : ICMP_ECHOREPLY,
			.un.echo = { packet->peer.port, packet->sequence },
		};
		inner.icmp.checksum = checksum_of(sum + sum_words(&inner, sizeof(inner)));
	}
	memcpy(data, &ip, sizeof(ip));
	memcpy(data + sizeof(ip), &inner, sizeof(inner));
	memcpy(data + sizeof(ip) + sizeof(inner), packet->payload, packet->size);
	return sizeof(ip) + size;
}

size_t packet_build(const struct address *self, enum kind kind, const struct packet *packet,
		    uint8_t *frame)
{
	bool is_arp = kind == ARP_REQUEST || kind == ARP_REPLY;
	struct ethhdr ethernet = { .h_proto = htons(is_arp ? ETH_P_ARP : ETH_P_IP) };
	size_t length = ETH_HLEN;

	memcpy(ethernet.h_source, self->mac, ETH_ALEN);
	if (kind == ARP_REQUEST)
		memset(ethernet.h_dest, 0xff, ETH_ALEN);
	else
		memcpy(ethernet.h_dest, packet->peer.mac, ETH_ALEN);
	memcpy(frame, &ethernet, ETH_HLEN);
	if (is_arp)
		length += build_arp(self, kind, &packet->peer, frame + ETH_HLEN);
	else
		length += build_ip(self, kind, packet, frame + ETH_HLEN);
	if (length >= ETH_ZLEN)
		return length;
	/* Padding must not carry an earlier frame's bytes. */
	memset(frame + length, 0, ETH_ZLEN - length);
	return ETH_ZLEN;
}
