import contextlib
import json
import subprocess
import sys

import pytest

from tests.support.cli import assert_refused, latprobe, parsed, report
from tests.support.places import Here, medians, named_chain
from tests.support.truth import Traffic, Truth

FROM_A_NIC = ["irq", "softirq_wait", "driver_poll", "gro", "ip", "netfilter", "transport"]
TO_THE_READER = ["socket_queue", "wakeup", "copy"]

DROPS_ODD_LENGTHS = """
#include <linux/bpf.h>
__attribute__((section("xdp"))) int odd_lengths_are_dropped(struct xdp_md *frame)
{
	volatile long start = frame->data, end = frame->data_end;
	return (end - start) & 1 ? XDP_DROP : XDP_PASS;
}
char LICENSE[] __attribute__((section("license"))) = "GPL";
"""

# Sends packets of each size from one namespace to another, and only then reads what has come.
BURST = """
import ctypes, socket, sys
near, far, address, room, *sizes = sys.argv[1:]
def udp(path):
    with open(path) as namespace:
        ctypes.CDLL(None).setns(namespace.fileno(), 0)
    return socket.socket(type=socket.SOCK_DGRAM)
sink, source = udp(far), udp(near)
sink.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, int(room))
sink.bind((address, 7000))
for size in sizes:
    source.sendto(bytes(int(size)), (address, 7000))
sink.settimeout(0.3)
read = 0
try:
    while sink.recv(9, socket.MSG_PEEK) and sink.recv(9):
        read += 1
except TimeoutError:
    print("read", read)
"""


def burst(near, far, sizes, room=100_000):
    return ["--", sys.executable, "-c", BURST, near.path, far.path, far.ipv4, room, *sizes]


def counts(result):
    return tuple(result["packets"][key] for key in ("seen", "complete", "dropped"))


@contextlib.contextmanager
def xdp_program(place, host, mode, folder):
    program = folder / "odd.o"
    clang = ["clang", "-O2", "-g", "-target", "bpf", "-I/usr/include/x86_64-linux-gnu", "-c"]
    subprocess.run(
        [*clang, "-xc", "-", "-o", program], input=DROPS_ODD_LENGTHS.encode(), check=True
    )
    link = ["ip", "-n", host.name, "link"]
    place.output([*link, "set", "left0", f"xdp{mode}", "object", program, "section", "xdp"])

    def attached():
        return json.loads(place.output(["ip", "-j", *link[1:], "show", "left0"]))[0]["xdp"]

    before = attached()
    yield
    assert attached() == before


def test_an_e1000e_with_the_generic_xdp_stamp(guest):
    result = guest.report("rx", "-n", 30, "--in", "eth0", "--from", "A", "--xdp", "generic")
    assert sorted(medians(result)) == sorted([*FROM_A_NIC, "xdp", *TO_THE_READER])
    assert counts(result) == (30, 30, 0)
    assert result["stages"][0]["basis"] == "unavailable"
    assert "xdp" not in guest.output("ip link show eth0")


def test_virtio_net_with_the_native_xdp_stamp(guest):
    ends = ["--netns", "A", "--in", "a0", "--from", "B"]
    result = guest.report("rx", "-n", 30, *ends, "--xdp", "native", "--tcp", "-6")
    assert sorted(medians(result)) == sorted([*FROM_A_NIC, "xdp", *TO_THE_READER])
    assert result["packets"]["complete"] == 30
    assert result["settings"]["xdp"].startswith("native")


@pytest.mark.parametrize("mode", ["drv", pytest.param("generic", marks=pytest.mark.stress)])
def test_an_attached_xdp_program_is_timed_in_place_and_its_drops_counted(guest, tmp_path, mode):
    with named_chain(guest, 2) as (near, far), xdp_program(guest, far, mode, tmp_path):
        where = ["--netns", far.name, "--in", "left0"]
        result = guest.report("rx", *where, *burst(near, far, [10, 11] * 5))
    assert counts(result) == (10, 5, 5)
    assert [drop["place"] for drop in result["packets"]["drops"]] == ["xdp"]
    assert next(s for s in result["stages"] if s["name"] == "xdp")["ns"]["n"] == 5


