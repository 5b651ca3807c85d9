/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What each probe logs. The module and the BPF object both compile this file, and provide:
 *
 * CONSTANTS, STATE        the capture's constants and shared state
 * PEEK(type, at, field)   a field of an object that the hook guarantees, through an untyped address
 * TRY_PEEK                the same for an object that may have been freed
 * get_address, get_current_task, get_cpu_state, get_device_net, get_random_number, is_redirected,
 * is_kernel_socket
 * log_event, log_header   append to the ring; log_event reads the clock
 * read_packet_word        8 bytes of the linear part, little-endian; 0 if it ends before them
 * copy_from_kernel        reads any address; returns nonzero on a fault
 * matches_filter          the compiled filter's verdict
 *
 * A handler decides and copies before log_event(), so the work after the clock read is uniform.
 */
#ifndef LATPROBE_HANDLERS_H
#define LATPROBE_HANDLERS_H

#define CONTROL (STATE.control)
#define PURE_ACK_TRUESIZE 2	/* skb_set_tcp_pure_ack() */
#define LOOPBACK_INDEX 1
#define MAX_IP_HEADER_ONLY_BYTES 40	/* IPv6's */

static __always_inline void count_silent_hit(struct capture *capture)
{
	get_cpu_state(capture)->silent_hits++;
}

static __always_inline void log_value(struct capture *capture, __u8 type, __u32 value)
{
	log_event(capture, type, 0, 0, value, 0, 0);
}

static __always_inline void log_address(struct capture *capture, __u8 type, const void *address)
{
	log_event(capture, type, 0, get_address(address), 0, 0, 0);
}

static __always_inline void log_reference(struct capture *capture)
{
	if (CONTROL.mutes_reference)
		count_silent_hit(capture);
	else
		log_value(capture, EVENT_REFERENCE, 0);
}

static __always_inline __u32 get_socket_id(const struct sock *sk)
{
	return get_address(sk) >> 6;
}

static __always_inline bool is_inet_socket(const struct sock *sk)
{
	return sk->__sk_common.skc_family == AF_INET || sk->__sk_common.skc_family == AF_INET6;
}

/* Raw sockets can have the same protocol numbers. */
static __always_inline bool is_tcp_socket(const struct sock *sk)
{
	return sk->sk_protocol == IPPROTO_TCP && sk->sk_type == SOCK_STREAM;
}

static __always_inline bool is_udp_socket(const struct sock *sk)
{
	return sk->sk_protocol == IPPROTO_UDP && sk->sk_type == SOCK_DGRAM && is_inet_socket(sk);
}

static __always_inline __u32 get_netns(const struct net_device *dev)
{
	return get_device_net(dev)->ns.inum;
}

/* Tasks */

static __always_inline bool is_followed(struct capture *capture, __u32 pid)
{
	return CONTROL.follows_all || STATE.followed[(pid & (MAX_PIDS - 1)) / 32] >> (pid & 31) & 1;
}

static __always_inline void handle_fork(struct capture *capture, struct task_struct *parent,
					struct task_struct *child)
{
	__u32 pid = child->tgid & (MAX_PIDS - 1);
	bool is_own_child = parent->tgid == CONTROL.own_pid;

	count_silent_hit(capture);
	if (child->tgid == parent->tgid)
		return;
	/* The PID may have belonged to a followed process before. */
	if (is_own_child ? CONTROL.follows_children : is_followed(capture, parent->tgid))
		__sync_fetch_and_or(&STATE.followed[pid / 32], 1U << (pid & 31));
	else
		__sync_fetch_and_and(&STATE.followed[pid / 32], ~(1U << (pid & 31)));
}

static __always_inline bool is_send_call(struct capture *capture, long call)
{
	return CONSTANTS.sends && (call == __NR_sendto || call == __NR_sendmsg ||
				   call == __NR_write || call == __NR_writev || call == __NR_sendmmsg);
}

static __always_inline bool is_receive_call(struct capture *capture, long call)
{
	return CONSTANTS.reads && (call == __NR_recvfrom || call == __NR_recvmsg ||
				   call == __NR_read || call == __NR_readv || call == __NR_recvmmsg);
}

static __always_inline void log_call(struct capture *capture, __u8 type, __u32 result)
{
	struct task_struct *task = get_current_task();

	if (is_followed(capture, task->tgid))
		log_event(capture, type, 0, 0, task->pid, result, 0);
	else
		count_silent_hit(capture);
}

static __always_inline void handle_call_entry(struct capture *capture, long call)
{
	if (is_send_call(capture, call))
		log_call(capture, EVENT_SEND_ENTRY, 0);
	else if (is_receive_call(capture, call))
		log_call(capture, EVENT_RECEIVE_ENTRY, 0);
	else
		count_silent_hit(capture);
}

