/* SPDX-License-Identifier: GPL-2.0-only */
/* The kernel's fields that the probes read. CO-RE finds their offsets when the probes load. */
#pragma once

#include <stdbool.h>
#include <linux/bpf.h>
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_endian.h>
#include <bpf/bpf_helpers.h>

#define AF_INET 2
#define AF_INET6 10
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define IPPROTO_FRAGMENT 44
#define SOCK_STREAM 1
#define SOCK_DGRAM 2
#define TCP_TIME_WAIT 6
#define TCP_NEW_SYN_RECV 12
#define ETH_P_IP 0x0800
#define ETH_P_IPV6 0x86dd
#define ETH_P_8021Q 0x8100
#define VLAN_HLEN 4
#define MSG_PEEK 2
#define MSG_ERRQUEUE 0x2000
#define NET_RX_SOFTIRQ 3
#define NF_INET_PRE_ROUTING 0
#define NF_INET_LOCAL_OUT 3
#define NFPROTO_IPV4 2
#define NFPROTO_IPV6 10

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
	struct list_head *next;
};

struct rtnl_link_stats64 {
	__u64 rx_packets;
};

struct ns_common {
	unsigned int inum;
};

struct net {
	struct ns_common ns;
};

typedef struct {
	struct net *net;
} possible_net_t;

struct net_device {
	__u32 ifindex;
	possible_net_t nd_net;
};

struct sk_buff {
	struct net_device *dev;
	struct sock *sk;
	char cb[48];
	unsigned long _skb_refdst;
	unsigned int len, data_len, truesize, tail, end, hash;
	__u8 redirected : 1;
	__u16 queue_mapping, network_header;
	__u32 skb_iif;
	__be16 protocol;
	unsigned char *head, *data;
};

struct skb_shared_info {
	unsigned short gso_segs;
};

struct dst_entry {
	struct net_device *dev;
};

struct sk_buff_head {
	struct sk_buff *next, *prev;
	__u32 qlen;
};

struct neighbour {
	struct sk_buff_head arp_queue;
};

struct sock_common {
	unsigned short skc_family;
	__u16 skc_num;
	unsigned char skc_state;
};

struct sock {
	struct sock_common __sk_common;
	struct sk_buff_head sk_receive_queue;
	__u16 sk_protocol, sk_type;
	__u8 sk_kern_sock : 1;
};

struct udp_sock {
	struct sk_buff_head reader_queue;
};

struct tcp_sock {
	__u32 rcv_nxt, copied_seq, write_seq;
};

struct task_struct {
	__u32 pid, tgid;
	char comm[16];
};

struct nf_hook_state {
	__u8 hook, pf;
};

struct xdp_rxq_info {
	struct net_device *dev;
};

struct xdp_buff {
	struct xdp_rxq_info *rxq;
};

#pragma clang attribute pop
