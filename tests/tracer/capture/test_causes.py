"""Causes that a test injects are the ones that a slow packet is given."""

import sys

import pytest

from tests.support.cli import report
from tests.support.places import Here, named_chain

# The hog sends a packet, and then keeps the reader off their CPU.
HOG = """
import ctypes, os, socket, threading, time
os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
sink = socket.socket(type=socket.SOCK_DGRAM)
sink.bind(("127.0.0.1", 0))
reader = threading.Thread(target=sink.recv, args=[9])
reader.start()
time.sleep(0.5)
ctypes.CDLL(None).prctl(15, b"[b]hog\\x1b[31m")
os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", sink.getsockname())
end = time.monotonic() + 0.1
while time.monotonic() < end:
    pass
reader.join()
"""

FLUSHED = """
import socket, subprocess, sys
source = socket.socket(type=socket.SOCK_DGRAM)
for flush in (False, False, True, False):
    if flush:
        subprocess.run(["ip", "neighbour", "delete", sys.argv[1], "dev", "right0"], check=True)
    source.sendto(b"x", (sys.argv[1], 9))
"""


def kinds(packet):
    return [cause["kind"] for cause in packet["causes"]]


def test_a_cpu_hog():
    with named_chain(Here(), 2) as (host, _):
        (packet,) = report("rx", "--netns", host.name, "--", sys.executable, "-c", HOG)["slow"]
    hog = next(cause for cause in packet["causes"] if "hog" in cause["detail"])
    assert (hog["stage"], hog["kind"]) == ("wakeup", "task")
    assert hog["detail"] == "[b]hog\x1b[31m held the CPU"
    assert hog["ns"] > 50e6


@pytest.mark.parametrize("guest", ["6.1"], indirect=True)
def test_a_shaped_qdisc(guest):
    """A shaper sends from a softirq on top of any task, where some hosted kernels skip probes."""
    shaper = "tbf rate 1mbit burst 2000 limit 1000000"
    options = ["-n", 299, "--size", 83, "--rate", 0, "--qdisc", shaper, "--slowest", 5]
    result = guest.report("tx", "--no-map", *options)
    assert result["packets"]["complete"] == result["total"]["ns"]["n"] == 299
    assert all(stage["ns"]["n"] == 299 for stage in result["stages"])
    slow = result["slow"]
    assert [kinds(packet)[:1] for packet in slow] == [["qdisc"]] * 5, slow
    assert {packet["causes"][0]["stage"] for packet in slow} == {"qdisc_dequeue"}
    # 125 bytes on the wire at 1 Mbit/s are 1 ms, and a round's 50 packets exceed the burst by 34.
    assert slow[0]["stages"]["qdisc_dequeue"] > 10e6


def test_a_flushed_neighbour_entry():
    with named_chain(Here(), 2) as (near, far):
        command = ["--", sys.executable, "-c", FLUSHED, far.ipv4]
        result = report("tx", "--netns", near.name, "--slower-than", "1ns", *command)
    in_order = sorted(result["slow"], key=lambda packet: packet["time_ns"])
    assert ["neighbour" in kinds(packet) for packet in in_order] == [False, False, True, False]


@pytest.mark.stress
def test_a_wake_up_from_idle(guest):
    result = guest.report("rx", "-n", 50, "--rate", 100, "--sender-cpu", 0, "--slower-than", "1ns")
    assert sum("idle" in kinds(packet) for packet in result["slow"]) > 25


def send_a_batch(near, far, address, packets_a_poll):
    """One call becomes 60 packets, which reach the far backlog before its softirq can run."""
    import json
    import subprocess
    import sys
    from pathlib import Path

    program = f"""
import ctypes, socket
def udp(path):
    with open(path) as namespace:
        ctypes.CDLL(None).setns(namespace.fileno(), 0)
    return socket.socket(type=socket.SOCK_DGRAM)
sink, source = udp({far!r}), udp({near!r})
sink.bind(({address!r}, 7000))
source.sendto(b"a poll makes the new weight count", sink.getsockname())
sink.recv(10)
source.setsockopt(socket.IPPROTO_UDP, 103, 10)
source.sendto(bytes(600), sink.getsockname())
for _ in range(60):
    sink.recv(10)
"""
    budget = Path("/proc/sys/net/core/netdev_budget")
    weight = Path("/proc/sys/net/core/dev_weight")
    before = {path: path.read_text() for path in (budget, weight)}
    off = ["ethtool", "-K", "right0", "tx-udp-segmentation", "off"]
    subprocess.run(["nsenter", f"--net={near}", *off], check=True)
    try:
        for path in before:
            path.write_text(str(packets_a_poll))
        command = ["latprobe", "rx", "--json", "--slower-than", "1ns", "--", sys.executable]
        return json.loads(subprocess.check_output([*command, "-c", program]))
    finally:
        for path, value in before.items():
            path.write_text(value)


@pytest.mark.stress
@pytest.mark.parametrize("exact_guest", ["6.1"], indirect=True)
def test_a_batch_and_ksoftirqd(exact_guest):
    """At two packets a poll, ten restarts cover 20; Linux 6.1 leaves the rest to ksoftirqd."""
    with named_chain(exact_guest, 2) as (near, far):
        in_order, in_one_poll = (
            sorted(result["slow"], key=lambda packet: packet["time_ns"])[1:]
            for weight in (2, 64)
            for result in [exact_guest.call(send_a_batch, near.path, far.path, far.ipv4, weight)]
        )
    assert len(in_order) == len(in_one_poll) == 60
    assert not any("ksoftirqd" in kinds(packet) for packet in in_order[:20])
    assert "ksoftirqd" in kinds(in_order[-1])
    assert "batch" in kinds(in_one_poll[-1])
    assert "ksoftirqd" not in kinds(in_one_poll[-1])
