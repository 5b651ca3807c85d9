"""Packet stages from events whose times are chosen here."""

import pytest

from latprobe.tracer.recorded.summary import summarised
from latprobe.tracer.recorded.text import read_text

LAYOUTS = {
    "trace-cmd": "  my ping-{pid}  [{cpu:03}]  5.{ns:09}: {event}:   {fields}",
    "tracefs": "  ping-{pid}  (  {pid}) [{cpu:03}] ..s1.  5.{ns:09}: {event}: {fields}",
    "perf": "  ping  {pid} [{cpu:03}]  5.{ns:09}:   system:{event}: {fields}",
}
SKB = "skbaddr=0xffff888000001000"
NET_RX = "vec=3 [action=NET_RX]"
FORWARDING = [
    (1, "irq_handler_entry", "irq=16 name=eth0"),
    (5, "softirq_raise", NET_RX),
    (6, "irq_handler_exit", "irq=16 ret=handled"),
    (7, "irq_handler_entry", "irq=17 name=disk"),
    (8, "irq_handler_exit", "irq=17 ret=handled"),
    (9, "softirq_entry", NET_RX),
    (51, "napi_gro_receive_entry", f"dev=eth0 {SKB} len=84 data_len=0"),
    (101, "netif_receive_skb", f"dev=eth0 {SKB} len=84"),
    (301, "net_dev_queue", f"dev=eth1 {SKB} len=98"),
    (351, "net_dev_start_xmit", f"dev=eth1 {SKB} len=98"),
    (601, "net_dev_xmit", f"dev=eth1 {SKB} len=98 rc=0"),
    (611, "softirq_exit", NET_RX),
    (1001, "consume_skb", SKB),
]


def lines(events, layout="trace-cmd", start=0, cpu=0):
    return "".join(
        LAYOUTS[layout].format(pid=9, cpu=cpu, ns=start + ns, event=event, fields=fields) + "\n"
        for ns, event, fields in events
    )


def run_of(text):
    return summarised(read_text([text.encode()]), "text")


def medians(run):
    return {stage.name: stage.ns.stats.p50 for stage in [*run.stages, run.total] if stage.ns}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_forwarded_packets_that_reuse_one_address(layout):
    run = run_of("".join(lines(FORWARDING, layout, start) for start in (0, 5000, 10_000)))
    expected = {"link_rx": 100, "net_rx+net_tx": 200, "link_tx": 300, "dma_tx": 400, "total": 1000}
    assert medians(run) == expected
    assert (run.packets.seen, run.packets.complete, run.events) == (3, 3, 39)
    assert (run.stages[0].name, run.stages[0].basis) == ("dma_rx", "unavailable")
    assert run.start_ns.rows().tolist() == [0, 5000, 10_000]
    assert any("uncorrected" in note for note in run.notes)


def test_no_packet_is_timed_across_a_loss():
    broken = lines(FORWARDING[:9], start=5000) + "CPU:0 [13 EVENTS DROPPED]\n"
    run = run_of(lines(FORWARDING) + broken + lines(FORWARDING[9:], start=10_000))
    assert (run.packets.complete, run.packets.incomplete, run.packets.lost_events) == (1, 1, 13)
    assert run.total.ns.stats.max == 1000


@pytest.mark.parametrize(
    ("between", "sent", "cpu"),
    [
        ([], "dev=eth0 len=98", 0),
        ([], "dev=eth1 len=1514", 0),
        ([], "dev=eth1 len=98", 1),
        ([(2, "softirq_exit", NET_RX)], "dev=eth1 len=98", 0),
        ([(2, "napi_gro_receive_entry", "dev=eth0 skbaddr=0x20")], "dev=eth1 len=98", 0),
        ([(2, "kfree_skb", SKB)], "dev=eth1 len=98", 0),
    ],
)
def test_a_new_packet_at_a_received_ones_address_is_not_forwarded(between, sent, cpu):
    received = [(1, "netif_receive_skb", f"dev=eth0 {SKB} len=84"), *between]
    sending = [
        (9000, "net_dev_queue", f"{SKB} {sent}"),
        (9010, "net_dev_start_xmit", f"{SKB} {sent}"),
    ]
    run = run_of(lines(received) + lines(sending, cpu=cpu))
    assert (run.settings["path"], medians(run)["total"]) == ("sent", 10)


