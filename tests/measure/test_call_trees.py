"""The call tree is that of latprobe's own packet, whatever else the machine does."""

import pytest

from latprobe.measure.forward_tree import Request, select_forwarding_trees
from latprobe.tracer.graph.events import convert_events_to_calls, name_event_leaves
from latprobe.tracer.graph.live import outermost
from latprobe.tracer.recorded.text import read_text
from tests.tracer.graph.test_live import CLEAN, STATE, walk

REQUEST = Request("out", ip_length=84, input_irqs=frozenset({40}))


def format_interrupt(irq, handler):
    return [
        "__handle_irq_event_percpu() {",
        f"/* irq_handler_entry: irq={irq} name=nic */",
        f"  {handler}() {{",
        "    __napi_schedule();",
        "  }",
        "}",
    ]


def format_poll(*packets, poll="mlx5e_napi_poll", napi_poll="__napi_poll"):
    """Each packet is its output device, its length, and a callee that identifies it."""
    lines = ["net_rx_action() {", f"  {napi_poll}() {{", f"    {poll}() {{"]
    for device, length, callee in packets:
        lines += [
            "      ip_forward() {",
            f"        {callee}();",
            f"        /* net_dev_queue: dev={device} skbaddr=00000000c0ffee00 len={length} */",
            "      }",
        ]
    return [*lines, "    }", "  }", "}"]


def select_names(lines, request=REQUEST):
    """Return the names in the selected trees, and the notes. Another CPU's lines intervene."""
    text = "".join(
        f" 0)   {'1.000 us' if line[-1] in ';}' else '':8}    |  {line}\n"
        " 1)   1.000 us    |  unrelated();\n"
        for line in lines
    )
    converted, events = convert_events_to_calls(text.encode())
    calls = read_text([converted], separate_calls=True).tree()
    trees = outermost(calls, ["net_rx_action", "__handle_irq_event_percpu"])
    name_event_leaves(trees, events)
    selected, notes = select_forwarding_trees(trees, request)
    return [call.name for call in walk(selected)], notes


def test_the_request_is_selected_by_device_and_length_and_its_interrupt_by_number():
    lines = [
        *format_poll(("in", 98, "reply")),
        *format_interrupt(40, "irq_int_handler"),
        *format_interrupt(41, "mlx4_msi_x_interrupt"),
        *format_poll(("out", 1514, "other"), ("out", 98, "request"), ("out", 60, "other")),
    ]
    interrupt = ["__handle_irq_event_percpu", "irq_int_handler", "__napi_schedule"]
    softirq = ["net_rx_action", "__napi_poll", "mlx5e_napi_poll", "ip_forward", "request"]
    assert select_names(lines) == (interrupt + softirq, [])


@pytest.mark.parametrize(
    ("packets", "note", "has_tree"),
    [
        ([("out", 98, "first"), ("out", 98, "second")], "2 had its length", True),
        ([("out", 166, "encrypted")], "none had its length", True),
        ([("in", 98, "reply")], "no IP packet forwarded to out", False),
    ],
)
def test_an_uncertain_selection_has_a_note(packets, note, has_tree):
    names, (actual_note,) = select_names(format_poll(*packets))
    assert note in actual_note
    assert bool(names) == has_tree


@pytest.mark.parametrize(
    ("poll", "expected_handlers"), [("e100_poll", {"e100_intr"}), ("process_backlog", set())]
)
def test_the_poll_is_found_under_a_cloned_napi_poll(poll, expected_handlers):
    lines = [
        *format_interrupt(1, "e100_intr"),
        *format_interrupt(2, "igb_msix_ring"),
        *format_poll(("out", 98, "request"), poll=poll, napi_poll="__napi_poll.constprop.0"),
    ]
    names, _ = select_names(lines, Request("out", ip_length=84))
    assert {"e100_intr", "igb_msix_ring"}.intersection(names) == expected_handlers


def trace_sends_in_a_pid_namespace():
    """Another process sends on a Unix socket, after this one has sent on a netlink socket."""
    import os
    import pickle
    import socket
    import traceback

    from latprobe.measure.call_trees import trace_own_sends

    def send():
        socket.socket(socket.AF_NETLINK, socket.SOCK_RAW).send(bytes(16))
        if (pid := os.fork()) == 0:
            first, _second = socket.socketpair()
            os._exit(first.send(b"."))
        assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1

    result_fd, child_fd = os.pipe()
    if os.fork() == 0:
        try:
            os.unshare(os.CLONE_NEWPID)
            if os.fork() == 0:
                with os.fdopen(child_fd, "wb") as file:
                    pickle.dump(trace_own_sends(send, lambda _: None), file)
            else:
                os.wait()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(child_fd)
    with os.fdopen(result_fd, "rb") as file:
        return pickle.load(file)


def test_another_programs_send_is_not_traced(exact_guest):
    before = exact_guest.output(CLEAN + STATE)
    (tree,), notes = exact_guest.call(trace_sends_in_a_pid_namespace, timeout=600)
    assert "netlink_sendmsg" in {call.name for call in walk([tree])}
    assert notes == []
    assert exact_guest.output(STATE) == before


def trace_a_ping_after_other_traffic():
    import os

    from latprobe.host.interfaces import find_interface
    from latprobe.host.netns import Namespace
    from latprobe.measure.forward_tree import trace_forwarding

    ping = f"ping -c1 {os.environ['LATPROBE_ROUTE_TO']}"
    # Only a packet with IP options passes ip_forward_options().
    script = f"{ping} -R -s 300 && {ping} -s 56 && {ping} -R -s 300"
    with Namespace.named("A") as source:
        source.run(["sh", "-c", ping])
        interfaces = [find_interface(name) for name in ("eth0", "eth1")]
        return trace_forwarding(
            interfaces, 84, lambda: source.run(["sh", "-c", script]), lambda _: None
        )


def test_the_ping_is_told_from_other_forwarded_packets(guest):
    before = guest.output(CLEAN + STATE)
    trees, notes = guest.call(trace_a_ping_after_other_traffic, timeout=600)
    names = {call.name for call in walk(trees)}
    assert notes == []
    assert {"e1000_intr_msix_rx", "e1000e_poll", "ip_forward", "e100_xmit_frame"} <= names
    assert not {"ip_forward_options", "e1000_xmit_frame"} & names
    assert all(name.replace(".", "_").isidentifier() for name in names)
    assert guest.output(STATE) == before
