"""Event sequences that are hard to cause on a live kernel."""

import pytest

from tests.tracer.correlator.builder import (
    IFINDEX,
    NETNS,
    PORT,
    SOCKET,
    TCP_HEADER_BYTES,
    TID,
    LogBuilder,
    build_tcp_header,
    build_udp_header,
)

MSS = 1000
EGRESS_IFINDEX = 3
NET_RX_SOFTIRQ = 3
NOT_SPECIFIED = 2  # SKB_DROP_REASON_NOT_SPECIFIED
FIRST_SEQUENCES = [1, 2**32 - MSS - 1]  # the second wraps


def build_complete_rows(*columns):
    return [("COMPLETE", *times) for times in zip(*columns, strict=True)]


def read_each_segment(log, sequence, count):
    return [log.add_read_call("TCP_READ", sequence=sequence + MSS * (i + 1)) for i in range(count)]


def queue_forwarded_skb(log, skb):
    return log.add_event("QUEUED", skb, EGRESS_IFINDEX, NETNS, IFINDEX, ["HAS_IIF"])


def transmit_forwarded_skb(log, skb, hash_value=0):
    driver_ns = log.add_event("DRIVER", skb, hash_value, 0, IFINDEX, ["HAS_IIF"])
    log.add_event("DRIVER_DONE", skb)
    return driver_ns


@pytest.mark.parametrize("sequence", FIRST_SEQUENCES)
def test_napi_gro_frags_reuses_one_skb_for_merged_segments(sequence):
    log = LogBuilder(reads=True)
    length = TCP_HEADER_BYTES + MSS
    gro_ns = [log.add_event("GRO", skb, IFINDEX, NETNS, length) for skb in (10, 11, 11, 11)]
    log.receive_skb(10, build_tcp_header(sequence, 4 * MSS))
    log.add_event("TCP_SEGMENT", 10, SOCKET, sequence, sequence + 4 * MSS)
    log.add_event("TCP_READY", a=SOCKET, b=sequence + 4 * MSS)
    returned_ns = read_each_segment(log, sequence, 4)
    assert log.replay("GRO", "RETURNED") == build_complete_rows(gro_ns, returned_ns)


@pytest.mark.parametrize("sequence", FIRST_SEQUENCES)
def test_tcp_backlog_coalesces_segments_and_frees_their_skbs(sequence):
    log = LogBuilder(reads=True)
    received_ns = [
        log.receive_skb(skb, build_tcp_header(sequence + index * MSS, MSS))
        for index, skb in enumerate((10, 11, 11))
    ]
    log.add_event("SOFTIRQ_EXIT")
    log.add_event("TCP_SEGMENT", 10, SOCKET, sequence, sequence + 3 * MSS, cpu=1)
    log.add_event("TCP_READY", a=SOCKET, b=sequence + 3 * MSS, cpu=1)
    returned_ns = read_each_segment(log, sequence, 3)
    assert log.replay("RECEIVED", "RETURNED") == build_complete_rows(received_ns, returned_ns)


@pytest.mark.parametrize("sequence", FIRST_SEQUENCES)
def test_out_of_order_segment_enters_the_socket_with_the_missing_one(sequence):
    log = LogBuilder(reads=True)
    received_ns = []
    for skb, start in ((10, sequence + MSS), (11, sequence)):
        received_ns.append(log.receive_skb(skb, build_tcp_header(start, MSS)))
        log.add_event("TCP_SEGMENT", skb, SOCKET, start, start + MSS)
    ready_ns = log.add_event("TCP_READY", a=SOCKET, b=sequence + 2 * MSS)
    returned_ns = read_each_segment(log, sequence, 2)
    expected = build_complete_rows(received_ns, [ready_ns] * 2, returned_ns[::-1])
    assert log.replay("RECEIVED", "IN_SOCKET", "RETURNED") == expected


@pytest.mark.parametrize("sequence", FIRST_SEQUENCES)
def test_sends_that_tcp_holds_back_end_with_their_segment(sequence):
    log = LogBuilder()
    called_ns = []
    for index in range(3):
        called_ns.append(log.add_event("SEND_ENTRY", a=TID))
        log.add_event("COPY", a=SOCKET, b=sequence + index * MSS, flags=["TCP"])
        log.add_event("CALL_EXIT", a=TID, b=MSS)
    done_ns = []
    for offset, send_count in ((0, 2), (2 * MSS, 1)):
        header = build_tcp_header(sequence + offset, send_count * MSS)
        log.add_event("SOFTIRQ_ENTRY", cpu=1)
        log.add_event("QUEUED", 10, IFINDEX, NETNS, SOCKET, ["TCP", "SELECTED"], 1, header)
        log.add_event("DRIVER", 10, c=SOCKET, cpu=1)
        done_ns += [log.add_event("DRIVER_DONE", 10, cpu=1)] * send_count
        log.add_event("SOFTIRQ_EXIT", cpu=1)
    assert log.replay("CALL", "DRIVER_DONE") == build_complete_rows(called_ns, done_ns)