def test_a_send_through_a_vlan_and_a_busy_driver():
    run = run_of(
        "  ping-9  [000] .....  5.000000001: sys_sendto(fd: 3, len: 0x80)\n"
        + lines(
            [
                (501, "net_dev_queue", f"dev=eth0.7 {SKB} len=170"),
                (511, "net_dev_start_xmit", f"dev=eth0.7 {SKB} len=170"),
                (521, "net_dev_queue", f"dev=eth0 {SKB} len=170"),
                (601, "qdisc_enqueue", f"enqueue ifindex=2 {SKB}"),
                (611, "net_dev_start_xmit", f"dev=eth0 {SKB} len=170"),
                (621, "net_dev_xmit", f"dev=eth0 {SKB} len=170 rc=16"),
                (631, "net_dev_xmit", f"dev=eth0.7 {SKB} len=170 rc=0"),
                (801, "net_dev_start_xmit", f"dev=eth0 {SKB} len=170"),
                (901, "net_dev_xmit", f"dev=eth0 {SKB} len=170 rc=0"),
            ]
        )
    )
    stack = "socket+copy+headers+netfilter_local+netfilter_post+qdisc_enqueue"
    assert medians(run) == {stack: 600, "qdisc_dequeue": 200, "driver": 100, "total": 900}


def test_a_received_packet_runs_to_its_copy():
    run = run_of(lines([*FORWARDING[:8], (901, "skb_copy_datagram_iovec", f"{SKB} len=56")]))
    assert list(medians(run).values()) == [50, 50, 800, 900]


def get_reasons(run):
    reasons = {each.reason: each.count for each in run.packets.incomplete_reasons}
    assert sum(reasons.values()) == run.packets.incomplete
    return reasons


def without(*names):
    return [event for event in FORWARDING if event[1] not in names]


def test_each_incomplete_packet_has_a_reason():
    queued = [*FORWARDING[:9], FORWARDING[11]]
    passes = [
        *[FORWARDING] * 9,
        [*queued, (700, "kfree_skb", SKB)],
        [*queued, (700, "consume_skb", SKB)],
        queued,
        without("irq_handler_entry"),
        queued,
    ]
    text = "".join(lines(events, start=5000 * index) for index, events in enumerate(passes))
    run = run_of(text + "CPU:0 [1 EVENTS DROPPED]\n" + lines(queued, start=100_000))
    assert run.packets.complete == 9
    assert get_reasons(run) == {
        "dropped by the kernel": 1,
        "consumed by the kernel before the end of the path": 1,
        "its skb was freed with no event": 1,
        "a timestamp is missing or out of order": 1,
        "in flight when events were lost": 1,
        "still queued or unread at the end": 1,
    }


@pytest.mark.parametrize(
    ("missing", "total_ns"),
    [
        (["net_dev_start_xmit"], 1000),
        (["net_dev_xmit"], 350),
        (["net_dev_xmit", "consume_skb"], 350),
        (["consume_skb"], 600),
        (["softirq_entry", "softirq_exit"], 950),
    ],
)
def test_no_timestamp_is_invented_for_a_tracepoint_that_was_not_recorded(missing, total_ns):
    run = run_of("".join(lines(without(*missing), start=start) for start in (0, 5000, 10_000)))
    stats = run.total.ns.stats
    assert (run.packets.seen, stats.n, stats.min, stats.max) == (3, 3, total_ns, total_ns)


def test_lists_are_forwarded_in_a_file_with_no_softirq_events():
    events = [
        (1000 * batch + offset + index, event, f"skbaddr=0x{index + 1}00 {fields}")
        for batch in range(100)
        for offset, event, fields in [
            (0, "netif_receive_skb", "dev=eth0 len=84"),
            (500, "net_dev_queue", "dev=eth1 len=98"),
        ]
        for index in range(7)
    ]
    run = run_of(lines(events))
    assert (run.packets.complete, run.total.ns.stats.max) == (700, 500)


@pytest.mark.parametrize("index", [4, 5], ids=["in another handler", "outside a handler"])
def test_a_second_raise_keeps_the_first_interrupt(index):
    events = [*FORWARDING[:index], (8, "softirq_raise", NET_RX), *FORWARDING[index:]]
    assert medians(run_of(lines(events)))["total"] == 1000


def test_time_may_start_again():
    run = run_of(lines(FORWARDING, start=90_000) + lines(FORWARDING))
    assert (run.packets.complete, run.total.ns.stats.min) == (2, 1000)


def test_records_beyond_the_limit_on_packets_in_flight_are_counted():
    events = [
        (index, "netif_receive_skb", f"dev=eth0 skbaddr={index + 1:#x} len=84")
        for index in range(131_072 + 5)
    ]
    assert "Left out: 5 records" in run_of(lines(events)).notes[-1]


def test_hidden_addresses_give_no_stages_and_say_why():
    run = run_of(lines(FORWARDING).replace("0xffff888000001000", "(____ptrval____)"))
    assert run.stages == []
    assert "hidden" in run.notes[-2]
    assert run.notes[-1].startswith("trace-cmd record")
