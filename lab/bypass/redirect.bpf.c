// SPDX-License-Identifier: GPL-2.0-only
/* Hands latprobe's frames to its AF_XDP sockets, and leaves all others to the kernel. */
#include <linux/bpf.h>
#include <linux/if_ether.h>
#include <linux/in.h>
#include <linux/ip.h>
#include <linux/udp.h>
#include <stdbool.h>

#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#include "lab/bypass/redirect.h"

#define FRAGMENT_BITS 0x3fff
#define ICMP_ECHO_REPLY 0
#define ICMP_ECHO_REQUEST 8

struct headers {
	struct ethhdr ethernet;
	struct iphdr ip;
	union {
		struct udphdr udp;
		struct {
			__u8 type, code;
			__be16 checksum, identifier;
		} echo;
	};
} __attribute__((packed));

const volatile struct claim claim;

struct {
	__uint(type, BPF_MAP_TYPE_XSKMAP);
	__uint(max_entries, MAX_QUEUES);
	__type(key, __u32);
	__type(value, __u32);
} sockets SEC(".maps");

static bool is_claimed(const struct headers *frame, const void *end)
{
	if (!claim.ip)
		return true;
	if ((const void *)(frame + 1) > end || frame->ethernet.h_proto != bpf_htons(ETH_P_IP) ||
	    frame->ip.daddr != claim.ip || frame->ip.ihl != sizeof(frame->ip) / 4 ||
	    frame->ip.frag_off & bpf_htons(FRAGMENT_BITS))
		return false;
	if (frame->ip.protocol == IPPROTO_UDP)
		return frame->udp.dest == claim.port;
	if (frame->ip.protocol != IPPROTO_ICMP)
		return false;
	if (frame->echo.type == ICMP_ECHO_REQUEST)
		return claim.answers_pings;
	return frame->echo.type == ICMP_ECHO_REPLY && frame->echo.identifier == claim.port;
}

SEC("xdp")
int latprobe_rtt(struct xdp_md *context)
{
	void *data = (void *)(long)context->data, *end = (void *)(long)context->data_end;
	int excess = end - data - (ETH_FRAME_LEN + 1);

	if (!is_claimed(data, end))
		return XDP_PASS;
	if (excess >= 0 && claim.ip)
		return XDP_PASS;
	/* Cut to fit a buffer, an oversized frame still reaches the stack that counts it. */
	if (excess > 0)
		bpf_xdp_adjust_tail(context, -excess);
	return bpf_redirect_map(&sockets, context->rx_queue_index, XDP_PASS);
}

char LICENSE[] SEC("license") = "GPL";