@pytest.mark.parametrize("returns_first", [False, True])
@pytest.mark.parametrize("has_function_probes", [False, True])
def test_udp_read_is_logged_before_data_ready(has_function_probes, returns_first):
    log = LogBuilder(reads=True)
    received_ns, returned_ns = [], []
    for _ in range(3):
        log.add_event("RECEIVE_ENTRY", a=TID, cpu=1)
        received_ns.append(log.receive_skb(10, build_udp_header()))
        if has_function_probes:
            log.add_event("TRANSPORT", 10, IFINDEX)
            log.add_event("UDP_READ", 10, SOCKET, 0, TID, ["SELECTED"], cpu=1)
        log.add_event("CONSUMED", 10, cpu=1)
        if not has_function_probes:
            log.add_event("UDP_READ_NEXT", 0, SOCKET, 0, TID, ["SELECTED"], cpu=1)
        if returns_first:
            returned_ns.append(log.add_event("CALL_EXIT", a=TID, b=100, cpu=1))
        log.add_event("UDP_READY", 0, SOCKET, PORT)
        log.add_event("SOFTIRQ_EXIT")
        if not returns_first:
            returned_ns.append(log.add_event("CALL_EXIT", a=TID, b=100, cpu=1))
    assert log.replay("RECEIVED", "RETURNED") == build_complete_rows(received_ns, returned_ns)


@pytest.mark.parametrize("read_event", ["UDP_READ", "UDP_READ_NEXT"])
def test_read_datagram_is_freed_later_on_the_cpu_that_received_it(read_event):
    log = LogBuilder(reads=True)
    received_ns, returned_ns = [], []
    for _ in range(2):  # with the same addresses
        for skb in (10, 11, 12):
            received_ns.append(log.receive_skb(skb, build_udp_header()))
            log.add_event("UDP_READY", skb, SOCKET, PORT)
            log.add_event("SOFTIRQ_EXIT")
        keys = (10, 11, 12) if read_event == "UDP_READ" else (11, 12, 0)
        returned_ns += [log.add_read_call(read_event, key) for key in keys]
        for skb in (12, 11, 10):
            log.add_event("CONSUMED", skb)
    assert log.replay("RECEIVED", "RETURNED") == build_complete_rows(received_ns, returned_ns)


def test_segments_of_an_unselected_datagram_are_not_taken_for_a_later_one_of_its_list():
    log = LogBuilder(reads=True, forwards=True)
    log.add_event("RECEIVED", 10, IFINDEX, NETNS, 200)
    received_ns = log.receive_skb(11, build_udp_header())
    for segment_skb in (20, 21):
        log.add_event("UDP_READY", segment_skb, SOCKET, PORT + 1)
    queue_forwarded_skb(log, 11)
    driver_ns = transmit_forwarded_skb(log, 11)
    log.add_read_call("UDP_READ", 20)
    assert log.replay("RECEIVED", "DRIVER", "IN_SOCKET") == [
        ("COMPLETE", received_ns, driver_ns, 0)
    ]


def test_transmitted_skb_is_freed_later_on_another_cpu():
    log = LogBuilder(forwards=True, awaits_completion=True)
    received_ns, completed_ns = [], []
    for _ in range(2):
        received_ns.append(log.receive_skb(10, build_udp_header()))
        queue_forwarded_skb(log, 10)
        transmit_forwarded_skb(log, 10)
        completed_ns.append(log.add_event("TX_COMPLETED", 10))
        log.add_event("CONSUMED", 10, cpu=1)
    assert log.replay("RECEIVED", "COMPLETED") == build_complete_rows(received_ns, completed_ns)


@pytest.mark.parametrize("stale_skb", [20, 21])
def test_gso_segment_gets_the_address_of_an_skb_that_was_freed_with_no_event(stale_skb):
    log = LogBuilder(forwards=True)
    log.add_event("RECEIVED", stale_skb, IFINDEX, NETNS, 100)  # not selected
    received_ns, driver_ns = [], []
    for _ in range(2):
        received_ns.append(log.receive_skb(10, build_udp_header()))
        queue_forwarded_skb(log, 10)
        log.add_event("CONSUMED", 10, a=0xABC, b=2)
        driver_ns.append(transmit_forwarded_skb(log, 20, 0xABC))
        transmit_forwarded_skb(log, 21, 0xABC)
    assert log.replay("RECEIVED", "DRIVER") == build_complete_rows(received_ns, driver_ns)


