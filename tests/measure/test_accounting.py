"""Packets are counted under the right direction, and none is left out without a reason."""

import contextlib
import socket
import subprocess
import sys
import time

import pytest

from latprobe.host.netns import Namespace
from tests.measure.test_watch import watching
from tests.support.cli import latprobe, report
from tests.support.places import Here, medians, named_chain, p50

PORTS = ["--in", "left0", "--out", "right0"]
XDP_PROGRAM = """
static long (*redirect)(unsigned int ifindex, long flags) = (void *)23;
__attribute__((section("xdp"))) int handle_frame(void *frame) { return %s; }
char LICENSE[] __attribute__((section("license"))) = "GPL";
"""
# The worker exists before latprobe starts, and sends until its input ends.
MASTER = """
import os, select, socket, sys
if os.fork():
    print(flush=True)
    os.wait()
else:
    source = socket.socket(type=socket.SOCK_DGRAM)
    while not select.select([sys.stdin], [], [], 0.005)[0]:
        source.sendto(b"x", (sys.argv[1], 9))
"""


@pytest.fixture
def hosts():
    with named_chain(Here(), 3) as chain:
        yield chain


def configure(place, host, *commands):
    place.output(["ip", "netns", "exec", host.name, "sh", "-ec", "\n".join(commands)])


def open_udp_socket(host):
    with Namespace(host.path) as namespace, namespace.entered():
        return socket.socket(type=socket.SOCK_DGRAM)


def get_packets(summary):
    return {t["name"]: t["packets"] for t in summary["timelines"] if t["packets"]}


def count_drops(packets):
    return {drop["reason"]: drop["count"] for drop in packets["drops"]}


def test_the_existing_workers_of_a_process_are_timed(hosts):
    argv = ["ip", "netns", "exec", hosts[0].name, sys.executable, "-c", MASTER, hosts[1].ipv4]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as master:
        master.stdout.readline()
        packets = report("tx", "--pid", master.pid, "-n", 30, "--duration", 60)["packets"]
    assert packets["complete"] == 30


def test_drops_on_the_way_through_a_router_count_as_forwarded(hosts, tmp_path):
    sender, router, receiver = hosts
    chain = (
        "chain f { type filter hook forward priority 0; udp dport 7 drop; ip protocol icmp drop; }"
    )
    configure(Here(), router, f"nft 'table ip t {{ {chain}; }}'")
    with watching(router, tmp_path, "--filter", f"dst host {receiver.ipv4}") as summary:
        with open_udp_socket(sender) as source:
            for _ in range(7):
                source.sendto(b"x", (receiver.ipv4, 7))
            source.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 1)
            for _ in range(5):
                source.sendto(b"x", (receiver.ipv4, 8))
        Here().run(
            ["ip", "netns", "exec", sender.name, "ping", "-c3", "-i0.01", "-W0.01", receiver.ipv4]
        )
    packets = get_packets(summary)
    assert count_drops(packets["forwarded"]) == {"NETFILTER_DROP": 10, "IP_INHDR": 5}
    assert packets["received"]["seen"] == 0


@pytest.mark.parametrize(
    ("verdict", "outcome"), [("1", "dropped"), ("redirect(102, 0)", "incomplete")]
)
def test_xdp_verdicts_in_a_router_count_as_forwarded(hosts, tmp_path, verdict, outcome):
    sender, router, receiver = hosts
    program = tmp_path / "program.o"
    clang = ["clang", "-O2", "-target", "bpf", "-c", "-xc", "-", "-o", program]
    Here().output(clang, input=XDP_PROGRAM % verdict)
    configure(Here(), router, f"ip link set left0 xdpgeneric object {program} section xdp")
    with (
        watching(router, tmp_path, "--filter", "udp") as summary,
        open_udp_socket(sender) as source,
    ):
        for _ in range(9):
            source.sendto(b"x", (receiver.ipv4, 7))
    packets = get_packets(summary)
    assert (packets["forwarded"]["seen"], packets["forwarded"][outcome]) == (9, 9)
    assert packets["received"]["seen"] == 0