static __always_inline void handle_call_exit(struct capture *capture, struct pt_regs *regs,
					     long result)
{
	long call = get_syscall_number(regs);

	if (is_send_call(capture, call) || is_receive_call(capture, call))
		log_call(capture, EVENT_CALL_EXIT, result);
	else
		count_silent_hit(capture);
}

static __always_inline void handle_task_switch(struct capture *capture, struct task_struct *previous,
					       struct task_struct *next)
{
	const __u32 *name = (const __u32 *)previous->comm;

	log_event(capture, EVENT_TASK_SWITCH, 0, *(const __u64 *)name, next->pid, name[2], name[3]);
}

/*
 * Marks. netif_receive_skb marks each skb as selected or rejected, and later probes log nothing
 * for a rejected one. An skb that was made on this host has no skb_iif, so a mark that its address
 * has from an earlier packet does not apply.
 */

static __always_inline __u64 *get_mark(struct capture *capture, __u64 skb)
{
	return &STATE.marks[skb >> 8 & (MARK_COUNT - 1)];
}

static __always_inline bool skip_if_rejected(struct capture *capture, __u64 skb, __u32 iif)
{
	if (!iif || (CONSTANTS.arrivals && !(CONSTANTS.uses_marks && *get_mark(capture, skb) == skb)))
		return false;
	count_silent_hit(capture);
	return true;
}

/* As skip_if_rejected(), for the last probe that can see the skb. */
static __always_inline bool skip_and_unmark(struct capture *capture, __u64 skb, __u32 iif)
{
	bool is_rejected = skip_if_rejected(capture, skb, iif);

	if (CONSTANTS.uses_marks && (*get_mark(capture, skb) & ~1ULL) == skb)
		*get_mark(capture, skb) = 0;
	return is_rejected;
}

/* From the driver to IP */

static __always_inline void handle_softirq_raise(struct capture *capture, __u32 vector)
{
	if (vector == NET_RX_SOFTIRQ)
		log_value(capture, EVENT_NET_RX_RAISE, 0);
	else
		count_silent_hit(capture);
}

static __always_inline void log_xdp(struct capture *capture, __u8 type,
				    const struct net_device *dev, __u32 verdict)
{
	log_event(capture, type, 0, 0, dev->ifindex, get_netns(dev), verdict);
}

static __always_inline void handle_netif_rx(struct capture *capture, struct sk_buff *skb)
{
	log_event(capture, EVENT_BACKLOG, 0, get_address(skb), skb->dev->ifindex,
		  get_netns(skb->dev), 0);
}

static __always_inline void handle_gro(struct capture *capture, struct sk_buff *skb)
{
	__u32 hash = skb->hash;

	/* Without a hash, the ports of plain IPv4 or IPv6 tell flows apart. */
	if (!hash)
		hash = read_packet_word(skb, skb->data - skb->head +
					     (skb->protocol == NETWORK_ORDER(ETH_P_IP) ? 20 : 40));
	log_event(capture, EVENT_GRO, 0, get_address(skb), skb->dev->ifindex, get_netns(skb->dev),
		  ((hash ^ hash << 16) & 0xffff0000) | (skb->len & 0xffff));
}

static __always_inline bool is_fragment(struct sk_buff *skb, __u32 offset)
{
	__u64 ip = read_packet_word(skb, offset);

	return (ip & 0xf0) == 0x40 ? ip >> 48 & 0xff3f : (ip >> 48 & 0xff) == IPPROTO_FRAGMENT;
}

static __always_inline struct header_view get_linear_header(struct sk_buff *skb, __u32 offset)
{
	return (struct header_view){ get_address(skb->head) + offset, offset,
				     offset < skb->tail ? skb->tail - offset : 0 };
}

/*
 * GRO leaves a UDP header in the page where virtio_net put it. napi_gro_cb begins with frag0, which
 * still points at the whole packet there; the first word confirms that.
 */
static __always_inline struct header_view get_received_header(struct capture *capture,
							      struct sk_buff *skb, __u32 offset)
{
	struct header_view header = get_linear_header(skb, offset);
	__u8 *copy;
	__u64 page;

	if (header.length > MAX_IP_HEADER_ONLY_BYTES || header.length < 8 || !skb->data_len)
		return header;
	copy = get_cpu_state(capture)->filter_input;
	page = *(const __u64 *)skb->cb + header.address - get_address(skb->data);
	if (copy_from_kernel(copy, FILTER_INPUT_BYTES, (const void *)page) ||
	    *(const __u64 *)copy != read_packet_word(skb, offset))
		return header;
	header.address = get_address(copy);
	header.length += skb->data_len;
	return header;
}