@pytest.mark.parametrize("logged_count", [0, 1])
def test_unlogged_gso_segments_do_not_shift_later_packets(logged_count):
    log = LogBuilder(forwards=True)
    expected = []
    for count in (logged_count, 2, 2):
        received_ns = log.receive_skb(10, build_udp_header())
        queue_forwarded_skb(log, 10)
        log.add_event("CONSUMED", 10, a=0xABC, b=2)
        driver_ns = [transmit_forwarded_skb(log, 20 + index, 0xABC) for index in range(count)]
        status = "COMPLETE" if count else "IN_FLIGHT"
        expected.append((status, received_ns, min(driver_ns, default=0)))
    assert log.replay("RECEIVED", "DRIVER") == expected


@pytest.mark.parametrize("events", [("CONSUMED", "ENQUEUED"), ("ENQUEUED",)], ids=["tbf", "bulk"])
def test_segments_of_several_skbs_wait_together(events):
    log = LogBuilder(forwards=True)
    skbs, received_ns = (10, 11, 12), []
    for skb in skbs:
        received_ns.append(log.receive_skb(skb, build_udp_header()))
        queue_forwarded_skb(log, skb)
        for name in events:
            log.add_event(name, skb, a=0xABC, b=2)
    for skb in skbs if "CONSUMED" not in events else ():
        log.add_event("CONSUMED", skb, a=0xABC, b=2)
    driver_ns = [transmit_forwarded_skb(log, 20 + index, 0xABC) for index in range(6)]
    assert log.replay("RECEIVED", "DRIVER") == build_complete_rows(received_ns, driver_ns[::2])


@pytest.mark.parametrize(
    ("event", "delay_s", "status"),
    [("WAKING", 29, "IN_FLIGHT"), ("WAKING", 31, "EXPIRED"), ("GAP", 0, "LOST_EVENTS")],
)
def test_queued_packet_that_never_leaves_has_a_reason(event, delay_s, status):
    log = LogBuilder(forwards=True)
    log.receive_skb(10, build_udp_header())
    queued_ns = queue_forwarded_skb(log, 10)
    log.now_ns += delay_s * 10**9
    log.add_event(event)
    assert log.replay("QUEUED", "DRIVER") == [(status, queued_ns, 0)]


@pytest.mark.parametrize("is_second_raise_in_handler", [False, True])
def test_wait_for_a_poll_starts_at_the_first_interrupt(is_second_raise_in_handler):
    log = LogBuilder(forwards=True, polls_by_softirq=True)
    in_handler = ["IRQ_ENTRY", "NET_RX_RAISE", "IRQ_EXIT"]
    irq_ns, *_ = [log.add_event(name) for name in in_handler]
    for name in in_handler if is_second_raise_in_handler else ["NET_RX_RAISE"]:
        log.add_event(name)
    log.add_event("SOFTIRQ_ENTRY", a=NET_RX_SOFTIRQ)
    log.receive_skb(10, build_udp_header())
    assert log.replay("IRQ") == [("IN_FLIGHT", irq_ns)]


@pytest.mark.parametrize(
    ("reason", "expected"), [(None, []), (NOT_SPECIFIED, []), (NOT_SPECIFIED + 1, [("DROPPED",)])]
)
def test_tcp_segment_without_payload_counts_only_if_dropped_for_a_reason(reason, expected):
    log = LogBuilder(reads=True, unspecified_drop_reason=NOT_SPECIFIED)
    log.receive_skb(10, build_tcp_header(1, 0))
    log.add_event("TRANSPORT", 10, IFINDEX)
    if reason:
        log.add_event("DROPPED", 10, IFINDEX, reason)
    assert log.replay() == expected


@pytest.mark.parametrize("read_event", ["UDP_READ", "UDP_READ_NEXT"])
def test_datagram_is_read_while_the_data_ready_probe_runs(read_event):
    """The probe saw the skb in the queue, and its CPU stalled before it read the clock."""
    log = LogBuilder(reads=True)
    received_ns = log.receive_skb(10, build_udp_header())
    if read_event == "UDP_READ_NEXT":
        log.add_event("CONSUMED", 10, cpu=1)
    returned_ns = log.add_read_call(read_event, 10 if read_event == "UDP_READ" else 0)
    log.add_event("UDP_READY", 10, SOCKET, PORT)
    assert log.replay("RECEIVED", "RETURNED") == [("COMPLETE", received_ns, returned_ns)]