def test_unread_packets_are_reported_with_their_wait_so_far(hosts, tmp_path):
    sender, router, _ = hosts
    saved = tmp_path / "run.parquet"
    with contextlib.ExitStack() as stack:
        source, sink = (stack.enter_context(open_udp_socket(host)) for host in (sender, router))
        sink.bind(("", 7000))
        with watching(router, tmp_path, "-o", saved) as summary:
            start_ns = time.monotonic_ns()
            for _ in range(4):
                source.sendto(b"x", (router.ipv4, 7000))
            sink.recv(1)
            time.sleep(0.3)
        elapsed_ns = time.monotonic_ns() - start_ns
    packets = get_packets(summary)["received"]
    (reason,) = packets["incomplete_reasons"]
    assert (packets["complete"], packets["incomplete"], reason["count"]) == (1, 3, 3)
    assert 0.3e9 < reason["max_wait_ns"] < elapsed_ns
    assert f"3 incomplete: {reason['reason']}" in latprobe("report", saved).stdout


@pytest.mark.parametrize("port_out", ["right0", "tunnel0"])
def test_replies_that_return_through_vxlan_are_timed(hosts, port_out):
    sender, router, receiver = hosts
    for host, remote, number in ((router, receiver.ipv4, 1), (receiver, "198.18.1.1", 2)):
        configure(
            Here(),
            host,
            f"ip link add tunnel0 up type vxlan id 5 dstport 4789 remote {remote}",
            f"ip address add 198.18.9.{number}/24 dev tunnel0",
        )
    configure(Here(), receiver, "ip route replace 198.18.0.0/24 via 198.18.9.1")
    configure(Here(), sender, f"ip route add 198.18.9.0/24 via {router.ipv4}")
    ends = ["--netns", router.name, "--from", sender.name, "--to", "198.18.9.2"]
    result = report("route", "--ping", "-n", 30, "--in", "left0", "--out", port_out, *ends)
    assert result["packets"]["complete"] == get_packets(result)["replies"]["complete"] == 30


def test_a_wait_in_an_ifb_is_part_of_link_rx(guest):
    with named_chain(guest, 3) as (sender, router, receiver):
        configure(
            guest,
            router,
            "ip link add ifb9 up type ifb",
            "tc qdisc add dev ifb9 root netem delay 100ms",
            "tc qdisc add dev left0 ingress",
            "tc filter add dev left0 ingress protocol ip matchall "
            "action mirred egress redirect dev ifb9",
        )
        ping = f"timeout 200 ip netns exec {sender.name} ping -q -i0.05 {receiver.ipv4}"
        pid = guest.output(f"{ping} >/dev/null 2>&1 & echo $!").strip()
        options = ["--backend", "module"] if guest.kernel == "6.1" else ["--tracepoints-only"]
        try:
            result = guest.report("route", "--netns", router.name, *PORTS, "-n", 25, *options)
        finally:
            guest.output(["kill", pid])
    assert (result["packets"]["seen"], result["packets"]["complete"]) == (25, 25)
    assert medians(result)["link_rx"] == pytest.approx(100e6, rel=0.1)
    assert p50(result["total"]) == pytest.approx(100e6, rel=0.1)
    assert result["slow"][0]["causes"][0]["kind"] == "qdisc"


@pytest.mark.parametrize("guest", ["6.12"], indirect=True)
def test_large_frames_on_virtio_net_pass_a_filter_and_rps_is_named(guest):
    """virtio_net leaves their headers in a page until GRO has pulled them."""
    queue = "/sys/class/net/a0/queues/rx-0/rps_cpus"
    # The interrupt's CPU is either, so one of the two runs is steered to the other.
    steered_counts = []
    try:
        for mask in (1, 2):
            guest.output(f"ip netns exec A sh -c 'echo {mask} >{queue}'")
            ends = ["--netns", "A", "--in", "a0", "--from", "B", "--tracepoints-only"]
            result = guest.report("rx", "-n", 20, "--size", 1400, "--rate", 200, *ends)
            assert (result["packets"]["seen"], result["packets"]["complete"]) == (20, 20)
            steered_counts += [s["ns"]["n"] for s in result["stages"] if s["name"] == "steering"]
    finally:
        guest.output(f"ip netns exec A sh -c 'echo 0 >{queue}'")
    assert steered_counts == [20]
