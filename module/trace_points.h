/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The trace-point table. Both back ends generate their probes from it, and Python reads it.
 *
 * ROW(name, kind, hook, roles, traffic, fallback_for, points, handler)
 *
 * kind          tracepoint or function; BPF alone has function_exit, xdp_entry and xdp_exit
 * roles         the probe is loaded for a capture that has any of these
 * traffic       and whose packets may be all of these: v4, v6, udp, tcp
 * fallback_for  it is left out if that earlier row is loaded
 * points        the timestamps that it provides
 * handler       from handlers.h; ARG(n) is the hook's argument n, and PROBE the row's index
 */
#ifndef LATPROBE_TRACE_POINTS_H
#define LATPROBE_TRACE_POINTS_H

/* x86 interrupts that bypass irq_handler_entry. */
#define VECTOR_ROWS(ROW, vector) \
	ROW(vector##_entry, tracepoint, vector##_entry, "any", "", "", "", \
	    log_value(capture, EVENT_VECTOR_ENTRY, PROBE)) \
	ROW(vector##_exit, tracepoint, vector##_exit, "any", "", "", "", \
	    log_value(capture, EVENT_IRQ_EXIT, 0))

#define INGRESS_ROW(ROW, name, hook, roles, traffic, point) \
	ROW(name, function, hook, roles, traffic, "", #point, \
	    log_ingress(capture, EVENT_##point, ARG(0)))

#define EGRESS_ROW(ROW, name, hook, roles, traffic, point, skb_index) \
	ROW(name, function, hook, roles, traffic, "", #point, \
	    log_egress(capture, EVENT_##point, ARG(skb_index)))

#define SOCKET_ROW(ROW, name, hook, traffic, point, flags) \
	ROW(name, function, hook, "send", traffic, "", #point, \
	    log_socket(capture, EVENT_##point, ARG(0), flags))

#define FOR_EACH_TRACE_POINT(ROW) \
	ROW(reference_tracepoint, tracepoint, task_rename, "reference", "", "", "", \
	    log_reference(capture)) \
	ROW(reference_function, function, __set_task_comm, "reference", "", "", "", \
	    log_reference(capture)) \
	ROW(fork, tracepoint, sched_process_fork, "process", "", "", "", \
	    handle_fork(capture, ARG(0), ARG(1))) \
	ROW(call_entry, tracepoint, sys_enter, "send read", "", "", "CALL READING", \
	    handle_call_entry(capture, VALUE(1))) \
	ROW(call_exit, tracepoint, sys_exit, "send read", "", "", "RETURNED", \
	    handle_call_exit(capture, ARG(0), VALUE(1))) \
	/* Execution contexts */ \
	ROW(irq_entry, tracepoint, irq_handler_entry, "any", "", "", "IRQ", \
	    log_value(capture, EVENT_IRQ_ENTRY, VALUE(0))) \
	ROW(irq_exit, tracepoint, irq_handler_exit, "any", "", "", "", \
	    log_value(capture, EVENT_IRQ_EXIT, 0)) \
	VECTOR_ROWS(ROW, local_timer) \
	VECTOR_ROWS(ROW, reschedule) \
	VECTOR_ROWS(ROW, call_function) \
	VECTOR_ROWS(ROW, call_function_single) \
	VECTOR_ROWS(ROW, irq_work) \
	ROW(softirq_entry, tracepoint, softirq_entry, "any", "", "", "", \
	    log_value(capture, EVENT_SOFTIRQ_ENTRY, VALUE(0))) \
	ROW(softirq_exit, tracepoint, softirq_exit, "any", "", "", "", \
	    log_value(capture, EVENT_SOFTIRQ_EXIT, 0)) \
	ROW(task_switch, tracepoint, sched_switch, "any", "", "", "RUNNING", \
	    handle_task_switch(capture, ARG(1), ARG(2))) \
	ROW(waking, tracepoint, sched_waking, "read", "", "", "WOKEN", \
	    log_value(capture, EVENT_WAKING, ((struct task_struct *)ARG(0))->pid)) \
	/* From the driver to IP */ \
	ROW(poll_entry, function, __napi_poll, "poll", "", "", "POLL", \
	    log_address(capture, EVENT_POLL_ENTRY, ARG(0))) \
	ROW(poll_exit, tracepoint, napi_poll, "poll", "", "", "", \
	    log_value(capture, EVENT_POLL_EXIT, 0)) \
	ROW(napi_schedule, function, __napi_schedule, "poll", "", "", "SCHEDULED", \
	    log_address(capture, EVENT_NAPI_SCHEDULE, ARG(0))) \
	ROW(napi_schedule_irqoff, function, __napi_schedule_irqoff, "poll", "", "", \
	    "SCHEDULED", log_address(capture, EVENT_NAPI_SCHEDULE, ARG(0))) \
	ROW(softirq_raise, tracepoint, softirq_raise, "poll", "", "poll_entry", "SCHEDULED POLL", \
	    handle_softirq_raise(capture, VALUE(0))) \
	ROW(xdp_program_entry, xdp_entry, program, "xdp", "", "", "XDP GENERIC_XDP", \
	    log_value(capture, EVENT_XDP_ENTRY, 0)) \
	ROW(xdp_program_exit, xdp_exit, program, "xdp", "", "", "XDP_DONE GENERIC_XDP_DONE", \
	    log_xdp(capture, EVENT_XDP_EXIT, ((struct xdp_buff *)ARG(0))->rxq->dev, VALUE(1))) \
	ROW(xdp_redirect, tracepoint, xdp_redirect, "xdp", "", "xdp_program_exit", "", \
	    log_xdp(capture, EVENT_XDP_REDIRECT, ARG(0), 0)) \
	ROW(backlog, tracepoint, netif_rx, "forward read", "", "", "BACKLOG", \
	    handle_netif_rx(capture, ARG(0))) \
	ROW(gro, tracepoint, napi_gro_receive_entry, "forward read", "", "", "GRO", \
	    handle_gro(capture, ARG(0))) \
	ROW(gro_frags, tracepoint, napi_gro_frags_entry, "forward read", "", "", "GRO", \
	    handle_gro(capture, ARG(0))) \
	ROW(received, tracepoint, netif_receive_skb, "forward read", "", "", "RECEIVED", \
	    handle_netif_receive_skb(capture, ARG(0))) \
	INGRESS_ROW(ROW, ip_receive, ip_rcv, "forward", "v4", IP_RX) \
	INGRESS_ROW(ROW, ip6_receive, ipv6_rcv, "forward", "v6", IP_RX) \
	ROW(ip_receive_list, function, ip_list_rcv, "forward", "v4", "", "IP_RX", \
	    handle_list_receive(capture, ARG(0))) \
	ROW(ip6_receive_list, function, ipv6_list_rcv, "forward", "v6", "", "IP_RX", \
	    handle_list_receive(capture, ARG(0))) \
	/* From IP to the reader */ \
	ROW(netfilter, function, nf_hook_slow, "read tcp6_send", "", "", \
	    "LOCAL_OUT PREROUTING", handle_netfilter(capture, ARG(0), ARG(1))) \
	ROW(netfilter_done, function_exit, nf_hook_slow, "read", "", "", "PREROUTING_DONE", \
	    handle_netfilter_exit(capture, ARG(0), ARG(1))) \
	/* Without function exits, the route lookup is the first step after prerouting. */ \
	ROW(ip_route, function, ip_route_input_noref, "read", "v4", "netfilter_done", \
	    "PREROUTING_DONE", log_ingress(capture, EVENT_PREROUTING_DONE, ARG(0))) \
	ROW(ip6_route, function, ip6_route_input, "read", "v6", "netfilter_done", \
	    "PREROUTING_DONE", log_ingress(capture, EVENT_PREROUTING_DONE, ARG(0))) \
	INGRESS_ROW(ROW, ip_deliver, ip_local_deliver, "read", "v4", DELIVER) \
	INGRESS_ROW(ROW, ip6_deliver, ip6_input, "read", "v6", DELIVER) \
	INGRESS_ROW(ROW, udp_receive, udp_rcv, "read", "v4 udp", TRANSPORT) \
	INGRESS_ROW(ROW, udp6_receive, udpv6_rcv, "read", "v6 udp", TRANSPORT) \
	INGRESS_ROW(ROW, tcp_receive, tcp_v4_rcv, "read", "v4 tcp", TRANSPORT) \
	INGRESS_ROW(ROW, tcp6_receive, tcp_v6_rcv, "read", "v6 tcp", TRANSPORT) \
	ROW(tcp_segment, tracepoint, tcp_probe, "forward read", "tcp", "", "", \
	    handle_tcp_segment(capture, ARG(0), ARG(1))) \
	ROW(data_ready, tracepoint, sk_data_ready, "read", "", "", "IN_SOCKET", \
	    handle_data_ready(capture, ARG(0))) \
	ROW(data_readable, function, sock_def_readable, "read", "", "data_ready", \
	    "IN_SOCKET", handle_data_ready(capture, ARG(0))) \
	ROW(tcp_read, tracepoint, tcp_rcv_space_adjust, "read", "tcp", "", "", \
	    handle_tcp_read(capture, ARG(0))) \
	ROW(tcp_destroy, tracepoint, tcp_destroy_sock, "send read", "tcp", "", "", \
	    log_value(capture, EVENT_TCP_DESTROY, get_socket_id(ARG(0)))) \
	ROW(udp_read, function, skb_consume_udp, "read", "udp", "", "", \
	    handle_udp_read(capture, ARG(0), ARG(1), VALUE(2))) \
	ROW(message_read, tracepoint, sock_recv_length, "read", "udp", "udp_read", "", \
	    handle_message_read(capture, ARG(0), VALUE(1), VALUE(2))) \
	/* From the send call to the device */ \
	SOCKET_ROW(ROW, udp_copy, sock_alloc_send_pskb, "udp", COPY, 0) \
	SOCKET_ROW(ROW, tcp_copy, tcp_sendmsg_locked, "tcp", COPY, FLAG_TCP) \
	SOCKET_ROW(ROW, udp_headers, __ip_make_skb, "v4 udp", HEADERS, 0) \
	SOCKET_ROW(ROW, udp6_headers, __ip6_make_skb, "v6 udp", HEADERS, 0) \
	SOCKET_ROW(ROW, tcp_headers, tcp_write_xmit, "tcp", HEADERS, FLAG_TCP) \
	ROW(message_sent, tracepoint, sock_send_length, "send", "tcp", "tcp_copy", "", \
	    handle_message_sent(capture, ARG(0), VALUE(1))) \
	EGRESS_ROW(ROW, ip_local, __ip_local_out, "send", "v4", LOCAL_OUT, 2) \
	EGRESS_ROW(ROW, ip6_local, ip6_local_out, "send", "v6 udp", LOCAL_OUT, 2) \
	EGRESS_ROW(ROW, encrypt, xfrm_output, "send", "", ENCRYPT, 1) \
	EGRESS_ROW(ROW, ip_out, ip_output, "send forward", "v4", IP_OUT, 2) \
	EGRESS_ROW(ROW, ip6_out, ip6_output, "send forward", "v6", IP_OUT, 2) \
	EGRESS_ROW(ROW, ip_finish, ip_finish_output, "send", "v4", IP_FINISH, 2) \
	EGRESS_ROW(ROW, ip6_finish, ip6_finish_output, "send", "v6", IP_FINISH, 2) \
	EGRESS_ROW(ROW, device, __dev_queue_xmit, "forward", "", DEVICE, 0) \
	ROW(neighbour, tracepoint, neigh_event_send_done, "send forward", "", "", "", \
	    handle_neighbour(capture, ARG(0))) \
	/* A quick reply empties the queue before the probe above can see it. */ \
	ROW(neighbour_update, tracepoint, neigh_update, "send forward", "", "", "", \
	    handle_neighbour(capture, ARG(0))) \
	ROW(queued, tracepoint, net_dev_queue, "any", "", "", "QUEUED", \
	    handle_net_dev_queue(capture, ARG(0))) \
	ROW(enqueued, tracepoint, qdisc_enqueue, "any", "", "", "", \
	    log_address(capture, EVENT_ENQUEUED, ARG(2))) \
	ROW(driver, tracepoint, net_dev_start_xmit, "send forward", "", "", "DRIVER", \
	    handle_driver_entry(capture, ARG(0))) \
	/* Drivers reach this through skb_tx_timestamp(), which belongs just before the doorbell. */ \
	ROW(posted, function, skb_clone_tx_timestamp, "post", "", "", "POSTED", \
	    handle_posted(capture, ARG(0))) \
	ROW(driver_done, tracepoint, net_dev_xmit, "send forward", "", "", "DRIVER_DONE POSTED", \
	    handle_driver_exit(capture, ARG(0), VALUE(1))) \
	/* Since e20dfbad8aab (6.19), consume_skb may follow this much later, on another CPU. */ \
	ROW(tx_completed, function, napi_consume_skb, "post", "", "", "COMPLETED", \
	    log_address(capture, EVENT_TX_COMPLETED, ARG(0))) \
	ROW(consumed, tracepoint, consume_skb, "any", "", "", "COMPLETED", \
	    handle_consume_skb(capture, ARG(0))) \
	ROW(dropped, tracepoint, kfree_skb, "any", "", "", "", \
	    handle_kfree_skb(capture, ARG(0), VALUE(2)))

#define TRACE_POINT_INDEX(name, ...) TRACE_POINT_##name,
enum trace_point { FOR_EACH_TRACE_POINT(TRACE_POINT_INDEX) TRACE_POINT_COUNT };

#endif