def test_an_attached_xdp_program_is_never_replaced(tmp_path):
    with named_chain(Here(), 2) as (near, far), xdp_program(Here(), far, "generic", tmp_path):
        where = ["--netns", far.name, "--in", "left0", "--tracepoints-only"]
        for mode in ("native", "generic"):
            assert_refused(latprobe("rx", *where, "--xdp", mode, "--", "true"), 3, "XDP", "--xdp")
        result = report("rx", *where, *burst(near, far, [10, 11] * 5))
    assert counts(result) == (10, 5, 5)
    assert any("xdp+" in name for name in medians(result))


@pytest.mark.parametrize(
    "options",
    [
        ["--reader", "blocking", "--xdp", "native"],
        ["--reader", "epoll", "--tcp", "--xdp", "generic"],
        ["--reader", "poll", "-6"],
    ],
)
def test_readers_and_protocols(options):
    result = report("rx", "-n", 60, *options)
    assert counts(result) == (60, 60, 0)
    assert ("wakeup" in medians(result)) == ("poll" not in options)
    assert ("xdp" in medians(result)) == ("--xdp" in options)


def assert_held_in_the_socket_queue(place, folder, protocol, hold_ns, others_ns):
    truth, traffic = Truth(place, folder), Traffic(protocol, count=41)
    with named_chain(place, 2) as ends:
        runs = [
            place.latprobe("rx", "--json", "--", *truth.argv("held", *ends, traffic, ns))
            for ns in (1000, 1000 + hold_ns)
        ]
    prompt, held = (medians(parsed(run)) for run in runs)
    least, most = (int(run.stderr.split()[0]) for run in runs)  # on a busy machine, more than asked
    grown = {stage: held[stage] - prompt[stage] for stage in prompt}
    assert grown.pop("socket_queue") == pytest.approx(most - least, rel=0.05)
    assert max(map(abs, grown.values())) <= others_ns


@pytest.mark.parametrize("protocol", ["udp", "tcp"])
def test_a_held_back_reader_shows_in_the_socket_queue(tmp_path, protocol):
    assert_held_in_the_socket_queue(Here(), tmp_path, protocol, 5_000_000, 100_000)


@pytest.mark.stress
def test_a_held_back_reader_shows_nowhere_else(exact_guest, tmp_path):
    assert_held_in_the_socket_queue(exact_guest, tmp_path, "udp", 20_000, 20)


def test_drops_have_their_place_and_the_kernels_reason():
    here = Here()
    with named_chain(here, 2) as (near, far):
        rules = (
            "table ip f { chain in { type filter hook input priority 0; udp length 19 drop; }; }"
        )
        here.output(["ip", "netns", "exec", far.name, "nft", "-f", "-"], input=rules)
        result = latprobe("rx", "--json", *burst(near, far, [10, 11] * 20, room=1))
    read = int(result.stderr.split("read")[1])
    document = parsed(result)
    assert counts(document) == (40, read, 40 - read)
    drops = {drop["reason"]: drop for drop in document["packets"]["drops"]}
    assert drops["NETFILTER_DROP"]["count"] == 20
    assert "netfilter" in drops["NETFILTER_DROP"]["place"]
    assert drops["SOCKET_RCVBUFF"]["count"] == 20 - read


@pytest.mark.parametrize(
    ("arguments", "code", "word"),
    [
        (["--in", "nope0"], 2, "nope0"),
        (["--from", "A"], 2, "--in"),
        (["--xdp", "native", "--", "true"], 2, "--in"),
    ],
)
def test_bad_input(arguments, code, word):
    assert_refused(latprobe("rx", *arguments), code, word)


@pytest.mark.parametrize("guest", ["6.1"], indirect=True)
def test_a_kernel_whose_tracepoints_do_not_show_the_socket_says_so(guest):
    assert_refused(guest.latprobe("rx", "--tracepoints-only"), 3, "6.3", "--tracepoints-only")