static __always_inline bool passes_filter(struct capture *capture, struct sk_buff *skb,
					  struct header_view header)
{
	return !CONSTANTS.has_filter || CONTROL.skips_filter ||
	       (header.length && matches_filter(capture, skb, header));
}

/* Packets are selected here and not at GRO, where their headers may still be in a page. */
static __always_inline void handle_netif_receive_skb(struct capture *capture, struct sk_buff *skb)
{
	__u32 ifindex = skb->dev->ifindex, netns = get_netns(skb->dev);
	__u32 offset = skb->data - skb->head, interval = CONTROL.sample_interval;
	__u32 queue = skb->queue_mapping ? skb->queue_mapping - 1 : 0;
	__u8 flags = skb->skb_iif ? FLAG_HAS_IIF : 0;
	bool is_tagged = skb->protocol == NETWORK_ORDER(ETH_P_8021Q);
	bool is_candidate = (is_tagged || skb->protocol == NETWORK_ORDER(ETH_P_IP) ||
			     skb->protocol == NETWORK_ORDER(ETH_P_IPV6)) &&
			    CONTROL.ifindex_mask >> (ifindex & 63) & 1 &&
			    (!CONTROL.netns || CONTROL.netns == netns);
	__u64 address = get_address(skb);
	struct header_view header = {};
	bool is_logged;

	offset += is_tagged ? VLAN_HLEN : 0;
	if (CONSTANTS.has_filter || CONSTANTS.logs_headers)
		header = get_received_header(capture, skb, offset);
	/* At random, so that the sample cannot fall into step with the traffic. */
	if (is_candidate && (interval <= 1 || !(get_random_number(capture) % interval)) &&
	    passes_filter(capture, skb, header))
		flags |= FLAG_SELECTED;
	is_logged = flags & FLAG_SELECTED;
	if (CONSTANTS.uses_marks) {
		/* A selected packet may come again, out of a tunnel, or in another fragment's skb. */
		is_logged = is_logged || *get_mark(capture, address) == address + 1 ||
			    (is_candidate && is_fragment(skb, offset));
		*get_mark(capture, address) = address + is_logged;
	}
	if (is_logged && CONSTANTS.logs_headers)
		flags |= log_header(capture, header);
	log_event(capture, EVENT_RECEIVED, flags, address, ifindex, netns,
		  queue << RECEIVED_LENGTH_BITS | skb->len);
}

static __always_inline void log_ingress(struct capture *capture, __u8 type, struct sk_buff *skb)
{
	if (!skip_if_rejected(capture, get_address(skb), skb->skb_iif))
		log_event(capture, type, 0, get_address(skb), skb->skb_iif, 0, 0);
}

/* The list is not empty, and an skb begins with its list entry. */
static __always_inline void handle_list_receive(struct capture *capture, struct list_head *list)
{
	__u64 first = get_address(list->next);

	log_event(capture, EVENT_IP_RX_LIST, 0, first, PEEK(sk_buff, first, skb_iif), 0, 0);
}

static __always_inline void log_egress(struct capture *capture, __u8 type, struct sk_buff *skb)
{
	if (!skip_if_rejected(capture, get_address(skb), skb->skb_iif))
		log_event(capture, type, 0, get_address(skb), skb->skb_iif, get_socket_id(skb->sk), 0);
}

/* From IP to the reader */

static __always_inline bool is_ip_hook(const struct nf_hook_state *hook, __u8 number)
{
	return hook->hook == number && (hook->pf == NFPROTO_IPV4 || hook->pf == NFPROTO_IPV6);
}

static __always_inline void handle_netfilter(struct capture *capture, struct sk_buff *skb,
					     const struct nf_hook_state *hook)
{
	if (CONSTANTS.reads && is_ip_hook(hook, NF_INET_PRE_ROUTING))
		log_ingress(capture, EVENT_PREROUTING, skb);
	/* TCP over IPv6 enters the output hook through no function of its own. */
	else if (CONSTANTS.sends && hook->hook == NF_INET_LOCAL_OUT && hook->pf == NFPROTO_IPV6)
		log_egress(capture, EVENT_LOCAL_OUT, skb);
	else
		count_silent_hit(capture);
}

/* The verdict may have freed the skb. */
static __always_inline void handle_netfilter_exit(struct capture *capture, struct sk_buff *skb,
						  const struct nf_hook_state *hook)
{
	if (!is_ip_hook(hook, NF_INET_PRE_ROUTING))
		count_silent_hit(capture);
	else if (!skip_if_rejected(capture, get_address(skb), true))
		log_address(capture, EVENT_PREROUTING_DONE, skb);
}

static __always_inline void handle_tcp_segment(struct capture *capture, struct sock *sk,
					       struct sk_buff *skb)
{
	const __u32 *sequence = (const __u32 *)skb->cb; /* tcp_skb_cb begins with seq and end_seq */

	if (!skip_and_unmark(capture, get_address(skb), skb->skb_iif))
		log_event(capture, EVENT_TCP_SEGMENT, 0, get_address(skb), get_socket_id(sk),
			  sequence[0], sequence[1]);
}

static __always_inline void handle_data_ready(struct capture *capture, struct sock *sk)
{
	__u64 last;

	if (is_tcp_socket(sk)) {
		log_event(capture, EVENT_TCP_READY, 0, 0, get_socket_id(sk),
			  PEEK(tcp_sock, get_address(sk), rcv_nxt), 0);
	} else if (is_udp_socket(sk)) {
		last = get_address(sk->sk_receive_queue.prev);
		if (last == get_address(&sk->sk_receive_queue))
			last = 0;
		log_event(capture, EVENT_UDP_READY, 0, last, get_socket_id(sk), sk->__sk_common.skc_num,
			  last && CONTROL.confirms_input ? TRY_PEEK(sk_buff, last, skb_iif) : 0);
	} else {
		count_silent_hit(capture);
	}
}

static __always_inline void log_read(struct capture *capture, __u8 type, struct sock *sk, __u64 skb,
				     __u32 sequence)
{
	struct task_struct *task = get_current_task();

	log_event(capture, type, is_followed(capture, task->tgid) ? FLAG_SELECTED : 0, skb,
		  get_socket_id(sk), sequence, task->pid);
}

static __always_inline void handle_tcp_read(struct capture *capture, struct sock *sk)
{
	log_read(capture, EVENT_TCP_READ, sk, 0, PEEK(tcp_sock, get_address(sk), copied_seq));
}

static __always_inline void handle_udp_read(struct capture *capture, struct sock *sk,
					    struct sk_buff *skb, int length)
{
	if (length < 0) /* MSG_PEEK */
		count_silent_hit(capture);
	else
		log_read(capture, EVENT_UDP_READ, sk, get_address(skb), 0);
}

/* No tracepoint shows the skb that was read, so this logs the one behind it in the queue. */
static __always_inline void handle_message_read(struct capture *capture, struct sock *sk,
						int length, int flags)
{
	__u64 next = 0;

	if (length < 0 || flags & (MSG_PEEK | MSG_ERRQUEUE) || !is_udp_socket(sk)) {
		count_silent_hit(capture);
		return;
	}
	if (PEEK(udp_sock, get_address(sk), reader_queue.qlen))
		next = get_address(PEEK(udp_sock, get_address(sk), reader_queue.next));
	else if (sk->sk_receive_queue.qlen)
		next = get_address(sk->sk_receive_queue.next);
	log_read(capture, EVENT_UDP_READ_NEXT, sk, next, 0);
}

/* From the send call to the device */

static __always_inline void log_socket(struct capture *capture, __u8 type, struct sock *sk,
				       __u8 flags)
{
	bool logs_sequence = type == EVENT_COPY && flags & FLAG_TCP;

	if (type == EVENT_COPY && !logs_sequence && !is_inet_socket(sk))
		count_silent_hit(capture);
	else
		log_event(capture, type, flags, 0, get_socket_id(sk),
			  logs_sequence ? PEEK(tcp_sock, get_address(sk), write_seq) : 0, 0);
}

static __always_inline void handle_message_sent(struct capture *capture, struct sock *sk, int result)
{
	if (is_tcp_socket(sk))
		log_event(capture, EVENT_MESSAGE_SENT, FLAG_TCP, 0, get_socket_id(sk),
			  PEEK(tcp_sock, get_address(sk), write_seq), result);
	else if (is_inet_socket(sk))
		log_event(capture, EVENT_MESSAGE_SENT, 0, 0, get_socket_id(sk), 0, result);
	else
		count_silent_hit(capture);
}

static __always_inline void handle_neighbour(struct capture *capture, struct neighbour *next_hop)
{
	if (next_hop->arp_queue.qlen)
		log_address(capture, EVENT_NEIGHBOUR_WAIT, next_hop->arp_queue.prev);
	else
		count_silent_hit(capture);
}

static __always_inline __u8 get_ack_flag(const struct sk_buff *skb)
{
	return skb->truesize == PURE_ACK_TRUESIZE ? FLAG_PURE_ACK : 0;
}

/* A sent packet is selected here, where its device is known and its headers are complete. */
static __always_inline void handle_net_dev_queue(struct capture *capture, struct sk_buff *skb)
{
	__u32 origin = skb->skb_iif;
	struct sock *sk = skb->sk;
	__u8 flags = 0, state;

	if (skip_if_rejected(capture, get_address(skb), origin))
		return;
	if (origin) {
		flags = FLAG_HAS_IIF | (is_redirected(skb) ? FLAG_REDIRECTED : 0);
	} else if (CONSTANTS.sends && sk) {
		origin = get_socket_id(sk);
		state = sk->__sk_common.skc_state;
		/* Sockets in those two states end after their common part. */
		if (state == TCP_TIME_WAIT || state == TCP_NEW_SYN_RECV)
			flags = FLAG_TCP | FLAG_PURE_ACK;
		else if (is_tcp_socket(sk))
			flags = FLAG_TCP | get_ack_flag(skb);
		else if (is_kernel_socket(sk)) /* neighbour discovery can run inside a send call */
			origin = 0;
		if (!(flags & FLAG_PURE_ACK) &&
		    passes_filter(capture, skb, get_linear_header(skb, skb->network_header)))
			flags |= FLAG_SELECTED;
		/* The correlator needs TCP's sequence number, whether the segment is selected or not. */
		if (flags & FLAG_TCP ? !(flags & FLAG_PURE_ACK) : flags && CONSTANTS.logs_headers)
			flags |= log_header(capture, get_linear_header(skb, skb->network_header));
	}
	log_event(capture, EVENT_QUEUED, flags, get_address(skb), skb->dev->ifindex,
		  get_netns(skb->dev), origin);
}

static __always_inline void handle_driver_entry(struct capture *capture, struct sk_buff *skb)
{
	__u32 iif = skb->skb_iif;

	if (skip_if_rejected(capture, get_address(skb), iif))
		get_cpu_state(capture)->is_driver_silent = true;
	else
		log_event(capture, EVENT_DRIVER, iif ? FLAG_HAS_IIF : get_ack_flag(skb),
			  get_address(skb), skb->hash, skb->queue_mapping, iif ?: get_socket_id(skb->sk));
}

/* The driver may have freed the skb. */
static __always_inline void handle_driver_exit(struct capture *capture, struct sk_buff *skb,
					       int result)
{
	struct cpu_state *cpu = get_cpu_state(capture);

	if (cpu->is_driver_silent) {
		cpu->is_driver_silent = false;
		count_silent_hit(capture);
	} else {
		log_event(capture, EVENT_DRIVER_DONE, 0, get_address(skb), result, 0, 0);
	}
}

static __always_inline void handle_posted(struct capture *capture, struct sk_buff *skb)
{
	__u64 transport = 0;
	__u8 first_byte;

	if (skip_if_rejected(capture, get_address(skb), skb->skb_iif))
		return;
	if (CONTROL.logs_doorbells && !skb->skb_iif) {
		first_byte = read_packet_word(skb, skb->network_header);
		transport = read_packet_word(skb, skb->network_header +
						  (first_byte >> 4 == 4 ? (first_byte & 15) * 4 : 40));
	}
	log_event(capture, EVENT_POSTED, 0, get_address(skb), transport, transport >> 32, 0);
}

static __always_inline void handle_consume_skb(struct capture *capture, struct sk_buff *skb)
{
	__u32 segment_count = 0;

	if (skip_and_unmark(capture, get_address(skb), skb->skb_iif))
		return;
	if (skb->data_len)
		segment_count = PEEK(skb_shared_info, get_address(skb->head) + skb->end, gso_segs);
	log_event(capture, EVENT_CONSUMED, 0, get_address(skb), skb->hash, segment_count, 0);
}

static __always_inline void handle_kfree_skb(struct capture *capture, struct sk_buff *skb,
					     __u32 reason)
{
	__u64 route = skb->_skb_refdst & ~1ULL;
	__u32 ifindex = 0;

	if (skip_and_unmark(capture, get_address(skb), skb->skb_iif))
		return;
	/* A route to this host has the loopback device. */
	if (route)
		ifindex = TRY_PEEK(net_device, get_address(TRY_PEEK(dst_entry, route, dev)), ifindex);
	log_event(capture, EVENT_DROPPED,
		  !ifindex ? 0 : ifindex == LOOPBACK_INDEX ? FLAG_ROUTED_LOCAL : FLAG_ROUTED_OUT,
		  get_address(skb), skb->skb_iif, reason, 0);
}

#endif
